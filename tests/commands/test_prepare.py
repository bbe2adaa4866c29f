import os

import numpy as np
import onnx
import pytest
import slow_models
from onnx.reference import ReferenceEvaluator
from support import LOOP, QUICK, ROOT, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.prepare import publishing
from workbench.convert import rewrites, storage
from workbench.models.graph import read_graph

OVERFLOWS = """g (float[1, 8] x) => (float[1, 8] y) {
    big = Mul(x, gain) sq = Mul(big, big) ms = ReduceMean<axes = [1]>(sq) rms = Sqrt(ms)
    y = Div(big, rms) }"""
NAMES = ["scale", "square", "mean", "root", "normalise"]


@pytest.fixture
def overflows(tmp_path):
    return write_model(tmp_path / "m.onnx", OVERFLOWS, names=NAMES, gain=np.array(400, np.float32))


@pytest.mark.slow
def test_mixed_precision_is_right_in_true_fp16(overflows, tmp_path):
    result = wb.prepare(overflows, fp16=True, out=tmp_path / "half.onnx", **QUICK)
    assert finding(result, "fp16-overflow").subject == "square"
    assert result.step("fp16").note == "3 kept in fp32: square, mean, root"
    feeds = wb.workload(overflows).feeds
    [exact] = ReferenceEvaluator(str(overflows)).run(None, feeds)
    [half] = ReferenceEvaluator(str(tmp_path / "half.onnx")).run(None, feeds)
    assert np.allclose(exact, half, rtol=5e-3)


def test_an_fp16_model_is_never_certified_by_the_cpu(overflows, tmp_path):
    naive = str(tmp_path / "naive.onnx")
    rewrites.to_fp16(str(overflows), naive, keep_io_types=False, keep=[])
    overflow = finding(wb.select(naive, "cpu", **QUICK), "fp16-overflow")
    assert overflow.subject == "square"
    assert overflow.severity == "error"


@pytest.mark.slow
def test_fp16_of_a_loop_with_narrow_inputs_and_outputs(tmp_path):
    model = write_model(tmp_path / "m.onnx", LOOP)
    step = wb.prepare(model, fp16=True, keep_io_types=False, out=tmp_path, **QUICK).step("fp16")
    assert step.status == "ok" and wb.workload(step.path).feeds["x"].dtype == np.float16


@pytest.mark.slow
def test_a_repaired_copy_is_checked_and_the_original_left_alone(tmp_path):
    model = dense_model(tmp_path / "m.onnx", ir=99, names=["twin", "twin"])
    before = model.read_bytes()
    step = wb.prepare(model, repair=True, out=tmp_path, **QUICK).step("repaired")
    assert step.agreement.verdict == "match" and wb.inspect(step.path).loads
    with pytest.raises(wb.WorkbenchError, match="an input of this command"):
        wb.prepare(model, repair=True, out=model, **QUICK)
    assert model.read_bytes() == before


@pytest.mark.slow
def test_fixed_shapes_let_the_shape_nodes_fold_away(tmp_path, cli):
    graph = """g (float[n, 2, 3] x) => (float[n, 6] y) {
        s = Shape(x) rows = Gather(s, first) to = Concat<axis = 0>(rows, rest)
        r = Reshape(x, to) y = Tanh(r) }"""
    model = write_model(tmp_path / "m.onnx", graph, first=np.array([0]), rest=np.array([-1]))
    conversions = ["--ir", "8", "--opset", "18", "--fix-shapes", "--fold"]
    settings = ["--dim", "n=5", "--budget", "0.2", "--out", tmp_path / "out"]
    steps = cli.json("prepare", model, *conversions, *settings)["steps"]
    assert [(step["name"], step["status"], step["shape_nodes"]) for step in steps] == [
        ("original", "ok", 3),
        ("restamped", "ok", 3),
        ("opset", "ok", 3),
        ("fixed", "ok", 3),
        ("folded", "ok", 0),
    ]
    last = read_graph(tmp_path / "out" / "m.folded.onnx")
    assert (last.opsets, last.outputs[0].shape) == ({"": 18}, (5, 6))


@pytest.mark.slow
def test_int8_both_ways_side_by_side(tmp_path):
    model = dense_model(tmp_path / "m.onnx")
    real = {"x": np.random.default_rng(1).standard_normal((40, 64), np.float32)}
    result = wb.prepare(model, int8="dynamic,static", calibration=real, out=None, **QUICK)
    original, *small = result.steps
    for step in small:
        assert step.file_bytes < original.file_bytes / 2
        assert 0 < step.error < 0.1
        assert step.median_ms
    assert small[1].note == "calibrated on 40 inputs"


@pytest.mark.slow
def test_a_step_that_fails_leaves_the_others(tmp_path):
    result = wb.prepare("sample:encoder", opset=9, fuse=True, out=tmp_path, **QUICK)
    assert [step.status for step in result.steps] == ["ok", "failed", "ok"]
    assert finding(result, "step-failed").subject == "opset"
    assert [file.name for file in tmp_path.glob("[!.]*")] == ["encoder.fused.onnx"]


