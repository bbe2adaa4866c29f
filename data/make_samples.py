"""Write the embedded sample models: python data/make_samples.py

The weights are seeded random numbers. The samples have the structure and cost of real
networks, and their outputs mean nothing.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

# onnx's defaults run ahead of ONNX Runtime; these load in every release from 1.16 on.
IR_VERSION, OPSET = 9, 17
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64


class GraphBuilder:
    """Collects nodes and weights; a node's output is named after the node."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def constant(self, value: object, dtype: type = np.float32) -> str:
        name = f"weight_{len(self.weights)}"
        self.weights.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, *shape: int, fan_in: int) -> str:
        return self.constant(self.random.standard_normal(shape) / np.sqrt(fan_in))

    def add(self, op: str, name: str, *inputs: str, **attributes: object) -> str:
        node = helper.make_node(op, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(*pair) for pair in attributes.items())
        self.nodes.append(node)
        return name

    def conv(self, name: str, x: str, ins: int, outs: int) -> str:
        kernel, bias = self.weight(outs, ins, 3, 3, fan_in=ins * 9), self.weight(outs, fan_in=100)
        return self.add("Conv", name, x, kernel, bias, pads=[1, 1, 1, 1])

    def dense(self, name: str, x: str, ins: int, outs: int) -> str:
        product = self.add("MatMul", f"{name}/matmul", x, self.weight(ins, outs, fan_in=ins))
        return self.add("Add", f"{name}/bias", product, self.weight(outs, fan_in=100))

    def model(
        self, name: str, inputs: list[onnx.ValueInfoProto], outputs: list[onnx.ValueInfoProto]
    ) -> onnx.ModelProto:
        graph = helper.make_graph(self.nodes, name, inputs, outputs, self.weights)
        opsets = [helper.make_opsetid("", OPSET)]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="ort-workbench"
        )
        onnx.checker.check_model(model, full_check=True)
        return model


def refiner() -> onnx.ModelProto:
    """One step of an image loop: its output has the shape of its input, and can be fed back."""
    g, width = GraphBuilder(seed=1), 24
    joined = g.add("Concat", "/join", "image", "guide", axis=1)
    x = g.add("Relu", "/stem/relu", g.conv("/stem/conv", joined, 8, width))
    for block in ("/block1", "/block2", "/block3"):
        y = g.add("Relu", f"{block}/relu", g.conv(f"{block}/conv1", x, width, width))
        x = g.add("Add", f"{block}/skip", x, g.conv(f"{block}/conv2", y, width, width))
    change = g.add("Tanh", "/head/tanh", g.conv("/head/conv", x, width, 4))
    # Mixing in a tenth at a time keeps the values bounded over any number of steps.
    kept = g.add("Mul", "/mix/keep", "image", g.constant(0.9))
    g.add("Add", "refined", kept, g.add("Mul", "/mix/change", change, g.constant(0.1)))
    image, guide, refined = (
        helper.make_tensor_value_info(name, FLOAT, ["batch", 4, 32, 32])
        for name in ("image", "guide", "refined")
    )
    return g.model("refiner", [image, guide], [refined])


def denoiser() -> onnx.ModelProto:
    """The refiner's task, with the fault of many exports: its weights are listed as inputs too.

    Its convolutions have weight normalization, as those of vocoders do. ONNX Runtime folds that
    only into constant weights, so here it is computed in every run, which costs time on any CPU.
    """
    g, width, patch = GraphBuilder(seed=4), 32, 4

    def normalized_conv(name: str, x: str) -> str:
        direction = g.weight(width, width, 3, 3, fan_in=width * 9)
        norm = g.add("ReduceL2", f"{name}/norm", direction, axes=[1, 2, 3])
        unit = g.add("Div", f"{name}/unit", direction, norm)
        gain = g.constant(g.random.uniform(0.5, 1, (width, 1, 1, 1)))
        kernel = g.add("Mul", f"{name}/kernel", unit, gain)
        return g.add("Conv", name, x, kernel, g.weight(width, fan_in=100), pads=[1, 1, 1, 1])

    joined = g.add("Concat", "/join", "image", "guide", axis=1)
    kernel = g.weight(width, 8, patch, patch, fan_in=8 * patch * patch)
    x = g.add("Conv", "/stem/conv", joined, kernel, strides=[patch, patch])
    for block in ("/block1", "/block2"):
        y = g.add("Relu", f"{block}/relu", normalized_conv(f"{block}/conv1", x))
        x = g.add("Add", f"{block}/skip", x, normalized_conv(f"{block}/conv2", y))
    x = g.add("Conv", "/head/conv", x, g.weight(4 * patch * patch, width, 1, 1, fan_in=width))
    change = g.add("Tanh", "/head/tanh", g.add("DepthToSpace", "/head/pixels", x, blocksize=patch))
    kept = g.add("Mul", "/mix/keep", "image", g.constant(0.9))
    g.add("Add", "refined", kept, g.add("Mul", "/mix/change", change, g.constant(0.1)))

    declare = helper.make_tensor_value_info
    image, guide, refined = (
        declare(name, FLOAT, ["batch", 4, 32, 32]) for name in ("image", "guide", "refined")
    )
    listed = [declare(weight.name, FLOAT, weight.dims) for weight in g.weights if weight.dims]
    return g.model("denoiser", [image, guide, *listed], [refined])


