"""Follow sizes through a model without running it, to find the nodes that must fail.

ONNX's shape inference says neither where a size comes from nor what ONNX Runtime refuses. Whatever
no rule covers stays unknown here, and an unknown size never counts as a failure.
"""

import contextlib
import copy
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from workbench.diagnosis.operands import elementwise, layers, layout  # noqa: F401  They fill RULES.
from workbench.diagnosis.operands.operators import RULES, Operation, Scope
from workbench.diagnosis.operands.sizes import (
    FEW,
    UNKNOWN,
    DryTensor,
    MismatchError,
    NotKnownError,
    SizeOrigin,
    fits,
    holding,
    origin,
    traced,
)
from workbench.models.graph import Graph, parse
from workbench.models.weightless import is_unread

_DOMAINS = ("", "ai.onnx", "com.microsoft")
# A rule raises one of these for a node that is not valid, or that it does not understand.
_GAVE_UP = (NotKnownError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError)
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
_ORDINARY_ID = 5  # Lower ids often stand for padding, which takes no position.
InputAxes = dict[str, tuple[str | int, ...]]  # by input: each open axis's name, or its fixed size


@dataclass(frozen=True)
class Fault:
    node: Operation
    mismatch: MismatchError
    operands: list[DryTensor]

    @property
    def progress(self) -> tuple[int, int, int]:
        return self.node.place, self.mismatch.operand, self.mismatch.axis


@dataclass
class Walk:
    """One dry run."""

    tensors: dict[str, DryTensor]
    faults: list[Fault] = field(default_factory=list)

    @property
    def fault(self) -> Fault | None:
        return self.faults[0] if self.faults else None


class DryRunner:
    def __init__(self, graph: Graph, model: onnx.ModelProto | None = None) -> None:
        model = model or parse(graph.path)[0]
        if model.functions:
            with contextlib.suppress(Exception):  # Then their results stay unknown.
                model = onnx.inliner.inline_local_functions(model)
        self.graph, self.constants = graph, dict[str, DryTensor]()
        self.operations: list[Operation] = []
        self.steps = 0  # how many nodes all dry runs have visited
        self.taken: dict[str, bool] = {}  # what to assume of an If's condition that is not known
        self._domains = () if graph.is_ort_format else _DOMAINS  # Its attributes are not read.
        self.main = self._block(model.graph, None)
        self._folded = self._fold()
        self.producers = {name: node for node in self.operations for name in node.outputs if name}

    def taking(self, conditions: Mapping[str, bool]) -> "DryRunner":
        runner = copy.copy(self)
        runner.taken = {**self.taken, **conditions}
        return runner

    def _block(self, graph: onnx.GraphProto, owner: Operation | None) -> Scope:
        for tensor in graph.initializer:
            self.constants[tensor.name] = _constant(tensor.name, tensor)
        operations = []
        for node in _needed_in_order(graph):
            given = {each.name: each for each in node.attribute if each.type}
            if node.op_type == "Constant" and given:
                value = helper.get_attribute_value(next(iter(given.values())))
                self.constants[node.output[0]] = _constant(node.output[0], value)
                continue
            made = Operation(
                node.name,
                node.op_type,
                tuple(node.input),
                tuple(node.output),
                {k: helper.get_attribute_value(v) for k, v in given.items() if not v.ref_attr_name},
                self.graph.opsets.get("", 0),
                len(self.operations),
                RULES.get(node.op_type) if node.domain in self._domains else None,
                owner,
            )
            self.operations.append(made)
            made.bodies = {k: self._block(v.g, made) for k, v in given.items() if v.HasField("g")}
            operations.append(made)
        inputs, outputs = (tuple(v.name for v in side) for side in (graph.input, graph.output))
        return Scope(operations, inputs, outputs)

    def _fold(self) -> dict[str, DryTensor]:
        """Compute once what only constants decide, and leave those nodes out of each walk."""
        walk, left = Walk(dict(self.constants)), []
        for node in self.main.operations:
            if node.rule and all(name in walk.tensors for name in node.inputs if name):
                with np.errstate(all="ignore"):
                    self._run(Scope([node], (), ()), walk, stops=True)
            if walk.faults or next(iter(node.outputs), "") not in walk.tensors:
                left.append(node)
                walk.faults.clear()
        self.main.operations = left
        return walk.tensors

    def walk(
        self,
        axes: InputAxes,
        sizes: Mapping[str, int],
        values: Mapping[str, Any] | None = None,
        *,
        stops: bool = True,
    ) -> Walk:
        """Without `values`, token ids and masks are taken to have no padding. Unless it `stops` at
        the first fault, it finds each one that does not follow from another."""
        walk = Walk(dict(self._folded))
        for name, own in axes.items():
            shape = tuple(
                traced(sizes[side], SizeOrigin("input", name, axis, frozenset([side])))
                if isinstance(side, str)
                else traced(side, SizeOrigin("input", name, axis))
                for axis, side in enumerate(own)
            )
            given = self._usual(name, shape) if values is None else values.get(name)
            is_kept = isinstance(given, np.ndarray) and given.dtype.kind in "iubf" and fits(shape)
            walk.tensors[name] = holding(shape, given) if is_kept else DryTensor(shape)
        with np.errstate(all="ignore"):
            self._run(self.main, walk, stops)
        return walk

    def _usual(self, name: str, shape: tuple[int, ...]) -> Any:
        use = self.graph.uses[name]
        if len(shape) != 2 or not fits(shape) or use.role not in ("index", "mask"):
            return None
        return np.full(shape, 1 if use.role == "mask" else _ORDINARY_ID * (use.rows > _ORDINARY_ID))

    def _run(self, block: Scope, walk: Walk, stops: bool) -> None:
        tensors = walk.tensors
        for node in block.operations:
            self.steps += 1
            operands = [tensors.get(name, UNKNOWN) for name in node.inputs]
            made: DryTensor | list[DryTensor] = []
            try:
                if node.rule:
                    made = node.rule(node, operands)
                elif node.operator == "If":
                    made = self._branch(node, operands[0], walk, stops)
            except MismatchError as mismatch:
                walk.faults.append(Fault(node, mismatch.with_traceback(None), operands))
                made = mismatch.result or []
            except _GAVE_UP:
                continue
            if stops and walk.faults:
                return
            for name, result in zip(
                node.outputs, made if isinstance(made, list) else [made], strict=False
            ):
                if name:
                    tensors[name] = result

    def _branch(
        self, node: Operation, condition: DryTensor, walk: Walk, stops: bool
    ) -> list[DryTensor]:
        """If either branch may be taken, only what holds for both is known."""
        bodies = [node.bodies["then_branch"], node.bodies["else_branch"]]
        holds = None if condition.values is None else condition.items[0]
        holds = self.taken.get(node.inputs[0]) if holds is None else holds
        if holds is not None:
            self._run(body := bodies[not holds], walk, stops)
            return [walk.tensors.get(name, UNKNOWN) for name in body.outputs]
        walks = [Walk(dict(walk.tensors)), Walk(dict(walk.tensors))]
        for body, each in zip(bodies, walks, strict=True):
            self._run(body, each, stops)
        if all(each.faults for each in walks):
            # The branch that got further is nearer to working, so its fault is the one to mend.
            sides = sorted(zip(bodies, walks, strict=True), key=lambda side: -_reached(*side))
            walk.faults += (fault for _, each in sides for fault in each.faults)
        results = [
            [each.tensors.get(name, UNKNOWN).shape for name in body.outputs]
            for body, each in zip(bodies, walks, strict=True)
        ]
        return [DryTensor(a if a == b else None) for a, b in zip(*results, strict=True)]


