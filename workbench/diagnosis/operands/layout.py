"""Rules for operators that make, cut, join or rearrange tensors."""

import contextlib
import math
import operator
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
    ShortTable,
    SizeOrigin,
    SizeRequirement,
    broadcast,
    computed_from,
    depending_on,
    derived,
    divide_up,
    element_count,
    fits,
    holding,
    objects,
    opens_of,
    origin,
    product,
    require_equal,
    sum_of,
    traced,
)

# Exporters write the largest int32 or int64 for a Slice that has no end.
_TO_THE_END = 2**31 - 1


def _are_whole(items: list[Any]) -> bool:
    return all(isinstance(item, int) for item in items)


def _moved(
    data: DryTensor, shape: AxisSizes, move: Callable[[Any], Any], *steering: DryTensor
) -> DryTensor:
    """Return a tensor of this shape, with the data's values moved there if they are known.

    The values of the `steering` operands decide where they go.
    """
    if data.values is None or not fits(shape):
        return DryTensor(shape)
    source = computed_from(data, *steering)
    has_objects = data.values.dtype == object
    if element_count(shape) > FEW:
        if has_objects and not _are_whole(data.items):
            return DryTensor(shape)
        return holding(shape, move(data.array).reshape(shape), source)

    values = move(data.values)
    if not isinstance(values, np.ndarray):  # A single value was picked.
        values = objects([values]) if has_objects else np.array(values)
    result = holding(shape, values.reshape(shape), source)
    keeps_origins = has_objects and result.values is not None and result.values.dtype == object
    if keeps_origins and _are_whole(result.items):
        result.opens = opens_of(result.items)  # Only the sizes that were picked count.
    return result


def _reshaped(data: DryTensor, shape: AxisSizes) -> DryTensor:
    if data.values is None or None in shape:
        return DryTensor(shape)
    return DryTensor(shape, data.values.reshape(shape), data.opens)


def _with_side(shape: AxisSizes, axis: int, side: AxisSize) -> AxisSizes:
    return (*shape[:axis], side, *shape[axis + 1 :])


@rule("Shape")
def _shape(node: Operation, operands: list[DryTensor]) -> DryTensor:
    start = node.attributes.get("start", 0)
    end = node.attributes.get("end")
    sides = operands[0].sides[start:end]
    return DryTensor((len(sides),), objects(sides), opens_of(sides))


@rule("Size")
def _size(_: Operation, operands: list[DryTensor]) -> DryTensor:
    count = product(operands[0].sides)
    return DryTensor((), objects([count]).reshape(()), opens_of([count]))


