"""Conversions reach the weights that quantizers miss, and change only what they say."""

from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import slow_models
from support import QUICK

import workbench as wb
from workbench.convert import quantized, rewrites, unpadding
from workbench.convert.float_nodes import ends_of, first_blocks
from workbench.measure.agreement import read_roles
from workbench.models.graph import read_graph
from workbench.worker import arrays

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def saved(folder, graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["" : 17]> g {graph}')
    for name, value in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(value), name))
    onnx.save(model, folder / "model.onnx")
    return str(folder / "model.onnx")


def output_of(model, feeds):
    return ort.InferenceSession(model, providers=["CPUExecutionProvider"]).run(None, feeds)[0]


def error_of(model, original, feeds):
    expected = output_of(original, feeds)
    return np.linalg.norm(output_of(model, feeds) - expected) / np.linalg.norm(expected)


def operators(model):
    return read_graph(Path(model)).operators


HIDDEN_WEIGHTS = {
    "tied": "t = Transpose(w) y = MatMul(x, t)",
    "behind an Identity": "t = Identity(w) y = MatMul(x, t)",
    "in Gemm": "y = Gemm<transB = 1>(x, w, b)",
    "outside two branches": """y = If(yes) <
        then_branch = a () => (float[4, 128] p) { t = Transpose(w) p = MatMul(x, t) },
        else_branch = b () => (float[4, 128] q) { q = MatMul(x, w) }>""",
    "outside a loop": """y = Loop(twice, , x) <body = step (int64 i, bool go, float[4, 128] h)
        => (bool again, float[4, 128] next) { again = Identity(go) next = MatMul(h, w) }>""",
}
QUANTIZERS = {
    "8-bit blocks": (lambda *files: quantized.to_blocks(*files, 8), 0.03),
    "4-bit blocks": (lambda *files: quantized.to_blocks(*files, 4), 0.2),
    "columns": (lambda *files: quantized.to_int8_columns(*files, True), 0.05),
    "dynamic": (lambda *files: rewrites.to_int8(*files, [], True, True), 0.05),
}


@pytest.mark.parametrize("quantizer", QUANTIZERS)
@pytest.mark.parametrize("place", HIDDEN_WEIGHTS)
def test_a_hidden_weight_is_quantized(place, quantizer, tmp_path):
    graph = f"(float[4, 128] x, bool yes) => (float[4, 128] y) {{ {HIDDEN_WEIGHTS[place]} }}"
    source = saved(tmp_path, graph, w=normal(128, 128), b=normal(128), twice=np.int64(2))
    target = str(tmp_path / "converted.onnx")
    quantize, most_error = QUANTIZERS[quantizer]
    assert quantize(source, target) != rewrites.NOTHING_QUANTIZED
    assert not operators(target).keys() & {"MatMul", "Gemm"}
    assert Path(target).stat().st_size < 0.65 * Path(source).stat().st_size
    for yes in (True, False):
        feeds = {"x": normal(4, 128), "yes": np.array(yes)}
        assert 0 < error_of(target, source, feeds) < most_error


def test_a_model_in_blocks_gets_its_accuracy_level(tmp_path):
    onnx.save(slow_models.SLOW_NODES["no accuracy level"](), tmp_path / "int4.onnx")
    result = wb.prepare(tmp_path / "int4.onnx", blocks=8, out=tmp_path / "out", **QUICK)
    step = result.steps[-1]
    assert step.note == "accuracy_level=4 on 1"
    assert step.agreement.error < 0.02
    [node] = onnx.load(step.path).graph.node
    assert onnx.helper.get_node_attr_value(node, "accuracy_level") == 4


def test_signed_activations_become_unsigned_with_the_same_outputs(tmp_path):
    graph = """(float[1, 8, 6, 6] x) => (float[1, 8, 6, 6] y) {
        q = QuantizeLinear(x, s, zero)
        c = QLinearConv<pads = [1, 1, 1, 1]>(q, s, zero, w, small, zero, s, three)
        y = DequantizeLinear(c, s, three) }"""
    weight = RANDOM.integers(-60, 60, (8, 8, 3, 3), np.int8)
    constants = {"s": np.float32(0.03), "small": np.float32(0.003)}
    source = saved(tmp_path, graph, w=weight, zero=np.int8(0), three=np.int8(3), **constants)
    target = str(tmp_path / "unsigned.onnx")
    quantized.to_unsigned(source, target)
    types = {tensor.name: tensor.data_type for tensor in onnx.load(target).graph.initializer}
    assert types["three/unsigned"] == onnx.TensorProto.UINT8
    assert types["w"] == types["zero"] == onnx.TensorProto.INT8  # The weight shares that zero.
    assert error_of(target, source, {"x": normal(1, 8, 6, 6)}) == 0


SCORES = {
    "plain": "p = Softmax(s)",
    "through Identity": "i = Identity(s) raw = Softmax(i) p = Identity(raw)",
    "scaled": "d = Div(s, three) p = Softmax(d)",
    "masked": "d = Mul(s, three) m = Add(mask, d) p = Softmax(m)",
    "as PyTorch exports it": """m = Add(s, mask) raw = Softmax(m)
        nan = IsNaN(raw) p = Where(nan, zero, raw)""",
}


