"""Tuning one model: the search, its confirmation, and the recipe that it writes."""

import ast
import itertools
import json
import os
import runpy
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator

import numpy as np
import onnx
import pytest
import slow_models
from programs import without_limit
from support import QUICK, RELU, ROOT, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.tune import confirmation
from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.confirmation import Confirmed
from workbench.commands.tune.goal import Goal
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.runner import Engines, LiveRecipe
from workbench.commands.tune.search import SearchStep
from workbench.commands.tune.steps import SearchSteps, SessionStep
from workbench.commands.tune.subject import Shipped
from workbench.convert.variants import ModelVariant
from workbench.measure import statistics
from workbench.measure.agreement import Allowance
from workbench.measure.candidates import Candidate
from workbench.measure.experiment import Experiment
from workbench.results.records import Comparison
from workbench.worker import api

pytestmark = pytest.mark.slow

STEPS = ROOT / "data" / "examples" / "detection.py"


def outcomes(result):
    return {attempt.name: attempt.outcome for attempt in result.attempts}


def defaults_on(target, experiment):
    return Configuration(target, ModelVariant("original", experiment.workload.graph))


def recipes_and_defaults(experiment):
    """For the experiment's only provider, whose device the recipes then know."""
    [target] = experiment.targets
    recipes = Recipes(experiment, Goal())
    recipes.devices[target.label] = experiment.launch(target).device
    return recipes, defaults_on(target, experiment)


def imported_by(script):
    modules = set()
    for node in ast.walk(ast.parse(script.read_text())):
        if isinstance(node, ast.ImportFrom):
            modules.add(node.module)
        elif isinstance(node, ast.Import):
            modules.update(alias.name for alias in node.names)
    return modules


@pytest.fixture
def rigged(monkeypatch):
    """Sets what the search measures, by a configuration's last step, and what is then confirmed."""

    def rig(costs, stage, confirmed=0.5, width=0.05):
        def cost(self):
            steps = self.configuration.steps
            given = costs.get(steps[-1].name if steps else "", 1)
            return next(given) if isinstance(given, Iterator) else given

        def confirm(recipes, chosen, *_):
            verdict = "faster" if confirmed + width < 0.97 else "undecided"
            versus = Comparison(confirmed, (confirmed - width, confirmed + width), verdict)
            objective = recipes.goal.objective
            after = chosen.usage.costing(objective, chosen.usage.cost(objective) * confirmed)
            return Confirmed(versus, [(confirmed, 1)], chosen.usage, after)

        without_limit(monkeypatch)
        monkeypatch.setattr(LiveRecipe, "cost", cost)
        monkeypatch.setattr(confirmation, "confirm", confirm)
        monkeypatch.setattr(SearchSteps, "stages", property(stage))

    return rig


def test_the_recipe_runs_elsewhere_with_nothing_of_the_workbench(tmp_path, cli):
    name = "x\"'''\n__import__('os').abort() # é"
    model = onnx.load(dense_model(tmp_path / "m.onnx"))
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    onnx.save(model, tmp_path / "recipe.py.onnx", save_as_external_data=True, location="recipe.py")
    words = ["--provider", "cpu", "--out", tmp_path / "out"]
    result = cli.json("tune", tmp_path / "recipe.py.onnx", *words)
    assert result["recipe"] == str(tmp_path / "out" / "recipe.py")
    timed = {attempt["name"] for attempt in result["attempts"] if attempt["cost"]}
    assert timed & {"1 thread", "no spinning"}
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    assert imported_by(moved / "recipe.py") - set(sys.stdlib_module_names) == {"onnxruntime"}
    (tmp_path / "recipe.py").unlink()
    code = """import sys, json, numpy as np, recipe
print(recipe.run(recipe.load(), {json.loads(sys.argv[1]): np.ones((1, 64), "f")})[0].shape)"""
    printed = subprocess.check_output([sys.executable, "-c", code, json.dumps(name)], cwd=moved)
    assert printed.strip() == b"(1, 64)"


