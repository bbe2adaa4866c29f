"""Rules for operators with weights or windows, and for those that reduce an axis."""

import math

from workbench.diagnosis.operands.layout import check_indices
from workbench.diagnosis.operands.operators import Operation, axis_of, optional, rule
from workbench.diagnosis.operands.sizes import (
    UNKNOWN,
    AxisSize,
    AxisSizes,
    DryTensor,
    MismatchError,
    NotKnownError,
    broadcast,
    depending_on,
    divide_up,
    objects,
    product,
    require_equal,
)

# The positions of optional operands.
_INITIAL_HIDDEN = 5  # of LSTM, GRU and RNN
_INITIAL_CELL = 6
_SEGMENT_IDS = 1  # of EmbedLayerNormalization
_MASK = 7
_POSITION_IDS = 8


def _weight(node: Operation, operands: list[DryTensor]) -> DryTensor:
    if node.operator in ("QLinearConv", "QLinearMatMul"):
        return operands[3]  # The data's scale and zero point come before it.
    return operands[1]


def _windows(node: Operation, image: AxisSizes, kernel: AxisSizes) -> list[AxisSize]:
    """Return how often a kernel fits along each side of an image."""
    sides: list[AxisSize] = []
    for axis, (side, width) in enumerate(zip(image, kernel, strict=True)):
        if side is None or width is None:
            sides.append(None)
            continue
        length = _window_count(node, side, width, axis, rank=len(image))
        if length == side:
            sides.append(side)
        else:
            sides.append(depending_on(length, side))
    return sides


def _window_count(node: Operation, side: int, width: int, axis: int, rank: int) -> int:
    """Return the output's length on one axis. `axis` and `rank` leave out batch and channels."""
    attributes = node.attributes
    mode = attributes.get("auto_pad", b"NOTSET")
    pads: list[int] = attributes.get("pads") or [0] * 2 * rank
    strides: list[int] = attributes.get("strides") or [1] * rank
    dilations: list[int] = attributes.get("dilations") or [1] * rank
    stride = strides[axis]
    reach = (width - 1) * dilations[axis] + 1
    padding = 0 if mode == b"VALID" else pads[axis] + pads[axis + rank]

    if node.operator == "ConvTranspose":
        output_padding: list[int] = attributes.get("output_padding") or [0] * rank
        length = (side - 1) * stride + output_padding[axis] + reach - padding
        if mode.startswith(b"SAME"):
            return side * stride
        return length
    if mode.startswith(b"SAME"):
        return divide_up(side, stride)

    room = side + padding - reach
    if room < 0:
        too_small = MismatchError("window", side, reach - padding, axis=axis + 2)
        if "Conv" in node.operator:
            raise too_small
        # A pool rounds towards zero, and may give an empty result. Only less than that fails.
        length = int(room / stride) + 1
        if length < 0:
            raise too_small
        if attributes.get("ceil_mode"):
            raise NotKnownError
        return length
    if attributes.get("ceil_mode"):
        length = math.ceil(room / stride) + 1
        if (length - 1) * stride >= side + pads[axis]:
            length -= 1  # The last window would start beyond the image.
        return length
    return room // stride + 1


@rule("Conv ConvInteger ConvTranspose FusedConv QLinearConv")
def _convolution(node: Operation, operands: list[DryTensor]) -> DryTensor:
    batch, channels, *image = operands[0].sides
    filters, per_group, *kernel = _weight(node, operands).sides
    if node.attributes.get("channels_last") or "output_shape" in node.attributes:
        raise NotKnownError
    sides = _windows(node, tuple(image), tuple(kernel))
    in_all_groups = product((per_group, node.attributes.get("group", 1)))
    if node.operator == "ConvTranspose":  # Its weight has the two kinds of channel swapped.
        require_equal("channels", channels, filters, axis=1)
        return DryTensor((batch, in_all_groups, *sides))
    require_equal("channels", channels, in_all_groups, axis=1)
    return DryTensor((batch, filters, *sides))


