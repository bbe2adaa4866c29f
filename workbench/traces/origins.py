"""Map the nodes of a trace, fused and renamed, back to those of the model."""

import re
from collections import defaultdict
from collections.abc import Iterable

from workbench.models.graph import Graph, Node
from workbench.results.records import Finding
from workbench.traces.events import FP32_COPY, Label
from workbench.traces.records import NodeOrigin, Origins

# What ONNX Runtime folds into the node before it, and the nodes that take them in.
_FOLDED = {
    "Add", "BatchNormalization", "Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh",
}  # fmt: skip
_FOLDING = {"Conv", "FusedConv", "NhwcFusedConv", "Gemm", "FusedGemm"}
# A fused convolution with more inputs than data, weight and bias also adds a tensor.
_INPUTS_WITHOUT_SUM = 3
# ONNX Runtime adds these, and hands them the names of other nodes' tensors. None is a fusion.
_NEVER_FUSED = ("Cast", "Transpose")
# What the optimizers add to a name.
_DECORATION = re.compile(
    rf"^fused |^{FP32_COPY}|(_token_\d+|_nchwc|_nhwc|/\w*(Fusion|Transformer)/?)$"
)
_PLACE = re.compile(r"[0-9]{1,8}")
_MOST_BRANCHES_NAMED = 8  # More would make the message hard to read.


def unexercised(graph: Graph, traced: Origins) -> list[Finding]:
    """Return a finding if the trace has an If or a Loop, but no node of one of its bodies."""
    ran = set[str]()
    for origin in traced.values():
        ran.update(origin.made_from)
    idle = []
    for body in graph.bodies:
        if body.owner in ran and body.nodes and ran.isdisjoint(body.nodes):
            idle.append(body.title)
    if not idle:
        return []
    named = idle[:_MOST_BRANCHES_NAMED]
    message = f"These branches never ran, so they are not in the trace: {', '.join(named)}."
    remedy = "Give `--inputs` that take those branches."
    return [Finding("branches-not-exercised", "warning", message, remedy, data={"branches": named})]


def origins(traced: Iterable[Label], graph: Graph, optimized: Graph | None) -> Origins:
    """Find the model's nodes that each traced node was made from.

    That goes by tensors where the optimized graph has the node, and otherwise by its name. Each
    step is done for all nodes before the next, so that the surer claim to a node comes first.
    """
    model = _Claims(graph)
    labels = [label for label in traced if not label.is_added_by_ort]
    twins = _twins(labels, model, optimized)

    made_from: dict[str, list[Node]] = {}
    for label in labels:
        made_from[label.name] = model.claim_last(label, twins.get(label))

    for label in labels:
        if label.operator.startswith(("QLinear", "QGemm")):
            made_from[label.name] += model.claim_quantizer(made_from[label.name])

    # Where no tensor shows where a fusion ends, go by what ONNX Runtime is known to fold.
    for label in labels:
        twin = twins.get(label)
        if label.operator not in _FOLDING or (twin and model.writers_of(twin.outputs)):
            continue
        nodes = made_from[label.name]
        nodes = model.claim_source(nodes) + nodes
        takes_a_sum = not twin or len(twin.inputs) > _INPUTS_WITHOUT_SUM
        made_from[label.name] = nodes + model.claim_folded(nodes, takes_a_sum)

    for label in labels:
        if twin := twins.get(label):
            made_from[label.name] += model.claim_before(made_from[label.name], twin)

    result = {}
    for name, nodes in made_from.items():
        if nodes:
            ordered = sorted(nodes, key=lambda node: model.place[node])
            result[name] = NodeOrigin(tuple(node.title for node in ordered), ordered[0].scope)
    return result


def _twins(labels: list[Label], model: "_Claims", optimized: Graph | None) -> dict[Label, Node]:
    """Return the node of the optimized graph that each label stands for, where there is one."""
    if not optimized:
        return {}
    running = {(node.name, node.operator): node for node in optimized.nodes}
    twins = {}
    for label in labels:
        if node := running.get((label.name, label.operator)):
            twins[label] = model.renamed(node)
    return twins


def downstream(nodes: Iterable[Node], tensors: Iterable[str]) -> set[Node]:
    """Return the nodes that depend on these tensors. Converters leave nodes out of order."""
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for name in filter(None, node.inputs):
            readers[name].append(node)
    dependent = set[Node]()
    pending = list(tensors)
    while pending:
        for node in readers.pop(pending.pop(), ()):
            dependent.add(node)
            pending += node.outputs
    return dependent