def test_a_real_gain_is_measured_afresh_with_its_interval(tmp_path, monkeypatch):
    work = " ".join(f"a{n + 1} = MatMul(a{n}, w)" for n in range(200))
    ports = "g (float[1, 64] a0) => (float[1, 64] a200)"
    slow = write_model(tmp_path / "slow.onnx", f"{ports} {{ {work} }}", w=np.eye(64, dtype="f"))
    quick = write_model(tmp_path / "quick.onnx", f"{ports} {{ a200 = Identity(a0) }}")
    started_afresh = []
    honest_start = Recipes.start
    honest_cost = LiveRecipe.cost

    def start(recipes, configuration, script):
        started_afresh.append(honest_start(recipes, configuration, script))
        return started_afresh[-1]

    def flattering_cost(live):
        """In the search's own processes, the step seems a million times as fast."""
        if live in started_afresh:
            return honest_cost(live)
        return 1e-6 if live.configuration.steps else 1

    def stage(best):
        model = ModelVariant("quick", wb.workload(quick).graph)
        return [SearchStep("quick", lambda name: best.changed(name, model=model))]

    monkeypatch.setattr(Recipes, "start", start)
    monkeypatch.setattr(LiveRecipe, "cost", flattering_cost)
    monkeypatch.setattr(SearchSteps, "stages", [stage])
    result = wb.tune(slow, "cpu", out=tmp_path / "out")
    assert result.steps == ("quick",)
    assert result.attempts[1].gain_over_best == pytest.approx(result.speedup)
    assert result.speedup < 1e3
    assert len(started_afresh) == 2 * len(result.pairs) >= 8

    versus = statistics.compare(*zip(*result.pairs, strict=True))
    assert result.speedup == pytest.approx(1 / versus.ratio)
    assert result.speedup_ci == pytest.approx((1 / versus.ci[1], 1 / versus.ci[0]))
    assert 1 < result.speedup_ci[0] < result.speedup < result.speedup_ci[1] < 1e5


@pytest.mark.parametrize("objective", ["latency", "p99", "throughput", "cpu", "startup", "memory"])
def test_a_line_in_the_table_of_session_steps_is_offered_for_its_objective(
    tmp_path, monkeypatch, objective
):
    table = [
        SessionStep("no pattern", {"enable_mem_pattern": False}, (objective,)),
        SessionStep("for another", {"enable_cpu_mem_arena": False}, ()),
    ]
    monkeypatch.setattr("workbench.commands.tune.steps.SESSION_STEPS", table)
    with Experiment(write_model(tmp_path / "m.onnx", RELU), "cpu", wb.Settings()) as experiment:
        recipes = Recipes(experiment, Goal(objective))
        offered = {}
        for stage in SearchSteps(recipes, None).stages:
            for step in stage(defaults_on(experiment.cpu, experiment)):
                offered[step.name] = step
        script = recipes.write(offered["no pattern"].make("no pattern"))
        assert "options.enable_mem_pattern = False" in script.read_text()
    assert "for another" not in offered


DESCRIBE_SESSIONS = """
import json, runpy, sys
worker = sys.modules["workbench_child.worker.sessions"]
ours = worker.LoadedProvider(plan).session(model)
for session in (ours, runpy.run_path(script)["load"]()):
    options = session.get_session_options()
    plain = {name: str(getattr(options, name)) for name in names}
    entries = [options.get_session_config_entry(key) for key in keys]
    shapes = [each.shape for each in session.get_inputs()]
    placed = worker.assigned_nodes(session) if len(session.get_providers()) > 1 else None
    print(json.dumps([plain, entries, shapes, placed, session.get_provider_options()]))
"""


@pytest.mark.parametrize(
    ("provider", "options"),
    [
        ("cpu", {}),
        pytest.param("webgpu", {"forceCpuNodeNames": "only"}, marks=pytest.mark.webgpu),
        pytest.param("qnn", {"htp_performance_mode": "burst"}, marks=pytest.mark.qnn),
    ],
)
def test_a_recipe_makes_the_session_that_the_worker_makes(tmp_path, provider, options):
    graph = "g (float[n, 4] x) => (float[n, 4] y) { h = Sin(x) y = Relu(h) }"
    model = write_model(tmp_path / "m.onnx", graph, names=["only", "last"])
    attributes = {
        "intra_op_num_threads": 1,
        "enable_mem_pattern": "off",
        "graph_optimization_level": "ort_enable_basic",
    }
    entries = {"session.intra_op.allow_spinning": False}
    candidate = Candidate(provider, options, attributes | entries)
    with Experiment(model, candidate, wb.Settings()) as experiment:
        [target] = experiment.targets
        process = experiment.launch(target)
        recipes = Recipes(experiment, Goal())
        recipes.devices[target.label] = process.device
        script = recipes.write(defaults_on(process.target, experiment))
        given = {"model": model, "script": script, "names": [*attributes], "keys": [*entries]}
        given["plan"] = process.target.session_plan(experiment.workload.record.dims)
        process.call(api.user_code.run_cell, DESCRIBE_SESSIONS, given, tmp_path / "printed")
    of_worker, of_recipe = map(json.loads, (tmp_path / "printed").read_text().splitlines())
    assert of_recipe == of_worker
    assert of_worker[0]["intra_op_num_threads"] == "1"


