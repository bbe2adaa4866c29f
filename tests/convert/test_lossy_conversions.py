"""Conversions that look fine as a whole, and are not."""

import dataclasses
import runpy

import numpy as np
import onnx
import pytest
from programs import adopt_first_candidate
from support import dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.tune.steps import SearchSteps
from workbench.convert import rewrites
from workbench.convert.variants import ModelConverter, ModelVariant
from workbench.eps import find_provider
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings
from workbench.models.graph import read_graph
from workbench.worker import arrays

pytestmark = pytest.mark.slow

BRIEF = {"out": None, "budget": 0.05}
DETECTOR = """g (float[1, 3, 12, 12] x) => (float[1, 6, 12, 12] y) {
    [stem] c = Conv<pads = [1, 1, 1, 1]>(x, w)
    [relu] r = Relu(c)
    [box] b = Conv(r, wb)
    [unit] u = Sigmoid(b)
    [pixels] boxes = Mul(u, side)
    [class] s = Conv(r, ws)
    [score] scores = Sigmoid(s)
    [join] y = Concat<axis = 1>(boxes, scores) }"""
LAYERS = "g (float[n, 64] x) => (%s y) { a = MatMul(x, w) b = Relu(a) c = MatMul(b, v) %s }"


def weights(**shapes):
    random = np.random.default_rng(3)
    return {name: random.standard_normal(shape, np.float32) / 6 for name, shape in shapes.items()}


def inputs(count, *shape):
    return [{"x": x} for x in np.random.default_rng(4).standard_normal((count, *shape), np.float32)]


def layers(folder, ending, output="float[n, 64]", opset=17, **more):
    given = weights(w=(64, 64), v=(64, 64)) | more
    return write_model(folder / "m.onnx", LAYERS % (output, ending), opset=opset, **given)


@pytest.fixture
def detector(tmp_path):
    given = weights(w=(16, 3, 3, 3), wb=(4, 16, 1, 1), ws=(2, 16, 1, 1))
    return write_model(tmp_path / "m.onnx", DETECTOR, side=np.array(1280, np.float32), **given)


def test_a_detector_keeps_its_head_in_float_and_the_rest_in_int8(detector, tmp_path):
    images = inputs(8, 1, 3, 12, 12)
    result = wb.prepare(detector, int8="static", inputs=images, out=tmp_path / "out", budget=0.05)
    step = result.step("int8-static")
    assert step.status == "ok" and "join" in step.kept_float
    assert not {"stem", "box", "class"} & set(step.kept_float)
    assert "channels 4 to 5 of output 'y' are constant" in finding(result, "kept-in-float").message
    assert finding(result, "kept-in-float").data["kept_nodes"] == len(step.kept_float)
    [exact] = wb.session(detector, "cpu").run(None, images[0])
    [quantized] = wb.session(step.path, "cpu").run(None, images[0])
    assert np.abs(exact - quantized)[:, 4:].max() < 0.1


def test_a_recipe_names_the_nodes_that_it_keeps_in_float(detector, tmp_path, monkeypatch):
    adopt_first_candidate(monkeypatch)
    monkeypatch.setattr(
        SearchSteps, "stages", property(lambda steps: [steps.conversions.precision])
    )
    images = inputs(8, 1, 3, 12, 12)
    result = wb.tune(detector, "cpu", inputs=images, min_cosine=0.99, out=tmp_path / "out")
    assert "join" in result.kept_float and "constant" in finding(result, "kept-in-float").message
    recipe = runpy.run_path(result.recipe)
    [tuned] = recipe["run"](recipe["load"](), images[0])
    assert np.abs(wb.session(detector, "cpu").run(None, images[0])[0] - tuned)[:, 4:].max() < 0.1


def test_without_a_retry_the_plain_model_fails_at_its_head(detector):
    result = wb.prepare(detector, int8="static", retry=False, **BRIEF)
    assert (result.steps[1].status, result.steps[1].diverges_at) == ("differs", "join")
    problem = finding(result, "step-differs")
    assert problem.subject == "int8-static"
    assert problem.data == {"cause": "slices", "node": "join"}
    assert "--tolerance" not in problem.remedy


def test_no_further_try_starts_after_the_deadline(detector):
    with Experiment(detector, "cpu", Settings.parse({})) as experiment:
        converter = ModelConverter(experiment, "m")
        with converter.until(0):
            made = converter.int8(ModelVariant("m", read_graph(detector)), "static")
    assert not made.kept_float


def test_diverge_sees_through_the_relu_that_the_quantizer_drops(detector, tmp_path):
    file = tmp_path / "set.npz"
    arrays.save(file, inputs(1, 1, 3, 12, 12)[0])
    plain = str(tmp_path / "q.onnx")
    rewrites.to_int8(str(detector), plain, [str(file)], per_channel=False, reduce_range=False)
    assert wb.diverge(detector, plain).first_node == "join"


def test_diverge_looks_at_the_worst_set(tmp_path):
    graph = "g (float[4] x) => (float[4] y) { [same] a = Neg(x) [cut] b = %s y = Neg(b) }"
    whole = write_model(tmp_path / "a.onnx", graph % "Identity(a)")
    cut = write_model(tmp_path / "b.onnx", graph % "Min(a, most)", most=np.array(9, np.float32))
    sets = [*inputs(3, 4), {"x": np.full(4, -99, np.float32)}]
    assert wb.diverge(whole, cut, inputs=sets).first_node == "cut"


def test_one_layer_that_int8_ruins_is_found(tmp_path):
    uneven = weights(v=(64, 64))["v"] * np.where(np.arange(64) == 5, 3000, 1).astype(np.float32)
    result = wb.prepare(layers(tmp_path, "y = Neg(c)", v=uneven), int8="dynamic", **BRIEF)
    step = result.step("int8-dynamic")
    assert (step.status, step.kept_float) == ("ok", ("MatMul → c",))


