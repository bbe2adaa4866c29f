"""The work of a run is counted as by hand, and held against the machine's rates."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest
import slow_models
from support import QUICK, finding, finding_ids

import workbench as wb
from workbench.measure.limit import rates as rates_module
from workbench.measure.limit.calls import NodeCall, TracedTensor, node_calls
from workbench.measure.limit.counting import count_work
from workbench.measure.limit.estimate import limit_at
from workbench.measure.limit.rates import Rates
from workbench.traces.analysis import Analysis
from workbench.traces.events import Kind, Label
from workbench.traces.formats.recognition import read_events

# 100 GFLOP/s, four times that in int8, and 10 GB/s.
RATES = Rates({"float": 1e11, "int8": 4e11}, dict.fromkeys(rates_module._MEMORY_SIZES, 1e10))


def traced_calls(folder, inputs, body, weights=None, outputs="float[?] y"):
    """Trace a graph with plain ONNX Runtime. `weights` has the shape of each."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["" : 21, "com.microsoft" : 1]>
        counted ({inputs}) => ({outputs}) {{ {body} }}""")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for name, shape in (weights or {}).items():
        value = shape if isinstance(shape, np.ndarray) else np.ones(shape, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(value, name))
    onnx.save(model, folder / "model.onnx")
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(folder / "trace")
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    options.log_severity_level = 3
    session = ort.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    feeds = {port.name: np.ones(port.shape, np.float32) for port in session.get_inputs()}
    for _ in range(3):
        session.run(None, feeds)
    analysis = Analysis(read_events(folder / session.end_profiling()))
    return node_calls(analysis, [onnx.load(folder / "optimized.onnx")])


def operations(calls):
    return sum(count_work(call).operations * call.per_run for call in calls)


PRODUCTS = {
    "MatMul": ("float[3, 5, 7] x", "y = MatMul(x, w)", {"w": (7, 11)}, 3 * 5 * 7 * 11),
    "a vector": ("float[7] x", "y = MatMul(x, w)", {"w": (7, 11)}, 7 * 11),
    "Gemm": ("float[7, 5] x", "y = Gemm<transA = 1, transB = 1>(x, w)", {"w": (11, 7)}, 5 * 7 * 11),
    "a fused transpose": (
        "float[2, 7, 5] x, float[2, 7, 3] z",
        "t = Transpose<perm = [0, 2, 1]>(x) y = MatMul(t, z)",
        {},
        2 * 5 * 7 * 3,
    ),
    "a grouped Conv": (
        "float[1, 32, 9, 9] x",
        "y = Conv<group = 2, strides = [2, 2]>(x, w)",
        {"w": (64, 16, 3, 3)},
        64 * 4 * 4 * 16 * 9,
    ),
    "ConvTranspose": (
        "float[1, 4, 10] x",
        "y = ConvTranspose<strides = [2]>(x, w)",
        {"w": (4, 6, 5)},
        4 * 10 * 6 * 5,
    ),
    "LSTM": (
        "float[5, 2, 7] x",
        'y = LSTM<hidden_size = 3, direction = "bidirectional">(x, w, r)',
        {"w": (2, 12, 7), "r": (2, 12, 3)},
        5 * 2 * 2 * 12 * (7 + 3),
    ),
    "Attention": (
        "float[2, 5, 8] x",
        "y = com.microsoft.Attention<num_heads = 2>(x, w, b)",
        {"w": (8, 24), "b": (24,)},
        2 * 5 * 8 * 24 + 2 * 2 * 5 * 5 * 8,
    ),
    "MultiHeadAttention": (
        "float[2, 5, 8] x, float[2, 9, 8] z",
        "y = com.microsoft.MultiHeadAttention<num_heads = 2>(x, z, z)",
        {},
        2 * 2 * 5 * 9 * 8,
    ),
    "Einsum": (
        "float[2, 5, 7] x",
        'y = Einsum<equation = "...ij,jk->...ik">(x, w)',
        {"w": (7, 3)},
        2 * 5 * 7 * 3,
    ),
    "a Loop": (
        "float[5, 7] x",
        """y = Loop(turns, , x) <body = step (int64 i, bool go, float[5, 7] h)
            => (bool again, float[5, 7] next) { again = Identity(go) next = MatMul(h, w) }>""",
        {"w": (7, 7), "turns": np.array(4)},
        4 * 5 * 7 * 7,
    ),
}


@pytest.mark.parametrize("name", PRODUCTS)
def test_operations_are_those_counted_by_hand(name, tmp_path):
    inputs, body, weights, multiplications = PRODUCTS[name]
    assert operations(traced_calls(tmp_path, inputs, body, weights)) == 2 * multiplications


def test_a_prepacked_weight_counts_though_the_trace_leaves_it_out(tmp_path):
    [call] = traced_calls(tmp_path, "float[2, 64] x", "y = MatMul(x, w)", {"w": (64, 32)})
    work = count_work(call)
    assert work.weight_bytes == 4 * 64 * 32
    assert work.activation_bytes == 4 * (2 * 64 + 2 * 32)


def test_a_view_counts_no_bytes_and_gather_only_its_rows(tmp_path):
    body = "i = Cast<to = 7>(x) rows = Gather(table, i) y = Flatten<axis = 0>(rows)"
    calls = traced_calls(tmp_path, "float[3] x", body, {"table": (1000, 16)})
    counted = {call.label.operator: count_work(call).bytes for call in calls}
    assert counted["Flatten"] == 0
    assert counted["Gather"] == 2 * 4 * 3 * 16


def product(rows, took_us, side=1000, node=0):
    inputs = {
        0: TracedTensor("float", (rows, side)),
        1: TracedTensor("float", (side, side), is_weight=True),
    }
    label = Label(Kind.NODE, f"product{node}", "MatMul", "cpu")
    return NodeCall(
        node, label, None, inputs, [TracedTensor("float", (rows, side))], 1, took_us, took_us
    )


def test_a_large_product_is_bound_by_arithmetic():
    limit = limit_at(RATES, [product(rows=1000, took_us=25_000)], 25, on_cpu=True).limit
    assert (limit.bound, limit.least_ms, limit.share) == ("arithmetic", 20, 0.8)
    assert limit.is_near
    assert limit.most_from_int8 == pytest.approx(5)
    assert limit.most_from_fusion == pytest.approx(1)


def test_one_row_is_bound_by_memory_and_gains_from_a_batch():
    limit = limit_at(RATES, [product(rows=1, took_us=500)], 0.5, on_cpu=True).limit
    assert limit.bound == "memory"
    assert limit.least_ms == pytest.approx(0.4, rel=0.01)
    assert limit.most_from_batch == pytest.approx(25)


def test_many_tiny_nodes_are_bound_by_overhead():
    calls = [product(rows=1, took_us=6, side=4, node=node) for node in range(100)]
    assert limit_at(RATES, calls, 0.1, on_cpu=True).limit.bound == "overhead"


def test_a_node_that_beats_the_probe_raises_the_rate():
    calls = [product(1000, took_us=10_000), product(1000, took_us=20_000, node=1)]
    limit = limit_at(RATES, calls, 30, on_cpu=True).limit
    assert limit.least_ms == 20


def test_a_device_gets_only_the_whole_run():
    estimate = limit_at(RATES, [product(rows=1000, took_us=5)], 40, on_cpu=False)
    assert estimate.calls == []
    assert estimate.limit.most_from_int8 is None


def profiled(model, folder):
    onnx.save(model, folder / "model.onnx")
    return wb.profile(folder / "model.onnx", "cpu", **QUICK)


def test_a_slow_node_that_no_rule_knows_is_named_and_comes_first(tmp_path):
    profile = profiled(slow_models.SLOW_NODES["cubic resizing"](), tmp_path)
    assert finding(profile, "far-from-limit").data["operator"] == "Resize"
    assert profile.nodes[0].operator == "Resize"
    assert not finding_ids(profile) & {"near-limit", "costliest-operator"}
    assert "of this machine's limit" in profile.headline.split(". ")[0]
    assert profile.limit.operations == 2 * 32 * 96 * 96 * 32 * 9
    assert "Conv" in {series.name for series in profile.plot("roofline").data}


def test_a_missing_accuracy_level_is_named_as_the_cure(tmp_path):
    profile = profiled(slow_models.SLOW_NODES["no accuracy level"](), tmp_path)
    assert "accuracy_level=4" in finding(profile, "far-from-limit").remedy


def test_rates_are_measured_once(tmp_path, monkeypatch):
    model = slow_models.mlp(tmp_path / "mlp.onnx")
    monkeypatch.setattr("workbench.measure.yardstick.Yardstick.is_busy", False)
    first = wb.profile(model, "cpu", **QUICK)
    monkeypatch.delattr(rates_module, "_time")
    again = wb.profile(model, "cpu", **QUICK)
    assert again.limit.bytes_per_second == first.limit.bytes_per_second


def test_work_that_shapes_do_not_tell_gets_no_limit():
    label = Label(Kind.NODE, "trees", "TreeEnsembleRegressor", "cpu")
    row = TracedTensor("float", (1, 4))
    assert count_work(NodeCall(0, label, None, {0: row}, [row], 1, 50, 50)) is None
