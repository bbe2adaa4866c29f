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
    traced,
)
from workbench.models.graph import Graph, parse
from workbench.models.weightless import is_unread

_DOMAINS = ("", "ai.onnx", "com.microsoft")
# A rule raises one of these for a node that is not valid, or that it does not understand.
_GAVE_UP = (NotKnownError, ArithmeticError, LookupError, TypeError, ValueError, AttributeError)
_FLOATS = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16)
_NUMBER_KINDS = "iubf"  # numpy's letters for signed, unsigned, boolean and floating
_ORDINARY_ID = 5  # Lower ids often stand for padding, which takes no position.
InputAxes = dict[str, tuple[str | int, ...]]  # by input: each open axis's name, or its fixed size


@dataclass(frozen=True)
class Fault:
    """A node that must fail, with the operands that it got."""

    node: Operation
    mismatch: MismatchError
    operands: list[DryTensor]

    @property
    def progress(self) -> tuple[int, int, int]:
        """How far the run got. Of two faults, the later one compares as greater."""
        return self.node.place, self.mismatch.operand, self.mismatch.axis


@dataclass
class Walk:
    """What one dry run found."""

    tensors: dict[str, DryTensor]
    faults: list[Fault] = field(default_factory=list)

    @property
    def fault(self) -> Fault | None:
        """The first fault, if there is one."""
        return self.faults[0] if self.faults else None

    def tensor(self, name: str) -> DryTensor:
        """Return what is known of the tensor of this name."""
        return self.tensors.get(name, UNKNOWN)


