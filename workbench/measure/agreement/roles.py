"""What the graph tells about its outputs: which are random, rankings, scores or amounts."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import onnx

from workbench.models.graph import Graph, Node, parse
from workbench.models.uses import int_attribute, subgraphs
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
    scores: str  # the tensor that is ranked
    axis: int


@dataclass(frozen=True)
class Roles:
    scores: frozenset[str] = frozenset()  # one number for each class, along the last axis
    amounts: frozenset[str] = frozenset()  # integers such as pixels, where 201 is nearly 200
    rankings: Mapping[str, Ranking] = field(default_factory=dict)
    # The reference's ranked tensors for the set of that name; asked only if labels differ.
    ranked: Callable[[str], Outputs] = lambda _: {}
    may_be_scores: frozenset[str] = frozenset()  # those `scores` that only a dense layer suggests
    sigmoids: frozenset[str] = frozenset()  # probabilities, perhaps joined with a detector's boxes
    masks: frozenset[str] = frozenset()
    embeddings: frozenset[str] = frozenset()


def read_roles(graph: Graph) -> Roles:
    makers = {name: node for node in graph.nodes[: graph.outer_nodes] for name in node.outputs}
    scores, amounts, ranked_by = set[str](), set[str](), dict[str, Node]()
    for output in graph.outputs:
        if (node := _source(output.name, makers)) is None:
            continue
        if node.operator in _RANKING and not output.type_name.startswith("float"):
            ranked_by[output.name] = node
        elif node.operator in _ROUNDING and output.type_name in _NARROW:
            amounts.add(output.name)
        elif _holds_scores(output.name, len(output.shape or ()), node):
            scores.add(output.name)
    axes = _ranking_axes(graph) if ranked_by and not graph.is_ort_format else {}
    rankings = {
        name: Ranking(node.inputs[0], axes[node.outputs[0]])
        for name, node in ranked_by.items()
        if node.outputs[0] in axes
    }
    names = [output.name for output in graph.outputs if output.name not in amounts]
    sigmoids = {name for name in names if _has_sigmoid(name, makers)}
    unsure = {name for name in scores if not _are_surely_scores(name, _source(name, makers))}
    embeddings = {name for name in names if _holds_embeddings(name, makers)}
    # Beside scores, hidden states are not what the user takes from the model.
    has_scores = scores - unsure or sigmoids or rankings
    return Roles(
        scores=frozenset(scores),
        amounts=frozenset(amounts),
        rankings=rankings,
        may_be_scores=frozenset(unsure),
        sigmoids=frozenset(sigmoids),
        masks=frozenset(filter(_MASK_NAMES.search, names)),
        embeddings=frozenset(() if has_scores else embeddings),
    )


def _has_sigmoid(name: str, makers: Mapping[str, Node]) -> bool:
    waiting = [name]
    seen = set()
    while waiting:
        node = makers.get(waiting.pop())
        if node is None or node in seen:
            continue
        seen.add(node)
        if node.operator == "Sigmoid":
            return True
        if node.operator in _REARRANGING:
            waiting += node.inputs if node.operator == "Concat" else node.inputs[:1]
    return False


def _holds_embeddings(name: str, makers: Mapping[str, Node]) -> bool:
    """By its name, or because it is scaled to unit length."""
    node = _source(name, makers)
    if _EMBEDDING_NAMES.search(name) or (node and node.operator == "LpNormalization"):
        return True
    divisor = makers.get(node.inputs[1]) if node and node.operator == "Div" else None
    while divisor and divisor.operator in ("Clip", "Expand", "Max", "Add"):
        divisor = makers.get(divisor.inputs[0])
    return bool(divisor and divisor.operator in _NORMS)


def _are_surely_scores(name: str, node: Node | None) -> bool:
    gives_probabilities = node and node.operator in ("Softmax", "LogSoftmax", "ZipMap")
    return bool(gives_probabilities or _SCORE_NAMES.search(name))


def _source(name: str, makers: Mapping[str, Node]) -> Node | None:
    node = makers.get(name)
    while node and node.operator in _KEEP_ORDER and node.inputs[0] in makers:
        node = makers[node.inputs[0]]
    return node


def _holds_scores(name: str, rank: int, node: Node) -> bool:
    if _are_surely_scores(name, node):
        return True
    is_dense = rank == 2 and node.operator in ("Gemm", "MatMul", "Add")
    return is_dense and not _VECTOR_NAMES.search(name)


def _ranking_axes(graph: Graph) -> dict[str, int]:
    return {
        node.output[0]: int_attribute(node, "axis", -1 if node.op_type == "TopK" else 0)
        for node in parse(graph.path)[0].graph.node
        if node.op_type in _RANKING
    }


def downstream_of(graph: Graph, operators: Collection[str]) -> frozenset[str]:
    """The outputs that depend on such an operator, be it in a branch, a loop or a function."""
    if not graph.functions and not graph.operators.keys() & set(operators):
        return frozenset()
    model, sources, reached = parse(graph.path)[0], set(operators), set[str]()
    for _ in model.functions:  # One may call another.
        sources |= {
            function.name
            for function in model.functions
            if any(n.op_type in sources for body in subgraphs(function) for n in body.node)
        }
    for _ in range(2):  # The nodes of a file need not be in order.
        for node in model.graph.node:
            if any(n.op_type in sources or reached.intersection(n.input) for n in _within(node)):
                reached.update(filter(None, node.output))
    return frozenset(reached.intersection(output.name for output in graph.outputs))


def _within(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    yield node
    for attribute in (each for each in node.attribute if each.HasField("g")):
        yield from (inner for body in subgraphs(attribute.g) for inner in body.node)