@pytest.mark.parametrize(("confirmed", "steps"), [(0.5, ("1 thread",)), (0.98, ())])
def test_only_a_gain_that_is_confirmed_is_shipped(rigged, tmp_path, confirmed, steps):
    rigged({"1 thread": 0.3, "no spinning": 9}, lambda stages: [stages.threads], confirmed)
    result = wb.tune(dense_model(tmp_path / "m.onnx"), "cpu", out=tmp_path / "out")
    assert outcomes(result)["1 thread"] == ("adopted" if steps else "no better")
    assert (result.steps, result.speedup) == (steps, 2 if steps else 1)
    assert result.verdict == ("faster" if steps else "keep-defaults")
    script = (tmp_path / "out" / "recipe.py").read_text()
    assert ("intra_op_num_threads = 1" in script) == bool(steps)
    assert result.headline.startswith("Use cpu" if steps else "Keep the default settings")


@pytest.mark.parametrize(("least", "outcome"), [(None, None), (0.9, "adopted"), (1, "wrong")])
def test_int8_needs_a_tolerance_and_must_meet_it(rigged, tmp_path, least, outcome):
    name = "int8 dynamic, per channel"
    rigged({name: 0.3}, lambda steps: [lambda best: list(steps.conversions.precision(best))[:2]])
    result = wb.tune(
        dense_model(tmp_path / "m.onnx"), "cpu", min_cosine=least, out=tmp_path / "out"
    )
    assert outcomes(result).get(name) == outcome and result.is_lossy == (outcome == "adopted")
    assert ("judged-on-generated-inputs" in finding_ids(result)) == result.is_lossy


def test_what_is_wrong_on_a_set_that_the_search_skipped_is_not_shipped(
    rigged, tmp_path, monkeypatch
):
    other = write_model(tmp_path / "other.onnx", RELU.replace("Relu", "Abs"))

    def stage(best):
        model = ModelVariant("other", wb.workload(other).graph)
        return [SearchStep("abs", lambda name: best.changed(name, model=model))]

    rigged({"abs": 0.1}, lambda _: [stage])
    monkeypatch.setattr("workbench.commands.tune.recipes._CHECKING_MS", 0)
    inputs = [{"x": (-n if n == 7 else n) * np.arange(4.0)[None]} for n in range(20)]
    result = wb.tune(
        write_model(tmp_path / "m.onnx", RELU), "cpu", inputs=inputs, out=tmp_path / "o"
    )
    assert outcomes(result)["abs"] == "wrong" and result.steps == ()
    dropped = finding(result, "dropped-at-last-check")
    assert dropped.subject == "abs"
    assert "on set 7" in dropped.data["reason"]
    assert (result.inputs_supplied, result.inputs_checked) == (20, 20)


def test_a_budget_that_ends_early_is_inconclusive_and_names_the_rest(tmp_path):
    result = wb.tune(dense_model(tmp_path / "m.onnx"), "cpu", out=tmp_path / "o", budget=1e-6)
    assert (result.verdict, result.steps, result.speedup) == ("inconclusive", (), 1)
    assert result.headline.startswith("Inconclusive") and "1 thread" in result.untried
    assert f"Not tried: {result.untried[0]}" in result.headline
    assert finding(result, "budget-spent").data["count"] == len(result.untried)
    assert result.before == result.after
    assert result.before.cpu_ms > 0
    assert result.before.held_bytes > 10**7
    shown = {*result.table.index, *result.tables["Not tried"].frame.index}
    assert shown == set(outcomes(result))


