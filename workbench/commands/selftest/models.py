"""Small generated models, and their outputs by numpy, which owes nothing to ONNX Runtime."""

import uuid
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.parser
from numpy.typing import NDArray

Tensors = dict[str, NDArray[Any]]

ROWS = 4
WIDTH = 64
TENSOR_BYTES = ROWS * WIDTH * np.dtype(np.float32).itemsize
_HEADER = '<ir_version: 8, opset_import: ["": 17]>'
_DENSE = """dense (float[{shape}] x, float[{shape}] guide) => (float[{shape}] y) {{
    a = MatMul(x, first) b = Tanh(a) c = Add(b, guide) d = MatMul(c, second) y = Tanh(d)
}}"""
_CONVOLUTION = """convolution (float[1, 4, 16, 16] x) => (float[1, 4, 16, 16] y) {
    a = Conv<pads = [1, 1, 1, 1]>(x, first) b = Relu(a) y = Conv<pads = [1, 1, 1, 1]>(b, second)
}"""


def _random(seed: int, names: list[str], shape: tuple[int, ...], scale: float = 1) -> Tensors:
    random = np.random.default_rng(seed)
    return {name: scale * random.standard_normal(shape, np.float32) for name in names}


def _dense_weights() -> Tensors:
    # Small enough that rounding errors shrink from step to step of a loop.
    return _random(0, ["first", "second"], (WIDTH, WIDTH), scale=0.1)


def _write(file: Path, graph: str, weights: Tensors) -> Path:
    model = onnx.parser.parse_model(_HEADER + graph)
    for name, values in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    model.doc_string = uuid.uuid4().hex  # No cache has seen it.
    onnx.save(model, file)
    return file


def dense(file: Path, rows: int | str = ROWS) -> Path:
    """Write a model of only MatMul, Add and Tanh, which needs no library for convolutions."""
    return _write(file, _DENSE.format(shape=f"{rows}, {WIDTH}"), _dense_weights())


def convolution(file: Path) -> Path:
    """Write a model of two convolutions."""
    return _write(file, _CONVOLUTION, _random(0, ["first", "second"], (4, 4, 3, 3), scale=0.2))


def dense_inputs(seed: int) -> Tensors:
    """Make one set of inputs for `dense`."""
    return _random(seed + 1, ["x", "guide"], (ROWS, WIDTH))  # The weights have seed 0.


def dense_error(inputs: Tensors, output: Any) -> float:
    """Return the relative L2 error of an output of `dense`."""
    weights = _dense_weights()
    hidden = np.tanh(inputs["x"] @ weights["first"]) + inputs["guide"]
    wanted = np.tanh(hidden @ weights["second"])
    return float(np.linalg.norm(output - wanted) / np.linalg.norm(wanted))
