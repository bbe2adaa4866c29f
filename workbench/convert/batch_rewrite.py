"""Make a batch dynamic that an export fixed. `free_batch` runs this in a child process.

Two dry runs, at the fixed batch and at a larger one, show which constants do not follow the batch.
Where the batch belongs in each is a guess, so the caller must check the result.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper

from workbench.convert.storage import load, save
from workbench.diagnosis.operands.dry_run import DryRunner, Walk, input_axes
from workbench.diagnosis.operands.operators import Operation, ShapeRule
from workbench.diagnosis.operands.sizes import UNKNOWN, DryTensor, MismatchError, objects
from workbench.diagnosis.operands.sources import sources
from workbench.diagnosis.operands.wording import what_fails
from workbench.models.graph import read_graph
from workbench.models.uses import subgraphs
from workbench.results.text import counted

_FACTOR = 3  # The second dry run has this many times the fixed batch.
_LEAST_OPSET = 7  # Before it, the Mul and Div that are added do not broadcast as numpy does.
_RESIZE_SIZES = 3  # the position of that operand
_PREFIX = "free_batch/"


def make_batch_dynamic(
    source: str,
    target: str,
    axes: dict[str, int],
    names: dict[str, str],
    shapes: dict[str, list[int]],
) -> str:
    """Write a copy whose constants follow the batch, and return a note on what changed.

    `axes` has the batch's place in each input, and `names` what to call it there. `shapes` are
    input shapes at which the model works.
    """
    model = load(source)
    graph = read_graph(Path(source))
    if model.functions:
        model = onnx.inliner.inline_local_functions(model)
    if graph.opsets.get("", 0) < _LEAST_OPSET:
        raise ValueError(f"its opset is below {_LEAST_OPSET}")
    runner = DryRunner(graph, model)
    batch = next(shapes[name][axis] for name, axis in axes.items())

    def dry_run(factor: int) -> Walk:
        scaled = {}
        for name, shape in shapes.items():
            sizes = list(shape)
            if name in axes:
                sizes[axes[name]] *= factor
            scaled[name] = tuple(sizes)
        return runner.walk(*input_axes(graph, scaled), {})

    fixed = dry_run(1)
    editor = _BatchEditor(model.graph, runner, fixed, axes, batch)
    for node in runner.main.operations:
        if node.rule:
            node.rule = editor.following(node.rule)
    freed = dry_run(_FACTOR)  # The edits are made as it goes.
    if freed.fault:
        raise ValueError(f"at batch {batch * _FACTOR}, {what_fails(freed.fault)}")
    editor.finish()

    for value in model.graph.input:
        if name := names.get(value.name):
            value.type.tensor_type.shape.dim[axes[value.name]].dim_param = name
    _declare_outputs(model.graph, next(iter(names.values()), ""), batch, fixed, freed)
    save(model, target)
    note = f"batch {batch} made dynamic"
    if editor.changed:
        note += f" in {counted(len(editor.changed), 'node')}"
    return note


def _declare_outputs(
    graph: onnx.GraphProto, name: str, batch: int, fixed: Walk, freed: Walk
) -> None:
    """Make each declared size dynamic that follows the batch."""
    for body in subgraphs(graph):
        body.ClearField("value_info")  # ONNX Runtime would fold the old sizes back in.
    for value in graph.output:
        before = fixed.tensors.get(value.name, UNKNOWN)
        after = freed.tensors.get(value.name, UNKNOWN)
        for axis, side in enumerate(value.type.tensor_type.shape.dim):
            if _follows_batch(before, after, axis) and side.HasField("dim_value"):
                is_batch = side.dim_value == batch
                side.Clear()
                if name and is_batch:
                    side.dim_param = name


def _follows_batch(before: DryTensor, after: DryTensor, axis: int) -> bool:
    """Say whether that axis grew with the batch. If its size is unknown, only the first does."""
    if before.shape and after.shape and axis < len(after.shape):
        old = before.shape[axis]
        new = after.shape[axis]
        if old is not None and new is not None:
            return bool(old != new)
    return axis == 0


def _batch_axis(before: list[Any], axis: int, after: list[Any], batch: int) -> int | None:
    """Return where a Reshape puts the batch, which is in that axis of its data."""
    if None in before or None in after:
        if axis == 0 and after[:1] == [batch]:
            return 0
        return None
    if not after:
        return None
    # An axis is placed by the product of the sizes before it, which a Reshape keeps.
    outer = math.prod(before[:axis])
    starts = [math.prod(after[:place]) for place in range(len(after))]
    for place, size in enumerate(after):
        if size == batch and outer <= starts[place] <= outer * before[axis] // batch:
            return place
    place = max((place for place, start in enumerate(starts) if start <= outer), default=0)
    if place and place == len(after) - 1 and after[place] == math.prod(before[axis + 1 :]):
        return place - 1  # The last axis holds features, so the batch joins the one before it.
    return place


class _BatchEditor:
    """Edits a graph during the dry run at the larger batch, wherever a size stays behind.

    Its methods change both the graph and the `operands` that the dry run goes on with.
    """

    def __init__(
        self,
        graph: onnx.GraphProto,
        runner: DryRunner,
        fixed: Walk,
        inputs: dict[str, int],
        batch: int,
    ) -> None:
        self.changed: set[Operation] = set()
        self._graph = graph
        self._runner = runner
        self._fixed = fixed.tensors
        self._inputs = inputs  # the batch's axis in each
        self._batch = batch
        self._makers: dict[str, onnx.NodeProto] = {}
        for node in graph.node:
            self._makers.update(dict.fromkeys(node.output, node))
        self._added: dict[str, list[onnx.NodeProto]] = {}  # by an output of the node that they feed
        self._pending: list[onnx.NodeProto] = []  # new nodes that feed no node yet
        self._replaced: set[str] = set()
        self._added_count = 0

    def following(self, rule: ShapeRule) -> ShapeRule:
        """Return a rule that first makes the node's operands follow the batch."""

        def edited(node: Operation, operands: list[DryTensor]) -> DryTensor | list[DryTensor]:
            if node.operator == "Reshape":
                self._reshape(node, operands)
            elif node.operator == "Resize":
                self._resize(node, operands)
            for _ in range(len(operands)):  # Each operand may need widening.
                try:
                    return rule(node, operands)
                except MismatchError as mismatch:
                    if not self._widen(node, operands, mismatch):
                        raise
            return rule(node, operands)

        return edited

    def _old(self, node: Operation, position: int) -> DryTensor:
        """Return an operand as it was at the fixed batch."""
        return self._fixed.get(node.inputs[position], UNKNOWN)

    def _stays(self, node: Operation, operands: list[DryTensor], position: int) -> bool:
        """Say whether an operand has the same values at both batches."""
        return self._old(node, position).items == operands[position].items

    def _grown_axis(self, node: Operation, operands: list[DryTensor]) -> int | None:
        """Return the axis of the node's data that grew with the batch."""
        old = self._old(node, 0).shape
        new = operands[0].shape
        if old is not None and new is not None and old[:1] != (None,):
            for axis, (old_size, new_size) in enumerate(zip(old, new, strict=True)):
                if old_size != new_size:
                    return axis
            return None
        # The sizes are unknown, so assume the first axis if the data comes from a batched input.
        reaching = sources(self._runner, [(node.inputs[0], True)]).values
        return 0 if reaching & self._inputs.keys() else None

    def _resize(self, node: Operation, operands: list[DryTensor]) -> None:
        if not node.has(_RESIZE_SIZES) or "axes" in node.attributes:
            return
        if self._stays(node, operands, _RESIZE_SIZES) and self._grown_axis(node, operands) == 0:
            self._scale(node, operands, position=_RESIZE_SIZES, axis=0)

    def _reshape(self, node: Operation, operands: list[DryTensor]) -> None:
        grown = self._grown_axis(node, operands)
        if grown is None or not self._stays(node, operands, 1):
            return
        old = list(self._old(node, 0).shape or [None])
        made = self._fixed.get(node.outputs[0], UNKNOWN)
        target = operands[1].items
        axis = _batch_axis(old, grown, list(made.sides), self._batch)
        if axis is None or target[axis] is None or target[axis] <= 0:
            return
        is_copy = axis == grown and old[axis] == target[axis]
        if node.inputs[1] not in self._runner.constants or 0 in target:
            self._scale(node, operands, 1, axis)
        elif -1 not in target or (is_copy and not node.attributes.get("allowzero")):
            # A constant shape is simpler than a computed one, and the optimizers know it.
            target[axis] = 0 if -1 in target else -1
            self._set(node, 1, self._constant(target))
            operands[1] = DryTensor(operands[1].shape, objects(target))
        else:
            self._scale(node, operands, 1, axis)

    def _widen(self, node: Operation, operands: list[DryTensor], mismatch: MismatchError) -> bool:
        """Repeat, for each row, an operand that has the old batch where another has the new.

        Return False if that is not what the mismatch is about.
        """
        small, large = sorted((mismatch.got, mismatch.wanted))
        if mismatch.need not in ("equal", "state") or large != small * _FACTOR:
            return False
        if node.operator == "Expand":
            axis = mismatch.axis - max(len(operands[0].sides) - len(operands[1].items), 0)
            if operands[1].items[axis] != small:
                return False
            self._scale(node, operands, 1, axis)
            return True
        if len(operands) < 2 or self._batch not in (1, small):
            return False
        rank = max(len(operand.shape or ()) for operand in operands)
        positions = [mismatch.operand] if mismatch.need == "state" else range(len(operands))
        for position in positions:
            shape = list(operands[position].shape or ())
            axis = mismatch.axis - (rank - len(shape))  # Broadcasting aligns the last axes.
            if axis >= 0 and shape[axis] == small:
                self._repeat_first_row(node, position, len(shape), axis)
                shape[axis] = large
                operands[position] = DryTensor(tuple(shape))
                return True
        return False

    def _repeat_first_row(self, node: Operation, position: int, rank: int, axis: int) -> None:
        row = node.inputs[position]
        if self._batch > 1:
            row = self._node("Gather", row, self._constant([0]), axis=axis)
        self._set(node, position, self._node("Tile", row, self._factors(rank, axis)))

    def _scale(self, node: Operation, operands: list[DryTensor], position: int, axis: int) -> None:
        """Make one item of an operand that holds sizes grow in proportion to the batch."""
        items = operands[position].items
        name = self._node("Mul", node.inputs[position], self._factors(len(items), axis))
        if self._batch > 1:
            divisors = [self._batch if place == axis else 1 for place in range(len(items))]
            name = self._node("Div", name, self._constant(divisors))
        self._set(node, position, name)
        items[axis] *= _FACTOR
        operands[position] = DryTensor(operands[position].shape, objects(items))

    def _factors(self, rank: int, axis: int) -> str:
        """Add a tensor of ones, with the batch at that axis."""
        name, batch_axis = min(self._inputs.items())
        batch = self._node("Gather", self._node("Shape", name), self._constant([batch_axis]))
        one = self._constant([1])
        factors = [batch if place == axis else one for place in range(rank)]
        return self._node("Concat", *factors, axis=0)

    def _constant(self, values: list[int]) -> str:
        return self._node("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """Add a node, and return the name of its output."""
        self._added_count += 1
        name = f"{_PREFIX}{self._added_count}"
        self._pending.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _set(self, node: Operation, position: int, name: str) -> None:
        """Make the node read that tensor, and put the pending nodes before it."""
        output = next(filter(None, node.outputs))
        stored = self._makers[output]
        self._replaced.add(stored.input[position])
        stored.input[position] = name
        self._added.setdefault(output, []).extend(self._pending)
        self._pending = []
        self.changed.add(node)

    def finish(self) -> None:
        """Put the new nodes in place, and drop the constants that they replace."""
        graph = self._graph
        nodes = []
        for node in graph.node:
            output = next(filter(None, node.output), "")
            nodes += self._added.get(output, [])
            nodes.append(node)
        graph.ClearField("node")
        graph.node.extend(nodes)

        unused = set(self._replaced)
        for body in subgraphs(graph):
            unused.difference_update(value.name for value in body.output)
            for node in body.node:
                unused.difference_update(node.input)
        for tensor in list(graph.initializer):
            if tensor.name in unused:
                graph.initializer.remove(tensor)
        for node in list(graph.node):
            if node.op_type == "Constant" and node.output[0] in unused:
                graph.node.remove(node)