class _Claims:
    """The nodes of a model, each of which only one traced node can claim."""

    def __init__(self, graph: Graph) -> None:
        self.place = {node: place for place, node in enumerate(graph.nodes)}
        self._counted = [node for node in graph.nodes if node.operator != "Constant"]
        self._by_name = {node.name: node for node in graph.nodes if node.name}
        self._writer: dict[str, Node] = {}
        self._readers: dict[str, list[Node]] = defaultdict(list)
        for node in graph.nodes:
            for name in filter(None, node.outputs):
                self._writer[name] = node
            for name in node.inputs:
                self._readers[name].append(node)
        self._claimed: set[Node] = set()
        # The others only compute constants, and are never run.
        self._live = downstream(graph.nodes, [info.name for info in graph.inputs])

    def writers_of(self, tensors: Iterable[str]) -> list[Node]:
        """Return the model's nodes that write any of these tensors."""
        return [self._writer[name] for name in tensors if name in self._writer]

    def _only_reader(self, node: Node) -> Node | None:
        """Return the node that reads this one's first output, if there is exactly one."""
        if not node.outputs:
            return None
        readers = self._readers[node.outputs[0]]
        return readers[0] if len(readers) == 1 else None

    def renamed(self, node: Node) -> Node:
        """Return the node with the model's names for the fp32 copies of its fp16 tensors."""

        def original(name: str) -> str:
            return name if name in self._writer else name.removeprefix(FP32_COPY)

        inputs = tuple(map(original, node.inputs))
        outputs = tuple(map(original, node.outputs))
        return node._replace(inputs=inputs, outputs=outputs)

    def _claim(self, nodes: Iterable[Node]) -> list[Node]:
        """Claim those of these nodes that are still free, and return them."""
        free = [node for node in dict.fromkeys(nodes) if node not in self._claimed]
        self._claimed.update(free)
        return free

    def claim_last(self, label: Label, twin: Node | None) -> list[Node]:
        """Claim the nodes that write a traced node's outputs, or else those it is named after."""
        writers = self.writers_of(twin.outputs) if twin else []
        if label.operator in _NEVER_FUSED:
            nodes = writers + self._named(label)
            return self._claim(node for node in nodes if node.operator == label.operator)
        return self._claim(writers or self._named(label))

    def _named(self, label: Label) -> list[Node]:
        nodes = []
        for part in label.name.split(" + "):  # as TensorRT joins them
            if node := self._called(part.removeprefix("PWN(").rstrip(")")):
                nodes.append(node)
        return nodes

    def _called(self, name: str) -> Node | None:
        """Find a node by its name or its output's, taking off one decoration after the other."""
        # A node in the blocked layout is named after a tensor, whose name a node may share.
        is_tensor_name = "_nchwc" in name
        while True:
            if is_tensor_name:
                node = self._writer.get(name) or self._by_name.get(name)
            else:
                node = self._by_name.get(name) or self._writer.get(name)
            if node:
                return node
            name, removed = _DECORATION.subn("", name, count=1)
            if not removed:
                return self._unnamed(name)

    def _unnamed(self, name: str) -> Node | None:
        """Find a node that ONNX Runtime calls by its operator and place, Constant nodes apart."""
        operator, _, number = name.rpartition("_")
        if not _PLACE.fullmatch(number) or int(number) >= len(self._counted):
            return None
        node = self._counted[int(number)]
        if node.name or node.operator != operator:
            return None
        return node

    def claim_source(self, nodes: list[Node]) -> list[Node]:
        """Claim back to a convolution, which may be named after the last node folded into it."""
        if not nodes:
            return []
        earlier: list[Node] = []
        first = nodes[0]
        while first.operator in _FOLDED:
            writers = self.writers_of(first.inputs)
            foldable = [node for node in writers if node.operator in _FOLDED | _FOLDING]
            if not self._claim(foldable[:1]):
                break
            first = foldable[0]
            earlier.insert(0, first)
        return earlier

    def claim_folded(self, nodes: list[Node], takes_a_sum: bool) -> list[Node]:
        """Claim the chain of nodes after these that ONNX Runtime folds into a convolution."""
        if not nodes:
            return []
        folded = []
        reader = self._only_reader(nodes[-1])
        while reader and reader.operator in _FOLDED:
            live_inputs = sum(node in self._live for node in self.writers_of(reader.inputs))
            if live_inputs > 1 and not takes_a_sum:
                break
            if not self._claim([reader]):
                break
            folded.append(reader)
            reader = self._only_reader(reader)
        return folded

    def claim_quantizer(self, nodes: list[Node]) -> list[Node]:
        """Claim the QuantizeLinear after a quantized operator, and a Relu or Clip in between."""
        if not nodes or nodes[-1].operator.startswith("Q"):
            return []  # It was quantized in the model already.
        between = []
        reader = self._only_reader(nodes[-1])
        if reader and reader.operator in ("Relu", "Clip"):
            between.append(reader)
            reader = self._only_reader(reader)
        if reader and reader.operator == "QuantizeLinear":
            return self._claim([*between, reader])
        return []

    def claim_before(self, nodes: list[Node], twin: Node) -> list[Node]:
        """Claim what lies between these nodes and the inputs of the optimized node."""
        inputs = set(twin.inputs)
        earlier = []
        pending = list(nodes)
        while pending:
            inner = [name for name in pending.pop().inputs if name not in inputs]
            writers = [node for node in self.writers_of(inner) if node in self._live]
            if twin.operator in _NEVER_FUSED:
                writers = [node for node in writers if node.operator == twin.operator]
            claimed = self._claim(writers)
            earlier += claimed
            pending += claimed
        return earlier