def encoder() -> onnx.ModelProto:
    """A two-layer text encoder with one attention head, token ids and a mask."""
    g, width, vocabulary = GraphBuilder(seed=2), 48, 500
    x = g.add("Gather", "/embed", g.weight(vocabulary, width, fan_in=1), "input_ids")
    mask = g.add("Cast", "/mask/cast", "attention_mask", to=FLOAT)
    mask = g.add("Unsqueeze", "/mask/rows", mask, g.constant([1], np.int64))
    mask = g.add("Sub", "/mask/invert", g.constant(1.0), mask)
    mask = g.add("Mul", "/mask/scale", mask, g.constant(-10000.0))
    for layer in ("/layer1", "/layer2"):
        query, key, value = (g.dense(f"{layer}/{part}", x, width, width) for part in "qkv")
        key = g.add("Transpose", f"{layer}/transpose", key, perm=[0, 2, 1])
        scores = g.add("MatMul", f"{layer}/scores", query, key)
        scores = g.add("Mul", f"{layer}/scale", scores, g.constant(width**-0.5))
        scores = g.add("Add", f"{layer}/masked", scores, mask)
        scores = g.add("Softmax", f"{layer}/softmax", scores, axis=-1)
        x = g.add("Add", f"{layer}/skip1", x, g.add("MatMul", f"{layer}/attend", scores, value))
        hidden = g.add("Relu", f"{layer}/relu", g.dense(f"{layer}/up", x, width, 2 * width))
        x = g.add("Add", f"{layer}/skip2", x, g.dense(f"{layer}/down", hidden, 2 * width, width))
        x = g.add("LayerNormalization", f"{layer}/norm", x, g.constant(np.ones(width)))
    g.add("ReduceMean", "embedding", x, axes=[1], keepdims=0)
    inputs = [
        helper.make_tensor_value_info(name, INT64, ["batch", "sequence"])
        for name in ("input_ids", "attention_mask")
    ]
    embedding = helper.make_tensor_value_info("embedding", FLOAT, ["batch", width])
    return g.model("encoder", inputs, [embedding])


def decoder() -> onnx.ModelProto:
    """A two-layer decoder with a KV cache. The prompt attends to all of itself."""
    g, width, vocabulary = GraphBuilder(seed=3), 48, 200
    declare = helper.make_tensor_value_info
    inputs = [declare("input_ids", INT64, ["batch", "sequence"])]
    outputs = [declare("logits", FLOAT, ["batch", vocabulary])]
    x = g.add("Gather", "/embed", g.weight(vocabulary, width, fan_in=1), "input_ids")
    for number in (0, 1):
        layer = f"/layer{number}"
        for part in ("key", "value"):
            past, present = f"past.{number}.{part}", f"present.{number}.{part}"
            g.add("Concat", present, past, g.dense(f"{layer}/{part}", x, width, width), axis=1)
            inputs.append(declare(past, FLOAT, ["batch", "past", width]))
            outputs.append(declare(present, FLOAT, ["batch", "total", width]))
        keys = g.add("Transpose", f"{layer}/transpose", f"present.{number}.key", perm=[0, 2, 1])
        scores = g.add("MatMul", f"{layer}/scores", g.dense(f"{layer}/q", x, width, width), keys)
        scores = g.add("Mul", f"{layer}/scale", scores, g.constant(width**-0.5))
        scores = g.add("Softmax", f"{layer}/softmax", scores, axis=-1)
        seen = g.add("MatMul", f"{layer}/attend", scores, f"present.{number}.value")
        x = g.add("Add", f"{layer}/skip", x, seen)
        x = g.add("LayerNormalization", f"{layer}/norm", x, g.constant(np.ones(width)))
    last = g.add("Gather", "/last", x, g.constant(-1, np.int64), axis=1)
    g.add("MatMul", "logits", last, g.weight(width, vocabulary, fan_in=width))
    return g.model("decoder", inputs, outputs)


if __name__ == "__main__":
    for make in (refiner, denoiser, encoder, decoder):
        onnx.save(make(), Path(__file__).parent / "samples" / f"{make.__name__}.onnx")
