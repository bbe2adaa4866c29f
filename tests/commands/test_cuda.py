"""ONNX Runtime's real CUDA provider, on the stand-in. No time from it means anything."""

import json
import subprocess
import sys
import textwrap
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from programs import program
from support import QUICK, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.copies.recording import STRATEGIES
from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.goal import Goal
from workbench.commands.tune.recipes import Recipes
from workbench.convert.variants import ModelVariant
from workbench.measure.experiment import Experiment
from workbench.measure.runner import PipelineRunner

pytestmark = pytest.mark.stand_in
STEP = """g (float[n, 64] x, float[n, 64] guide) => (float[n, 64] y) {
    h = Gemm(x, w, b) t = Tanh(h) s = Add(t, guide) m = MatMul(s, w) y = Sin(m)
}"""
CONV = "g (float[1, 1, 4, 4] x) => (float[1, 1, 2, 2] y) { y = Conv(x, w) }"
# CUDA has no Hardmax, and no Relu for integers.
MIXED = """g (float[1, 64] x, int32[3] i) => (float[1, 64] y, int32[3] j) {
    t = Tanh(x) h = Hardmax(t) y = Sin(h) j = Relu(i)
}"""
GROWING = """
import numpy as np
MODELS = {"step": "step.onnx"}
def inputs(random):
    return {"x": random.standard_normal((1, 64), np.float32)}
def pipeline(run, x):
    kept = []
    for rows in (1, 2, 3):
        part = run.host(lambda a: np.repeat(a, rows, 0), x)
        kept.append(run.step(x=part, guide=part)["y"])
    return {"kept": kept}
"""


@pytest.fixture
def step(tmp_path):
    random = np.random.default_rng(0)
    w, b = random.standard_normal((64, 64), np.float32) / 8, random.standard_normal(64, np.float32)
    return write_model(tmp_path / "step.onnx", STEP, w=w, b=b)