@rule("MaxPool AveragePool LpPool")
def _pool(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    sides = operands[0].sides
    image = _windows(node, sides[2:], node.attributes["kernel_shape"])
    pooled = DryTensor((*sides[:2], *image))
    return [pooled, pooled]  # the values, and MaxPool's indices


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(_: Operation, operands: list[DryTensor]) -> DryTensor:
    sides = operands[0].sides
    return DryTensor(sides[:2] + (1,) * len(sides[2:]))


@rule("MatMul MatMulInteger MatMulIntegerToFloat DynamicQuantizeMatMul QLinearMatMul")
def _matrix_product(node: Operation, operands: list[DryTensor]) -> DryTensor:
    left = operands[0].sides
    right = _weight(node, operands).sides
    rows = left[-2:-1]  # A vector has none.
    if len(right) > 1:
        features = right[-2]
        columns = right[-1:]
    else:
        features = right[0]
        columns = ()
    require_equal("features", left[-1], features, axis=len(left) - 1)
    outer = broadcast([left[:-2], right[:-2]])
    return DryTensor((*outer, *rows, *columns))


@rule("MatMulNBits MatMulBnb4")
def _packed_product(node: Operation, operands: list[DryTensor]) -> DryTensor:
    *outer, features = operands[0].sides
    require_equal("features", features, node.attributes["K"], axis=len(outer))
    return DryTensor((*outer, node.attributes["N"]))


@rule("Gemm FusedGemm")
def _gemm(node: Operation, operands: list[DryTensor]) -> DryTensor:
    left = operands[0].sides
    right = operands[1].sides
    if node.attributes.get("transA"):
        left = left[::-1]
    if node.attributes.get("transB"):
        right = right[::-1]
    rows, features = left
    wanted, columns = right
    require_equal("features", features, wanted, axis=1)
    return DryTensor((rows, columns))


@rule("LSTM GRU RNN DynamicQuantizeLSTM")
def _recurrent(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    if node.attributes.get("layout"):
        raise NotKnownError
    steps, batch, features = operands[0].sides
    hidden = node.attributes["hidden_size"]
    weight = operands[1].sides
    feature_axis = 1 if "Quantize" in node.operator else 2
    require_equal("features", features, weight[feature_axis], axis=2)
    for position in (_INITIAL_HIDDEN, _INITIAL_CELL):
        if state := optional(operands, position).shape:
            require_equal("state", batch, state[1], operand=position, axis=1)
    directions = weight[0]
    last_state = DryTensor((directions, batch, hidden))
    return [DryTensor((steps, directions, batch, hidden)), last_state, last_state]


@rule("TopK")
def _top_k(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    shape = list(operands[0].sides)
    count = node.attributes.get("k") or operands[1].items[0]
    axis = axis_of(node.attributes.get("axis", -1), len(shape))
    side = shape[axis]
    if count is not None and side is not None and side < count:
        raise MismatchError("count", side, count, axis=axis)
    shape[axis] = count
    return [DryTensor(tuple(shape))] * 2  # the values and their indices


@rule(
    """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""
)
def _reduce(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data = operands[0]
    listed: list[int] | None
    if node.operator.startswith("Arg"):
        listed = [node.attributes.get("axis", 0)]
    else:
        listed = node.listed("axes", operands, 1)
    if not listed and node.attributes.get("noop_with_empty_axes"):
        return DryTensor(data.shape)

    rank = len(data.sides)
    reduced = {axis_of(axis, rank) for axis in listed or range(rank)}
    sides = []
    for axis, side in enumerate(data.sides):
        if axis not in reduced:
            sides.append(side)
        elif node.attributes.get("keepdims", 1):
            sides.append(1)
    shape = tuple(sides)

    # The product of a shape counts elements, and may become a size again.
    is_count = node.operator == "ReduceProd" and rank == 1 and data.values is not None
    if is_count and all(isinstance(item, int) for item in data.items):
        count = product(tuple(data.items))
        return DryTensor(shape, objects([count]).reshape(shape), data.opens)
    return DryTensor(shape)


@rule("Einsum")
def _einsum(node: Operation, operands: list[DryTensor]) -> DryTensor:
    terms, result = node.attributes["equation"].decode().replace(" ", "").split("->")
    if "." in terms:
        raise NotKnownError
    sizes: dict[str, AxisSize] = {}
    for term, operand in zip(terms.split(","), operands, strict=True):
        for letter, side in zip(term, operand.sides, strict=True):
            so_far = sizes.get(letter, 1)
            sizes[letter] = broadcast([(so_far,), (side,)])[0]
    return DryTensor(tuple(sizes[letter] for letter in result))


@rule("NonZero")
def _non_zero(_: Operation, operands: list[DryTensor]) -> DryTensor:
    return DryTensor((max(len(operands[0].sides), 1), None))


@rule("EmbedLayerNormalization")
def _embedding(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    ids = operands[0].sides
    words, width = operands[2].sides
    positions = operands[3].sides[0]
    for position in (_SEGMENT_IDS, _MASK):
        for axis, side in enumerate(optional(operands, position).shape or ()):
            require_equal("equal", ids[axis], side, operand=position, axis=axis)
    check_indices(operands[0], words, operand=0)
    if not node.has(_POSITION_IDS):
        length = ids[1]
        if length is not None and positions is not None and length > positions:
            last_position = depending_on(length - 1, length) or 0
            raise MismatchError("index", last_position, positions, operand=0)
    return [DryTensor((*ids, width)), DryTensor(ids[:1]), DryTensor((*ids, width))]


@rule("Attention QAttention MultiHeadAttention GroupQueryAttention")
def _attention(_: Operation, operands: list[DryTensor]) -> DryTensor:
    sides = operands[0].sides
    if len(sides) != 3:
        return UNKNOWN
    batch, length, _width = sides
    return DryTensor((batch, length, None))
