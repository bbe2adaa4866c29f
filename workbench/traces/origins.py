"""Map the nodes of a trace, fused and renamed, back to those of the model."""

import re
from collections import defaultdict
from collections.abc import Iterable

from workbench.models.graph import Graph, Node
from workbench.results.records import Finding
from workbench.traces.events import FP32_COPY, Label
from workbench.traces.records import Origins

# What ONNX Runtime folds into the node before it.
_FOLDED = {
    "Add", "BatchNormalization", "Clip", "HardSigmoid", "LeakyRelu", "Relu", "Sigmoid", "Tanh",
}  # fmt: skip
_FOLDING = {"Conv", "FusedConv", "NhwcFusedConv", "Gemm", "FusedGemm"}
# ONNX Runtime adds these, and hands them the names of other nodes' tensors. None is a fusion.
_NEVER_FUSED = ("Cast", "Transpose")
_DECORATION = re.compile(
    rf"^fused |^{FP32_COPY}|(_token_\d+|_nchwc|_nhwc|/\w*(Fusion|Transformer)/?)$"
)


def unexercised(graph: Graph, found: Origins) -> list[Finding]:
    ran = {title for titles, _ in found.values() for title in titles}
    idle = [
        body.title
        for body in graph.bodies
        if body.owner in ran and body.nodes and not ran.intersection(body.nodes)
    ]
    message = f"These branches never ran, so they are not in the trace: {', '.join(idle[:8])}."
    remedy = "Give `--inputs` that take those branches."
    return [Finding("branches-not-exercised", "warning", message, remedy)] if idle else []


def origins(traced: Iterable[Label], graph: Graph, optimized: Graph | None) -> Origins:
    """By tensors where the optimized graph has the node, and otherwise by its name."""
    model, traced = _Claims(graph), [each for each in traced if not each.is_added_by_ort]
    running = {(n.name, n.operator): model.renamed(n) for n in optimized.nodes} if optimized else {}
    found: dict[str, list[Node]] = {}
    for label in traced:
        twin = running.get((label.name, label.operator))
        ends = [model.writer[name] for name in twin.outputs if name in model.writer] if twin else []
        nodes = ends or model.named(label)
        if label.operator in _NEVER_FUSED:
            nodes = [n for n in (*ends, *model.named(label)) if n.operator == label.operator]
        found[label.name] = model.claim(nodes)
    for label in (each for each in traced if each.operator.startswith(("QLinear", "QGemm"))):
        found[label.name] += model.claim_quantizer(found[label.name])
    for label in (each for each in traced if each.operator in _FOLDING):
        twin = running.get((label.name, label.operator))
        if not twin or not model.writer.keys() & set(twin.outputs):
            found[label.name][:0] = model.claim_source(found[label.name])
            takes_a_sum = not twin or len(twin.inputs) > 3
            found[label.name] += model.claim_folded(found[label.name], takes_a_sum)
    for label in traced:
        if twin := running.get((label.name, label.operator)):
            only = label.operator if label.operator in _NEVER_FUSED else None
            found[label.name] += model.claim_before(found[label.name], set(twin.inputs), only)
    return {
        name: (tuple(node.title for node in nodes), nodes[0].scope)
        for name, unordered in found.items()
        if (nodes := sorted(unordered, key=model.place.__getitem__))
    }


def downstream(nodes: Iterable[Node], tensors: Iterable[str]) -> set[Node]:
    """The nodes that depend on these tensors. Converters leave nodes out of order."""
    readers: dict[str, list[Node]] = defaultdict(list)
    for node in nodes:
        for name in filter(None, node.inputs):
            readers[name].append(node)
    found, pending = set[Node](), list(tensors)
    while pending:
        for node in readers.pop(pending.pop(), ()):
            found.add(node)
            pending += node.outputs
    return found