class DryRunner:
    """A model that was read once, and can be walked with many sizes."""

    def __init__(self, graph: Graph, model: onnx.ModelProto | None = None) -> None:
        model = model or parse(graph.path)[0]
        if model.functions:
            with contextlib.suppress(Exception):  # Then their results stay unknown.
                model = onnx.inliner.inline_local_functions(model)
        self.graph = graph
        self.constants: dict[str, DryTensor] = {}
        self.operations: list[Operation] = []
        self.steps = 0  # how many nodes all dry runs have visited
        self.taken: dict[str, bool] = {}  # what to assume of an If's condition that is not known
        self.main = self._read_scope(model.graph, owner=None)
        self._folded = self._fold()
        self.producers: dict[str, Operation] = {}
        for node in self.operations:
            for name in filter(None, node.outputs):
                self.producers[name] = node

    def taking(self, conditions: Mapping[str, bool]) -> "DryRunner":
        """Return a runner that assumes these values for the conditions of Ifs."""
        runner = copy.copy(self)
        runner.taken = {**self.taken, **conditions}
        return runner

    def _read_scope(self, graph: onnx.GraphProto, owner: Operation | None) -> Scope:
        for tensor in graph.initializer:
            self.constants[tensor.name] = _constant(tensor.name, tensor)
        operations = []
        for node in _needed_in_order(graph):
            attributes = [attribute for attribute in node.attribute if attribute.type]
            if node.op_type == "Constant" and attributes:
                value = helper.get_attribute_value(attributes[0])
                self.constants[node.output[0]] = _constant(node.output[0], value)
            else:
                operations.append(self._read_node(node, attributes, owner))
        inputs = tuple(value.name for value in graph.input)
        outputs = tuple(value.name for value in graph.output)
        return Scope(operations, inputs, outputs)

    def _read_node(
        self, node: onnx.NodeProto, attributes: list[onnx.AttributeProto], owner: Operation | None
    ) -> Operation:
        operation = Operation(
            name=node.name,
            operator=node.op_type,
            inputs=tuple(node.input),
            outputs=tuple(node.output),
            attributes={},
            opset=self.graph.opsets.get("", 0),
            place=len(self.operations),
            owner=owner,
        )
        # The attributes of a model in the ORT format are not read, so no rule could be trusted.
        if node.domain in _DOMAINS and not self.graph.is_ort_format:
            operation.rule = RULES.get(node.op_type)
        self.operations.append(operation)
        for attribute in attributes:
            if not attribute.ref_attr_name:
                operation.attributes[attribute.name] = helper.get_attribute_value(attribute)
            if attribute.HasField("g"):
                operation.bodies[attribute.name] = self._read_scope(attribute.g, owner=operation)
        return operation

    def _fold(self) -> dict[str, DryTensor]:
        """Compute once what only constants decide, and leave those nodes out of each walk."""
        walk = Walk(dict(self.constants))
        not_folded = []
        for node in self.main.operations:
            if node.rule and all(name in walk.tensors for name in node.inputs if name):
                with np.errstate(all="ignore"):
                    self._run(Scope([node], inputs=(), outputs=()), walk, stops=True)
            first_output = next(iter(node.outputs), "")
            if walk.faults or first_output not in walk.tensors:
                not_folded.append(node)
                walk.faults.clear()
        self.main.operations = not_folded
        return walk.tensors

    def walk(
        self,
        axes: InputAxes,
        sizes: Mapping[str, int],
        values: Mapping[str, Any] | None = None,
        *,
        stops: bool = True,
    ) -> Walk:
        """Follow inputs of these sizes through the model.

        Without `values`, token ids and masks are taken to have no padding. Unless it `stops` at
        the first fault, it finds each one that does not follow from another.
        """
        walk = Walk(dict(self._folded))
        for name, sides in axes.items():
            shape = _input_shape(name, sides, sizes)
            array = self._usual_values(name, shape) if values is None else values.get(name)
            if isinstance(array, np.ndarray) and array.dtype.kind in _NUMBER_KINDS and fits(shape):
                walk.tensors[name] = holding(shape, array)
            else:
                walk.tensors[name] = DryTensor(shape)
        with np.errstate(all="ignore"):
            self._run(self.main, walk, stops)
        return walk

    def _usual_values(self, name: str, shape: tuple[int, ...]) -> Any:
        """Return a mask or token ids without padding, or None for any other input."""
        use = self.graph.uses[name]
        if len(shape) != 2 or not fits(shape) or use.role not in ("index", "mask"):
            return None
        if use.role == "mask":
            return np.full(shape, 1)
        if use.rows > _ORDINARY_ID:
            return np.full(shape, _ORDINARY_ID)
        return np.full(shape, 0)

    def _run(self, scope: Scope, walk: Walk, stops: bool) -> None:
        tensors = walk.tensors
        for node in scope.operations:
            self.steps += 1
            operands = [tensors.get(name, UNKNOWN) for name in node.inputs]
            results: DryTensor | list[DryTensor] = []
            try:
                if node.rule:
                    results = node.rule(node, operands)
                elif node.operator == "If":
                    results = self._run_if(node, operands[0], walk, stops)
            except MismatchError as mismatch:
                walk.faults.append(Fault(node, mismatch.with_traceback(None), operands))
                results = mismatch.result or []
            except _GAVE_UP:
                continue
            if stops and walk.faults:
                return
            if not isinstance(results, list):
                results = [results]
            for name, result in zip(node.outputs, results, strict=False):
                if name:
                    tensors[name] = result

    def _run_if(
        self, node: Operation, condition: DryTensor, walk: Walk, stops: bool
    ) -> list[DryTensor]:
        then_body = node.bodies["then_branch"]
        else_body = node.bodies["else_branch"]
        holds = None
        if condition.values is not None:
            holds = condition.items[0]
        if holds is None:
            holds = self.taken.get(node.inputs[0])
        if holds is None:
            return self._run_either(then_body, else_body, walk, stops)
        body = then_body if holds else else_body
        self._run(body, walk, stops)
        return [walk.tensor(name) for name in body.outputs]

    def _run_either(
        self, then_body: Scope, else_body: Scope, walk: Walk, stops: bool
    ) -> list[DryTensor]:
        """Run both branches of an If, and keep only what holds for both."""
        then_walk = Walk(dict(walk.tensors))
        else_walk = Walk(dict(walk.tensors))
        self._run(then_body, then_walk, stops)
        self._run(else_body, else_walk, stops)
        if then_walk.faults and else_walk.faults:
            # The branch that got further is nearer to working, so its fault is the one to mend.
            if _share_reached(then_body, then_walk) >= _share_reached(else_body, else_walk):
                walk.faults += then_walk.faults + else_walk.faults
            else:
                walk.faults += else_walk.faults + then_walk.faults
        results = []
        for then_output, else_output in zip(then_body.outputs, else_body.outputs, strict=True):
            shape = then_walk.tensor(then_output).shape
            if shape != else_walk.tensor(else_output).shape:
                shape = None
            results.append(DryTensor(shape))
        return results


