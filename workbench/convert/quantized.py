"""Weights in blocks of 8 or 4 bits, and faster forms of a model that is quantized already.

These are rewrites, as in `rewrites`.
"""

import logging
from collections import Counter

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from workbench.convert import repairs, weights
from workbench.convert.rewrites import NOTHING_QUANTIZED, import_contrib_operators, joined_notes
from workbench.convert.storage import load, save
from workbench.models.graph import INT8_LEVEL
from workbench.models.uses import int_attribute, subgraphs

# Each block has one scale. Smaller blocks are more exact, and slower. 4 bits need the smaller ones.
_BLOCK_SIZES = {8: 64, 4: 32}
# The places of a weight and of its zero point, which stay signed.
_WEIGHT_PLACES = {
    "QLinearConv": (3, 5),
    "QLinearMatMul": (3, 5),
    "QGemm": (3, 5),
    "DequantizeLinear": (0, 2),
}
_SIGN_OFFSET = 128


def to_blocks(source: str, target: str, bits: int) -> str:
    """Quantize every float product's weight in blocks, and let all such nodes compute in int8.

    Activations are quantized in blocks too, as the model runs. So the few very large values of a
    language model spoil only their own block, where they ruin dynamic quantization.
    """
    from onnxruntime.quantization import matmul_nbits_quantizer as nbits

    logging.getLogger(nbits.__name__).setLevel(logging.WARNING)  # It logs a line for each node.
    model = load(source)
    repairs.repair(model, model.ir_version)
    raised = _raise_accuracy_levels(model)
    weights.expose_weights(model)
    weights.split_gemms(model)
    before = _operators(model)["MatMulNBits"]
    opsets = [(opset.domain, opset.version) for opset in model.opset_import]

    config = nbits.DefaultWeightOnlyQuantConfig(
        _BLOCK_SIZES[bits], is_symmetric=True, accuracy_level=INT8_LEVEL, bits=bits
    )
    quantizer = nbits.MatMulNBitsQuantizer(model, bits=bits, algo_config=config)
    quantizer.process()
    model = quantizer.model.model
    # It may raise the opset, without converting a node, for a format that is not used here.
    del model.opset_import[:]
    for domain, version in opsets:
        model.opset_import.add(domain=domain, version=version)
    import_contrib_operators(model)
    weights.drop_unread_weights(model)
    save(model, target)

    added = _operators(model)["MatMulNBits"] - before
    notes = [
        f"{added} in {bits} bits" if added else "",
        f"accuracy_level=4 on {raised}" if raised else "",
    ]
    return joined_notes(*notes) or NOTHING_QUANTIZED


def to_int8_columns(source: str, target: str, reduce_range: bool) -> str:
    """Quantize each float product dynamically, with a scale for each column of its weight.

    ONNX Runtime's quantizer gives the same, but goes through the columns in Python. With those of
    a vocabulary, that takes most of a minute.
    """
    model = load(source)
    repairs.repair(model, model.ir_version)
    weights.expose_weights(model)
    weights.split_gemms(model)
    largest = 63 if reduce_range else 127
    count = sum(_quantize_columns(graph, largest) for graph in list(subgraphs(model.graph)))
    import_contrib_operators(model)
    weights.drop_unread_weights(model)
    save(model, target)
    return f"{count} in int8" if count else NOTHING_QUANTIZED


def _quantize_columns(graph: onnx.GraphProto, largest: int) -> int:
    """Convert this graph's own products, and return how many."""
    matrices = {}
    for tensor in graph.initializer:
        if tensor.data_type == TensorProto.FLOAT and len(tensor.dims) == 2:
            matrices[tensor.name] = tensor
    products = [
        node for node in graph.node if node.op_type == "MatMul" and node.input[1] in matrices
    ]
    for name in sorted({node.input[1] for node in products}):
        matrix = numpy_helper.to_array(matrices[name])
        scales = np.maximum(np.abs(matrix).max(axis=0) / largest, np.finfo(np.float32).tiny)
        integers = np.rint(matrix / scales).astype(np.int8)
        graph.initializer.append(numpy_helper.from_array(integers, f"{name}/int8"))
        graph.initializer.append(numpy_helper.from_array(scales, f"{name}/scales"))
    for node in products:
        node.op_type = "DynamicQuantizeMatMul"
        node.domain = "com.microsoft"
        node.input[1:] = [f"{node.input[1]}/int8", f"{node.input[1]}/scales"]
    return len(products)


def _operators(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for graph in subgraphs(model.graph) for node in graph.node)


def _raise_accuracy_levels(model: onnx.ModelProto) -> int:
    """Make each MatMulNBits compute in int8, and return how many did not."""
    count = 0
    for graph in subgraphs(model.graph):
        for node in graph.node:
            level = int_attribute(node, "accuracy_level", 0)
            if node.op_type == "MatMulNBits" and level != INT8_LEVEL:
                others = [
                    attribute for attribute in node.attribute if attribute.name != "accuracy_level"
                ]
                del node.attribute[:]
                node.attribute.extend(
                    [*others, helper.make_attribute("accuracy_level", INT8_LEVEL)]
                )
                count += 1
    return count


def to_unsigned(source: str, target: str) -> str:
    """Move signed activations and their zero points up by 128. The real values stay the same."""
    model = load(source)
    graph = model.graph
    if any(_is_signed(value) for value in (*graph.input, *graph.output)):
        raise ValueError("its inputs or outputs are int8")
    constants = {tensor.name: tensor for tensor in graph.initializer}
    moved: dict[str, str] = {}
    for node in graph.node:
        for place, name in enumerate(node.input):
            is_signed = name in constants and constants[name].data_type == TensorProto.INT8
            if is_signed and not _is_of_weight(node, place, constants):
                node.input[place] = moved.setdefault(name, f"{name}/unsigned")
    for name, new_name in moved.items():
        values = numpy_helper.to_array(constants[name]).astype(np.int16) + _SIGN_OFFSET
        graph.initializer.append(numpy_helper.from_array(values.astype(np.uint8), new_name))
    for value in graph.value_info:
        if _is_signed(value) and value.name not in constants:
            value.type.tensor_type.elem_type = TensorProto.UINT8
    weights.drop_unread_weights(model)
    save(model, target)
    return "activations are unsigned" if moved else "no activation is signed"


def _is_signed(value: onnx.ValueInfoProto) -> bool:
    return bool(value.type.tensor_type.elem_type == TensorProto.INT8)


def _is_of_weight(node: onnx.NodeProto, place: int, constants: dict[str, TensorProto]) -> bool:
    places = _WEIGHT_PLACES.get(node.op_type, ())
    if places:
        return place in places and node.input[places[0]] in constants
    return node.op_type.endswith(("Integer", "IntegerToFloat", "Attention", "LSTM", "MatMul"))


def products_saturate() -> bool:
    """Say whether this CPU clips the sums of int8 products, as x86 does without VNNI."""
    import onnxruntime

    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["" : 13]>
        largest (uint8[8, 64] x, int8[64, 16] w) => (int32[8, 16] y) { y = MatMulInteger(x, w) }""")
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), None, ["CPUExecutionProvider"]
    )
    feeds = {"x": np.full((8, 64), 255, np.uint8), "w": np.full((64, 16), 127, np.int8)}
    [sums] = session.run(None, feeds)
    return bool((sums != 64 * 255 * 127).any())