def test_of_many_layers_only_the_sensitive_one_stays_in_float(tmp_path):
    square = weights(**dict.fromkeys("abcd", (64, 64)))
    # An outlier that no later layer reads.
    square["b"][0, 0] = 40
    square["c"][0] = 0
    graph = """g (float[8, 64] x) => (float[8, 64] y) { [one] p = MatMul(x, a)
        [two] q = MatMul(p, b) t = Tanh(q) [three] r = MatMul(t, c) [four] y = MatMul(r, d) }"""
    result = wb.prepare(write_model(tmp_path / "m.onnx", graph, **square), int8="dynamic", **BRIEF)
    assert (result.steps[1].status, result.steps[1].kept_float) == ("ok", ("two",))


def test_changed_labels_fail_and_are_called_labels(tmp_path):
    alike = weights(v=(64, 64))["v"] / 20 + weights(v=(64, 1))["v"]
    graph = "g (float[n, 64] x) => (int64[n, 1] y) { c = MatMul(x, v) y = ArgMax<axis = 1>(c) }"
    model = write_model(tmp_path / "m.onnx", graph, v=alike)
    result = wb.prepare(model, int8="static", per_channel=True, inputs=inputs(4, 200, 64), **BRIEF)
    step = result.step("int8-static")
    problem = finding(result, "step-differs")
    assert (step.status, step.agreement.cause) == ("differs", "labels")
    assert "L2" not in problem.message and "labels changed" in result.rows()[0]
    assert "--per-channel" not in problem.remedy and "--tolerance" not in problem.remedy


def test_a_model_that_stays_silent_proves_no_conversion(tmp_path):
    model = layers(tmp_path, "d = Sub(c, bar) y = Relu(d)", bar=np.array(50, np.float32))
    result = wb.prepare(model, int8="dynamic", **BRIEF)
    assert result.step("int8-dynamic").status == "unproven" and "Within" not in result.headline


def test_per_channel_raises_an_old_opset(tmp_path):
    model = layers(tmp_path, "y = Neg(c)", opset=11)
    step = wb.prepare(model, int8="static", per_channel=True, **BRIEF).step("int8-static")
    assert step.status != "failed" and "opset 11 → 13" in step.note


@pytest.mark.parametrize("rows", [1, 3])
def test_fp16_names_the_one_set_in_hundreds_that_overflows(tmp_path, rows):
    folder = tmp_path / "sets"
    folder.mkdir()
    for number, feeds in enumerate(inputs(200, 1, 64)):
        np.savez(folder / f"{number}.npz", **feeds)
    np.savez(folder / "137.npz", x=inputs(1, rows, 64)[0]["x"] * 1e5)
    result = wb.prepare(layers(tmp_path, "y = Neg(c)"), fp16=True, inputs=folder, **BRIEF)
    assert result.step("fp16").status == "differs"
    assert finding(result, "fp16-overflow").data["set"] == "137.npz"


def test_a_step_that_changes_nothing_says_so_and_is_not_timed(tmp_path):
    result = wb.prepare(dense_model(tmp_path / "m.onnx"), fuse=True, fold=True, fp16=True, **BRIEF)
    assert (
        result.headline
        == "Outputs are within tolerance: fp16. Steps that changed nothing: fused, folded."
    )
    assert [row["95% interval"] is not None for row in result.rows()] == [True, False, False, True]


def test_the_metric_decides_and_is_shown(tmp_path):
    (tmp_path / "metric.py").write_text(
        "import numpy as np\n"
        "def exact(run):\n"
        "    return float(run({'x': np.full((1, 64), 1e-9, 'f')})[0].any())\n"
    )
    metric = f"{tmp_path / 'metric.py'}:exact"
    model = dense_model(tmp_path / "m.onnx")
    result = wb.prepare(model, int8="dynamic,static", metric=metric, **BRIEF)
    assert [(row["status"], row["metric"]) for row in result.rows()] == [
        ("ok", "1"),
        ("ok", "1"),
        ("differs", "0"),
    ]
    assert "step-differs" in finding_ids(result)


@pytest.mark.parametrize("name", ["tensorrt", "tensorrt-rtx"])
@pytest.mark.parametrize("per_channel", [False, True])
def test_tensorrt_gets_symmetric_int8_with_biases_in_float(tmp_path, name, per_channel):
    text = """g (float[1, 3, 12, 12] x) => (float[1, 8, 12, 12] y) {
        c = Conv(x, w, b) r = Relu(c) s = Sigmoid(r) y = Conv(s, v) }"""
    given = weights(w=(8, 3, 1, 1), b=(8,), v=(8, 8, 1, 1))
    model = write_model(tmp_path / "m.onnx", text, **given)
    with Experiment(model, "cpu", Settings.parse({})) as experiment:
        target = dataclasses.replace(experiment.cpu, provider=find_provider(name))
        # A further try would be judged, and that needs the GPU.
        converter = ModelConverter(experiment, "m", target=target, may_retry=False)
        made = converter.int8(ModelVariant("m", read_graph(model)), "static", per_channel)
        graph = onnx.load(made.graph.path).graph
    stored = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    zero_points = [stored[node.input[2]] for node in graph.node if "uantizeLinear" in node.op_type]
    assert zero_points
    for zero_point in zero_points:
        assert zero_point.dtype == np.int8
        assert not zero_point.any()
    assert stored["b"].dtype == np.float32
    assert "Relu" in made.graph.operators  # A symmetric range does not cut at 0.
    assert "symmetric" in made.note
