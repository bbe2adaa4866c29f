"""What the graph tells about its outputs: which are rankings, scores, embeddings or amounts."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.models.graph import Graph, Node, parse
from workbench.models.uses import int_attribute
from workbench.worker.protocol import Outputs

_KEEP_ORDER = {"Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten"}
_RANKING = {"ArgMax", "ArgMin", "TopK"}
_ROUNDING = {"QuantizeLinear", "Round", "Clip"}
_NARROW = {"uint8", "int8", "uint16", "int16"}
_SCORE_NAMES = re.compile("logit|prob|score|class|relevan", re.IGNORECASE)
_MASK_NAMES = re.compile("mask|segment", re.IGNORECASE)
_EMBEDDING_NAMES = re.compile("embed|hidden|feature|pool|vector", re.IGNORECASE)
_REARRANGING = {*_KEEP_ORDER, "Concat", "Transpose", "Slice", "Split", "Resize"}
_NORMS = {"ReduceL2", "Sqrt"}
_VECTOR_NAMES = re.compile("embed|hidden|feature|pool|state", re.IGNORECASE)


class Ranking(NamedTuple):
    """What an ArgMax, an ArgMin or a TopK chooses from."""

    scores: str  # the tensor that is ranked
    axis: int


@dataclass(frozen=True)
class Roles:
    """The names of a model's outputs, by what they hold."""

    scores: frozenset[str] = frozenset()  # one number for each class, along the last axis
    amounts: frozenset[str] = frozenset()  # integers such as pixels, where 201 is nearly 200
    rankings: Mapping[str, Ranking] = field(default_factory=dict)
    # The reference's ranked tensors for the set of that name; asked only if labels differ.
    ranked: Callable[[str], Outputs] = lambda _: {}
    may_be_scores: frozenset[str] = frozenset()  # those `scores` that only a dense layer suggests
    sigmoids: frozenset[str] = frozenset()  # probabilities, perhaps joined with a detector's boxes
    masks: frozenset[str] = frozenset()
    embeddings: frozenset[str] = frozenset()
    caches: frozenset[str] = frozenset()  # a decoder's keys and values, which only it reads


def read_roles(graph: Graph) -> Roles:
    """Tell what each output holds, from its name and from the nodes that make it."""
    makers = _makers(graph)
    scores = set()
    amounts = set()
    ranked_by = {}
    for output in graph.outputs:
        node = _source(output.name, makers)
        if node is None:
            continue
        if node.operator in _RANKING and not output.type_name.startswith("float"):
            ranked_by[output.name] = node
        elif node.operator in _ROUNDING and output.type_name in _NARROW:
            amounts.add(output.name)
        elif _holds_scores(output.name, len(output.shape or ()), node):
            scores.add(output.name)
    rankings = _rankings(graph, ranked_by)
    names = [output.name for output in graph.outputs if output.name not in amounts]
    sigmoids = {name for name in names if _has_sigmoid(name, makers)}
    unsure = {name for name in scores if not _are_surely_scores(name, _source(name, makers))}
    embeddings = {name for name in names if _holds_embeddings(name, makers)}
    # Beside scores, hidden states are not what the user takes from the model.
    if scores - unsure or sigmoids or rankings:
        embeddings.clear()
    return Roles(
        scores=frozenset(scores),
        amounts=frozenset(amounts),
        rankings=rankings,
        may_be_scores=frozenset(unsure),
        sigmoids=frozenset(sigmoids),
        masks=frozenset(filter(_MASK_NAMES.search, names)),
        embeddings=frozenset(embeddings),
        caches=frozenset(name for name in names if graph.has_kv_cache and "present" in name),
    )


def _makers(graph: Graph) -> dict[str, Node]:
    """For each tensor of the main graph, the node that writes it."""
    makers = {}
    for node in graph.nodes[: graph.outer_nodes]:
        for name in node.outputs:
            makers[name] = node
    return makers


def _has_sigmoid(name: str, makers: Mapping[str, Node]) -> bool:
    """Whether part of the tensor comes from a Sigmoid, only rearranged."""
    waiting = [name]
    seen = set()
    while waiting:
        node = makers.get(waiting.pop())
        if node is None or node in seen:
            continue
        seen.add(node)
        if node.operator == "Sigmoid":
            return True
        if node.operator == "Concat":
            waiting += node.inputs
        elif node.operator in _REARRANGING:
            waiting += node.inputs[:1]
    return False


def _holds_embeddings(name: str, makers: Mapping[str, Node]) -> bool:
    """Whether its name says so, or it is scaled to unit length."""
    node = _source(name, makers)
    if _EMBEDDING_NAMES.search(name) or (node and node.operator == "LpNormalization"):
        return True
    if node is None or node.operator != "Div":
        return False
    divisor = makers.get(node.inputs[1])
    while divisor and divisor.operator in ("Clip", "Expand", "Max", "Add"):
        divisor = makers.get(divisor.inputs[0])
    return bool(divisor and divisor.operator in _NORMS)


def _are_surely_scores(name: str, node: Node | None) -> bool:
    gives_probabilities = node and node.operator in ("Softmax", "LogSoftmax", "ZipMap")
    return bool(gives_probabilities or _SCORE_NAMES.search(name))


def _source(name: str, makers: Mapping[str, Node]) -> Node | None:
    """The node that computes the tensor, behind those that only cast or reshape it."""
    node = makers.get(name)
    while node and node.operator in _KEEP_ORDER and node.inputs[0] in makers:
        node = makers[node.inputs[0]]
    if node and _is_spelled_out_softmax(node, makers):
        return node._replace(operator="Softmax")
    return node


def _is_spelled_out_softmax(node: Node, makers: Mapping[str, Node]) -> bool:
    """Whether the node divides exponentials by their sum, as JAX exports a softmax."""
    if node.operator != "Div":
        return False
    powers = makers.get(node.inputs[0])
    total = makers.get(node.inputs[1])
    while total and total.operator in (*_KEEP_ORDER, "Expand"):
        total = makers.get(total.inputs[0])
    if powers is None or total is None:
        return False
    sums_them = total.operator == "ReduceSum" and total.inputs[0] == node.inputs[0]
    return powers.operator == "Exp" and sums_them


def _holds_scores(name: str, rank: int, node: Node) -> bool:
    if _are_surely_scores(name, node):
        return True
    is_dense = rank == 2 and node.operator in ("Gemm", "MatMul", "Add")
    return is_dense and not _VECTOR_NAMES.search(name)


def _rankings(graph: Graph, ranked_by: Mapping[str, Node]) -> dict[str, Ranking]:
    """For each output that such a node gives, what it ranks. Only the file has the axis."""
    if not ranked_by or graph.is_ort_format:
        return {}
    axes = {}
    for proto in parse(graph.path)[0].graph.node:
        if proto.op_type in _RANKING:
            default = -1 if proto.op_type == "TopK" else 0
            axes[proto.output[0]] = int_attribute(proto, "axis", default)
    rankings = {}
    for name, node in ranked_by.items():
        if node.outputs[0] in axes:
            rankings[name] = Ranking(scores=node.inputs[0], axis=axes[node.outputs[0]])
    return rankings
