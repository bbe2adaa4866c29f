"""Models that are slow for one known reason each. `benchmarks/slow_causes.py` uses them too."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import quantization


def _save(path, nodes, shapes, weights, element=TensorProto.FLOAT):
    inputs = [helper.make_tensor_value_info("x", element, shapes[0])]
    outputs = [helper.make_tensor_value_info("y", element, shapes[1])]
    tensors = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph(nodes, "slow", inputs, outputs, tensors)
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def _layers(operator, count, shape, dtype, **attributes):
    nodes = []
    weights = {}
    random = np.random.default_rng(0)
    last = "x"
    for n in range(count):
        weights[f"w{n}"] = random.normal(0, (2 / np.prod(shape[1:])) ** 0.5, shape).astype(dtype)
        inputs = [last, f"w{n}"]
        last = "y" if n == count - 1 else f"r{n}"
        nodes.append(helper.make_node(operator, inputs, [f"t{n}"], f"layer{n}", **attributes))
        nodes.append(helper.make_node("Relu", [f"t{n}"], [last], f"relu{n}"))
    return nodes, weights


def cnn(path, channels=32, side=32, layers=3, dtype=np.float32):
    nodes, weights = _layers("Conv", layers, (channels, channels, 3, 3), dtype, pads=[1] * 4)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return _save(path, nodes, [[1, channels, side, side]] * 2, weights, element)


def mlp(path, rows=32, dtype=np.float32):
    nodes, weights = _layers("MatMul", 4, (512, 512), dtype)
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return _save(path, nodes, [[rows, 512]] * 2, weights, element)


def denormal_scaling(path):
    """Multiplication and division are slow on denormals even where convolutions are not."""
    steps = [("Mul", "x", "w", "a"), ("Div", "a", "v", "b"), ("Mul", "b", "w", "c")]
    nodes = [helper.make_node(op, [a, b], [out]) for op, a, b, out in steps]
    nodes.append(helper.make_node("Add", ["c", "a"], ["y"]))
    values = np.random.default_rng(0).uniform(1, 2, (256, 256))
    weights = {"w": (values * 1e-39).astype(np.float32), "v": values.astype(np.float32)}
    return _save(path, nodes, [[256, 256]] * 2, weights)


def forest(path, trees, mode="BRANCH_LEQ", depth=10):
    random = np.random.default_rng(0)
    size = 2 ** (depth + 1) - 1
    node = np.tile(np.arange(size), trees)
    tree = np.repeat(np.arange(trees), size)
    is_leaf = node >= size // 2
    columns = {
        "nodes_treeids": tree,
        "nodes_nodeids": node,
        "nodes_featureids": random.integers(2, size=len(node)),
        "nodes_values": random.integers(1, 20, len(node)).astype(float),
        "nodes_modes": np.where(is_leaf, "LEAF", mode),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        "target_treeids": tree[is_leaf],
        "target_nodeids": node[is_leaf],
        "target_ids": 0 * node[is_leaf],
        "target_weights": random.random(is_leaf.sum()),
    }
    lists = {name: column.tolist() for name, column in columns.items()}
    ensemble = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], "trees", domain="ai.onnx.ml", n_targets=1, **lists
    )
    return _save(path, [ensemble], [[1, 2], [1, 1]], {})


def quantized_dynamically(path):
    target = path.with_suffix(".dynamic.onnx")
    quantization.quantize_dynamic(path, target)
    return target


def with_weights_as_inputs(path, ir=None):
    model = onnx.load(path)
    for weight in model.graph.initializer:
        model.graph.input.append(
            helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
        )
    model.ir_version = ir or model.ir_version
    target = path.with_suffix(".listed.onnx")
    onnx.save(model, target)
    return target


def with_denormals(path, **saving):
    model = onnx.load(path)
    for weight in model.graph.initializer:
        values = numpy_helper.to_array(weight).copy()
        values.flat[::2] = 1e-40
        weight.CopyFrom(numpy_helper.from_array(values, weight.name))
    target = path.with_suffix(".denormal.onnx")
    onnx.save(model, target, **saving)
    return target


def _around(step, weights="", shape="1, 32, 96, 96"):
    """One step from `h` to `y`, after a healthy convolution."""
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 19]>
        slow (float[{shape}] x) => (float[a, b, c, d] y)
        <int64[4] sides = {{32, 32, 3, 3}} {weights}>
        {{
            w = ConstantOfShape<value = float[1] {{0.01}}>(sides)
            h = Conv<pads = [1, 1, 1, 1]>(x, w)
            {step}
        }}""")


def _static_int8(activation):
    """Convolutions in the QOperator format, whose activations have this type."""
    convolutions = [
        f"q{n + 1} = QLinearConv<pads = [1, 1, 1, 1]>(q{n}, s, z, w, s, w_zero, s, z)"
        for n in range(3)
    ]
    return onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 19]>
        slow (float[1, 64, 56, 56] x) => (float[1, 64, 56, 56] y)
        <int64[4] sides = {{64, 64, 3, 3}}, float s = {{0.02}}, {activation} z = {{3}},
         int8 w_zero = {{0}}>
        {{
            w = ConstantOfShape<value = int8[1] {{1}}>(sides)
            q0 = QuantizeLinear(x, s, z)
            {" ".join(convolutions)}
            y = DequantizeLinear(q3, s, z)
        }}""")


def _four_bits(level, side=2048):
    blocks = side // 32
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["" : 19, "com.microsoft" : 1]>
        slow (float[1, {side}] x) => (float[1, {side}] y)
        {{
            y = com.microsoft.MatMulNBits
                <K = {side}, N = {side}, bits = 4, block_size = 32, accuracy_level = {level}>
                (x, w, scales)
        }}""")
    packed = np.random.default_rng(0).integers(0, 256, (side, blocks, 16), np.uint8)
    model.graph.initializer.append(numpy_helper.from_array(packed, "w"))
    scales = np.full(side * blocks, 0.01, np.float32)
    model.graph.initializer.append(numpy_helper.from_array(scales, "scales"))
    return model


# Nodes that are far from the limit. Only the first two have a rule of their own.
SLOW_NODES = {
    "signed activations": lambda: _static_int8("int8"),
    "no accuracy level": lambda: _four_bits(level=0),
    "a fractional power": lambda: _around("a1 = Abs(h) y = Pow(a1, p)", ", float p = {1.7}"),
    "cubic resizing": lambda: _around(
        'y = Resize<mode = "cubic">(h, , scales)', ", float[4] scales = {1, 1, 2, 2}"
    ),
    "a product of integers": lambda: _around(
        "i = Cast<to = 7>(h) p = MatMul(i, i) y = Cast<to = 1>(p)"
    ),
    "a wide dilated pool": lambda: _around(
        "y = MaxPool<kernel_shape = [9, 9], dilations = [2, 2]>(h)"
    ),
    "a depthwise ConvTranspose": lambda: _around(
        """k = ConstantOfShape<value = float[1] {0.1}>(kernel)
        y = ConvTranspose<group = 32, strides = [2, 2]>(h, k)""",
        ", int64[4] kernel = {32, 1, 4, 4}",
    ),
    "sorting": lambda: _around("y, places = TopK(h, k)", ", int64[1] k = {96}"),
}
CURED_NODES = {
    "signed activations": lambda: _static_int8("uint8"),
    "no accuracy level": lambda: _four_bits(level=4),
}
