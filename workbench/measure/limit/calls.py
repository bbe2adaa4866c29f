"""Each distinct call of a node in a trace, with the weights that the trace leaves out.

A trace lists the shapes of a node's tensors, but no weight that was prepacked, and no attribute.
Those come from the graph.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx

from workbench.models.uses import all_bodies
from workbench.traces.analysis import Analysis
from workbench.traces.events import Label, typed_shapes

_ELEMENT_BYTES = {
    "double": 8, "int64": 8, "uint64": 8, "float": 4, "int32": 4, "uint32": 4,
    "float16": 2, "bfloat16": 2, "int16": 2, "uint16": 2,
    "int4": 0.5, "uint4": 0.5, "float4e2m1": 0.5, "int2": 0.25, "uint2": 0.25,
}  # fmt: skip


class TracedTensor(NamedTuple):
    """The type and the shape of what a node reads or writes."""

    element: str  # as a trace calls it, such as "float"
    shape: tuple[int, ...]
    is_weight: bool = False

    @property
    def size(self) -> int:
        """The number of its elements."""
        return math.prod(self.shape)

    @property
    def bytes(self) -> float:
        """Its size in memory. All types that are not listed take one byte."""
        return self.size * _ELEMENT_BYTES.get(self.element, 1)


@dataclass(frozen=True)
class NodeCall:
    """One node at one set of shapes, in the runs after warm-up."""

    node: int  # index into `Analysis.nodes`
    label: Label
    definition: onnx.NodeProto | None  # None if the graph does not have it
    inputs: dict[int, TracedTensor]  # by their place among the node's inputs
    outputs: list[TracedTensor]
    per_run: float  # how often it is made
    mean_us: float
    fastest_us: float


class _Defined(NamedTuple):
    node: onnx.NodeProto
    weights: dict[int, TracedTensor]  # by their place among its inputs


def node_calls(analysis: Analysis, models: Sequence[onnx.ModelProto]) -> list[NodeCall]:
    """Return the distinct calls. Of the models, the first that has a node defines it."""
    events = analysis.events
    rows = analysis.rows[analysis.steady]
    times = analysis.self_time[analysis.steady]
    keys = np.column_stack(
        [analysis.node[analysis.steady], events.shape[rows], events.output[rows]]
    )
    distinct, member, counts = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    member = member.ravel()
    sums = np.bincount(member, weights=times)
    fastest = np.full(len(distinct), np.inf)
    np.minimum.at(fastest, member, times)

    definitions = _definitions(analysis, models)
    calls = []
    for group, (node, inputs, outputs) in enumerate(distinct.tolist()):
        label = analysis.nodes[node]
        defined = definitions.get(label)
        listed = _tensors(events.shapes[inputs])
        calls.append(
            NodeCall(
                node=node,
                label=label,
                definition=defined.node if defined else None,
                inputs=_in_place(listed, defined) if defined else dict(enumerate(listed)),
                outputs=_tensors(events.shapes[outputs]),
                per_run=float(counts[group] / analysis.steady_count),
                mean_us=float(sums[group] / counts[group]),
                fastest_us=float(fastest[group]),
            )
        )
    return calls


def _tensors(text: bytes) -> list[TracedTensor]:
    return [TracedTensor(element.lower(), shape) for element, shape in typed_shapes(text)]


def _in_place(listed: list[TracedTensor], defined: _Defined) -> dict[int, TracedTensor]:
    """Give each listed input its place, between the weights and the inputs that are left empty."""
    remaining = list(listed)
    inputs = {}
    for place, name in enumerate(defined.node.input):
        if weight := defined.weights.get(place):
            inputs[place] = weight
            if remaining and remaining[0].shape == weight.shape:
                remaining.pop(0)
        elif name and remaining:
            inputs[place] = remaining.pop(0)
    return inputs


def _definitions(analysis: Analysis, models: Sequence[onnx.ModelProto]) -> dict[Label, _Defined]:
    """Find the graph's node for each of the trace's."""
    definitions: dict[Label, _Defined] = {}
    for model in models:
        nodes = list(_nodes(model))
        named = {(entry.node.name, entry.node.op_type): entry for entry in nodes}
        for label in analysis.nodes:
            if entry := named.get((label.name, label.operator)):
                definitions.setdefault(label, entry)
        missing = [label for label in _in_running_order(analysis) if label not in definitions]
        definitions |= _by_order(missing, [entry for entry in nodes if not entry.node.name])
    return definitions


def _in_running_order(analysis: Analysis) -> list[Label]:
    _, first_events = np.unique(analysis.node, return_index=True)
    return [analysis.nodes[node] for node in np.argsort(first_events)]


def _by_order(labels: Iterable[Label], unnamed: Iterable[_Defined]) -> dict[Label, _Defined]:
    """Pair nodes without a name by their order, where both sides have as many of an operator.

    ONNX Runtime saves a graph in the order in which it runs it.
    """
    traced = defaultdict(list)
    for label in labels:
        traced[label.operator].append(label)
    saved = defaultdict(list)
    for entry in unnamed:
        saved[entry.node.op_type].append(entry)
    pairs: dict[Label, _Defined] = {}
    for operator, of_operator in traced.items():
        if len(of_operator) == len(saved[operator]):
            pairs.update(zip(of_operator, saved[operator], strict=True))
    return pairs


def _nodes(model: onnx.ModelProto) -> Iterator[_Defined]:
    bodies = list(all_bodies(model))
    weights = {}
    for body in bodies:
        for tensor in getattr(body, "initializer", ()):  # A function has none.
            weights[tensor.name] = _weight(tensor)
        for node in body.node:
            if node.op_type == "Constant" and node.attribute[0].HasField("t"):
                weights[node.output[0]] = _weight(node.attribute[0].t)
    for body in bodies:
        for node in body.node:
            read = {
                place: weights[name] for place, name in enumerate(node.input) if name in weights
            }
            yield _Defined(node, read)


def _weight(tensor: onnx.TensorProto) -> TracedTensor:
    element = onnx.TensorProto.DataType.Name(tensor.data_type).lower()
    return TracedTensor(element, tuple(tensor.dims), is_weight=True)
