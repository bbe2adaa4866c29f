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
    derived,
    objects,
    product,
    require_equal,
)


def _windows(node: Operation, image: AxisSizes, kernel: AxisSizes) -> list[AxisSize]:
    """How often a kernel fits along each side."""
    count, given = len(image), node.attributes
    pads, mode = given.get("pads") or [0] * 2 * count, given.get("auto_pad", b"NOTSET")
    strides, dilations = (given.get(key) or [1] * count for key in ("strides", "dilations"))
    sides: list[AxisSize] = []
    for axis, (side, width) in enumerate(zip(image, kernel, strict=True)):
        if side is None or width is None:
            sides.append(None)
            continue
        stride, reach = strides[axis], (width - 1) * dilations[axis] + 1
        padding = 0 if mode == b"VALID" else pads[axis] + pads[axis + count]
        room = side + padding - reach
        if node.operator == "ConvTranspose":
            extra = (given.get("output_padding") or [0] * count)[axis]
            length = (side - 1) * stride + extra + reach - padding
            length = side * stride if mode.startswith(b"SAME") else length
        elif mode.startswith(b"SAME"):
            length = -(-side // stride)
        elif room < 0 and "Conv" in node.operator:
            raise MismatchError("window", side, reach - padding, axis=axis + 2)
        elif room < 0:
            # A pool rounds towards zero, and may give an empty result. Only less than that fails.
            length = int(room / stride) + 1
            if length < 0:
                raise MismatchError("window", side, reach - padding, axis=axis + 2)
            if given.get("ceil_mode"):
                raise NotKnownError
        elif given.get("ceil_mode"):
            length = math.ceil(room / stride) + 1
            length -= (length - 1) * stride >= side + pads[axis]
        else:
            length = room // stride + 1
        sides.append(side if length == side else derived(lambda _, n=length: n, side))
    return sides


@rule("Conv ConvInteger ConvTranspose FusedConv QLinearConv")
def _convolution(node: Operation, operands: list[DryTensor]) -> DryTensor:
    (batch, channels, *image) = operands[0].sides
    first, second, *kernel = operands[3 if node.operator == "QLinearConv" else 1].sides
    groups = node.attributes.get("group", 1)
    if node.attributes.get("channels_last") or "output_shape" in node.attributes:
        raise NotKnownError
    sides, grouped = _windows(node, tuple(image), tuple(kernel)), product((second, groups))
    taken, made = (first, grouped) if node.operator == "ConvTranspose" else (grouped, first)
    require_equal("channels", channels, taken, axis=1)
    return DryTensor((batch, made, *sides))


@rule("MaxPool AveragePool LpPool")
def _pool(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    sides = operands[0].sides
    made = DryTensor((*sides[:2], *_windows(node, sides[2:], node.attributes["kernel_shape"])))
    return [made, made]


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(_: Operation, operands: list[DryTensor]) -> DryTensor:
    sides = operands[0].sides
    return DryTensor((*sides[:2], *[1] * len(sides[2:])))


@rule("MatMul MatMulInteger MatMulIntegerToFloat DynamicQuantizeMatMul QLinearMatMul")
def _matrix_product(node: Operation, operands: list[DryTensor]) -> DryTensor:
    a, b = operands[0].sides, operands[3 if node.operator == "QLinearMatMul" else 1].sides
    require_equal("features", a[-1], b[-2] if len(b) > 1 else b[0], axis=len(a) - 1)
    return DryTensor((*broadcast([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ())))


@rule("MatMulNBits MatMulBnb4")
def _packed_product(node: Operation, operands: list[DryTensor]) -> DryTensor:
    *outer, features = operands[0].sides
    require_equal("features", features, node.attributes["K"], axis=len(outer))
    return DryTensor((*outer, node.attributes["N"]))


@rule("Gemm FusedGemm")
def _gemm(node: Operation, operands: list[DryTensor]) -> DryTensor:
    rows, features = operands[0].sides[:: -1 if node.attributes.get("transA") else 1]
    taken, columns = operands[1].sides[:: -1 if node.attributes.get("transB") else 1]
    require_equal("features", features, taken, axis=1)
    return DryTensor((rows, columns))


@rule("LSTM GRU RNN DynamicQuantizeLSTM")
def _recurrent(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    if node.attributes.get("layout"):
        raise NotKnownError
    (steps, batch, features), hidden = operands[0].sides, node.attributes["hidden_size"]
    weight = operands[1].sides
    require_equal("features", features, weight[1 if "Quantize" in node.operator else 2], axis=2)
    for position in (5, 6):
        if state := optional(operands, position).shape:
            require_equal("state", batch, state[1], position, 1)
    last = DryTensor((weight[0], batch, hidden))
    return [DryTensor((steps, weight[0], batch, hidden)), last, last]


@rule("TopK")
def _top_k(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    shape, k = list(operands[0].sides), node.attributes.get("k") or operands[1].items[0]
    axis = axis_of(node.attributes.get("axis", -1), len(shape))
    if k is not None and (side := shape[axis]) is not None and side < k:
        raise MismatchError("count", side, k, axis=axis)
    shape[axis] = k
    return [DryTensor(tuple(shape))] * 2


@rule(
    """ArgMax ArgMin ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin
    ReduceProd ReduceSum ReduceSumSquare"""
)
def _reduce(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data, given = operands[0], node.attributes
    is_search = node.operator.startswith("Arg")
    listed = [given.get("axis", 0)] if is_search else node.listed("axes", operands, 1)
    if not listed and given.get("noop_with_empty_axes"):
        return DryTensor(data.shape)
    rank = len(data.sides)
    axes, keeps = {axis_of(a, rank) for a in listed or range(rank)}, given.get("keepdims", 1)
    shape = tuple(1 if a in axes else s for a, s in enumerate(data.sides) if keeps or a not in axes)
    is_count = node.operator == "ReduceProd" and rank == 1 and data.values is not None
    if is_count and all(isinstance(each, int) for each in data.items):
        return DryTensor(shape, objects([product(tuple(data.items))]).reshape(shape), data.opens)
    return DryTensor(shape)


@rule("Einsum")
def _einsum(node: Operation, operands: list[DryTensor]) -> DryTensor:
    terms, result = node.attributes["equation"].decode().replace(" ", "").split("->")
    sizes: dict[str, AxisSize] = {}
    if "." in terms:
        raise NotKnownError
    for term, operand in zip(terms.split(","), operands, strict=True):
        for letter, side in zip(term, operand.sides, strict=True):
            [sizes[letter]] = broadcast([(sizes.get(letter, 1),), (side,)])
    return DryTensor(tuple(sizes[letter] for letter in result))


@rule("NonZero")
def _non_zero(_: Operation, operands: list[DryTensor]) -> DryTensor:
    return DryTensor((max(len(operands[0].sides), 1), None))


@rule("EmbedLayerNormalization")
def _embedding(node: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    ids, (words, width), positions = operands[0].sides, operands[2].sides, operands[3].sides[0]
    for position in (1, 7):
        for axis, side in enumerate(optional(operands, position).shape or ()):
            require_equal("equal", ids[axis], side, position, axis)
    check_indices(operands[0], words, 0)
    if not node.has(8) and ids[1] is not None and positions is not None and ids[1] > positions:
        raise MismatchError("index", derived(lambda n: n - 1, ids[1]) or 0, positions, operand=0)
    return [DryTensor((*ids, width)), DryTensor(ids[:1]), DryTensor((*ids, width))]


@rule("Attention QAttention MultiHeadAttention GroupQueryAttention")
def _attention(_: Operation, operands: list[DryTensor]) -> list[DryTensor]:
    sides = operands[0].sides
    return [DryTensor((*sides[:2], None)) if len(sides) == 3 else UNKNOWN]
