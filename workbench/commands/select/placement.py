"""The partitions of a candidate's graph, and for each node on the CPU: why, and at what cost."""

import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import onnx
from msgspec.structs import replace

from workbench.commands.select.kernels import read_registry
from workbench.commands.select.result import CandidateResult, CpuNode, Partition
from workbench.eps import describe_provider
from workbench.errors import ProviderError
from workbench.measure.experiment import Experiment
from workbench.measure.verify import VerifiedSession
from workbench.models.graph import Graph
from workbench.worker import api
from workbench.worker.protocol import NodeEvent

if TYPE_CHECKING:
    from workbench.diagnosis.kernels.registry import Registry

_READ_ONLY_SHAPE = ("Shape", "Size")
_MOST_SHAPE_ELEMENTS = 64


@dataclass(eq=False)
class _PlacedNode:
    proto: onnx.NodeProto
    provider: str | None  # None: in a branch that was not taken
    event: NodeEvent | None

    @property
    def is_memcpy(self) -> bool:
        return bool(self.proto.op_type.startswith("Memcpy"))


def with_placement(
    row: CandidateResult, verified: VerifiedSession, experiment: Experiment, graph: Graph
) -> CandidateResult:
    if len(row.nodes) <= 1 or graph.is_ort_format:
        whole = tuple(_partition(name, Counter(counts)) for name, counts in row.operators.items())
        return replace(row, partitions=whole)
    compiler = verified.target.provider.name if verified.target.provider.builds_engine else None
    try:
        model, events = _survey(verified, experiment, bool(compiler))
    except ProviderError:
        return row  # The counts stand without their explanation.
    nodes = _join(model.graph, events, compiler)
    placed = [node for node in nodes if node.provider and not node.is_memcpy]
    partitions = tuple(
        _partition(provider or "", Counter(node.proto.op_type for node in group))
        for provider, group in itertools.groupby(placed, key=lambda node: node.provider)
    )
    cpu_nodes = tuple(_explain(model, nodes, read_registry(verified, experiment), bool(compiler)))
    return replace(row, partitions=partitions, cpu_nodes=cpu_nodes)


def _survey(
    verified: VerifiedSession, experiment: Experiment, compiles: bool
) -> tuple[onnx.ModelProto, dict[str, NodeEvent]]:
    # Not in the verified child: that one is timed, and a second session would disturb it.
    with experiment.launch(verified.target) as child:
        offered, partitioned = (
            child.worker.folder / f"{name}.onnx" for name in ("before", "after")
        )
        child.call(
            api.node_survey.save_unpartitioned, child.provider, verified.runner.model, offered
        )
        model = onnx.load(offered, load_external_data=False)
        # Only a name ties a node to its event in the profile.
        for node, _ in _in_order_of_completion(model.graph):
            node.name = node.name or f"{node.op_type} → {next(filter(None, node.output), '')}"
        offered.write_bytes(model.SerializeToString())
        with child.building():
            graph = None if compiles else partitioned
            events = child.call(
                api.node_survey.survey, child.provider, offered, experiment.inputs[0], graph
            )
        model = model if compiles else onnx.load(partitioned, load_external_data=False)
    return model, events


def _partition(provider: str, operators: Counter[str]) -> Partition:
    names = ", ".join(name for name, _ in operators.most_common(5))
    names += ", …" if len(operators) > 5 else ""
    return Partition(provider=provider, nodes=operators.total(), operators=names)


def _in_order_of_completion(graph: onnx.GraphProto, depth: int = 0) -> Iterator[tuple[Any, int]]:
    for node in graph.node:
        for attribute in (each for each in node.attribute if each.HasField("g")):
            yield from _in_order_of_completion(attribute.g, depth + 1)
        yield node, depth


