"""The steps that an expert takes are offered where they apply, and only there."""

import math
import subprocess
import sys
import time

import numpy as np
import pytest
from programs import adopt_first_candidate, layer, program
from short_replays import shorten_replays
from support import finding, write_model

import workbench as wb
from workbench.commands.tune.model_steps import _original_beside
from workbench.commands.tune.program.steps import ProgramSteps
from workbench.commands.tune.prospects import Prospects
from workbench.commands.tune.steps import SearchSteps
from workbench.convert import rewrites
from workbench.measure.experiment import Experiment
from workbench.measure.limit.estimate import LimitEstimate
from workbench.measure.limit.records import Limit
from workbench.measure.settings import Settings
from workbench.models.graph import read_graph
from workbench.worker.processes import usable_cores

pytestmark = pytest.mark.slow

RANDOM = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shorten_replays(monkeypatch)


def outcomes(tuning):
    return {attempt.name: (attempt.outcome, attempt.reason) for attempt in tuning.attempts}


def decoder(path):
    """Its output layer is tied to its embedding, and each token leads clearly to another."""
    graph = """g (int64[1, n] input_ids, float[1, p, 128] past_key)
        => (float[1, n, 500] logits, float[1, t, 128] present_key) {
        next = Add(input_ids, one)
        rows = Gather(table, next)
        present_key = Concat<axis = 1>(past_key, rows)
        tied = Transpose(table)
        logits = MatMul(rows, tied) }"""
    table = RANDOM.standard_normal((500, 128), np.float32)
    return write_model(path, graph, table=table, one=np.int64(1))


def prompts(count):
    past = np.zeros((1, 0, 128), np.float32)
    return [{"input_ids": np.array([[n, 40 * n + 7]]), "past_key": past} for n in range(count)]


def test_a_decoder_with_few_prompts_is_judged_on_their_continuations(tmp_path, monkeypatch):
    adopt_first_candidate(monkeypatch)
    stages = property(lambda steps: [steps.conversions.precision])
    monkeypatch.setattr(SearchSteps, "stages", stages)
    tuning = wb.tune(decoder(tmp_path / "m.onnx"), "cpu", inputs=prompts(4), max_changed="2%")
    assert tuning.steps == ("8-bit weights in blocks",)
    assert tuning.agreement.answers == 4 * 2 + 4 * 22
    assert tuning.inputs_timed == 4


def test_padding_is_cut_under_run_and_the_output_stays(tmp_path, monkeypatch, cli):
    graph = """g (int64[b, n] attention_mask) => (float[b, 1] y) {
        kept = Cast<to = 1>(attention_mask)
        y = ReduceSum(kept, one) }"""
    model = write_model(tmp_path / "m.onnx", graph, one=np.array([1]))
    body = """
        session = make(1)
        for n in range(1, 9):
            mask = (np.arange(12) < np.array([[12], [n]])).astype(np.int64)
            print(session.run(None, {"attention_mask": mask})[0].tolist())
    """
    command = program(tmp_path, body, model=model)
    wb.watch(command, out="rec")
    adopt_first_candidate(monkeypatch)
    monkeypatch.setattr(ProgramSteps, "_precompiled", lambda *_: [])
    tuning = wb.tune("rec", "cpu", out="tuned")
    assert tuning.steps == ("rows without their padding",)
    assert not tuning.is_lossy
    assert "Its calls are" in tuning.headline
    tuned = cli("run", "--verbose", "tuned", "--", *command)
    assert "tuned m.onnx" in tuned.stderr
    assert tuned.stdout == subprocess.check_output(command, text=True)


def test_optimization_is_switched_on_and_an_encoder_stays_exact(tmp_path, monkeypatch):
    second = layer(tmp_path / "second.onnx", seed=1)
    body = f"""
        options = ort.SessionOptions()
        options.intra_op_num_threads = 1
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        first = ort.InferenceSession(MODEL, options, providers=CPU)
        second = make(1, {str(second)!r})
        for n in range(30):
            second.run(None, {{"x": first.run(None, x(512, n))[0]}})
    """
    wb.watch(program(tmp_path, body), out="rec")
    adopt_first_candidate(monkeypatch)
    monkeypatch.setattr(ProgramSteps, "_precompiled", lambda *_: [])
    tuning = wb.tune("rec", "cpu", max_changed="2%", out="tuned")
    assert "graph optimization on for layer.onnx" in tuning.steps
    of_first = [value for name, value in outcomes(tuning).items() if "channel" in name]
    assert "its output goes into second.onnx" in of_first[0][1]


