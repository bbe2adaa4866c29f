"""In a quantized model, a step that is exact on paper can move the outputs. That is a loss."""

import numpy as np
import onnx
import pytest
from programs import adopt_first_candidate, program
from short_replays import shorten_replays
from support import finding, write_model

import workbench as wb
from workbench.commands.tune.program.steps import ProgramSteps
from workbench.commands.tune.steps import SearchSteps
from workbench.convert.variants import ModelConverter, ModelVariant
from workbench.models.graph import read_graph

pytestmark = pytest.mark.slow

UNOPTIMIZED = """
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = ort.InferenceSession(MODEL, options, providers=CPU)
    for n in range(30):
        session.run(None, x(512, n))
"""


@pytest.fixture(autouse=True)
def _every_step_seems_faster(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shorten_replays(monkeypatch)
    adopt_first_candidate(monkeypatch)


@pytest.fixture
def classifier(tmp_path):
    """A model in int8. Only with extended optimization does its MatMul round the features."""
    graph = """g (float[n, 64] x) => (float[n, 16] y) {
        quantized = QuantizeLinear(x, step, zero)
        rounded = DequantizeLinear(quantized, step, zero)
        features = Sin(rounded)
        weights = DequantizeLinear<axis = 0, block_size = 32>(levels, scales)
        scores = MatMul(features, weights)
        y = Softmax(scores) }"""
    levels = np.random.default_rng(0).integers(-127, 128, (64, 16), np.int8)
    scales = np.full((2, 16), 0.01, np.float32)
    weights = {"levels": levels, "scales": scales, "step": np.float32(0.03), "zero": np.int8(0)}
    return write_model(tmp_path / "m.onnx", graph, opset=21, ir=10, **weights)


def inputs_of(rows):
    random = np.random.default_rng(1)
    return [{"x": random.standard_normal((rows, 64), np.float32)} for _ in range(4)]


def tune_level(model, monkeypatch, rows=64, **options):
    monkeypatch.setattr(SearchSteps, "stages", property(lambda steps: [steps.optimization]))
    monkeypatch.setattr("workbench.commands.tune.search.Search._contest", last_candidate)
    tuning = wb.tune(model, "cpu", inputs=inputs_of(rows), objective="startup", **options)
    return tuning, {attempt.name: attempt for attempt in tuning.attempts}["basic optimization"]


def last_candidate(_, candidates):
    return candidates[-1] if candidates else None


def test_it_is_left_out_unless_a_loss_is_allowed(classifier, monkeypatch):
    tuning, attempt = tune_level(classifier, monkeypatch)
    assert attempt.outcome == "left out" and "`--max-changed` was not given" in attempt.reason
    assert attempt.error > 0.003
    # A step that moves nothing is still taken.
    assert (tuning.steps, tuning.error, tuning.is_lossy) == (("extended optimization",), 0, False)


def test_with_a_loss_allowed_the_headline_counts_the_answers(classifier, monkeypatch):
    tuning, _ = tune_level(classifier, monkeypatch, max_changed="2%")
    assert tuning.steps == ("basic optimization",) and tuning.is_lossy
    assert "of 256 best classes" in tuning.headline
    assert finding(tuning, "lossy").data["error"] > 0.003


def test_it_needs_enough_answers_like_any_loss(classifier, monkeypatch):
    tuning, attempt = tune_level(classifier, monkeypatch, rows=2, max_changed="2%")
    assert attempt.outcome == "left out" and "at least 50 are needed" in attempt.reason
    assert not tuning.is_lossy


@pytest.mark.parametrize("max_changed", [None, "2%"])
def test_a_program_keeps_its_outputs_too(classifier, tmp_path, monkeypatch, max_changed):
    wb.watch(program(tmp_path, UNOPTIMIZED, model=classifier), out="rec")
    monkeypatch.setattr(ProgramSteps, "_precompiled", lambda *_: [])
    tuning = wb.tune("rec", "cpu", max_changed=max_changed, out="tuned")
    is_allowed = max_changed is not None
    assert ("graph optimization on" in tuning.steps) == is_allowed
    assert tuning.is_lossy == is_allowed
    assert any(found.id == "lossy" for found in tuning.findings) == is_allowed


@pytest.mark.parametrize(("rows", "status"), [(2, "unproven"), (64, "ok")])
def test_prepare_calls_such_a_step_lossy(classifier, monkeypatch, rows, status):
    """No exact step moves so small a model's outputs, so one is made to change its scale."""
    rescaled = classifier.with_name("rescaled.onnx")
    model = onnx.load(classifier)
    [scales] = [weight for weight in model.graph.initializer if weight.name == "scales"]
    scales.raw_data = np.full((2, 16), 0.0102, np.float32).tobytes()
    onnx.save(model, rescaled)
    moved = ModelVariant("fused", read_graph(rescaled))
    monkeypatch.setattr(ModelConverter, "fused", lambda *_: moved)
    result = wb.prepare(classifier, fuse=True, inputs=inputs_of(rows), out="out", budget=0.2)
    assert (result.step("fused").is_lossy, result.step("fused").status) == (True, status)
    assert f"With fused, 0 of {4 * rows} best classes" in result.headline
