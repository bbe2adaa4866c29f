"""Providers that build for a long time: each engine once, shown, and charged to no budget."""

import dataclasses
import threading
from collections import Counter

import pytest
from msgspec.structs import replace
from support import QUICK, RELU, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench import eps, progress
from workbench.commands.compile.starts import compare_starts
from workbench.commands.copies.cases import loop_setup, profiles_for
from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.goal import Goal
from workbench.commands.tune.recipes import Recipes
from workbench.convert.variants import ModelVariant
from workbench.errors import ProviderError
from workbench.measure import builds
from workbench.measure.choosing import Need, choose
from workbench.measure.experiment import Experiment
from workbench.measure.runner import RecipeRunner, SessionRunner
from workbench.measure.shape_profiles import with_shapes

GROWS = """g (float[n, past] kv, float[1, 1] fixed) => (float[n, more] longer) {
    new = ReduceMax<axes = [1]>(kv) sum = Add(new, fixed) longer = Concat<axis = 1>(kv, sum)
}"""


def pretend(monkeypatch, name, **changes):
    provider = dataclasses.replace(eps.find_provider(name), **changes)
    monkeypatch.setitem(eps._BY_SPELLING, name, provider)


@pytest.mark.stand_in
@pytest.mark.slow
def test_a_build_longer_than_the_budget_drops_no_provider(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_DELAY_S", "1")
    model = dense_model(tmp_path / "m.onnx")
    providers = ["cpu", "cuda", "cuda:1"]
    tuning = wb.tune(model, providers, out=tmp_path / "out", budget=0.01)
    timed = {attempt.name for attempt in tuning.attempts if attempt.against_best}
    assert {"cuda", "cuda:1"} <= timed and not {"cuda", "cuda:1"} & set(tuning.untried)


@pytest.mark.stand_in
@pytest.mark.slow
def test_a_build_outlasts_the_timeout_and_is_off_the_clock(cuda, tmp_path, monkeypatch):
    monkeypatch.setenv("STAND_IN_DELAY_S", "3")
    with Experiment(dense_model(tmp_path / "m.onnx"), "cuda", wb.Settings()) as experiment:
        runner = experiment.runner(*experiment.targets)
        assert experiment.builds.seconds == 0  # The CPU's sessions are no builds.
        runner.process.worker.timeout = 2.9
        assert runner.activate().create_ms > 3000 and experiment.builds.seconds > 3


def test_a_long_build_shows_its_time_and_then_an_estimate(monkeypatch, capsys):
    account = builds.Builds()
    times = iter([0, 90])
    assert account.describe("x", 5) == "Building for x: 5 s; it can take minutes"
    with monkeypatch.context() as patch:
        patch.setattr(builds, "time", type("Clock", (), {"monotonic": times.__next__}))
        with account.timing("x"):
            pass
    assert account.is_slow("x") and not account.is_slow("y")
    monkeypatch.setenv("WORKBENCH_PROGRESS", "lines")
    ticks = threading.Semaphore(0)
    with progress.waiting_line(lambda _: ticks.release() or account.describe("x", 30), 0.3):
        assert all(ticks.acquire(timeout=30) for _ in range(4))
    assert "Building for x: 30 s, about 60 s left" in capsys.readouterr().err


@pytest.mark.openvino
@pytest.mark.slow
def test_sessions_and_recipes_share_a_cache_but_other_models_do_not(tmp_path):
    def engines():
        # On a CPU it writes its file again each time, so only the place can be checked.
        return [*experiment.engines.rglob("*.blob")]

    with Experiment(dense_model(tmp_path / "m.onnx"), "openvino", wb.Settings()) as experiment:
        [target] = experiment.targets
        recipes = Recipes(experiment, Goal())
        with experiment.runner(target) as runner:
            first = experiment.verify(runner)
            recipes.engines.note_first(first)
        [built] = engines()
        experiment.runner(target, enable_profiling=False).activate().deactivate()
        plain = Configuration(target, ModelVariant("original", experiment.workload.graph))
        with recipes.stack:
            live, quality = recipes.enter(plain)
            script = live.script
            assert not quality.fault and "cache_dir" not in script.read_text()
            assert engines() == [built]
            # It ships with no cache, so its start-up time is that of the build.
            cold_ms = runner.create_ms + first.first_run_ms
            assert live.start_ms == pytest.approx(live.process.import_ms + cold_ms)
            built.unlink()
            recipes.launch(script, plain).warm()
            assert engines() == [built]  # So the recipe does use that folder.
        other = dense_model(tmp_path / "other" / "m.onnx", seed=1)
        experiment.runner(target, other).activate().infer(experiment.inputs[0])
        assert len({file.parent for file in engines()}) == 2


@pytest.mark.qnn
@pytest.mark.slow
def test_a_slow_source_is_started_once(own_cache, tmp_path, monkeypatch):
    model = dense_model(tmp_path / "m.onnx")
    created = Counter()
    activate = SessionRunner.activate

    def slow_from_source(runner):
        activate(runner)
        if runner.model == model and not runner.target.provider.is_cpu:
            created["source"] += 1
            runner.create_ms += 1000 * builds.SLOW_SECONDS
        return runner

    monkeypatch.setattr(SessionRunner, "activate", slow_from_source)
    result = wb.compile(model, "qnn", **QUICK)
    assert created["source"] == 1 and result.variant("source").create_ci_ms is None
    starts = [(variant.name, len(variant.starts)) for variant in result.variants]
    assert starts == [("source", 1), ("compiled", 3)]
    assert result.best == "compiled" and {"one-cold-start", "compile-pays"} <= finding_ids(result)
    assert result.plot("waterfall") and result.plot("session") and result.plot("phases")


def test_against_one_start_only_a_large_difference_counts():
    verdicts = [compare_starts(times, [10]).verdict for times in ([1, 2, 4], [1, 2, 6], [21])]
    assert verdicts == ["faster", "undecided", "slower"]


@pytest.mark.slow
def test_profiles_hold_every_step_of_a_growing_cache(tmp_path):
    model = write_model(tmp_path / "m.onnx", GROWS)
    settings = {"dims": "n=1,past=2"}
    with Experiment(model, "tensorrt", wb.Settings.parse(settings)) as experiment:
        profiles = profiles_for(loop_setup(experiment, {"longer": "kv"}, 6))
    assert with_shapes(*experiment.targets, profiles).options == {
        "trt_profile_min_shapes": "kv:1x2",
        "trt_profile_opt_shapes": "kv:2x7",
        "trt_profile_max_shapes": "kv:2x7",
    }


@pytest.mark.slow
def test_a_provider_that_refuses_profiles_runs_without_them(tmp_path, monkeypatch):
    pretend(monkeypatch, "cpu", profile_prefix="trt_profile")
    activate = SessionRunner.activate

    def refusing(runner):
        if runner.target.options:
            raise ProviderError("It failed.", "", reason="no profile for /Range_output_0")
        return activate(runner)

    monkeypatch.setattr(SessionRunner, "activate", refusing)
    with Experiment(write_model(tmp_path / "m.onnx", RELU), "cpu", wb.Settings()) as experiment:
        profiles = {"x": ([1, 4],) * 3}
        verified, [*_, refusal] = choose(
            experiment, Need(bool), False, lambda target: with_shapes(target, profiles)
        )
    assert not verified.target.options and verified.agreement.verdict == "match"
    assert refusal.id == "profiles-refused" and "/Range_output_0" in refusal.message


@pytest.mark.stand_in
@pytest.mark.slow
def test_cuda_is_tried_again_without_tf32(cuda, tmp_path, monkeypatch):
    honest = Experiment.verify

    def wrong_in_tf32(experiment, runner, **keywords):
        verified = honest(experiment, runner, **keywords)
        if runner.target.label != "cuda":
            return verified
        agreement = replace(verified.agreement, verdict="differ")
        return dataclasses.replace(verified, agreement=agreement)

    monkeypatch.setattr(Experiment, "verify", wrong_in_tf32)
    result = wb.select(dense_model(tmp_path / "m.onnx"), require="cuda", **QUICK)
    statuses = {candidate.label: candidate.status for candidate in result.candidates}
    assert statuses == {"cpu": "ok", "cuda": "wrong", "cuda (use_tf32=0)": "ok"}
    assert "cuda.use_tf32=0" in finding(result, "needs-full-precision").remedy
    assert not result.passed  # The program that the gate guards does not set the option.
    tuning = wb.tune(tmp_path / "m.onnx", "cuda", out=tmp_path / "out", budget=0.01)
    assert "use_tf32=0" in finding(tuning, "defaults-changed").message
    assert '"use_tf32": "0"' in (tmp_path / "out" / "recipe.py").read_text()


def test_coreml_is_tried_in_both_formats_unless_one_is_given():
    def formats(**settings):
        experiment = Experiment("sample:encoder", "coreml", wb.Settings.parse(settings))
        return [target.options.get("ModelFormat") for target in experiment.targets]

    assert formats() == [None, "MLProgram"]
    assert formats(options="coreml.ModelFormat=NeuralNetwork") == ["NeuralNetwork"]


def test_sessions_are_destroyed_before_the_worker_ends_where_that_matters(tmp_path, monkeypatch):
    monkeypatch.setattr(eps.Provider, "must_close_sessions", True)
    with Experiment(dense_model(tmp_path / "m.onnx"), "cpu", wb.Settings()) as experiment:
        # ONNX Runtime's destructor writes a trace that was not ended; a kill does not.
        options = {"enable_profiling": True, "profile_file_prefix": tmp_path / "trace"}
        experiment.runner(*experiment.targets, **options).activate().deactivate()
    assert next(tmp_path.glob("trace*.json")).stat().st_size


POOLED_RECIPE = """
import onnxruntime as ort
from workbench_child.recorder.reuse import SessionPool

pool = SessionPool()


def load():
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = {prefix!r}
    session = ort.InferenceSession({model!r}, options, ["CPUExecutionProvider"])
    pool.keep(None, "", session, user=session)
    return session


def run(session, feeds):
    return session.run(None, feeds)
"""


def test_a_session_that_a_recipe_keeps_in_a_pool_is_destroyed_too(tmp_path, monkeypatch):
    monkeypatch.setattr(eps.Provider, "must_close_sessions", True)
    model = dense_model(tmp_path / "m.onnx")
    script = tmp_path / "recipe.py"
    script.write_text(POOLED_RECIPE.format(prefix=str(tmp_path / "trace"), model=str(model)))
    with Experiment(model, "cpu", wb.Settings()) as experiment:
        RecipeRunner(experiment.launch(experiment.cpu), script).activate().deactivate()
    assert next(tmp_path.glob("trace*.json")).stat().st_size