def _input_shape(
    name: str, sides: tuple[str | int, ...], sizes: Mapping[str, int]
) -> tuple[int, ...]:
    shape = []
    for axis, side in enumerate(sides):
        if isinstance(side, str):
            shape.append(traced(sizes[side], SizeOrigin("input", name, axis, frozenset([side]))))
        else:
            shape.append(traced(side, SizeOrigin("input", name, axis)))
    return tuple(shape)


def _share_reached(body: Scope, walk: Walk) -> float:
    """Return the share of a body's nodes that come before the first fault."""
    failed_at = walk.faults[0].node.place
    return sum(node.place < failed_at for node in body.operations) / len(body.operations)


def conditions_for(node: Operation) -> dict[str, bool]:
    """Return the value that the condition of each If around a node must have for it to run."""
    conditions = {}
    while owner := node.owner:
        if owner.operator == "If":
            conditions[owner.inputs[0]] = node in owner.bodies["then_branch"].operations
        node = owner
    return conditions


def _constant(name: str, value: Any) -> DryTensor:
    """Read an initializer, or the attribute of a Constant node."""
    values = None
    if isinstance(value, onnx.TensorProto):
        sides = tuple(value.dims)
        is_data = value.data_type in _FLOATS and math.prod(sides) > FEW
        if not is_unread(value) and not is_data and fits(sides):
            with contextlib.suppress(*_GAVE_UP):
                values = numpy_helper.to_array(value)
    elif isinstance(value, int | float | list):
        values = np.array(value)
        sides = values.shape
        if values.dtype.kind == "f":
            values = values.astype(np.float32)
    else:
        return UNKNOWN
    shape = tuple(traced(side, SizeOrigin("weight", name, axis)) for axis, side in enumerate(sides))
    if values is None or values.dtype.kind not in _NUMBER_KINDS:
        return DryTensor(shape)
    return holding(shape, values, SizeOrigin("number", name))


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the tensors that a node reads, in its bodies too."""
    yield from node.input
    for attribute in node.attribute:
        if not attribute.HasField("g"):
            continue
        for output in attribute.g.output:
            yield output.name
        for inner in attribute.g.node:
            yield from _names_read(inner)


def _needed_in_order(graph: onnx.GraphProto) -> list[onnx.NodeProto]:
    """Return the nodes that the outputs depend on, each after those that it reads.

    A file need not have its nodes in such an order. If it does, that order is kept.
    """
    nodes = list(graph.node)
    makers = {}  # by tensor: the place of its node in the file
    for place, node in enumerate(nodes):
        for name in filter(None, node.output):
            makers[name] = place

    def places_of(names: Iterable[str]) -> list[int]:
        return [makers[name] for name in names if name in makers]

    # Depth first, without recursion. A node comes up again, as ready, after those that it reads.
    order = []
    visited = set()
    is_sorted = True
    pending = [(place, False) for place in places_of(output.name for output in graph.output)]
    while pending:
        place, is_ready = pending.pop()
        if is_ready:
            order.append(place)
        elif place not in visited:
            visited.add(place)
            pending.append((place, True))
            for maker in places_of(_names_read(nodes[place])):
                pending.append((maker, False))
                if maker >= place:
                    is_sorted = False
    if is_sorted:
        order.sort()
    return [nodes[place] for place in order]


def input_axes(
    graph: Graph, shapes: Mapping[str, tuple[int, ...]], *, by_name: bool = True
) -> tuple[InputAxes, dict[str, int]]:
    """Name the open axes of the inputs, and return them with their sizes in these shapes.

    An axis goes by its dimension's name. It is called `input[axis]` if it has none, if that name
    already stands for another size, or if `by_name` is off.
    """
    axes: InputAxes = {}
    sizes: dict[str, int] = {}
    for info in graph.inputs:
        shape = shapes.get(info.name)
        if shape is None or info.container != "tensor":
            continue
        declared = info.shape
        if not declared or len(declared) != len(shape):
            declared = (None,) * len(shape)
        sides: list[str | int] = []
        for axis, (side, size) in enumerate(zip(declared, shape, strict=True)):
            if isinstance(side, int):
                sides.append(size)
                continue
            if not (by_name and side and sizes.get(side, size) == size):
                side = f"{info.name}[{axis}]"
            sizes[side] = size
            sides.append(side)
        axes[info.name] = tuple(sides)
    return axes, sizes