@rule("Reshape")
def _reshape(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data = operands[0]
    target = node.attributes.get("shape") or operands[1].items
    if not node.attributes.get("allowzero"):  # Then 0 copies the data's size.
        before = data.shape or (None,) * len(target)
        target = [before[axis] if side == 0 else side for axis, side in enumerate(target)]
    takes_rest = -1 in target
    total = None if data.shape is None else product(data.shape)
    stated = product(tuple(side for side in target if side != -1))
    if total is None or stated is None or (takes_rest and not stated):
        return DryTensor(tuple(None if side == -1 else side for side in target))

    only_in_data, only_in_target = _unshared_open_sizes(data.sides, target)
    need: SizeRequirement
    if takes_rest:
        need = "divisible"
        is_met = total % stated == 0
    else:
        need = "elements"
        is_met = total == stated
    if not is_met:
        pairs = list(zip(data.sides, target, strict=False))
        if len(data.sides) != len(target):
            pairs = pairs[:1]  # Only the first axes still belong together.
        got = depending_on(total, *only_in_data) or 0
        wanted = depending_on(stated, *only_in_target) or 0
        raise MismatchError(need, got, wanted, pairs=pairs)

    if takes_rest:
        rest = depending_on(total // stated, *only_in_data, *only_in_target)
        if only_in_data == [rest] and not only_in_target:
            rest = only_in_data[0]  # It is that very size, and keeps its origin.
        target[target.index(-1)] = rest
    return _reshaped(data, tuple(target))


def _unshared_open_sizes(
    data: AxisSizes, target: list[AxisSize]
) -> tuple[list[AxisSize], list[AxisSize]]:
    """Return the open sizes that only the data has, and those that only the target has.

    A size that both shapes hold has no part in a mismatch, or in the size that -1 stands for.
    """
    only_in_data = [side for side in data if origin(side).opens]
    only_in_target = []
    for side in target:
        opens = origin(side).opens
        if not opens:
            continue
        for place, other in enumerate(only_in_data):
            if side and other == side and origin(other).opens == opens:
                del only_in_data[place]
                break
        else:
            only_in_target.append(side)
    return only_in_data, only_in_target


@rule("Flatten")
def _flatten(node: Operation, operands: list[DryTensor]) -> DryTensor:
    sides = operands[0].sides
    axis = node.attributes.get("axis", 1)
    return _reshaped(operands[0], (product(sides[:axis]), product(sides[axis:])))


@rule("Unsqueeze")
def _unsqueeze(node: Operation, operands: list[DryTensor]) -> DryTensor:
    sides = list(operands[0].sides)
    axes = node.listed("axes", operands, 1) or []
    rank = len(sides) + len(axes)
    for axis in sorted(axis_of(axis, rank) for axis in axes):
        sides.insert(axis, 1)
    return _reshaped(operands[0], tuple(sides))


@rule("Squeeze")
def _squeeze(node: Operation, operands: list[DryTensor]) -> DryTensor:
    sides = operands[0].sides
    listed = node.listed("axes", operands, 1)
    if listed:
        axes = [axis_of(axis, len(sides)) for axis in listed]
    elif None in sides:
        raise NotKnownError
    else:
        axes = [axis for axis, side in enumerate(sides) if side == 1]
    for axis in axes:
        require_equal("equal", sides[axis], 1, axis=axis)
    kept = tuple(side for axis, side in enumerate(sides) if axis not in axes)
    return _reshaped(operands[0], kept)


@rule("Transpose")
def _transpose(node: Operation, operands: list[DryTensor]) -> DryTensor:
    sides = operands[0].sides
    order = node.attributes.get("perm") or range(len(sides))[::-1]
    if len(order) != len(sides):
        raise NotKnownError
    shape = tuple(sides[axis] for axis in order)
    return _moved(operands[0], shape, lambda values: values.transpose(order))


@rule("Concat")
def _concat(node: Operation, operands: list[DryTensor]) -> DryTensor:
    # ONNX Runtime does not check the other sizes of an empty operand in every version.
    checked = [place for place, operand in enumerate(operands) if 0 not in operand.sides]
    first = checked[0] if checked else 0
    sides = list(operands[first].sides)
    joined = axis_of(node.attributes["axis"], len(sides))
    for place in checked[1:]:
        for axis, (so_far, side) in enumerate(zip(sides, operands[place].sides, strict=True)):
            if axis == joined:
                continue
            require_equal("equal", so_far, side, operand=place, axis=axis)
            if so_far is None or origin(side).opens:
                sides[axis] = side
    lengths = [operand.sides[joined] for operand in operands]
    sides[joined] = lengths[0] if len(lengths) == 1 else sum_of(*lengths)
    return _joined(operands, tuple(sides), joined)


def _joined(operands: list[DryTensor], shape: AxisSizes, axis: int) -> DryTensor:
    """Return a tensor of this shape, with the operands' values as far as they are known."""
    source = computed_from(*operands)
    if len(shape) == 1 and shape[0] is not None and shape[0] <= FEW:
        items = []
        for operand in operands:
            items += operand.items
        return DryTensor(shape, objects(items), source.opens)
    with contextlib.suppress(NotKnownError, ValueError):
        if fits(shape):
            arrays = [operand.array for operand in operands]
            return holding(shape, np.concatenate(arrays, axis), source)
    return DryTensor(shape)


@rule("Split")
def _split(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    data = operands[0]
    count = len(node.outputs)
    axis = axis_of(node.attributes.get("axis", 0), len(data.sides))
    whole = data.sides[axis]
    lengths = node.listed("split", operands, 1)
    if lengths:
        require_equal("equal", whole, sum_of(*lengths), axis=axis)
    elif whole is not None and whole % count and "num_outputs" not in node.attributes:
        raise MismatchError("divisible", whole, count, axis=axis)
    else:
        usual = derived(lambda size: divide_up(size, count), whole)
        last = derived(lambda size, part: size - part * (count - 1), whole, usual)
        lengths = [usual] * (count - 1) + [last]

    parts = []
    start = 0
    for length in lengths:
        end = start + (length or 0)
        cuts = (slice(None),) * axis + (slice(start, end),)
        shape = _with_side(data.sides, axis, length)
        parts.append(_moved(data, shape, operator.itemgetter(cuts)))
        start = end
    return parts


def _slice_length(side: AxisSize, start: AxisSize, end: AxisSize, step: int) -> AxisSize:
    length = derived(lambda size, first, stop: len(range(size)[first:stop:step]), side, start, end)
    if length is None or side is None or end is None:
        return None
    source = origin(side)
    if step == 1 and side < end < _TO_THE_END and origin(end).opens and not source.opens:
        # A Slice past the end of a constant gives what there is, and a later node fails.
        table = ShortTable(source.name, int(side))
        return traced(length, origin(length)._replace(table=table))
    if start == 0 and step == 1 and length == end and origin(end).opens:
        return end
    if length == side and end >= _TO_THE_END:
        return side
    return length


@rule("Slice")
def _slice(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data = operands[0]
    shape = list(data.sides)
    starts = node.attributes.get("starts") or operands[1].items
    ends = node.attributes.get("ends") or operands[2].items
    axes = node.listed("axes", operands, 3) or range(len(starts))
    steps = node.listed("steps", operands, 4) or [1] * len(starts)
    cuts = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        if step < 0 and end is not None and end >= _TO_THE_END:
            end = -_TO_THE_END  # ONNX Runtime reads it as "to the end" in either direction.
        shape[axis] = _slice_length(shape[axis], start, end, step)
        cuts[axis] = slice(start, end, step)
    return _moved(data, tuple(shape), lambda values: values[tuple(cuts)], *operands[1:3])


def check_indices(indices: DryTensor, rows: AxisSize, operand: int = 1) -> None:
    """Raise MismatchError if an index is known to lie outside a table of so many rows."""
    if rows is None or indices.values is None or not indices.values.size:
        return
    try:
        array = indices.array
    except NotKnownError:
        return
    lowest = int(array.min())
    highest = int(array.max())
    if highest >= rows:
        worst = highest
    elif lowest < -rows:
        worst = lowest
    else:
        return
    raise MismatchError("index", traced(worst, computed_from(indices)), rows, operand=operand)


@rule("Gather")
def _gather(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data, indices = operands
    axis = axis_of(node.attributes.get("axis", 0), len(data.sides))
    rows = data.sides[axis]
    shape = (*data.sides[:axis], *indices.sides, *data.sides[axis + 1 :])
    try:
        check_indices(indices, rows)
    except MismatchError as mismatch:
        if rows and len(indices.sides) == 1 and (np.diff(indices.array) == 1).all():
            # ONNX Runtime turns a Gather of a Range into a Slice, and then the next node fails.
            table = ShortTable(origin(rows).name, int(rows))
            rows_left = max(rows - int(indices.array[0]), 0)
            length = traced(rows_left, SizeOrigin(opens=indices.opens, table=table))
            mismatch.result = DryTensor(_with_side(shape, axis, length))
        raise
    if indices.values is None or data.values is None:
        return DryTensor(shape)

    def pick(values: Any) -> Any:
        return np.take(values, indices.array.astype(int), axis)

    return _moved(data, shape, pick, indices)


@rule("GatherElements")
def _gather_elements(node: Operation, operands: list[DryTensor]) -> DryTensor:
    rows = operands[0].sides[node.attributes.get("axis", 0)]
    check_indices(operands[1], rows)
    return DryTensor(operands[1].shape)


@rule("GatherND")
def _gather_nd(node: Operation, operands: list[DryTensor]) -> DryTensor:
    *outer, depth = operands[1].sides
    if depth is None:
        raise NotKnownError
    indexed = node.attributes.get("batch_dims", 0) + depth
    return DryTensor((*outer, *operands[0].sides[indexed:]))


@rule("Expand")
def _expand(_: Operation, operands: list[DryTensor]) -> DryTensor:
    target = operands[1].items
    if any(side is not None and side < 0 for side in target):
        raise NotKnownError
    shape = broadcast([operands[0].sides, tuple(target)])
    return _moved(operands[0], shape, lambda values: np.broadcast_to(values, np.array(shape, int)))


@rule("Tile")
def _tile(_: Operation, operands: list[DryTensor]) -> DryTensor:
    repeats = operands[1].items
    shape = tuple(product(pair) for pair in zip(operands[0].sides, repeats, strict=True))
    return _moved(operands[0], shape, lambda values: np.tile(values, repeats))


@rule("ConstantOfShape")
def _constant_of_shape(node: Operation, operands: list[DryTensor]) -> DryTensor:
    shape = tuple(operands[0].items)
    value = node.attributes.get("value")
    if value is None or not fits(shape):
        return DryTensor(shape)
    fill = numpy_helper.to_array(value).ravel()[0]
    if fill.dtype.kind not in "iub":
        return DryTensor(shape)
    return holding(shape, np.full(shape, fill))


@rule("Range")
def _range(_: Operation, operands: list[DryTensor]) -> DryTensor:
    start, end, step = (operand.items[0] for operand in operands)
    if None in (start, end, step):
        return DryTensor((None,))
    source = computed_from(*operands)
    steps = math.ceil((float(end) - float(start)) / float(step))
    length: int = traced(max(steps, 0), source)
    if not isinstance(end, int):
        return DryTensor((length,))
    if start == 0 and step == 1 and end >= 0:
        length = end  # It is that very size, and keeps its origin.
    if not fits((length,)):
        return DryTensor((length,))
    return holding((length,), np.arange(start, end, step), source)


@rule("Pad")
def _pad(node: Operation, operands: list[DryTensor]) -> DryTensor:
    shape = list(operands[0].sides)
    pads = node.attributes.get("pads") or operands[1].items
    axes = node.listed("axes", operands, 3) or range(len(shape))
    is_mirrored = node.attributes.get("mode") == b"reflect"
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if is_mirrored and None not in (before, after):
            side = shape[axis]
            widest = max(before, after)
            if side and side <= widest:
                raise MismatchError("window", side, widest + 1, axis=axis)
        if (before, after) != (0, 0):
            shape[axis] = sum_of(shape[axis], before, after)
    return DryTensor(tuple(shape))


@rule("Resize Upsample")
def _resize(node: Operation, operands: list[DryTensor]) -> DryTensor:
    shape = list(operands[0].sides)
    axes = node.attributes.get("axes") or range(len(shape))
    is_cropped = node.attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
    if is_cropped or node.attributes.get("keep_aspect_ratio_policy", b"stretch") != b"stretch":
        raise NotKnownError

    sizes = operands[3].items if node.has(3) else []
    if sizes:
        for axis, side in zip(axes, sizes, strict=True):
            shape[axis] = side
        return DryTensor(tuple(shape))

    # From opset 11 on, a region of interest comes before the scales.
    position = 1 if len(operands) == 2 else 2
    scales = node.listed("scales", operands, position) or []
    for axis, scale in zip(axes, scales, strict=True):
        if scale == 1:
            continue
        side = shape[axis]
        if side is not None:
            source = SizeOrigin(opens=origin(side).opens | optional(operands, position).opens)
            shape[axis] = traced(int(np.float32(scale) * np.float32(side)), source)
    return DryTensor(tuple(shape))


@rule("DepthToSpace")
def _depth_to_space(node: Operation, operands: list[DryTensor]) -> DryTensor:
    batch, channels, *image = operands[0].sides
    block = node.attributes["blocksize"]
    channels = derived(lambda size: size // block**2, channels)
    image = [derived(lambda size: size * block, side) for side in image]
    return DryTensor((batch, channels, *image))


@rule("SpaceToDepth")
def _space_to_depth(node: Operation, operands: list[DryTensor]) -> DryTensor:
    batch, channels, *image = operands[0].sides
    block = node.attributes["blocksize"]
    for axis, side in enumerate(image, 2):
        if side is not None and side % block:
            raise MismatchError("divisible", side, block, axis=axis)
    channels = derived(lambda size: size * block**2, channels)
    image = [derived(lambda size: size // block, side) for side in image]
    return DryTensor((batch, channels, *image))
