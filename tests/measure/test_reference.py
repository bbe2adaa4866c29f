"""Only the user's inputs condemn a model, and the reference is itself checked."""

import sys

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime import quantization
from support import QUICK, RELU, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.measure.agreement import Allowance, judge
from workbench.measure.experiment import Experiment
from workbench.measure.reference_run import recorded_again
from workbench.measure.runner import Runner
from workbench.measure.self_checks import LEVEL, UNOPTIMIZED

SELF_CHECKS = {"optimizer-changes-outputs", "int8-saturates", "outputs-depend-on-batch"}
PAD_THEN_POOL = """g (float[1, 3, 18, 18] x) => (float[1, 3, 8, 8] y) {
    [shift] c = Sub(x, shift)
    [pad] p = Pad(c, pads)
    [pool] m = MaxPool<kernel_shape = [5, 5], strides = [2, 2], pads = [0, 0, 0, 0]>(p)
    [head] y = Neg(m)
}"""
TWO_LAYERS = """g (float[batch, 256] x) => (float[batch, 256] y) {
    [dense0] a = MatMul(x, v) [act0] b = Tanh(a) [dense1] c = MatMul(b, w) [act1] y = Tanh(c)
}"""


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def uniform(*shape, seed=0):
    return np.random.default_rng(seed).uniform(-1, 1, shape).astype(np.float32)


def findings_of(model, **settings):
    with Experiment(model, "cpu", wb.Settings.parse(settings)) as experiment:
        return {check.id: check for check in experiment.findings if check.id in SELF_CHECKS}


def quantized(model, name, **options):
    quantization.quantize_dynamic(model, model.with_name(name), **options)
    return model.with_name(name)


@pytest.fixture
def layers(tmp_path):
    weights = {name: uniform(256, 256, seed=ord(name)) * 3 / 16 for name in "vw"}
    return write_model(tmp_path / "layers.onnx", TWO_LAYERS, **weights)


@pytest.fixture
def pad_then_pool(tmp_path):
    pads = np.array([0, 0, 1, 1, 0, 0, 1, 1])
    return write_model(tmp_path / "pool.onnx", PAD_THEN_POOL, shift=np.float32(4), pads=pads)


@pytest.fixture(scope="module")
def faulty_python(environment):
    """Its optimizer folds a Pad of zeros into a MaxPool, which pads with minus infinity."""
    if sys.version_info >= (3, 13):
        pytest.skip("1.19.2 has no wheel for this Python")
    return environment("onnxruntime==1.19.2")


def test_a_rearranged_set_cannot_condemn_a_conversion(tmp_path):
    graph = "g (float[64, 128] x) => (float[64, 128] y) { y = Mul(x, w) }"
    model = write_model(tmp_path / "m.onnx", graph, w=np.ones(128, np.float32))
    # It is the same model for inputs like the user's, whose first half of columns is 0.
    half = write_model(tmp_path / "half.onnx", graph, w=np.float32(np.arange(128) >= 64))
    given = {"x": normal(64, 128) * (np.arange(128) >= 64)}
    result = wb.select([model, half], "cpu", inputs=given, **QUICK)
    row = result.candidate("half.onnx")
    assert (row.status, row.agreement.error, row.agreement.sets) == ("ok", 0, 1)
    assert (result.inputs_supplied, result.inputs_checked, result.inputs_timed) == (1, 1, 1)


def test_one_supplied_set_is_joined_only_by_a_probe(tmp_path):
    settings = wb.Settings.parse({"inputs": {"x": normal(1, 64)}})
    with Experiment(dense_model(tmp_path / "m.onnx"), "cpu", settings, is_thorough=True) as made:
        assert [input_set.is_probe for input_set in made.reference.sets] == [False, True]
        agreement = made.verify(made.runner(made.cpu)).agreement
    assert (agreement.verdict, agreement.sets) == ("match", 1)


def test_a_candidate_that_fails_only_on_the_probe_is_unproven(tmp_path):
    graph = "g (float[2] x) => (float[2] y) { %s }"
    plain = write_model(tmp_path / "plain.onnx", graph % "y = Neg(x)")
    body = "i = Cast<to = 7>(x) f = Gather(i, zero) z = Gather(table, f) y = Sub(z, x)"
    weights = {"zero": np.array([0]), "table": np.zeros(1, np.float32)}
    picky = write_model(tmp_path / "picky.onnx", graph % body, **weights)
    row = wb.select([plain, picky], "cpu", inputs={"x": [0, 9]}, **QUICK).candidate("picky.onnx")
    assert (row.status, row.agreement.verdict) == ("ok", "unproven")


def test_the_bytes_of_a_file_are_not_rearranged(tmp_path):
    graph = "g (uint8[n] png) => (float[n] y) { y = Cast<to = 1>(png) }"
    png = np.frombuffer(b"\x89PNG\r\n\x1a\n" + bytes(range(60)), np.uint8)
    work = wb.workload(write_model(tmp_path / "m.onnx", graph), inputs={"png": png})
    assert np.array_equal(work.other_feeds["png"], png)