def _join(
    graph: onnx.GraphProto, events: dict[str, NodeEvent], compiler: str | None
) -> list[_PlacedNode]:
    """Pair nodes with their events. A node without one is inside a compiled part, or never ran."""
    nodes = []
    for proto, depth in _in_order_of_completion(graph):
        event = events.get(proto.name)
        provider = describe_provider(event["provider"]).name if event else None
        nodes.append(_PlacedNode(proto, provider or (None if depth else compiler), event))
    return nodes


def _explain(
    model: onnx.ModelProto, nodes: list[_PlacedNode], registry: "Registry", compiled: bool
) -> Iterator[CpuNode]:
    opsets = {each.domain: each.version for each in model.opset_import}
    crossing = _at_borders(nodes) if compiled else _through_memcpy(nodes)
    from_shapes = _shape_arithmetic(model.graph, nodes)
    for node in (node for node in nodes if node.provider == "cpu" and node.event):
        assert node.event is not None
        proto, tensors = node.proto, [*node.event["inputs"], *node.event["outputs"]]
        why, detail = registry.why_not(proto, opsets.get(proto.domain, 1), [t for t, _ in tensors])
        small = all(math.prod(shape) <= _MOST_SHAPE_ELEMENTS for _, shape in node.event["outputs"])
        if node in from_shapes and small:
            why, detail = "shape", "it only computes shapes, which is harmless"
        yield CpuNode(
            name=proto.name,
            operator=proto.op_type,
            why=why,
            detail=detail,
            bytes_crossing=crossing[node],
        )


def _shape_arithmetic(graph: onnx.GraphProto, nodes: list[_PlacedNode]) -> set[_PlacedNode]:
    """The nodes that read nothing but shapes and constants."""
    harmless, found = {"", *(each.name for each in graph.initializer)}, set()
    for node in nodes:
        inputs = node.proto.input
        if node.proto.op_type in _READ_ONLY_SHAPE or (inputs and harmless.issuperset(inputs)):
            harmless.update(node.proto.output)
            found.add(node)
    return found


def _through_memcpy(nodes: list[_PlacedNode]) -> Counter[_PlacedNode]:
    """Each copy counts once: for the CPU node that wrote it, or the first that reads it."""
    on_cpu = [node for node in nodes if node.provider == "cpu"]
    writer = {name: node for node in on_cpu for name in node.proto.output}
    reader = {name: node for node in reversed(on_cpu) for name in node.proto.input}
    crossing: Counter[_PlacedNode] = Counter()
    for copy in (node for node in nodes if node.is_memcpy):
        cause = writer.get(copy.proto.input[0]) or reader.get(copy.proto.output[0])
        if cause and copy.event:
            crossing[cause] += copy.event["output_bytes"]
    return crossing


def _at_borders(nodes: list[_PlacedNode]) -> Counter[_PlacedNode]:
    """A compiled part copies inside its own library: all that it exchanges with CPU nodes."""
    elsewhere = [node.proto for node in nodes if node.provider not in ("cpu", None)]
    foreign = {name for proto in elsewhere for name in (*proto.input, *proto.output)}
    written = {name for node in nodes for name in node.proto.output}
    written_here = {name for node in nodes if node.provider == "cpu" for name in node.proto.output}
    crossing: Counter[_PlacedNode] = Counter()
    written_there = written - written_here
    for node in (node for node in nodes if node.provider == "cpu"):
        read, made = (node.event["inputs"], node.event["outputs"]) if node.event else ([], [])
        sides = (node.proto.input, read, written_there), (node.proto.output, made, written)
        for names, tensors, eligible in sides:
            for name, (kind, shape) in zip(filter(None, names), tensors, strict=False):
                if name in foreign and name in eligible:
                    foreign.remove(name)
                    crossing[node] += math.prod(shape) * _bytes_each(kind)
    return crossing


def _bytes_each(kind: str) -> int:
    bits = re.search(r"\d+", kind)
    return max(int(bits[0]) // 8, 1) if bits else {"float": 4, "double": 8}.get(kind, 1)
