"""Rules for operators that make, cut, join or rearrange tensors."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import numpy_helper

from workbench.diagnosis.operands.operators import Operation, axis_of, optional, rule
from workbench.diagnosis.operands.sizes import (
    FEW,
    AxisSize,
    AxisSizes,
    DryTensor,
    MismatchError,
    NotKnownError,
    SizeOrigin,
    broadcast,
    computed_from,
    derived,
    fits,
    holding,
    objects,
    opens_of,
    origin,
    product,
    require_equal,
    traced,
)

_TO_THE_END = 2**31 - 1


def _moved(
    data: DryTensor, shape: AxisSizes, move: Callable[[Any], Any], *by: DryTensor
) -> DryTensor:
    if data.values is None or not fits(shape):
        return DryTensor(shape)
    if math.prod(side or 0 for side in shape) > FEW:
        if data.values.dtype == object and not all(isinstance(i, int) for i in data.items):
            return DryTensor(shape)
        return holding(shape, move(data.array).reshape(shape), computed_from(data, *by))
    values = move(data.values)
    if not isinstance(values, np.ndarray):
        values = objects([values]) if data.values.dtype == object else np.array(values)
    made = holding(shape, values.reshape(shape), computed_from(data, *by))
    if made.values is not None and data.values.dtype == object == made.values.dtype:
        items = made.items
        made.opens = opens_of(items) if all(isinstance(i, int) for i in items) else made.opens
    return made


def _reshaped(data: DryTensor, shape: AxisSizes) -> DryTensor:
    if data.values is None or None in shape:
        return DryTensor(shape)
    return DryTensor(shape, data.values.reshape(shape), data.opens)


@rule("Shape")
def _shape(node: Operation, operands: list[DryTensor]) -> DryTensor:
    sides = operands[0].sides[node.attributes.get("start", 0) : node.attributes.get("end")]
    return DryTensor((len(sides),), objects(sides), opens_of(sides))


@rule("Size")
def _size(_: Operation, operands: list[DryTensor]) -> DryTensor:
    count = product(operands[0].sides)
    return DryTensor((), objects([count]).reshape(()), opens_of([count]))


@rule("Reshape")
def _reshape(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data, target = operands[0], node.attributes.get("shape") or operands[1].items
    if not node.attributes.get("allowzero"):
        own = data.shape or (None,) * len(target)
        target = [own[axis] if side == 0 else side for axis, side in enumerate(target)]
    total = None if data.shape is None else product(data.shape)
    rest = product(tuple(side for side in target if side != -1))
    if total is None or rest is None or (-1 in target and not rest):
        return DryTensor(tuple(None if side == -1 else side for side in target))
    # A size that both shapes hold has no part in a mismatch, or in the size that is left.
    left, right = [s for s in data.sides if origin(s).opens], list[AxisSize]()
    for side in (side for side in target if origin(side).opens):
        same = [
            n for n, s in enumerate(left) if s == side and origin(s).opens == origin(side).opens
        ]
        if same and side:
            del left[same[0]]
        else:
            right.append(side)
    if total % rest if -1 in target else total != rest:
        pairs = list(zip(data.sides, target, strict=False))
        raise MismatchError(
            "divisible" if -1 in target else "elements",
            derived(lambda *_: total, *left) or 0,
            derived(lambda *_: rest, *right) or 0,
            pairs=pairs if len(data.sides) == len(target) else pairs[:1],
        )
    if -1 in target:
        whole = derived(lambda *_: total // rest, *left, *right)
        target[target.index(-1)] = left[0] if left == [whole] and not right else whole
    return _reshaped(data, tuple(target))


@rule("Flatten")
def _flatten(node: Operation, operands: list[DryTensor]) -> DryTensor:
    sides, axis = operands[0].sides, node.attributes.get("axis", 1)
    return _reshaped(operands[0], (product(sides[:axis]), product(sides[axis:])))


@rule("Unsqueeze")
def _unsqueeze(node: Operation, operands: list[DryTensor]) -> DryTensor:
    sides, axes = list(operands[0].sides), node.listed("axes", operands, 1) or []
    for axis in sorted(axis_of(axis, len(sides) + len(axes)) for axis in axes):
        sides.insert(axis, 1)
    return _reshaped(operands[0], tuple(sides))


@rule("Squeeze")
def _squeeze(node: Operation, operands: list[DryTensor]) -> DryTensor:
    sides, listed = operands[0].sides, node.listed("axes", operands, 1)
    if not listed and None in sides:
        raise NotKnownError
    axes = [axis_of(axis, len(sides)) for axis in listed or ()]
    for axis in axes:
        require_equal("equal", sides[axis], 1, axis=axis)
    kept = (s for axis, s in enumerate(sides) if (axis not in axes if axes else s != 1))
    return _reshaped(operands[0], tuple(kept))


@rule("Transpose")
def _transpose(node: Operation, operands: list[DryTensor]) -> DryTensor:
    sides = operands[0].sides
    order = node.attributes.get("perm") or range(len(sides))[::-1]
    if len(order) != len(sides):
        raise NotKnownError
    return _moved(operands[0], tuple(sides[axis] for axis in order), lambda v: v.transpose(order))


@rule("Concat")
def _concat(node: Operation, operands: list[DryTensor]) -> DryTensor:
    # ONNX Runtime does not check the other sizes of an empty operand in every version.
    full = [(n, each.sides) for n, each in enumerate(operands) if 0 not in each.sides]
    shape = list(full[0][1] if full else operands[0].sides)
    joined = axis_of(node.attributes["axis"], len(shape))
    for place, sides in full[1:]:
        for axis, (a, b) in enumerate(zip(shape, sides, strict=True)):
            if axis != joined:
                require_equal("equal", a, b, place, axis)
                shape[axis] = b if a is None or origin(b).opens else a
    parts = [each.sides[joined] for each in operands]
    shape[joined] = parts[0] if len(parts) == 1 else derived(lambda *all_: sum(all_), *parts)
    source = computed_from(*operands)
    if len(shape) == 1 and shape[0] is not None and shape[0] <= FEW:
        return DryTensor(tuple(shape), objects(i for o in operands for i in o.items), source.opens)
    with contextlib.suppress(NotKnownError, ValueError):
        if fits(tuple(shape)):
            arrays = [each.array for each in operands]
            return holding(tuple(shape), np.concatenate(arrays, joined), source)
    return DryTensor(tuple(shape))


@rule("Split")
def _split(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    data, count = operands[0], len(node.outputs)
    axis = axis_of(node.attributes.get("axis", 0), len(data.sides))
    whole, parts = data.sides[axis], node.listed("split", operands, 1)
    if parts:
        require_equal("equal", whole, derived(lambda *all_: sum(all_), *parts), axis=axis)
    elif whole is not None and whole % count and "num_outputs" not in node.attributes:
        raise MismatchError("divisible", whole, count, axis=axis)
    else:
        each = derived(lambda n: -(-n // count), whole)
        parts = [*[each] * (count - 1), derived(lambda n, e: n - e * (count - 1), whole, each)]
    made, start = [], 0
    for part in parts:
        shape = (*data.sides[:axis], part, *data.sides[axis + 1 :])
        cut = (*[slice(None)] * axis, slice(start, start := start + (part or 0)))
        made.append(_moved(data, shape, lambda values, cut=cut: values[cut]))  # type: ignore[misc]
    return made


def _slice_length(side: AxisSize, start: AxisSize, end: AxisSize, step: int) -> AxisSize:
    length = derived(lambda n, a, b: len(range(n)[a:b:step]), side, start, end)
    if length is None or side is None or end is None:
        return None
    source = origin(side)
    if step == 1 and side < end < _TO_THE_END and origin(end).opens and not source.opens:
        return traced(length, origin(length)._replace(table=(source.name, int(side))))
    if (start, step) == (0, 1) and length == end and origin(end).opens:
        return end
    return side if length == side and end >= _TO_THE_END else length


@rule("Slice")
def _slice(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data, shape = operands[0], list(operands[0].sides)
    starts = node.attributes.get("starts") or operands[1].items
    ends = node.attributes.get("ends") or operands[2].items
    axes = node.listed("axes", operands, 3) or range(len(starts))
    steps, cuts = node.listed("steps", operands, 4) or [1] * len(starts), [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and end is not None and end >= _TO_THE_END:
            end = -_TO_THE_END  # ONNX Runtime reads it as "to the end" in either direction.
        shape[axis], cuts[axis] = (
            _slice_length(shape[axis], start, end, step),
            slice(start, end, step),
        )
    return _moved(data, tuple(shape), lambda values: values[tuple(cuts)], *operands[1:3])


def check_indices(indices: DryTensor, rows: AxisSize, operand: int = 1) -> None:
    if rows is None or indices.values is None or not indices.values.size:
        return
    with contextlib.suppress(NotKnownError):
        low, high = int(indices.array.min()), int(indices.array.max())
        if high >= rows or low < -rows:
            worst = traced(high if high >= rows else low, computed_from(indices))
            raise MismatchError("index", worst, rows, operand=operand)


@rule("Gather")
def _gather(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data, indices = operands
    axis = axis_of(node.attributes.get("axis", 0), len(data.sides))
    shape = (*data.sides[:axis], *indices.sides, *data.sides[axis + 1 :])
    try:
        check_indices(indices, rows := data.sides[axis])
    except MismatchError as mismatch:
        if rows and len(indices.sides) == 1 and (np.diff(indices.array) == 1).all():
            # ONNX Runtime turns a Gather of a Range into a Slice, and then the next node fails.
            source = SizeOrigin(opens=indices.opens, table=(origin(rows).name, int(rows)))
            cut = traced(max(rows - int(indices.array[0]), 0), source)
            mismatch.result = DryTensor((*shape[:axis], cut, *shape[axis + 1 :]))
        raise
    if indices.values is None or data.values is None:
        return DryTensor(shape)
    return _moved(data, shape, lambda v: np.take(v, indices.array.astype(int), axis), indices)


@rule("GatherElements")
def _gather_elements(node: Operation, operands: list[DryTensor]) -> DryTensor:
    check_indices(operands[1], operands[0].sides[node.attributes.get("axis", 0)])
    return DryTensor(operands[1].shape)


@rule("GatherND")
def _gather_nd(node: Operation, operands: list[DryTensor]) -> DryTensor:
    *outer, depth = operands[1].sides
    if depth is None:
        raise NotKnownError
    return DryTensor((*outer, *operands[0].sides[node.attributes.get("batch_dims", 0) + depth :]))


@rule("Expand")
def _expand(_: Operation, operands: list[DryTensor]) -> DryTensor:
    if any(side is not None and side < 0 for side in operands[1].items):
        raise NotKnownError
    shape = broadcast([operands[0].sides, tuple(operands[1].items)])
    return _moved(operands[0], shape, lambda values: np.broadcast_to(values, np.array(shape, int)))


@rule("Tile")
def _tile(_: Operation, operands: list[DryTensor]) -> DryTensor:
    pairs = zip(operands[0].sides, repeats := operands[1].items, strict=True)
    return _moved(operands[0], tuple(map(product, pairs)), lambda v: np.tile(v, repeats))


@rule("ConstantOfShape")
def _constant_of_shape(node: Operation, operands: list[DryTensor]) -> DryTensor:
    shape, value = tuple(operands[0].items), node.attributes.get("value")
    if value is None or not fits(shape):
        return DryTensor(shape)
    fill = numpy_helper.to_array(value).ravel()[0]
    return holding(shape, np.full(shape, fill)) if fill.dtype.kind in "iub" else DryTensor(shape)


@rule("Range")
def _range(_: Operation, operands: list[DryTensor]) -> DryTensor:
    start, end, step = (each.items[0] for each in operands)
    if None in (start, end, step):
        return DryTensor((None,))
    source = computed_from(*operands)
    count = traced(max(math.ceil((float(end) - float(start)) / float(step)), 0), source)
    if not isinstance(end, int):
        return DryTensor((count,))
    shape = (end if (start, step) == (0, 1) and end >= 0 else count,)
    return holding(shape, np.arange(start, end, step), source) if fits(shape) else DryTensor(shape)


@rule("Pad")
def _pad(node: Operation, operands: list[DryTensor]) -> DryTensor:
    shape, pads = list(operands[0].sides), node.attributes.get("pads") or operands[1].items
    axes = node.listed("axes", operands, 3) or range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        is_mirrored = node.attributes.get("mode") == b"reflect" and None not in (before, after)
        if is_mirrored and (side := shape[axis]) and side <= max(before, after):
            raise MismatchError("window", side, max(before, after) + 1, axis=axis)
        if (before, after) != (0, 0):
            shape[axis] = derived(lambda *all_: sum(all_), shape[axis], before, after)
    return DryTensor(tuple(shape))


@rule("Resize Upsample")
def _resize(node: Operation, operands: list[DryTensor]) -> DryTensor:
    shape = list(operands[0].sides)
    axes = node.attributes.get("axes") or range(len(shape))
    is_cropped = node.attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
    if is_cropped or node.attributes.get("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        raise NotKnownError
    if node.has(3) and (sizes := optional(operands, 3).items):
        for axis, side in zip(axes, sizes, strict=True):
            shape[axis] = side
        return DryTensor(tuple(shape))
    given = optional(operands, position := 1 if len(operands) == 2 else 2)
    for axis, scale in zip(axes, node.listed("scales", operands, position) or (), strict=True):
        if scale != 1 and (side := shape[axis]) is not None:
            source = SizeOrigin(opens=origin(side).opens | given.opens)
            shape[axis] = traced(int(np.float32(scale) * np.float32(side)), source)
    return DryTensor(tuple(shape))


@rule("DepthToSpace SpaceToDepth")
def _blocks(node: Operation, operands: list[DryTensor]) -> DryTensor:
    (batch, channels, *image), block = operands[0].sides, node.attributes["blocksize"]
    if node.operator == "DepthToSpace":
        larger = (derived(lambda n: n * block, side) for side in image)
        return DryTensor((batch, derived(lambda n: n // block**2, channels), *larger))
    for axis, side in enumerate(image, 2):
        if side is not None and side % block:
            raise MismatchError("divisible", side, block, axis=axis)
    smaller = (derived(lambda n: n // block, side) for side in image)
    return DryTensor((batch, derived(lambda n: n * block**2, channels), *smaller))
