"""Rules for operators that work element by element. Exports compute their sizes with these."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.diagnosis.operands.operators import Operation, axis_of, rule
from workbench.diagnosis.operands.sizes import (
    FEW,
    DryTensor,
    NotKnownError,
    SizeOrigin,
    broadcast,
    computed_from,
    derived,
    element_count,
    fits,
    holding,
    objects,
    opens_of,
    origin,
    traced,
)

_WHOLE = (TensorProto.INT32, TensorProto.INT64)
_FLOATS: dict[int, Any] = {TensorProto.FLOAT: np.float32, TensorProto.DOUBLE: np.float64}
_INT32_LIMIT = 2**31
# Before this opset, broadcasting had other rules.
_FIRST_BROADCASTING_OPSET = 7


def _divide(dividend: Any, divisor: Any) -> Any:
    """Divide as ONNX does, which rounds whole numbers towards zero."""
    if isinstance(dividend, np.floating):
        return dividend / divisor
    if np.any(divisor == 0):
        raise NotKnownError
    is_negative = (dividend < 0) != (divisor < 0)
    sign = 1 - 2 * is_negative  # Arithmetic, so that it works on arrays too.
    return abs(dividend) // abs(divisor) * sign


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Sub": operator.sub,
    "Mul": operator.mul,
    "Div": _divide,
    "Mod": operator.mod,
    "Neg": operator.neg,
    "Abs": abs,
    "Equal": operator.eq,
    "Less": operator.lt,
    "LessOrEqual": operator.le,
    "Greater": operator.gt,
    "GreaterOrEqual": operator.ge,
    "And": operator.and_,
    "Or": operator.or_,
    "Xor": operator.xor,
    "Not": lambda value: value == 0,
    "Floor": np.floor,
    "Ceil": np.ceil,
    "Sqrt": np.sqrt,
    "Min": lambda *values: functools.reduce(np.minimum, values),
    "Max": lambda *values: functools.reduce(np.maximum, values),
    "Where": np.where,
}


@rule(" ".join(_FUNCTIONS) + " Pow Sum Mean PRelu BitShift BitwiseAnd BitwiseOr BitwiseXor")
def _arithmetic(node: Operation, operands: list[DryTensor]) -> DryTensor:
    if node.opset < _FIRST_BROADCASTING_OPSET and len(operands) > 1:
        return DryTensor(operands[0].shape)
    shape = broadcast([operand.sides for operand in operands])
    function = _FUNCTIONS.get(node.operator)
    is_known = all(operand.values is not None for operand in operands)
    if not (function and is_known and fits(shape)) or node.attributes.get("fmod"):
        return DryTensor(shape)
    source = computed_from(*operands)
    if element_count(shape) > FEW:
        arrays = [operand.array for operand in operands]
        return holding(shape, function(*arrays), source)

    # A few values are computed one by one, so that each keeps its own origin.
    arrays = list(np.broadcast_arrays(*(operand.values for operand in operands)))
    results = []
    for parts in zip(*(array.ravel() for array in arrays), strict=True):
        if node.operator == "Where":
            results.append(_choose(*parts))
        else:
            results.append(_compute(function, parts, source))
    return DryTensor(shape, objects(results).reshape(shape), source.opens)


def _choose(condition: Any, if_true: Any, if_false: Any) -> Any:
    if condition is None:
        return None
    return if_true if condition else if_false


def _compute(function: Callable[..., Any], parts: tuple[Any, ...], source: SizeOrigin) -> Any:
    """Return one value of the result, or None if a part is not known."""
    if None in parts:
        return None
    if isinstance(parts[0], np.floating):
        value = function(*parts)
        if isinstance(value, np.floating):
            return value
        return traced(int(value), source)
    value = derived(function, *parts)
    # Multiplying by 1 or adding 0 leaves a size what it was.
    for part in parts:
        if part == value and origin(part).opens == origin(value).opens:
            return part
    return value


@rule("Identity")
def _identity(_: Operation, operands: list[DryTensor]) -> DryTensor:
    return operands[0]


@rule("Cast")
def _cast(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data = operands[0]
    target = node.attributes["to"]
    if data.values is None or target not in (*_WHOLE, *_FLOATS, TensorProto.BOOL):
        return DryTensor(data.shape)
    source = computed_from(data)
    if data.values.dtype != object:
        dtype = np.int64 if target in _WHOLE else _FLOATS.get(target, bool)
        return holding(data.sides, data.values.astype(dtype), source)
    items = [_cast_value(item, target, source) for item in data.items]
    return DryTensor(data.shape, objects(items).reshape(data.values.shape), data.opens)


def _cast_value(value: Any, target: int, source: SizeOrigin) -> Any:
    if value is None or (target == TensorProto.INT32 and abs(value) >= _INT32_LIMIT):
        return None
    if target in _FLOATS:
        return _FLOATS[target](value)
    if target == TensorProto.BOOL:
        return traced(int(value != 0), source)
    if isinstance(value, int):
        return value  # It keeps its origin.
    return traced(int(value), source)


@rule("CumSum")
def _cumulative_sum(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data = operands[0]
    if data.values is None or any(node.attributes.values()):
        return DryTensor(data.shape)
    axis = axis_of(operands[1].numbers[0], len(data.sides))
    source = SizeOrigin(opens=data.opens | opens_of([data.sides[axis]]))
    return holding(data.sides, np.cumsum(data.array, axis), source)


@rule(
    """Acos Acosh Asin Asinh Atan Atanh BatchNormalization Bernoulli BiasGelu BitwiseNot CastLike
    Celu Clip Cos Cosh DequantizeLinear DynamicQuantizeLinear Dropout Elu Erf Exp FastGelu Gelu
    GroupNormalization HardSigmoid HardSwish Hardmax InstanceNormalization IsInf IsNaN LRN
    LayerNormalization LeakyRelu Log LogSoftmax LpNormalization MeanVarianceNormalization Mish
    QLinearLeakyRelu QLinearSigmoid QLinearSoftmax QuantizeLinear QuickGelu RMSNormalization
    RandomNormalLike RandomUniformLike Reciprocal Relu ReverseSequence RotaryEmbedding Round Scatter
    ScatterElements ScatterND Selu Shrink Sigmoid Sign SimplifiedLayerNormalization Sin Sinh
    SkipLayerNormalization SkipSimplifiedLayerNormalization Softmax Softplus Softsign Swish Tan Tanh
    ThresholdedRelu Trilu"""
)
def _same_shape(node: Operation, operands: list[DryTensor]) -> DryTensor | list[DryTensor]:
    same = DryTensor(operands[0].shape)
    if node.operator == "DynamicQuantizeLinear":
        return [same, DryTensor(()), DryTensor(())]  # The scale and the zero point are scalars.
    if node.operator.startswith("Skip"):
        return [same, DryTensor(), DryTensor(), same]  # The last is the sum before normalizing.
    return same


@rule("QLinearAdd QLinearMul")
def _quantized_arithmetic(_: Operation, operands: list[DryTensor]) -> DryTensor:
    return DryTensor(broadcast([operands[0].sides, operands[3].sides]))