@pytest.mark.parametrize("form", SCORES)
def test_attention_is_fused_whatever_surrounds_it(form, tmp_path):
    graph = f"""(float[b, 2, n, 8] q, float[b, 2, 8, t] k, float[b, 2, t, 8] v,
        float[b, 1, 1, t] mask) => (float[b, 2, n, 8] y) {{
        s = MatMul(q, k) {SCORES[form]} y = MatMul(p, v) }}"""
    source = saved(tmp_path, graph, three=np.float32(3), zero=np.float32(0))

    def feeds(batch, queries, keys):
        mask = np.zeros((batch, 1, 1, keys), np.float32)
        mask[0, ..., 2:] = -np.inf
        operands = (
            normal(batch, 2, queries, 8),
            normal(batch, 2, 8, keys),
            normal(batch, 2, keys, 8),
        )
        return {**dict(zip("qkv", operands, strict=True)), "mask": mask}

    arrays.save(tmp_path / "inputs.npz", feeds(1, 4, 4))
    target = str(tmp_path / "fused.onnx")
    rewrites.fuse(source, target, str(tmp_path / "inputs.npz"), [], quickly=True)
    assert operators(target)["MultiHeadAttention"] == 1
    assert not operators(target)["Softmax"]
    assert error_of(target, source, feeds(3, 5, 7)) < 1e-5


POOLING = """(int64[b, n] ids, int64[b, n] attention_mask) => (float[b, 16] y) {{
    rows = Gather(table, ids)
    kept = Cast<to = 1>(attention_mask)
    column = Unsqueeze(kept, two)
    masked = Mul(rows, column)
    y = ReduceSum<keepdims = 0>({pooled}, one) }}"""


def pooling(folder, pooled):
    axes = {"one": np.array([1]), "two": np.array([2])}
    return saved(folder, POOLING.format(pooled=pooled), table=normal(50, 16), **axes)


def padded_batch():
    mask = [[1, 1, 1, 1, 1], [1, 1, 0, 0, 0], [0, 0, 1, 1, 1], [1, 0, 1, 0, 0], [0, 0, 0, 0, 0]]
    return {"ids": RANDOM.integers(50, size=(5, 5)), "attention_mask": np.array(mask)}


def test_unpadded_rows_give_the_same_wherever_the_padding_is(tmp_path):
    source = pooling(tmp_path, "masked")
    target = str(tmp_path / "unpadded.onnx")
    unpadding.unpad(source, target, "attention_mask")
    assert error_of(target, source, padded_batch()) < 1e-6
    no_rows = {name: values[:0] for name, values in padded_batch().items()}
    assert output_of(target, no_rows).shape == (0, 16)


def test_a_model_that_reads_its_padding_is_not_published_unpadded(tmp_path):
    inputs = [padded_batch() for _ in range(3)]
    result = wb.prepare(pooling(tmp_path, "rows"), unpad=True, inputs=inputs, out=None, **QUICK)
    assert result.steps[-1].status == "differs"


def test_an_output_for_each_position_keeps_its_padding(tmp_path):
    graph = """(int64[b, n] attention_mask) => (float[b, n] y) {
        y = Cast<to = 1>(attention_mask) }"""
    reason = unpadding.why_not_unpadded(read_graph(Path(saved(tmp_path, graph))))
    assert "output y has values for the padding" in reason


def test_float_beginnings_end_between_residual_blocks(tmp_path):
    blocks = [
        f"""[first{n}] a{n} = Conv(h{n}, w) [second{n}] b{n} = Conv(a{n}, w)
        [sum{n}] h{n + 1} = Add(b{n}, h{n})"""
        for n in range(10)
    ]
    graph = f"(float[1, 2, 4, 4] h0) => (float[1, 2, 4, 4] h10) {{ {' '.join(blocks)} }}"
    network = read_graph(Path(saved(tmp_path, graph, w=normal(2, 2, 1, 1))))
    assert [nodes[-1] for nodes in first_blocks(network)] == ["sum0", "sum1"]
    assert ends_of(network) == ["first0", "second9", "sum9"]


def test_a_constant_tensor_does_not_stop_calibration(tmp_path):
    graph = "(float[4, 8] x) => (float[4, 8] y) { y = MatMul(x, w) }"
    source = saved(tmp_path, graph, w=normal(8, 8))
    feeds = {"x": np.full((4, 8), 4096, np.float32)}
    arrays.save(tmp_path / "inputs.npz", feeds)
    target = str(tmp_path / "static.onnx")
    rewrites.to_int8(source, target, [str(tmp_path / "inputs.npz")], False, True)
    assert error_of(target, source, feeds) < 0.1


def test_a_softmax_that_is_spelled_out_still_gives_answers(tmp_path):
    graph = """(float[1, 8] x) => (float[1, 8] y) {
        e = Exp(x) total = ReduceSum(e) wide = Expand(total, sides) y = Div(e, wide) }"""
    model = read_graph(Path(saved(tmp_path, graph, sides=np.array([1, 8]))))
    assert read_roles(model).scores == {"y"}