def in_child(code, *arguments):
    """This process has not loaded the stand-in, so what runs a session here needs one that has."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_select_runs_on_each_device_and_refuses_a_third(cuda, step):
    result = wb.select(step, ["cuda", "cuda:1", "cuda:2"], require="cuda", max_cpu_nodes=0, **QUICK)
    first, second, third = map(result.candidate, ("cuda", "cuda:1", "cuda:2"))
    assert first.nodes == second.nodes == {"cuda": 5} and third.status == "unavailable"
    assert first.agreement.verdict == second.agreement.verdict == "match"
    devices = {(pid, device) for pid, kind, _, device in cuda.events() if kind == "kernel"}
    assert sorted(device for _, device in devices) == [0, 1]


def test_a_kernel_that_the_stand_in_lacks_is_an_error_and_the_models_own(cuda, tmp_path):
    model = write_model(
        tmp_path / "m.onnx", "g (float[1, 64] x) => (float[1, 64] y) { y = Erf(x) }"
    )
    failed = wb.select(model, "cuda", **QUICK).candidate("cuda")
    assert failed.status == "failed" and "cannot compute" in failed.log


def test_graph_capture_is_run_through_a_binding(cuda, step):
    options = {"cuda.enable_cuda_graph": 1}
    result = wb.select(step, "cuda", options=options, **QUICK)
    assert result.candidate("cuda").agreement.verdict == "match" and cuda.counts()["replay"] > 10
    varied = wb.select(step, "cuda", options=options, dims="n=1..3", **QUICK).candidate("cuda")
    assert varied.status == "failed" and "only one shape" in varied.reason


@pytest.mark.parametrize("device", ["cuda", "cuda:1"])
def test_all_six_strategies_apply_and_are_right(cuda, step, device):
    options = {"cuda.enable_cuda_graph": device == "cuda"}
    result = wb.copies(step, device, feed="y=x", steps=5, options=options, **QUICK)
    assert [each.name for each in result.strategies] == list(STRATEGIES)
    assert all(each.matches_reference for each in result.strategies) and not result.not_applicable
    assert [(each.h2d_bytes, each.d2h_bytes) for each in result.strategies] == [
        (2560, 1280), (1536, 1280), *[(512, 256)] * 4,
    ]  # fmt: skip
    assert cuda.counts()["pinned"] and cuda.counts()["replay"]


@pytest.mark.parametrize("kind", ["loop", "memcpy nodes", "growing"])
def test_the_transfer_log_is_what_the_device_saw_byte_for_byte(cuda, step, monkeypatch, kind):
    seen, infer = {}, PipelineRunner.infer

    def watched(runner, inputs):
        infer(runner, inputs)  # A first pass also sets things up.
        cuda.clear()
        made = infer(runner, inputs)
        seen.setdefault(runner.strategy, {way: cuda.bytes_of(way) for way in ("h2d", "d2h", "d2d")})
        return made

    def from_cuda_only(runner, inputs):
        return (infer if runner.target.provider.is_cpu else watched)(runner, inputs)

    monkeypatch.setattr(PipelineRunner, "infer", from_cuda_only)
    (step.parent / "growing.py").write_text(GROWING)
    model, more = {
        "loop": (step, {"feed": "y=x", "steps": 4}),
        "memcpy nodes": (write_model(step.parent / "m.onnx", MIXED), {"feed": "y=x", "steps": 4}),
        "growing": (step.parent / "growing.py", {}),
    }[kind]
    result = wb.copies(model, "cuda", **more, **QUICK)
    assert len(result.strategies) == (6 if kind == "loop" else 5)
    for strategy in result.strategies:
        logged = Counter(dict.fromkeys(("h2d", "d2h", "d2d"), 0))
        logged["d2d"] = seen["run"]["d2d"]  # Gemm copies its bias, under every strategy.
        for row in (*strategy.transfers, *strategy.set_apart):
            logged[row.direction] += row.total_bytes
        assert strategy.matches_reference and dict(logged) == seen[strategy.name], strategy.name


@pytest.mark.parametrize("in_sysfs", [True, False], ids=["sysfs", "no device in sysfs"])
def test_each_node_on_the_cpu_has_its_reason(cuda, tmp_path, monkeypatch, in_sysfs):
    if not in_sysfs:
        monkeypatch.delenv("LD_PRELOAD")
    result = wb.select(write_model(tmp_path / "m.onnx", MIXED), "cuda", **QUICK)
    reasons = {each.operator: each.why for each in result.candidate("cuda").cpu_nodes}
    assert reasons == {"Hardmax": "operator", "Relu": "type"}


def test_missing_cudnn_is_named_and_spares_models_without_convolutions(cuda, step, tmp_path):
    conv = write_model(tmp_path / "conv.onnx", CONV, w=np.ones((1, 1, 3, 3), np.float32))
    result = wb.select(conv, "cuda", **QUICK)
    assert "libcudnn" in result.candidate("cuda").reason
    assert "driver" not in finding(result, "provider-unavailable").remedy
    code = """
        import sys, numpy as np, onnxruntime as ort, workbench as wb
        options = ort.SessionOptions()
        options.optimized_model_filepath = small = sys.argv[1] + ".ort"
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
        for model in (sys.argv[1], small):
            session = wb.session(model, "cuda:1")
            feeds = wb.workload(model).feeds
            wanted = wb.session(model).run(None, feeds)
            assert np.allclose(session.run(None, feeds), wanted, atol=1e-4)
            print(session.get_provider_options()["CUDAExecutionProvider"]["device_id"])
        try:
            wb.session(sys.argv[2], "cuda")
        except wb.ProviderUnavailableError as error:
            print("libcudnn" in error.cause)
    """
    assert in_child(code, step, conv).split() == ["1", "1", "True"]


def test_doctor_and_providers_see_both_devices_and_what_is_missing(cuda, cli):
    diagnosis = cli.json("doctor")
    states = {each["name"]: each["state"] for each in diagnosis["libraries"]["cuda"]}
    assert len(diagnosis["driver"]["gpus"]) == 2
    assert states["libcudart.so.13"] == "found" != states["libcudnn.so.9"]
    [state] = (each for each in cli.json("providers")["providers"] if each["provider"] == "cuda")
    assert state["status"] == "ok" and "only some models" in state["reason"]


def test_compile_and_profile(cuda, step, own_cache):
    compiled = wb.compile(step, "cuda", **QUICK)
    assert compiled.provider == "cuda" and "compiles-nothing" in finding_ids(compiled)
    profile = wb.profile(write_model(step.parent / "m.onnx", MIXED), "cuda", runs=4, **QUICK)
    assert profile.totals.memcpy_events == 8 and "host-side-times" in finding_ids(profile)
    assert Counter(each.provider for each in profile.nodes) == {"cuda": 4, "cpu": 2}


@pytest.mark.parametrize("options", [{}, {"cuda.enable_cuda_graph": 1}], ids=["plain", "captured"])
def test_the_recipe_of_tune_runs_on_its_device_without_the_workbench(cuda, step, tmp_path, options):
    tuning = wb.tune(step, "cuda:1", dims="n=2", options=options, out=tmp_path / "out", budget=0.1)
    assert tuning.provider == "cuda"
    cuda.clear()
    code = """
        import runpy, sys, numpy as np, onnxruntime as ort
        sys.modules["workbench"] = None
        recipe = runpy.run_path(sys.argv[1])
        session = recipe["load"]()
        for seed in range(4):
            x = np.random.default_rng(seed).standard_normal((2, 64), np.float32)
            feeds = {"x": x, "guide": x}
            wanted = ort.InferenceSession(sys.argv[2]).run(None, feeds)
            assert np.allclose(recipe["run"](session, feeds), wanted, atol=1e-4)
    """
    in_child(code, tuning.recipe, step)
    assert {device for _, kind, _, device in cuda.events() if kind == "kernel"} == {1}
    assert cuda.counts()["replay"] or not options


def test_a_fallback_stays_on_the_device_that_was_named(step, tmp_path):
    with Experiment(step, "tensorrt:1", wb.Settings()) as experiment:
        [target] = experiment.targets
        model = ModelVariant("original", experiment.workload.graph)
        script = Recipes(experiment, Goal()).write(Configuration(target, model))
        assert '("CUDAExecutionProvider", {"device_id": "1"})' in Path(script).read_text()
    assert target.session_plan({}).fallback_options == {"device_id": "1"}


def test_watch_sees_cuda_and_passes_its_gate(cuda, cli, tmp_path):
    body = """
        session = make(providers=[("CUDAExecutionProvider", {"device_id": 1})])
        value = ort.OrtValue.ortvalue_from_numpy(x(3)["x"], "cuda", 1)
        binding = session.io_binding()
        binding.bind_ortvalue_input("x", value)
        binding.bind_output("y", "cuda", 1)
        session.run_with_iobinding(binding)
    """
    done = cli("watch", "--json", "--require", "cuda", "--", *program(tmp_path, body), cwd=tmp_path)
    [session] = json.loads(done.stdout)["sessions"]
    assert done.returncode == 0 and session["providers_got"] == ["cuda"]
    assert session["options"] == {"cuda.device_id": "1"} and session["nodes"] == {"cuda": 2}
    saved = np.load(Path(session["inputs"]) / "0.npz")["x"]
    assert (saved == np.random.default_rng(0).standard_normal((3, 64), np.float32)).all()
