"""Count the operations and the bytes of one call of a node.

Operations are those of matrix products, in whatever node they are. So a model has as many after
fusion or quantization as before. Other arithmetic is far less, and is bounded by its bytes.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import onnx

from workbench.measure.limit.calls import NodeCall, TracedTensor
from workbench.models.uses import int_attribute
from workbench.traces.events import CONTROL_FLOW

INT8 = "int8"

# These move no data: they give a tensor another shape, read only its shape, or run other nodes.
_VIEWS = {
    "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Shape", "Size",
    *CONTROL_FLOW,
}  # fmt: skip
# These read of their inputs only as much as they write.
_LOOK_UPS = {
    "Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "Slice",
    "EmbedLayerNormalization", "QEmbedLayerNormalization", "RotaryEmbedding",
}  # fmt: skip
# Their work depends on their values, or is hidden in them, so their shapes do not tell it.
_UNCOUNTABLE = (
    "EPContext", "MoE", "QMoE", "NonMaxSuppression", "Random", "Multinomial", "Bernoulli",
    "BeamSearch", "WhisperBeamSearch", "GreedySearch", "Sampling", "Sequence", "Memcpy",
    "TreeEnsemble", "SVM", "Linear", "ZipMap", "DFT", "STFT", "RoiAlign", "DeformConv",
)  # fmt: skip
_OWN_DOMAINS = ("", "ai.onnx", "com.microsoft", "com.microsoft.nchwc", "com.ms.internal.nhwc")
_IN_INT8 = {
    "MatMulInteger", "MatMulIntegerToFloat", "DynamicQuantizeMatMul", "QLinearMatMul", "QGemm",
    "MatMulNBits", "ConvInteger", "QLinearConv", "QAttention", "DynamicQuantizeLSTM",
}  # fmt: skip
# With the number of their gates.
RECURRENT = {"LSTM": 4, "DynamicQuantizeLSTM": 4, "GRU": 3, "RNN": 1}


class NodeWork(NamedTuple):
    """What one call of a node has to do."""

    operations: int = 0
    element: str = ""  # the type that the operations are done in
    weight_bytes: float = 0
    activation_bytes: float = 0

    @property
    def bytes(self) -> float:
        """All that it reads and writes."""
        return self.weight_bytes + self.activation_bytes


def count_work(call: NodeCall) -> NodeWork | None:
    """Return the work of a call, or None if it cannot be told from its shapes."""
    operator = call.label.operator
    if operator in _VIEWS:
        return NodeWork()
    if not _is_countable(call):
        return None
    written = sum(tensor.bytes for tensor in call.outputs)
    if operator in _LOOK_UPS:
        return NodeWork(activation_bytes=2 * written)

    read = call.inputs.values()
    weight_bytes = sum(tensor.bytes for tensor in read if tensor.is_weight)
    activation_bytes = written + sum(tensor.bytes for tensor in read if not tensor.is_weight)
    if operator not in _MULTIPLICATIONS:
        return NodeWork(0, "", weight_bytes, activation_bytes)
    try:
        multiplications = _MULTIPLICATIONS[operator](call)
    except (LookupError, ZeroDivisionError):
        return None  # A prepacked weight is not known, or a tensor is empty.
    element = INT8 if operator in _IN_INT8 else call.inputs[0].element
    return NodeWork(2 * multiplications, element, weight_bytes, activation_bytes)


def _is_countable(call: NodeCall) -> bool:
    if not call.outputs or call.label.operator.startswith(_UNCOUNTABLE):
        return False
    if call.definition is not None and call.definition.domain not in _OWN_DOMAINS:
        return False
    tensors = [*call.inputs.values(), *call.outputs]
    return all(tensor.element != "string" for tensor in tensors)


def _attribute(call: NodeCall, name: str, default: int = 0) -> int:
    if call.definition is None:
        return default
    return int_attribute(call.definition, name, default)


def _product(call: NodeCall) -> int:
    """Each element of the output is a sum over the side that the two operands share."""
    left = call.inputs[0]
    is_transposed = _attribute(call, "transA") and len(left.shape) > 1
    if not is_transposed:
        shared_side = left.shape[-1]
    elif _attribute(call, "transBatchA"):
        shared_side = left.shape[0]
    else:
        shared_side = left.shape[-2]
    return call.outputs[0].size * shared_side


def _kernel_size(call: NodeCall) -> int:
    """Return the weights of one filter."""
    place = 3 if call.label.operator == "QLinearConv" else 1
    return math.prod(call.inputs[place].shape[1:])


def _convolution(call: NodeCall) -> int:
    return call.outputs[0].size * _kernel_size(call)


def _transposed_convolution(call: NodeCall) -> int:
    return call.inputs[0].size * _kernel_size(call)


def _attending(output: TracedTensor, key_length: int) -> int:
    """Count scores and their weighted sum, as the two MatMul nodes that were fused would.

    A causal mask does not halve it: ONNX Runtime computes the whole square too.
    """
    return 2 * output.size * key_length


def _key_length(call: NodeCall, key_place: int) -> int:
    """Return how many positions are attended to, those of a KV cache included."""
    if len(call.outputs) > 1 and len(call.outputs[1].shape) >= 4:
        return call.outputs[1].shape[-2]  # the cache after this call
    key = call.inputs.get(key_place, call.inputs[0])
    has_heads_first = len(key.shape) == 4
    return key.shape[2 if has_heads_first else 1]


def _attention(call: NodeCall) -> int:
    """Microsoft's Attention holds the projection to queries, keys and values. ONNX's does not."""
    weight = call.inputs[1]
    if len(weight.shape) != 2:
        return _projected_attention(call)
    projecting = call.inputs[0].size * weight.shape[1]
    return projecting + _attending(call.outputs[0], _key_length(call, key_place=0))


def _projected_attention(call: NodeCall) -> int:
    return _attending(call.outputs[0], _key_length(call, key_place=1))


def _recurrent(call: NodeCall) -> int:
    """Each gate multiplies the input and the hidden state, at each step and in each direction."""
    sequence = call.inputs[0]
    features = sequence.shape[-1]
    steps = sequence.size // features
    directions = call.inputs[2].shape[0]
    gates = RECURRENT[call.label.operator]
    hidden = max(call.inputs[2].shape[1:]) // gates
    return steps * directions * gates * hidden * (features + hidden)


def _einsum(call: NodeCall) -> int:
    """Two operands take one multiplication for each combination of their letters."""
    if call.definition is None:
        raise LookupError
    if len(call.inputs) != 2:
        return 0
    equation = onnx.helper.get_node_attr_value(call.definition, "equation").decode()
    terms = equation.replace(" ", "").split("->")[0].split(",")
    sides: dict[str | int, int] = {}
    for term, tensor in zip(terms, call.inputs.values(), strict=True):
        before, _, after = term.partition("...")
        unlettered = len(tensor.shape) - len(before) - len(after)
        # The sides under "..." are matched from the last, as in broadcasting.
        names: list[str | int] = [*before, *range(-unlettered, 0), *after]
        for name, side in zip(names, tensor.shape, strict=True):
            sides[name] = max(side, sides.get(name, 0))
    return math.prod(sides.values())


_PRODUCTS = (
    "MatMul", "FusedMatMul", "Gemm", "FusedGemm", "MatMulInteger", "MatMulIntegerToFloat",
    "DynamicQuantizeMatMul", "QLinearMatMul", "QGemm", "MatMulNBits", "MatMulBnb4",
)  # fmt: skip
_CONVOLUTIONS = ("Conv", "FusedConv", "NhwcConv", "NhwcFusedConv", "ConvInteger", "QLinearConv")
_MULTIPLICATIONS: dict[str, Callable[[NodeCall], int]] = {
    **dict.fromkeys(_PRODUCTS, _product),
    **dict.fromkeys(_CONVOLUTIONS, _convolution),
    **dict.fromkeys(RECURRENT, _recurrent),
    "ConvTranspose": _transposed_convolution,
    "Attention": _attention,
    "QAttention": _attention,
    "MultiHeadAttention": _projected_attention,
    "GroupQueryAttention": _projected_attention,
    "DecoderMaskedMultiHeadAttention": _projected_attention,
    "Einsum": _einsum,
}