def test_a_large_gain_in_much_noise_is_undecided_and_not_no_better(rigged, tmp_path):
    noisy = itertools.cycle([0.3, 0.6, 0.6, 1.4, 1.4])
    rigged({"1 thread": noisy}, lambda steps: [steps.threads], confirmed=0.62, width=0.45)
    result = wb.tune(dense_model(tmp_path / "m.onnx"), "cpu", out=tmp_path / "o")
    [attempt] = [attempt for attempt in result.attempts if attempt.name == "1 thread"]
    assert (attempt.outcome, result.verdict, result.speedup) == ("undecided", "inconclusive", 1)
    assert "0.935 – 5.88×" in attempt.reason and "Too close to call: 1 thread" in result.headline


def test_outputs_that_are_always_zero_allow_no_lossy_step(rigged, tmp_path):
    graph = "g (float[1, 64] x) => (float[1, 64] y) { h = MatMul(x, w) z = Sub(h, c) y = Relu(z) }"
    model = write_model(tmp_path / "m.onnx", graph, w=np.eye(64, dtype="f"), c=np.float32(50))
    rigged(
        {"int8 dynamic, per channel": 0.1},
        lambda steps: [steps.conversions.precision, steps.conversions.other_precision],
    )
    result = wb.tune(model, "cpu", min_cosine=0.9999, out=tmp_path / "o")
    assert (result.is_lossy, result.verdict) == (False, "inconclusive")
    assert "is 0 or empty on all" in finding(result, "agreement-unproven").data["reason"]


def test_spinning_between_paced_calls_counts_as_cpu_time(rigged, tmp_path, monkeypatch):
    monkeypatch.setattr(SearchSteps, "stages", [])
    weight = np.eye(256, dtype="f")
    model = write_model(
        tmp_path / "m.onnx",
        "g (float[64, 256] x) => (float[64, 256] y) { y = MatMul(x, w) }",
        w=weight,
    )

    def cpu_ms(threads):
        options = {"intra_op_num_threads": threads}
        result = wb.tune(model, "cpu", objective="cpu", session_options=options, out=tmp_path / "o")
        return result.before.cpu_ms

    assert cpu_ms(threads=2) > 2 * cpu_ms(threads=1)


def test_memory_that_stays_held_after_a_large_input_counts(tmp_path, monkeypatch):
    def only_no_arena(steps):
        return [lambda best: itertools.islice(steps.session_options(best), 1)]

    monkeypatch.setattr(SearchSteps, "stages", property(only_no_arena))
    graph = """g (float[n, 2] x) => (float[n, 2] y) {
        t = Transpose(x) s = MatMul(x, t) p = Softmax(s) y = MatMul(p, x) }"""
    inputs = [{"x": np.random.default_rng(n).random((n, 2))} for n in (8, 4000, 16)]
    model = write_model(tmp_path / "m.onnx", graph)
    result = wb.tune(model, "cpu", objective="memory", inputs=inputs, out=tmp_path / "o")
    assert result.steps == ("no arena",)
    assert result.before.held_bytes - result.after.held_bytes > 50e6


MASKED = """g (float[b, n, 4] x, float[b, n] mask) => (float[b, n, 4] each, float[b, 4] total)
    <int64[1] one = {{1}}, int64[1] two = {{2}}> {{
    each = Cos(x) wide = Unsqueeze(mask, two) kept = Mul(each, wide)
    total = ReduceSum<keepdims = 0>({0}, one) }}"""


@pytest.mark.parametrize(("summed", "outcome"), [("kept", "adopted"), ("each", "wrong")])
def test_batches_are_sorted_and_padded_only_if_that_changes_no_result(
    rigged, tmp_path, summed, outcome
):
    model = write_model(tmp_path / "m.onnx", MASKED.format(summed))
    name = "batches of 4, sorted by length"
    random = np.random.default_rng(0)
    sets = [
        {"x": random.random((1, n, 4), "f"), "mask": np.ones((1, n), "f")}
        for n in random.permutation(range(2, 12))
    ]
    rigged({name: 0.3}, lambda steps: [steps.batches])
    result = wb.tune(model, "cpu", objective="throughput", inputs=sets, out=tmp_path / "o")
    assert outcomes(result)[name] == outcome
    assert outcomes(result)["batches of 16, sorted by length"] == "left out"  # too few to measure
    recipe = runpy.run_path(result.recipe)
    plain = wb.session(model)
    for feeds, outputs in zip(sets, recipe["run_many"](recipe["load"](), sets), strict=True):
        for ours, theirs in zip(outputs, plain.run(None, feeds), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5)
    if outcome == "adopted":
        shapes = []

        def run_once(session, inputs):
            shapes.append(inputs["x"].shape)
            return recipe["run"](session, inputs)

        recipe["run_many"](recipe["load"](), sets, run_once=run_once)
        assert shapes == [(4, 5, 4), (4, 9, 4), (2, 11, 4)]
        assert finding(result, "batches-padded").data == {"requests": 10}