def test_batches_are_measured_for_a_program_that_goes_row_by_row(tmp_path):
    body = "s = make(1)\nrows = [x(1, n) for n in range(300)]\n[s.run(None, row) for row in rows]"
    wb.watch(program(tmp_path, body), out="rec")
    advice = finding(wb.tune("rec", "cpu", out="tuned"), "batches-would-gain")
    assert advice.data["batch"] > 10
    assert "np.concatenate" in advice.remedy


def test_the_original_of_a_converted_model_is_found_beside_it(tmp_path):
    original = layer(tmp_path / "model.onnx")
    rewrites.to_int8(str(original), str(tmp_path / "model_quantized.onnx"), [], False, False)
    converted = read_graph(tmp_path / "model_quantized.onnx")
    assert _original_beside(converted).path == original
    decoder(original)  # Another model under that name is not its original.
    assert _original_beside(converted) is None


def test_the_limit_rules_out_what_could_gain_too_little(tmp_path):
    experiment = Experiment(layer(tmp_path / "m.onnx"), "cpu", Settings.parse({}))
    limit = Limit(
        operations=1,
        bytes=1,
        least_ms=0.8,
        share=0.8,
        bound="arithmetic",
        counted_share=1,
        operations_per_second={},
        bytes_per_second=1,
        most_from_int8=2,
        most_from_fusion=1.02,
    )

    def prospects(share):
        known = Prospects(experiment, share)
        known._estimate = LimitEstimate(limit, [])
        return known

    assert prospects(1).why_not_int8() is None
    assert "at most 2.0%" in prospects(1).why_not_fused()
    assert "at most 2.0%" in prospects(0.04).why_not_int8()
    assert "80% of the limit" in prospects(1).why_not_fewer_threads(1, of=2)


@pytest.mark.parametrize(("given", "budget"), [({}, math.inf), ({"budget": 7}, 7)])
def test_only_a_budget_that_is_given_limits_the_wait(tmp_path, monkeypatch, given, budget):
    goals = []
    began = time.monotonic()
    stages = property(lambda steps: goals.append(steps.recipes.goal) or [])
    monkeypatch.setattr(SearchSteps, "stages", stages)
    wb.tune(layer(tmp_path / "m.onnx"), "cpu", **given)
    assert goals[0].budget == budget
    assert goals[0].began >= began


@pytest.mark.skipif(sys.platform != "linux" or usable_cores() < 2, reason="needs Linux and cores")
def test_a_pool_that_spins_into_the_calls_is_made_to_rest(tmp_path, monkeypatch, cli):
    body = f"""
        session = make({usable_cores()})
        square = np.ones((600, 600))
        feeds = x(2000)
        for _ in range(30):
            square @ square
            session.run(None, feeds)
        print(os.environ.get("OPENBLAS_THREAD_TIMEOUT"), os.environ.get("KMP_BLOCKTIME"))
    """
    for name in ("OPENBLAS_NUM_THREADS", "OPENBLAS_THREAD_TIMEOUT", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    command = program(tmp_path, body, width=1024)
    assert finding(wb.watch(command, out="rec"), "other-pools-spin").data["cpu_ms"] > 100
    adopt_first_candidate(monkeypatch)
    monkeypatch.setattr(ProgramSteps, "stages", property(lambda steps: [steps.threads]))
    wb.tune("rec", "cpu", out="tuned", objective="latency")
    monkeypatch.setenv("KMP_BLOCKTIME", "7")
    assert cli("run", "tuned", "--", *command).stdout.split() == ["20", "7"]


def test_a_quantized_model_keeps_its_padding(tmp_path, monkeypatch):
    graph = """g (float[b, n] attention_mask) => (float[b, 1] y) {
        q, scale, zero = DynamicQuantizeLinear(attention_mask)
        kept = DequantizeLinear(q, scale, zero)
        y = ReduceSum(kept, one) }"""
    model = write_model(tmp_path / "m.onnx", graph, one=np.array([1]))
    inputs = [{"attention_mask": np.float32(np.arange(12) < [[12], [n]])} for n in (1, 2, 3)]
    stages = property(lambda steps: [steps.conversions.padding])
    monkeypatch.setattr(SearchSteps, "stages", stages)
    tuning = wb.tune(model, "cpu", inputs=inputs)
    outcome, reason = outcomes(tuning)["rows without their padding"]
    assert outcome == "left out" and "in int8" in reason
