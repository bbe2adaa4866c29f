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
# A shape has one number for each axis. An output with more elements than this is data.
_MOST_SHAPE_ELEMENTS = 64
# More would not fit the plot's hover text.
_OPERATORS_NAMED = 5
# Of the types whose name has no number of bits. The others, such as bool, have one.
_BYTES_OF_TYPE = {"float": 4, "double": 8}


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
    """Return the row with its partitions, and with each node that stays on the CPU."""
    if len(row.nodes) <= 1 or graph.is_ort_format:
        whole = [_partition(name, Counter(counts)) for name, counts in row.operators.items()]
        return replace(row, partitions=tuple(whole))
    provider = verified.target.provider
    compiles = bool(provider.builds_engine)
    try:
        model, events = _survey(verified, experiment, compiles)
    except ProviderError:
        return row  # The counts stand without their explanation.
    nodes = _join(model.graph, events, compiler=provider.name if compiles else None)

    placed = [node for node in nodes if node.provider and not node.is_memcpy]
    partitions = []
    for name, group in itertools.groupby(placed, key=lambda node: node.provider):
        partitions.append(_partition(name or "", Counter(node.proto.op_type for node in group)))
    cpu_nodes = _explain(model, nodes, read_registry(verified, experiment), compiles)
    return replace(row, partitions=tuple(partitions), cpu_nodes=tuple(cpu_nodes))


def _survey(
    verified: VerifiedSession, experiment: Experiment, compiles: bool
) -> tuple[onnx.ModelProto, dict[str, NodeEvent]]:
    """The optimized graph, and the profile's event for each node by name."""
    # Not in the verified child: that one is timed, and a second session would disturb it.
    with experiment.launch(verified.target) as child:
        offered = child.worker.folder / "before.onnx"
        child.call(
            api.node_survey.save_unpartitioned, child.provider, verified.runner.model, offered
        )
        model = onnx.load(offered, load_external_data=False)
        # Only a name ties a node to its event in the profile.
        for node, _ in _in_order_of_completion(model.graph):
            if not node.name:
                first_output = next(filter(None, node.output), "")
                node.name = f"{node.op_type} → {first_output}"
        offered.write_bytes(model.SerializeToString())

        # ONNX Runtime cannot save a graph that has compiled nodes.
        partitioned = None if compiles else child.worker.folder / "after.onnx"
        with child.building():
            events = child.call(
                api.node_survey.survey, child.provider, offered, experiment.inputs[0], partitioned
            )
        if partitioned:
            model = onnx.load(partitioned, load_external_data=False)
    return model, events


def _partition(provider: str, operators: Counter[str]) -> Partition:
    names = ", ".join(name for name, _ in operators.most_common(_OPERATORS_NAMED))
    if len(operators) > _OPERATORS_NAMED:
        names += ", …"
    return Partition(provider=provider, nodes=operators.total(), operators=names)


def _in_order_of_completion(graph: onnx.GraphProto, depth: int = 0) -> Iterator[tuple[Any, int]]:
    """Each node with its depth, after the nodes of its subgraphs."""
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _in_order_of_completion(attribute.g, depth + 1)
        yield node, depth


def _join(
    graph: onnx.GraphProto, events: dict[str, NodeEvent], compiler: str | None
) -> list[_PlacedNode]:
    """Pair nodes with their events. A node without one is inside a compiled part, or never ran."""
    nodes = []
    for proto, depth in _in_order_of_completion(graph):
        event = events.get(proto.name)
        provider = None
        if event:
            provider = describe_provider(event["provider"]).name
        elif depth == 0:
            provider = compiler
        nodes.append(_PlacedNode(proto, provider, event))
    return nodes


def _explain(
    model: onnx.ModelProto, nodes: list[_PlacedNode], registry: "Registry", compiled: bool
) -> Iterator[CpuNode]:
    opsets = {opset.domain: opset.version for opset in model.opset_import}
    crossing = _at_borders(nodes) if compiled else _through_memcpy(nodes)
    shape_nodes = _shape_arithmetic(model.graph, nodes)
    for node in nodes:
        if node.provider != "cpu" or not node.event:
            continue
        proto = node.proto
        outputs = node.event["outputs"]
        types = [type_name for type_name, _ in [*node.event["inputs"], *outputs]]
        why, detail = registry.why_not(proto, opsets.get(proto.domain, 1), types)
        is_small = all(math.prod(shape) <= _MOST_SHAPE_ELEMENTS for _, shape in outputs)
        if node in shape_nodes and is_small:
            why = "shape"
            detail = "it only computes shapes, which is harmless"
        yield CpuNode(
            name=proto.name,
            operator=proto.op_type,
            why=why,
            detail=detail,
            bytes_crossing=crossing[node],
        )


def _shape_arithmetic(graph: onnx.GraphProto, nodes: list[_PlacedNode]) -> set[_PlacedNode]:
    """The nodes that read nothing but shapes and constants."""
    harmless = {initializer.name for initializer in graph.initializer}
    harmless.add("")  # an optional input that is left out
    shape_nodes = set()
    for node in nodes:
        inputs = node.proto.input
        if node.proto.op_type in _READ_ONLY_SHAPE or (inputs and harmless.issuperset(inputs)):
            harmless.update(node.proto.output)
            shape_nodes.add(node)
    return shape_nodes


def _through_memcpy(nodes: list[_PlacedNode]) -> Counter[_PlacedNode]:
    """Each copy counts once: for the CPU node that wrote it, or the first that reads it."""
    writer = {}
    first_reader: dict[str, _PlacedNode] = {}
    for node in nodes:
        if node.provider != "cpu":
            continue
        for name in node.proto.output:
            writer[name] = node
        for name in node.proto.input:
            first_reader.setdefault(name, node)

    crossing: Counter[_PlacedNode] = Counter()
    for node in nodes:
        if not node.is_memcpy:
            continue
        cause = writer.get(node.proto.input[0]) or first_reader.get(node.proto.output[0])
        if cause and node.event:
            crossing[cause] += node.event["output_bytes"]
    return crossing


def _at_borders(nodes: list[_PlacedNode]) -> Counter[_PlacedNode]:
    """A compiled part copies inside its own library: all that it exchanges with CPU nodes."""
    uncounted: set[str] = set()  # the tensors that a compiled part reads or writes
    written_on_cpu: set[str] = set()
    written_elsewhere: set[str] = set()
    for node in nodes:
        if node.provider == "cpu":
            written_on_cpu.update(node.proto.output)
        else:
            written_elsewhere.update(node.proto.output)
        if node.provider not in ("cpu", None):
            uncounted.update(node.proto.input, node.proto.output)
    written_elsewhere -= written_on_cpu

    crossing: Counter[_PlacedNode] = Counter()
    for node in nodes:
        if node.provider != "cpu" or not node.event:
            continue
        inputs = zip(filter(None, node.proto.input), node.event["inputs"], strict=False)
        outputs = zip(filter(None, node.proto.output), node.event["outputs"], strict=False)
        received = [(name, tensor) for name, tensor in inputs if name in written_elsewhere]
        for name, (type_name, shape) in [*received, *outputs]:
            if name in uncounted:
                uncounted.remove(name)
                crossing[node] += math.prod(shape) * _element_bytes(type_name)
    return crossing


def _element_bytes(type_name: str) -> int:
    bits = re.search(r"\d+", type_name)
    if bits:
        return max(int(bits[0]) // 8, 1)
    return _BYTES_OF_TYPE.get(type_name, 1)