def test_a_limit_on_p99_rules_out_what_is_over_it_and_gates(rigged, tmp_path, monkeypatch):
    honest = LiveRecipe.read

    def read(self):
        reading = honest(self)
        reading["calls_ms"][:] = [10.0 * self.configuration.batch]
        return reading

    monkeypatch.setattr(LiveRecipe, "read", read)
    rigged({"4× the batch": 0.5, "16× the batch": 0.2}, lambda steps: [steps.batches])
    model = write_model(tmp_path / "m.onnx", RELU)
    given = {"objective": "throughput", "out": tmp_path / "o"}
    result = wb.tune(model, "cpu", max_p99=50, **given)
    assert (result.steps, result.fits) == (("4× the batch",), True)
    assert outcomes(result)["16× the batch"] == "worse"
    missed = wb.tune(model, "cpu", max_p99=5, **given)
    assert (missed.steps, missed.fits) == ((), False)
    assert finding(missed, "p99-limit-missed").data == {"limit_ms": 5}
    assert (result.gate, missed.gate) == ("passed", "failed")


@pytest.mark.webgpu
def test_a_limit_on_time_is_undecided_on_an_emulated_device(tmp_path):
    model = dense_model(tmp_path / "m.onnx")
    result = wb.tune(model, "webgpu", max_p99=10_000, out=tmp_path / "o", **QUICK)
    assert result.gate == ("undecided" if result.evidence == "emulated" else "passed")


@pytest.mark.webgpu
def test_a_recipe_runs_in_a_plain_shell_with_the_variables_that_it_names(tmp_path):
    result = wb.tune(dense_model(tmp_path / "m.onnx"), "webgpu", out=tmp_path / "o", **QUICK)
    needs_variables = "recipe-needs-environment" in finding_ids(result)
    assert needs_variables == (result.evidence == "emulated")
    variables = {}
    if needs_variables:
        # As the user would copy them from the remedy.
        words = shlex.split(finding(result, "recipe-needs-environment").remedy.split("`")[1])
        variables = dict(word.split("=", 1) for word in words)
    ours = ("VK_", "ORT_WEBGPU")
    plain = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
    command = [sys.executable, "-c", "import recipe; recipe.load()"]
    subprocess.run(command, cwd=tmp_path / "o", env=plain | variables, check=True)


