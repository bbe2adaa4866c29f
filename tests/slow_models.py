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