def _reached(body: Scope, walk: Walk) -> float:
    """The share of its nodes that come before the first fault."""
    return sum(n.place < walk.faults[0].node.place for n in body.operations) / len(body.operations)


def conditions_for(node: Operation) -> dict[str, bool]:
    """What must hold for this node to run."""
    conditions = {}
    while owner := node.owner:
        if owner.operator == "If":
            conditions[owner.inputs[0]] = node in owner.bodies["then_branch"].operations
        node = owner
    return conditions


def _constant(name: str, value: Any) -> DryTensor:
    values = None
    if isinstance(value, onnx.TensorProto):
        sides = tuple(value.dims)
        is_data = value.data_type in _FLOATS and math.prod(sides) > FEW
        if not is_unread(value) and not is_data and fits(sides):
            with contextlib.suppress(*_GAVE_UP):
                values = numpy_helper.to_array(value)
    elif isinstance(value, int | float | list):
        values = np.array(value)
        values, sides = values.astype("f") if values.dtype.kind == "f" else values, values.shape
    else:
        return UNKNOWN
    shape = tuple(traced(n, SizeOrigin("weight", name, axis)) for axis, n in enumerate(sides))
    if values is None or values.dtype.kind not in "iubf":
        return DryTensor(shape)
    return holding(shape, values, SizeOrigin("number", name))


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for body in (each.g for each in node.attribute if each.HasField("g")):
        yield from (each.name for each in body.output)
        for inner in body.node:
            yield from _reads(inner)


def _needed_in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """The nodes that the outputs depend on, each after those that it reads. Files need no order."""
    nodes = list(graph.node)
    makers = {name: place for place, node in enumerate(nodes) for name in node.output if name}

    def places(names: Iterable[str]) -> list[int]:
        return [makers[name] for name in names if name in makers]

    reads: dict[int, list[int]] = {}
    order, pending = [], [(each, False) for each in places(out.name for out in graph.output)]
    while pending:
        place, is_ready = pending.pop()
        if is_ready:
            order.append(place)
        elif place not in reads:
            reads[place] = places(_reads(nodes[place]))
            pending += [(place, True), *((each, False) for each in reads[place])]
    is_sorted = all(each < place for place, own in reads.items() for each in own)
    return [nodes[place] for place in (sorted(order) if is_sorted else order)]


def input_axes(
    graph: Graph, shapes: Mapping[str, tuple[int, ...]], *, by_name: bool = True
) -> tuple[InputAxes, dict[str, int]]:
    """Each open axis goes by its dimension's name, or as `input[axis]`. With their sizes."""
    axes, sizes = InputAxes(), dict[str, int]()
    for info in graph.inputs:
        shape = shapes.get(info.name)
        if shape is None or info.container != "tensor":
            continue
        declared = info.shape if info.shape and len(info.shape) == len(shape) else None
        own: list[str | int] = []
        for axis, size in enumerate(shape):
            side = declared[axis] if declared else None
            if not isinstance(side, int):
                if not (by_name and side and sizes.get(side, size) == size):
                    side = f"{info.name}[{axis}]"
                sizes[side] = size
            own.append(side if isinstance(side, str) else size)
        axes[info.name] = tuple(own)
    return axes, sizes


def open_name(side: object) -> str | None:
    """The open dimension that this size is, and does not merely depend on."""
    source = origin(side)
    return next(iter(source.opens), None) if source.kind == "input" else None