@pytest.mark.parametrize("values", [normal(2, 50), np.arange(100).reshape(2, 50)])
@pytest.mark.parametrize(("answer", "verdict"), [(1, "match"), (0, "unproven")])
def test_a_probe_shows_whether_the_outputs_follow(values, answer, verdict):
    pairs = [
        ("own", {"y": values[0]}, {"y": values[0]}),
        ("probe", {"y": values[1]}, {"y": values[answer]}),
    ]
    assert judge(pairs, Allowance(1e-4), probes={"probe"}).verdict == verdict


@pytest.mark.network
def test_a_faulty_optimizer_is_named_with_a_setting_that_works(pad_then_pool, faulty_python):
    result = wb.select(pad_then_pool, "cpu", python=faulty_python, **QUICK)
    fault = finding(result, "optimizer-changes-outputs")
    assert result.candidate("cpu").status == "wrong"
    assert (fault.subject, fault.data["optimizer"]) == ("pool.onnx", "Pad_Fusion")
    setting = fault.remedy.split("`")[1].removeprefix("--session-option ")
    for cure in (setting, f"{LEVEL}={UNOPTIMIZED}"):
        assert not findings_of(pad_then_pool, python=faulty_python, session_options=cure)


@pytest.mark.network
def test_other_commands_report_a_faulty_optimizer(pad_then_pool, faulty_python, tmp_path):
    given = {"python": faulty_python, **QUICK}
    prepared = wb.prepare(pad_then_pool, fp16=True, out=tmp_path / "prepared", **given)
    tuned = wb.tune(pad_then_pool, "cpu", out=tmp_path / "tuned", **given)
    assert "optimizer-changes-outputs" in finding_ids(prepared) & finding_ids(tuned)


@pytest.mark.network
@pytest.mark.parametrize("order", [1, -1])
def test_the_unoptimized_graph_decides_between_versions(pad_then_pool, faulty_python, order):
    pythons = [faulty_python, sys.executable][::order]
    result = wb.select(pad_then_pool, "cpu", python=pythons, **QUICK)
    assert result.candidate("cpu@1.19.2").status == "wrong"
    assert result.winner == f"cpu@{ort.__version__}"
    assert ort.__version__ in finding(result, "optimizer-changes-outputs").remedy
    divergence = wb.diverge(pad_then_pool, python=pythons)
    assert set(divergence.sides) == {"cpu@1.19.2", result.winner}
    assert divergence.first_node == "pool"


@pytest.mark.network
def test_diverge_names_the_node_that_a_faulty_optimizer_fused(pad_then_pool, faulty_python):
    result = wb.diverge(pad_then_pool, provider="cpu", python=faulty_python)
    assert (result.first_node, result.is_optimized) == ("pool", True)
    assert "Pad_Fusion" in finding(result, "diverges-when-optimized").remedy


@pytest.mark.parametrize(("is_sensitive", "expected"), [(True, set()), (False, {"optimizer"})])
def test_a_difference_that_rounding_explains_is_no_alarm(
    tmp_path, monkeypatch, is_sensitive, expected
):
    """The first model keeps nothing but the rounding error of its input."""
    body = "s = Mul(x, large) y = Sin(s)" if is_sensitive else "y = Sin(x)"
    graph = f"g (float[64] x) => (float[64] y) {{ {body} }}"
    model = write_model(tmp_path / "m.onnx", graph, large=np.float32(1e6))
    infer = Runner.infer

    def off_when_optimized(runner, file):
        outputs, ms = infer(runner, file)
        factor = 1 if runner._options.get(LEVEL) == UNOPTIMIZED else 1.2
        return {"y": outputs["y"] * factor}, ms

    monkeypatch.setattr(Runner, "infer", off_when_optimized)
    assert {name.partition("-")[0] for name in findings_of(model)} == expected


@pytest.mark.parametrize("kind", ["fp32", "fp16", "int8", "random"])
def test_a_sound_model_raises_no_alarm(layers, tmp_path, kind):
    model = layers
    if kind == "fp16":
        graph = TWO_LAYERS.replace("float[", "float16[")
        weights = {name: np.float16(normal(256, 256) / 16) for name in "vw"}
        model = write_model(tmp_path / "half.onnx", graph, **weights)
    elif kind == "int8":
        model = quantized(layers, "q.onnx", reduce_range=True)
    elif kind == "random":
        model = write_model(tmp_path / "r.onnx", RELU.replace("Relu", "RandomNormalLike"))
    assert findings_of(model).keys() <= {"outputs-depend-on-batch"}


