"""A gate passes only on evidence. Without it, it is undecided, and says what would decide it."""

import json
import sys

import numpy as np
import pytest
from msgspec.structs import replace
from support import QUICK, ROOT, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.cli.outcome import gate_status
from workbench.commands.select import regression
from workbench.commands.watch.gate import requirement_findings
from workbench.measure import statistics
from workbench.measure.runner import Runner
from workbench.measure.yardstick import Yardstick
from workbench.results.gates import Requirement, with_gate
from workbench.results.records import Comparison

SAVED = ROOT / "tests" / "saved" / "format-1"
GATE = {"max_regression": "5%", **QUICK}

INT8 = """g (float[n, 32] x) => (float[n, 10] logits) {
    q = QuantizeLinear(x, scale, zero)
    rounded = DequantizeLinear(q, scale, zero)
    h = MatMul(rounded, w)
    logits = Add(h, bias)
}"""
FP32 = "g (float[n, 32] x) => (float[n, 10] logits) { h = MatMul(x, w) logits = Add(h, bias) }"
NOISY = """g (float[1, 64] x) => (float[1, 64] y) {
    h = MatMul(x, w)
    noise = RandomNormalLike<scale = 0.001>(h)
    y = Add(h, noise)
}"""
WEIGHT = np.random.default_rng(0).standard_normal((32, 10), np.float32)
SCALE = np.array(1 / 32, "f")
BIAS = np.zeros(10, "f")


@pytest.fixture
def steady(monkeypatch):
    """Every model takes 1 ms, so that only the outputs decide."""

    def time(self, seconds, most):
        self.turns.append(np.ones((1, self.mix_size)))
        return [1.0]

    monkeypatch.setattr(Runner, "time", time)


def int8_model(path, bias=BIAS):
    zero = np.array(128, np.uint8)
    return write_model(path, INT8, w=WEIGHT, scale=SCALE, zero=zero, bias=bias)


def rows(count):
    random = np.random.default_rng(1)
    return [{"x": random.standard_normal((count, 32), np.float32)} for _ in range(2)]


@pytest.mark.slow
@pytest.mark.parametrize(("shift", "gate"), [(0, "passed"), (0.2, "failed"), (2, "failed")])
def test_two_int8_files_are_held_closely(tmp_path, steady, shift, gate):
    bias = np.where(np.arange(10) < 3, shift, 0).astype("f")
    files = [int8_model(tmp_path / "old.onnx"), int8_model(tmp_path / "new.onnx", bias)]
    result = wb.select(files, "cpu", inputs=rows(100), **GATE)
    assert (result.gate, result.passed) == (gate, gate == "passed")


@pytest.mark.slow
def test_max_changed_lets_two_int8_files_differ_as_a_conversion_may(tmp_path, steady):
    bias = np.where(np.arange(10) < 3, 0.2, 0).astype("f")
    files = [int8_model(tmp_path / "old.onnx"), int8_model(tmp_path / "new.onnx", bias)]
    result = wb.select(files, "cpu", inputs=rows(100), max_changed="2%", **GATE)
    assert result.passed and result.candidate("new.onnx").is_lossy


@pytest.mark.slow
@pytest.mark.parametrize(("count", "gate"), [(100, "passed"), (3, "undecided")])
def test_a_conversion_shows_its_answers_and_needs_enough_of_them(tmp_path, steady, count, gate):
    files = [
        write_model(tmp_path / "fp32.onnx", FP32, w=WEIGHT, bias=BIAS),
        int8_model(tmp_path / "int8.onnx"),
    ]
    result = wb.select(files, "cpu", inputs=rows(count), **GATE)
    assert (result.gate, result.passed) == (gate, gate == "passed")
    assert result.candidate("int8.onnx").agreement.answer_counts.text in result.headline
    if gate == "undecided":
        assert "at least 50" in finding(result, "gate-undecided").message


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "gate"), [(1, "failed"), (0, "undecided")])
def test_noise_on_the_output_does_not_hide_another_model(tmp_path, steady, seed, gate):
    files = [
        write_model(tmp_path / name, NOISY, w=np.random.default_rng(n).random((64, 64), "f") - 0.5)
        for name, n in (("a.onnx", 0), ("b.onnx", seed))
    ]
    result = wb.select(files, "cpu", **GATE)
    assert (result.gate, result.passed) == (gate, False)


@pytest.mark.slow
def test_a_provider_that_is_not_there_leaves_the_gate_undecided(tmp_path, steady, empty_cache):
    files = [dense_model(tmp_path / name) for name in ("a.onnx", "b.onnx")]
    result = wb.select(files, "qnn", **GATE)
    assert (result.gate, result.passed, gate_status(result)) == ("undecided", False, 4)
    assert "could not be decided" in result.headline
    assert "qnn" in finding(result, "gate-undecided").remedy
    assert wb.select(files, **GATE).passed  # Providers that nobody named do not count.


@pytest.mark.webgpu
def test_an_emulator_leaves_the_gate_undecided(tmp_path, steady):
    files = [dense_model(tmp_path / name) for name in ("a.onnx", "b.onnx")]
    result = wb.select(files, "webgpu", **GATE)
    assert result.gate == "undecided" and "emulated" in finding(result, "gate-undecided").message