class _Claims:
    """Each node is claimed once. Those that only compute constants are never run."""

    def __init__(self, graph: Graph) -> None:
        self.place = {node: place for place, node in enumerate(graph.nodes)}
        self.counted = [node for node in graph.nodes if node.operator != "Constant"]
        self.by_name = {node.name: node for node in graph.nodes if node.name}
        self.writer = {name: node for node in graph.nodes for name in node.outputs if name}
        self.readers: dict[str, list[Node]] = defaultdict(list)
        self.claimed: set[Node] = set()
        self.live = downstream(graph.nodes, (info.name for info in graph.inputs))
        for node in graph.nodes:
            for name in node.inputs:
                self.readers[name].append(node)

    def renamed(self, node: Node) -> Node:
        """With the model's names for the fp32 copies of its fp16 tensors."""
        inputs, outputs = (
            tuple(name if name in self.writer else name.removeprefix(FP32_COPY) for name in names)
            for names in (node.inputs, node.outputs)
        )
        return node._replace(inputs=inputs, outputs=outputs)

    def claim(self, nodes: Iterable[Node]) -> list[Node]:
        free = [node for node in dict.fromkeys(nodes) if node not in self.claimed]
        self.claimed.update(free)
        return free

    def named(self, label: Label) -> list[Node]:
        found = []
        for name in label.name.split(" + "):  # as TensorRT joins them
            name = name.removeprefix("PWN(").rstrip(")")
            # A node in the blocked layout is named after a tensor, whose name a node may share.
            first, then = self.by_name, self.writer
            first, then = (then, first) if "_nchwc" in name else (first, then)
            while not (node := first.get(name) or then.get(name)):
                name, changed = _DECORATION.subn("", name, count=1)
                if not changed:
                    break
            found += [node] if node else self._unnamed(name)
        return found

    def _unnamed(self, name: str) -> list[Node]:
        """ONNX Runtime calls such a node by its operator and its place, Constant nodes apart."""
        operator, _, number = name.rpartition("_")
        place = int(number) if number.isascii() and number.isdecimal() and len(number) < 9 else -1
        found = self.counted[place : place + 1] if place >= 0 else []
        return [node for node in found if not node.name and node.operator == operator]

    def claim_source(self, nodes: list[Node]) -> list[Node]:
        """A convolution may be named after the last node that was folded into it."""
        earlier: list[Node] = []
        while (first := (earlier or nodes)[:1]) and first[0].operator in _FOLDED:
            writers = [self.writer[name] for name in first[0].inputs if name in self.writer]
            foldable = [each for each in writers if each.operator in _FOLDED | _FOLDING]
            if not (more := self.claim(foldable[:1])):
                break
            earlier = more + earlier
        return earlier

    def claim_folded(self, nodes: list[Node], takes_a_sum: bool) -> list[Node]:
        folded: list[Node] = []
        while last := (folded or nodes)[-1:]:
            readers = self.readers[last[0].outputs[0]] if last[0].outputs else []
            if len(readers) != 1 or readers[0].operator not in _FOLDED:
                break
            joins = sum(self.writer.get(name) in self.live for name in readers[0].inputs) > 1
            if (joins and not takes_a_sum) or not self.claim(readers):
                break
            folded += readers
        return folded

    def claim_quantizer(self, nodes: list[Node]) -> list[Node]:
        """A quantized operator includes the QuantizeLinear after it, and a Relu in between."""
        path = nodes[-1:]
        while path and path[-1].outputs and len(after := self.readers[path[-1].outputs[0]]) == 1:
            if after[0].operator == "QuantizeLinear" and not path[0].operator.startswith("Q"):
                return self.claim([*path[1:], *after])
            if len(path) > 1 or after[0].operator not in ("Relu", "Clip"):
                break
            path += after
        return []

    def claim_before(self, nodes: list[Node], inputs: set[str], only: str | None) -> list[Node]:
        earlier, pending = [], list(nodes)
        while pending:
            writers = (self.writer.get(name) for name in pending.pop().inputs if name not in inputs)
            more = self.claim(
                n for n in writers if n and n in self.live and only in (None, n.operator)
            )
            earlier += more
            pending += more
        return earlier
