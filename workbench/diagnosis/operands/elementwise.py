"""Rules for operators that work element by element. Exports compute their sizes with these."""

import functools
import math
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
    fits,
    holding,
    objects,
    opens_of,
    origin,
    traced,
)


def _divide(a: Any, b: Any) -> Any:
    """Whole numbers are rounded towards zero."""
    if isinstance(a, np.floating):
        return a / b
    if np.any(b == 0):
        raise NotKnownError
    return abs(a) // abs(b) * (1 - 2 * ((a < 0) != (b < 0)))


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": operator.add, "Sub": operator.sub, "Mul": operator.mul, "Div": _divide,
    "Mod": operator.mod, "Neg": operator.neg, "Abs": abs, "Equal": operator.eq,
    "Less": operator.lt, "LessOrEqual": operator.le, "Greater": operator.gt,
    "GreaterOrEqual": operator.ge, "And": operator.and_, "Or": operator.or_, "Xor": operator.xor,
    "Not": lambda a: a == 0, "Floor": np.floor, "Ceil": np.ceil, "Sqrt": np.sqrt,
    "Min": lambda *all_: functools.reduce(np.minimum, all_),
    "Max": lambda *all_: functools.reduce(np.maximum, all_),
    "Where": np.where,
}  # fmt: skip
_WHOLE = (TensorProto.INT32, TensorProto.INT64)
_FLOATS = {TensorProto.FLOAT: np.float32, TensorProto.DOUBLE: np.float64}


@rule(" ".join(_FUNCTIONS) + " Pow Sum Mean PRelu BitShift BitwiseAnd BitwiseOr BitwiseXor")
def _arithmetic(node: Operation, operands: list[DryTensor]) -> DryTensor:
    if node.opset < 7 and len(operands) > 1:
        return DryTensor(operands[0].shape)  # Broadcasting had other rules then.
    shape = broadcast([each.sides for each in operands])
    function = _FUNCTIONS.get(node.operator)
    is_known = all(each.values is not None for each in operands)
    if not (function and is_known and fits(shape)) or node.attributes.get("fmod"):
        return DryTensor(shape)
    source = computed_from(*operands)
    if math.prod(side or 0 for side in shape) > FEW:
        return holding(shape, function(*(each.array for each in operands)), source)

    def one(*parts: Any) -> Any:
        if node.operator == "Where":
            return None if parts[0] is None else parts[1] if parts[0] else parts[2]
        if None in parts:
            return None
        if isinstance(parts[0], np.floating):
            value = function(*parts)
            return value if isinstance(value, np.floating) else traced(int(value), source)
        value = derived(function, *parts)
        # Multiplying by 1 or adding 0 leaves a size what it was.
        kept = [p for p in parts if p == value and origin(p).opens == origin(value).opens]
        return kept[0] if kept else value

    columns = [each.ravel() for each in np.broadcast_arrays(*(o.values for o in operands))]
    return DryTensor(shape, objects(map(one, *columns)).reshape(shape), source.opens)


@rule("Identity")
def _identity(_: Operation, operands: list[DryTensor]) -> DryTensor:
    return operands[0]


@rule("Cast")
def _cast(node: Operation, operands: list[DryTensor]) -> DryTensor:
    data, to = operands[0], node.attributes["to"]
    if data.values is None or to not in (*_WHOLE, *_FLOATS, TensorProto.BOOL):
        return DryTensor(data.shape)
    if data.values.dtype != object:
        kind = np.int64 if to in _WHOLE else _FLOATS.get(to, bool)
        return holding(data.sides, data.values.astype(kind), computed_from(data))

    def one(value: Any) -> Any:
        if value is None or (to == TensorProto.INT32 and abs(value) >= 2**31):
            return None
        if to in _FLOATS:
            return _FLOATS[to](value)
        if to in _WHOLE and isinstance(value, int):
            return value
        return traced(int(value if to in _WHOLE else value != 0), computed_from(data))

    return DryTensor(
        data.shape, objects(map(one, data.items)).reshape(data.values.shape), data.opens
    )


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
        return [same, DryTensor(()), DryTensor(())]
    return [same, DryTensor(), DryTensor(), same] if node.operator.startswith("Skip") else same


@rule("QLinearAdd QLinearMul")
def _quantized_arithmetic(_: Operation, operands: list[DryTensor]) -> DryTensor:
    return DryTensor(broadcast([operands[0].sides, operands[3].sides]))