def test_interrupted_it_gives_the_best_so_far(rigged, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    rigged({"1 thread": 0.3}, lambda steps: [steps.threads, interrupt])
    result = wb.tune(dense_model(tmp_path / "m.onnx"), "cpu", out=tmp_path / "out")
    assert result.interrupted and result.steps == ("1 thread",)


@pytest.mark.parametrize("objective", ["p99", "throughput", "startup", "memory", "cpu"])
def test_each_objective_is_measured(tmp_path, objective, monkeypatch):
    def first_stage(steps):
        stages = {
            "throughput": steps.batches,
            "startup": steps.precompiled,
            "memory": steps.session_options,
        }
        stage = stages.get(objective, steps.threads)
        return [lambda best: itertools.islice((s for s in stage(best) if not s.left_out), 1)]

    monkeypatch.setattr(SearchSteps, "stages", property(first_stage))
    model = write_model(tmp_path / "m.onnx", RELU)
    result = wb.tune(model, "cpu", objective=objective, out=tmp_path / "out", budget=12)
    assert result.attempts[1].cost > 0 and result.attempts[1].outcome not in ("failed", "wrong")


def test_a_missed_frame_budget_fails_the_command(tmp_path, cli):
    words = ["--pre", f"{STEPS}:before", "--post", f"{STEPS}:after", "--provider", "cpu"]
    words += ["--fps", 5000, "--budget", 0.1, "--json"]
    done = cli("tune", "sample:detector", *words, cwd=tmp_path)
    assert done.returncode == 1
    assert json.loads(done.stdout)["frames"]["missed"] > 0


def test_a_frame_budget_counts_the_users_own_steps(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.commands.tune.frames._LEAST_FRAMES", 1)
    post = f"{STEPS}:after"
    result = wb.tune("sample:detector", "cpu", fps=5, post=post, out=tmp_path / "o", **QUICK)
    assert result.fits == (result.frames.missed == 0) and min(result.frames.parts_ms.values()) > 0
    assert result.frames.parts_ms["pre-processing"] < result.frames.parts_ms["waking late"]


def test_an_edited_recipe_is_never_replaced(tmp_path):
    model = dense_model(tmp_path / "m.onnx")
    out = tmp_path / "out"
    wb.tune(model, "cpu", out=out, budget=0.01)
    (out / "__pycache__").mkdir()
    (out / "__pycache__" / "recipe.cpython-311.pyc").touch()
    (out / "compiled-jetson").mkdir()
    (out / "compiled-jetson" / "engine.plan").write_text("mine")
    wb.tune(model, "cpu", out=out, budget=0.01)
    assert (out / "compiled-jetson" / "engine.plan").read_text() == "mine"
    with pytest.raises(wb.WorkbenchError, match="holds the output of tune"):
        wb.compile(model, "cpu", out=out)
    (out / "recipe.py").write_text("mine = 1")
    with pytest.raises(wb.WorkbenchError, match="changed after"):
        wb.tune(model, "cpu", out=out)
    assert runpy.run_path(out / "recipe.py")["mine"] == 1


@pytest.mark.webgpu
@pytest.mark.parametrize("options", [{}, {"enableGraphCapture": "1"}])
def test_a_bound_recipe_gives_each_input_its_own_answer(options):
    settings = wb.Settings.parse({"dims": "batch=2"})
    with Experiment("sample:refiner", "webgpu", settings) as experiment:
        recipes, defaults = recipes_and_defaults(experiment)
        with recipes.stack:
            shipped = recipes.ship(defaults.with_options("bound", options, binds=True))
    assert isinstance(shipped, Shipped) and shipped.quality.agreement.verdict == "match"


@pytest.mark.webgpu
def test_a_recipe_refuses_to_fall_back(tmp_path):
    model = write_model(tmp_path / "m.onnx", RELU, names=["only"])
    candidate = Candidate("webgpu", {"forceCpuNodeNames": "only"})
    with Experiment(model, candidate, wb.Settings()) as experiment:
        recipes, defaults = recipes_and_defaults(experiment)
        reason = recipes.ship(defaults)
    assert "refusing to fall back" in reason


@pytest.mark.qnn
def test_a_stale_or_damaged_context_is_compiled_again(tmp_path):
    out = tmp_path / "out"
    result = wb.tune(dense_model(tmp_path / "m.onnx"), "qnn", out=out, budget=2)
    assert "precompiled" in result.steps
    assert (result.speedup is None) == (result.evidence == "emulated")
    [first] = out.glob("compiled-*")
    (out / "compiled-jetson").mkdir()
    other = dense_model(out / "model" / "m.onnx", seed=5)
    with Experiment(other, "qnn", wb.Settings()) as experiment:
        configuration = defaults_on(experiment.targets[0], experiment)

        def verdict():
            with LiveRecipe(out / "recipe.py", configuration, Engines(experiment), Goal()) as live:
                return live.verify(experiment.reference, Allowance(3e-2)).verdict

        assert verdict() == "match"
        for binary in out.glob("compiled-*/*.bin"):
            binary.write_bytes(b"")
        assert verdict() == "match"
    assert (out / "compiled-jetson").is_dir()
    assert not first.exists() and len(list(out.glob("compiled-*/*.bin"))) == 1


@pytest.mark.parametrize("has_denormals", [True, False])
def test_denormals_as_zero_are_tried_only_where_weights_have_them(tmp_path, has_denormals):
    model = slow_models.cnn(tmp_path / "m.onnx", channels=4, side=8, layers=1)
    if has_denormals:
        model = slow_models.with_denormals(model)
    with Experiment(model, "cpu", wb.Settings()) as experiment:
        recipes = Recipes(experiment, Goal())
        steps = list(SearchSteps(recipes, None).denormals(defaults_on(experiment.cpu, experiment)))
        assert len(steps) == has_denormals
        for step in steps:
            script = recipes.write(step.make(step.name))
            load = f"import runpy, numpy; runpy.run_path({str(script)!r})['load']()"
            tiny = "print(numpy.array([1], 'u4').view('f4')[0] * numpy.float32(2) == 0)"
            printed = subprocess.check_output([sys.executable, "-c", f"{load}; {tiny}"])
            assert printed.strip() == b"True"
