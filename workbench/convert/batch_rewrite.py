"""Make a batch dynamic that an export fixed. It runs in a child process.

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

_FACTOR = 3
_PREFIX = "free_batch/"


def free_batch(
    source: str,
    target: str,
    axes: dict[str, int],
    names: dict[str, str],
    shapes: dict[str, list[int]],
) -> str:
    """`axes` has the batch's place in each input, and `names` what to call it. `shapes` work."""
    model, graph = load(source), read_graph(Path(source))
    model = onnx.inliner.inline_local_functions(model) if model.functions else model
    if graph.opsets.get("", 0) < 7:
        raise ValueError("its opset is below 7")
    runner, batch = DryRunner(graph, model), next(shapes[k][n] for k, n in axes.items())
    fixed = runner.walk(*input_axes(graph, {k: tuple(v) for k, v in shapes.items()}), {})
    editor = _BatchEditor(model.graph, runner, fixed, axes, batch)
    for node in runner.main.operations:
        node.rule = node.rule and editor.following(node.rule)
    larger = {
        name: tuple(size * _FACTOR if axes.get(name) == n else size for n, size in enumerate(shape))
        for name, shape in shapes.items()
    }
    freed = runner.walk(*input_axes(graph, larger), {})
    if freed.fault:
        raise ValueError(f"at batch {batch * _FACTOR}, {what_fails(freed.fault)}")
    editor.finish()
    for value in (value for value in model.graph.input if names.get(value.name)):
        value.type.tensor_type.shape.dim[axes[value.name]].dim_param = names[value.name]
    _declare_outputs(model.graph, next(iter(names.values()), ""), batch, fixed, freed)
    save(model, target)
    changed = f" in {counted(len(editor.changed), 'node')}" if editor.changed else ""
    return f"batch {batch} made dynamic{changed}"


def _declare_outputs(
    graph: onnx.GraphProto, name: str, batch: int, fixed: Walk, freed: Walk
) -> None:
    for each in subgraphs(graph):
        each.ClearField("value_info")  # ONNX Runtime would fold the old sizes back in.
    for value in graph.output:
        before, after = (walk.tensors.get(value.name, UNKNOWN).shape for walk in (fixed, freed))
        for axis, side in enumerate(value.type.tensor_type.shape.dim):
            pair = (before[axis], after[axis]) if before and after and axis < len(after) else None
            follows = pair[0] != pair[1] if pair and None not in pair else axis == 0
            if follows and side.HasField("dim_value"):
                is_batch = side.dim_value == batch
                side.Clear()
                if name and is_batch:
                    side.dim_param = name


def _batch_axis(before: list[Any], axis: int, after: list[Any], batch: int) -> int | None:
    """Where a Reshape puts the batch, which is in that axis of its data."""
    if None in before or None in after:
        return 0 if axis == 0 and after[:1] == [batch] else None
    outer, starts = math.prod(before[:axis]), [math.prod(after[:n]) for n in range(len(after))]
    for place, (start, size) in enumerate(zip(starts, after, strict=True)):
        if size == batch and outer <= start <= outer * before[axis] // batch:
            return place
    place = max((n for n, start in enumerate(starts) if start <= outer), default=0)
    if place and place == len(after) - 1 and after[place] == math.prod(before[axis + 1 :]):
        return place - 1  # The last axis holds features, so the batch joins the one before it.
    return place if after else None