@pytest.mark.webgpu
@pytest.mark.parametrize(("flags", "status"), [((), 1), (("--allow-emulated",), 0)])
def test_a_software_device_meets_a_requirement_only_if_allowed(tmp_path, cli, flags, status):
    model = dense_model(tmp_path / "m.onnx")
    done = cli("select", model, "--require", "webgpu", *flags, "--budget", 0.1, "--json")
    gate = json.loads(done.stdout)["gate"]
    assert (done.returncode, gate) == (status, "failed" if status else "passed")


@pytest.mark.parametrize(
    ("change", "allows_emulated", "gate"),
    [
        ({}, False, "passed"),
        ({"evidence": "emulated"}, False, "failed"),
        ({"evidence": "emulated"}, True, "passed"),
        ({"nodes": None}, False, "undecided"),
    ],
)
def test_watch_requires_nodes_on_hardware(change, allows_emulated, gate):
    saved = wb.load(SAVED / "watch.json")
    on_gpu = {"providers_got": ("webgpu",), "nodes": {"webgpu": 1}, "evidence": "measured"}
    result = replace(saved, passed=None, sessions=(replace(saved.sessions[0], **on_gpu | change),))
    required = Requirement(["webgpu"], allows_emulated)
    assert with_gate(result, requirement_findings(result, required)).gate == gate


@pytest.mark.slow
@pytest.mark.parametrize(("flags", "status"), [((), 1), (("-I",), 4)])
def test_watch_cannot_decide_what_it_did_not_record(tmp_path, cli, flags, status):
    program = [sys.executable, *flags, "-c", "pass"]
    done = cli("watch", "--require", "cpu", "--allow-emulated", "--", *program, cwd=tmp_path)
    assert done.returncode == status


@pytest.mark.parametrize(
    ("ratio", "interval", "outcome"),
    [
        (1.0, (0.92, 1.09), "passed"),
        (1.0, (0.9, 1.11), "undecided"),
        (1.0, None, "undecided"),
        (1.07, (1.06, 1.08), "failed"),
        (1.07, (0.99, 1.09), "undecided"),
    ],
)
def test_a_pass_rules_out_twice_the_limit(ratio, interval, outcome):
    medians = Comparison(ratio, interval, "undecided")
    assert regression.speed_outcome(medians, None, 0.05) == outcome


@pytest.mark.parametrize(
    ("median_ratio", "fastest_ratio", "outcome"),
    [(1.0, 1.0, "passed"), (1.1, 1.1, "failed"), (1.1, 1.0, "undecided"), (1.0, 1.07, "undecided")],
)
def test_under_load_the_fastest_calls_decide_if_the_medians_agree(
    median_ratio, fastest_ratio, outcome
):
    medians = Comparison(median_ratio, (0.8, 1.3), "undecided")
    fastest = Comparison(fastest_ratio, (fastest_ratio - 0.02, fastest_ratio + 0.02), "undecided")
    assert regression.speed_outcome(medians, fastest, 0.05) == outcome


def test_the_fastest_calls_are_compared_within_each_pair_of_sessions():
    disturbed, calm = (2.0, 9.0, 9.0), (1.0, 1.0, 5.0)
    first = [calm, disturbed] * 3
    later = [tuple(1.1 * ms for ms in calls) for calls in reversed(first)]
    versus = statistics.compare_fastest_calls(later, first, [2, 2, 2])
    assert (versus.ratio, *versus.ci) == pytest.approx((1.1, 1.1, 1.1))


@pytest.mark.slow
def test_noise_that_outlasts_the_budget_is_undecided(tmp_path, monkeypatch):
    random = np.random.default_rng(0)

    def time(self, seconds, most):
        self.turns.append(np.array([[random.choice([1.0, 9.0])]]))
        return [self.turns[-1].mean()]

    monkeypatch.setattr(Runner, "time", time)
    monkeypatch.setattr(Yardstick, "is_busy", False)
    files = [dense_model(tmp_path / name) for name in ("a.onnx", "b.onnx")]
    result = wb.select(files, "cpu", max_regression="5%", budget=0.01)
    assert (result.gate, result.passed) == ("undecided", False)
    assert "within-noise" in finding_ids(result)


def simulated_outcome(random, factor):
    """A busy machine: each session has its own luck, and three turns in ten are disturbed."""
    rounds = 10
    first, later = [], []
    for count in range(1, regression.SESSIONS_IN_A_BUDGET + 1):
        for times, pace in ((first, 1), (later, factor)):
            disturbed = np.where(random.random(rounds) < 0.3, random.uniform(1, 2, rounds), 1)
            luck = random.lognormal(0, 0.02)
            times.extend(pace * luck * disturbed * random.lognormal(0, 0.03, rounds))
        versus = statistics.compare_sessions(later, first, [rounds] * count)
        if count >= regression.LEAST_SESSIONS and regression.is_settled(versus, None, 0.05):
            break
    return regression.speed_outcome(versus, None, 0.05)


@pytest.mark.slow
def test_the_stopping_rule_passes_equal_models_and_never_a_slower_one():
    random, trials = np.random.default_rng(0), 100
    equal = [simulated_outcome(random, 1.0) for _ in range(trials)]
    slower = [simulated_outcome(random, 1.1) for _ in range(trials)]
    assert equal.count("passed") >= 0.95 * trials
    assert slower.count("passed") == 0 and slower.count("failed") >= 0.9 * trials