def test_weights_past_the_limit_of_one_file_travel_beside_it(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "LARGEST_SINGLE_FILE", 100)
    storage.save(storage.load(dense_model(tmp_path / "m.onnx")), str(tmp_path / "a.onnx"))
    moved = tmp_path / "far" / "b.onnx"
    output = publishing.open_output(moved, [])
    publishing.publish({"step": read_graph(tmp_path / "a.onnx")}, output)
    assert read_graph(moved).external_data == {"b.onnx.data": 16384}
    assert storage.load(moved).graph.initializer == onnx.load(tmp_path / "m.onnx").graph.initializer


@pytest.mark.slow
def test_the_first_node_that_diverges(tmp_path):
    graph = "g (float[64] x) => (float[64] y) { a = Sin(x) b = %s(a) y = Tanh(b) }"
    names = ["in", "middle", "out"]
    one = write_model(tmp_path / "Relu.onnx", graph % "Relu", names=names)
    other = write_model(tmp_path / "Abs.onnx", graph % "Abs", names=names)
    result = wb.diverge(one, other)
    assert result.first_node == "middle"
    assert finding(result, "diverges").subject == "middle"
    assert finding(result, "diverges").data["sides"] == ["Relu.onnx", "Abs.onnx"]
    assert wb.diverge(one, one).first_node is None


@pytest.mark.webgpu
def test_a_provider_that_really_computes_in_fp16_diverges_at_the_overflow(overflows, tmp_path):
    naive = str(tmp_path / "naive.onnx")
    rewrites.to_fp16(str(overflows), naive, keep_io_types=True, keep=[])
    assert wb.diverge(overflows, naive, "webgpu").first_node == "square"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"int8": "statik"}, "Did you mean 'static'"),
        ({"per_channel": True}, "Add int8="),
        ({"fp16": True, "keep_fp32": "Convv"}, "Did you mean 'Conv'"),
        ({"fp16": True, "int8": "dynamic", "out": "one.onnx"}, "several models"),
    ],
)
def test_a_plan_that_cannot_be_is_refused(arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.prepare(**{"out": None, **arguments})


TORCH_MODEL = f"{ROOT / 'data' / 'examples' / 'torch_models.py'}:detector"


def test_an_export_without_pytorch_gives_the_command_that_installs_it(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.convert.exporting._NEEDED", ["no_such_torch"])
    with pytest.raises(wb.WorkbenchError, match=r"ort-workbench\[torch\]"):
        wb.prepare(TORCH_MODEL, out=tmp_path)


@pytest.mark.torch
def test_an_export_from_pytorch_matches_it_and_leaves_the_batch_open(tmp_path):
    result = wb.prepare(TORCH_MODEL, out=tmp_path, python=os.getenv("TORCH_PYTHON"), **QUICK)
    assert result.step("exported").status == "ok" and "export-differs" not in finding_ids(result)
    assert read_graph(tmp_path / "detector.exported.onnx").inputs[0].shape == ("batch", 3, 320, 320)


@pytest.mark.slow
def test_folding_adds_no_nodes():
    result = wb.prepare("sample:encoder", out=None, fix_shapes=True, fold=True, budget=0.1)
    original, _, folded = result.steps
    assert folded.status == "ok" and folded.nodes <= original.nodes


def test_fp16_keeps_the_names_of_tensors_and_the_bodies_of_loops(tmp_path):
    graph = """g (int64 trips, float[4] x) => (float[4] y) {
        outer = Cos(x)
        unread = Sin(x)
        y = Loop(trips, , x) <body = b (int64 i, bool go, float[4] v) => (bool on, float[4] w) {
            on = Identity(go)
            w = Add(outer, v)
        }>
    }"""
    source = write_model(tmp_path / "m.onnx", graph)
    target = str(tmp_path / "half.onnx")
    rewrites.to_fp16(str(source), target, keep_io_types=True, keep=["Cos → outer"])
    onnx.checker.check_model(target, full_check=True)
    written = {name for node in read_graph(tmp_path / "half.onnx").nodes for name in node.outputs}
    assert {"outer", "w", "y"} <= written and "unread" not in written


@pytest.mark.slow
def test_a_quantization_that_converts_nothing_is_not_called_a_success(tmp_path):
    model = slow_models.cnn(tmp_path / "m.onnx", channels=4, side=8, layers=1)
    result = wb.prepare(model, int8="dynamic", out=None, **QUICK)
    assert result.headline == "Steps that changed nothing: int8-dynamic."


@pytest.mark.slow
def test_calibration_inputs_check_the_result_if_there_are_no_others(tmp_path):
    model = slow_models.cnn(tmp_path / "m.onnx", channels=4, side=8, layers=1)
    real = tmp_path / "real"
    real.mkdir()
    for seed in range(3):
        pixels = np.random.default_rng(seed).uniform(0, 255, (1, 4, 8, 8)).astype(np.float32)
        np.savez(real / f"{seed}.npz", **dict.fromkeys(wb.workload(model).feeds, pixels))
    result = wb.prepare(model, int8="static", calibration=real, out=None, **QUICK)
    assert result.inputs_supplied == 3 and result.step("int8-static").cosine > 0.99
    assert "judged-on-calibration" in finding_ids(result)