class _BatchEditor:
    def __init__(
        self,
        graph: onnx.GraphProto,
        runner: DryRunner,
        fixed: Walk,
        inputs: dict[str, int],
        batch: int,
    ) -> None:
        self._graph, self._runner, self._fixed = graph, runner, fixed.tensors
        self._inputs, self._batch = inputs, batch
        self._nodes = {name: node for node in graph.node for name in node.output}
        self._added: dict[str, list[onnx.NodeProto]] = {}  # by an output of the node that they feed
        self._before: list[onnx.NodeProto] = []
        self._count, self._replaced, self.changed = 0, set[str](), set[Operation]()

    def following(self, rule: ShapeRule) -> ShapeRule:
        """The rule, once the node's operands follow the batch."""

        def edited(node: Operation, operands: list[DryTensor]) -> DryTensor | list[DryTensor]:
            has_sizes = node.operator == "Resize" and node.has(3) and "axes" not in node.attributes
            if node.operator == "Reshape":
                self._reshape(node, operands)
            elif (
                has_sizes
                and self._stays(node, operands, 3)
                and self._grown_axis(node, operands) == 0
            ):
                self._scale(node, operands, 3, 0)
            for _ in operands:
                try:
                    return rule(node, operands)
                except MismatchError as mismatch:
                    if not self._widen(node, operands, mismatch):
                        raise
            return rule(node, operands)

        return edited

    def _old(self, node: Operation, position: int) -> DryTensor:
        return self._fixed.get(node.inputs[position], UNKNOWN)

    def _stays(self, node: Operation, operands: list[DryTensor], position: int) -> bool:
        return self._old(node, position).items == operands[position].items

    def _grown_axis(self, node: Operation, operands: list[DryTensor]) -> int | None:
        old, new = self._old(node, 0).shape, operands[0].shape
        if old is not None and new is not None and old[:1] != (None,):
            return next((n for n, (a, b) in enumerate(zip(old, new, strict=True)) if a != b), None)
        reaching = sources(self._runner, [(node.inputs[0], True)]).values
        return 0 if reaching & self._inputs.keys() else None

    def _reshape(self, node: Operation, operands: list[DryTensor]) -> None:
        grown, made = self._grown_axis(node, operands), self._fixed.get(node.outputs[0], UNKNOWN)
        if grown is None or not self._stays(node, operands, 1):
            return
        old, target = list(self._old(node, 0).shape or [None]), operands[1].items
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
        """Repeat, for each row, an operand that has the old batch where another has the new."""
        small, large = sorted((mismatch.got, mismatch.wanted))
        if mismatch.need not in ("equal", "state") or large != small * _FACTOR:
            return False
        if node.operator == "Expand":
            axis = mismatch.axis - max(len(operands[0].sides) - len(operands[1].items), 0)
            if is_short := operands[1].items[axis] == small:
                self._scale(node, operands, 1, axis)
            return bool(is_short)
        rank = max(len(each.shape or ()) for each in operands)
        for position in [mismatch.operand] if mismatch.need == "state" else range(len(operands)):
            shape = list(operands[position].shape or ())
            axis = mismatch.axis - (rank - len(shape))
            if len(operands) > 1 and axis >= 0 and shape[axis] == small:
                if self._batch not in (1, small):
                    return False
                name = node.inputs[position]
                if self._batch > 1:
                    name = self._node("Gather", name, self._constant([0]), axis=axis)
                self._set(node, position, self._node("Tile", name, self._factors(len(shape), axis)))
                operands[position] = DryTensor((*shape[:axis], large, *shape[axis + 1 :]))
                return True
        return False

    def _scale(self, node: Operation, operands: list[DryTensor], position: int, axis: int) -> None:
        items = operands[position].items
        name = self._node("Mul", node.inputs[position], self._factors(len(items), axis))
        if self._batch > 1:
            divisors = [self._batch if n == axis else 1 for n in range(len(items))]
            name = self._node("Div", name, self._constant(divisors))
        self._set(node, position, name)
        items[axis] *= _FACTOR
        operands[position] = DryTensor(operands[position].shape, objects(items))

    def _factors(self, rank: int, axis: int) -> str:
        """Ones, with the batch at that axis."""
        name, place = min(self._inputs.items())
        batch = self._node("Gather", self._node("Shape", name), self._constant([place]))
        one = self._constant([1])
        return self._node("Concat", *(batch if n == axis else one for n in range(rank)), axis=0)

    def _name(self) -> str:
        self._count += 1
        return f"{_PREFIX}{self._count}"

    def _constant(self, values: list[int]) -> str:
        return self._node("Constant", value=numpy_helper.from_array(np.array(values, np.int64)))

    def _node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = self._name()
        self._before.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def _set(self, node: Operation, position: int, name: str) -> None:
        own = self._nodes[key := next(filter(None, node.outputs))]
        self._replaced.add(own.input[position])
        own.input[position] = name
        self._added.setdefault(key, []).extend(self._before)
        self._before = []
        self.changed.add(node)

    def finish(self) -> None:
        """Put the new nodes in place, and drop the constants that they replace."""
        graph = self._graph
        nodes = [
            each
            for node in graph.node
            for each in (*self._added.get(next(filter(None, node.output), ""), ()), node)
        ]
        graph.ClearField("node")
        graph.node.extend(nodes)
        read = {name for each in subgraphs(graph) for node in each.node for name in node.input}
        read.update(value.name for each in subgraphs(graph) for value in each.output)
        unused = self._replaced - read
        for tensor in [each for each in graph.initializer if each.name in unused]:
            graph.initializer.remove(tensor)
        for node in [each for each in graph.node if each.op_type == "Constant"]:
            if node.output[0] in unused:
                graph.node.remove(node)