def test_the_check_does_not_replace_the_users_optimized_model(tmp_path):
    graph = "g (float[4] x) => (float[4] y) { same = Identity(x) y = Relu(same) }"
    saved = tmp_path / "optimized.onnx"
    model = write_model(tmp_path / "m.onnx", graph)
    findings_of(model, session_options={"optimized_model_filepath": saved})
    assert b"Identity" not in saved.read_bytes()


def test_one_model_on_the_cpu_is_compared_with_its_unoptimized_graph(layers):
    for result in (wb.diverge(layers), wb.diverge(layers, layers, "cpu")):
        assert (result.sides, result.first_node) == (("unoptimized cpu", "optimized cpu"), None)
    with pytest.raises(wb.WorkbenchError, match="nothing to compare"):
        wb.diverge(layers, session_options={LEVEL: UNOPTIMIZED})


def test_diverge_uses_both_candidates_and_refuses_a_third(layers):
    candidates = [
        wb.Candidate("cpu", session_options={"intra_op_num_threads": n}, label=f"{n} threads")
        for n in (1, 2, 3)
    ]
    assert wb.diverge(layers, provider=candidates[:2]).sides == ("1 threads", "2 threads")
    with pytest.raises(wb.WorkbenchError, match="two sides"):
        wb.diverge(layers, provider=candidates)


def test_recording_again_leaves_the_experiments_reference_as_it_was(tmp_path):
    model = write_model(tmp_path / "relu.onnx", RELU)
    other = write_model(tmp_path / "neg.onnx", RELU.replace("Relu", "Neg"))
    settings = wb.Settings.parse({"inputs": {"x": np.float32([[1, 2, -3, -4]])}})
    with Experiment(model, "cpu", settings) as experiment:
        runner = experiment.runner(experiment.cpu, other).activate()
        again = recorded_again(experiment.reference, runner, experiment.workload.graph, "other")
        assert again.outputs[0]["y"].tolist() == [[-1, -2, 3, 4]]
        assert experiment.reference.outputs[0]["y"].tolist() == [[1, 2, 0, 0]]


def test_diverge_names_the_node_that_adds_the_error_and_not_the_next(tmp_path):
    graph = "g (float[64] x) => (float[64] y) { [scale] a = Mul(x, w) [square] y = Mul(a, a) }"
    right = write_model(tmp_path / "a.onnx", graph, w=np.float32(1))
    wrong = write_model(tmp_path / "b.onnx", graph, w=np.float32(1.08))
    assert wb.diverge(right, wrong, tolerance=0.1).first_node == "scale"


def test_saturation_is_put_down_to_the_matmul_and_the_cpu(layers):
    model = quantized(layers, "q.onnx", weight_type=quantization.QuantType.QInt8)
    given = {"x": uniform(32, 256)}
    [exact] = ort.InferenceSession(layers).run(None, given)
    [got] = ort.InferenceSession(model).run(None, given)
    if np.linalg.norm(got - exact) < 0.05 * np.linalg.norm(exact):
        assert "int8-saturates" not in findings_of(model, inputs=given)
        pytest.skip("this CPU does not saturate")
    result = wb.diverge(layers, model, inputs=given)
    saturation = finding(result, "int8-saturates")
    assert result.first_node == "dense0"
    assert (saturation.subject, saturation.data["output"]) == ("q.onnx", "y")
    assert "this CPU" in saturation.message
    assert "reduce_range" in saturation.remedy
    assert "session.x64quantprecision" in saturation.remedy
    assert "int8-saturates" in findings_of(model, inputs=given)
    cured = findings_of(model, inputs=given, session_options={"session.x64quantprecision": 1})
    assert "int8-saturates" not in cured


@pytest.mark.parametrize("is_one_set", [False, True])
def test_outputs_that_move_with_the_batch_get_a_finding(layers, is_one_set):
    rows = normal(16, 256) / 4
    rows[3, 0] = 50
    given = {"x": rows} if is_one_set else [{"x": row[None]} for row in rows]
    model = quantized(layers, "q.onnx", weight_type=quantization.QuantType.QUInt8)
    warning = findings_of(model, inputs=given)["outputs-depend-on-batch"]
    assert warning.subject == "q.onnx"
    assert (warning.data["quantizer"], warning.data["rows"]) == ("DynamicQuantizeLinear", 16)
    assert not findings_of(layers, inputs=given)


def test_weights_that_are_only_dequantized_are_no_fault_of_an_optimizer(tmp_path):
    graph = (
        "g (float[8, 64] x) => (float[8, 64] y) { w = DequantizeLinear(q, step) y = MatMul(x, w) }"
    )
    weights = np.random.default_rng(0).integers(-127, 127, (64, 64), np.int8)
    model = write_model(tmp_path / "m.onnx", graph, q=weights, step=np.float32(0.01))
    result = wb.select(model, "cpu", budget=0.05)
    assert result.winner == "cpu" and "optimizer-changes-outputs" not in finding_ids(result)
