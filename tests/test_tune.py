import ast
import json
import runpy
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import QUICK, RELU, ROOT, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.commands.tune import run as tuning
from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.confirmation import Shipped, ship
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.runner import LiveRecipe
from workbench.commands.tune.steps import SearchStep, SearchSteps
from workbench.measure.candidates import Candidate
from workbench.measure.converter import ModelVariant
from workbench.measure.experiment import Experiment
from workbench.measure.verify import verify
from workbench.results.records import Comparison
from workbench.worker import api

STEPS = ROOT / "data" / "examples" / "detection.py"


def outcomes(result):
    return {each.name: each.outcome for each in result.attempts}


@pytest.fixture
def rigged(monkeypatch):
    """Sets what the search measures, by a configuration's last step, and what is then confirmed."""

    def rig(costs, stage, confirmed=0.5):
        def cost(self, _):
            return costs.get((self.configuration.steps or ("",))[-1], 1)

        def confirm(*_):
            verdict = "faster" if confirmed < 0.9 else "undecided"
            return Comparison(confirmed, (confirmed - 0.1, confirmed + 0.1), verdict), [
                (confirmed, 1)
            ]

        monkeypatch.setattr(LiveRecipe, "cost", cost)
        monkeypatch.setattr(tuning, "confirm", confirm)
        monkeypatch.setattr(SearchSteps, "stages", property(lambda moves: stage(moves)))

    return rig


def test_the_recipe_runs_elsewhere_with_nothing_of_the_workbench(tmp_path, cli):
    name = "x\"'''\n__import__('os').abort() # é"
    model = onnx.load(dense_model(tmp_path / "m.onnx"))
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    onnx.save(model, tmp_path / "recipe.py.onnx", save_as_external_data=True, location="recipe.py")
    words = ["--provider", "cpu", "--budget", "3", "--out", tmp_path / "out"]
    result = cli.json("tune", tmp_path / "recipe.py.onnx", *words)
    assert result["recipe"] == str(tmp_path / "out" / "recipe.py")
    assert {"1 thread", "no spinning"} & {
        each["name"] for each in result["attempts"] if each["cost"]
    }
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    tree = ast.parse((moved / "recipe.py").read_text())
    imported = {n.module if isinstance(n, ast.ImportFrom) else n.names[0].name
                for n in ast.walk(tree) if isinstance(n, ast.Import | ast.ImportFrom)}  # fmt: skip
    assert imported - set(sys.stdlib_module_names) == {"onnxruntime"}
    (tmp_path / "recipe.py").unlink()
    code = """import sys, json, numpy as np, recipe
print(recipe.run(recipe.load(), {json.loads(sys.argv[1]): np.ones((1, 64), "f")})[0].shape)"""
    printed = subprocess.check_output([sys.executable, "-c", code, json.dumps(name)], cwd=moved)
    assert printed.strip() == b"(1, 64)"


def test_a_real_gain_is_measured_afresh_with_its_interval(tmp_path, monkeypatch):
    work = " ".join(f"a{n + 1} = MatMul(a{n}, w)" for n in range(200))
    graph = f"g (float[1, 64] a0) => (float[1, 64] a{{}}) {{{{ {work} }}}}"
    same = np.eye(64, dtype=np.float32)
    slow = write_model(tmp_path / "slow.onnx", graph.format(200), w=same)
    quick = write_model(
        tmp_path / "quick.onnx",
        "g (float[1, 64] a0) => (float[1, 64] a200) { a200 = Identity(a0) }",
    )

    def stage(best):
        model = ModelVariant("quick", wb.workload(quick).graph)
        return [SearchStep("quick", lambda name: best.changed(name, model=model))]

    monkeypatch.setattr(SearchSteps, "stages", [stage])
    result = wb.tune(slow, "cpu", out=tmp_path / "out")
    assert result.steps == ("quick",) and len(result.pairs) >= 4
    assert 1 < result.speedup_ci[0] < result.speedup < result.speedup_ci[1]


DESCRIBE_SESSIONS = """
import json, runpy, sys
worker = sys.modules["workbench_worker.sessions"]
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
        recipes, process = Recipes(experiment, None), experiment.launch(*experiment.targets)
        recipes.devices[process.target.label] = process.device
        script = recipes.write(
            Configuration(process.target, ModelVariant("", experiment.workload.graph))
        )
        given = {"model": model, "script": script, "names": [*attributes], "keys": [*entries]}
        given["plan"] = process.target.session_plan(experiment.workload.record.dims)
        process.call(api.user_code.run_cell, DESCRIBE_SESSIONS, given, tmp_path / "printed")
    workers, recipes = map(json.loads, (tmp_path / "printed").read_text().splitlines())
    assert recipes == workers and workers[0]["intra_op_num_threads"] == "1"


@pytest.mark.parametrize(("confirmed", "steps"), [(0.5, ("1 thread",)), (0.98, ())])
def test_only_a_gain_that_is_confirmed_is_shipped(rigged, tmp_path, confirmed, steps):
    rigged({"1 thread": 0.3, "no spinning": 9}, lambda moves: [moves.threads], confirmed)
    result = wb.tune(dense_model(tmp_path / "m.onnx"), "cpu", out=tmp_path / "out")
    assert outcomes(result)["1 thread"] == "adopted"
    assert (result.steps, result.speedup) == (steps, 1 / confirmed)
    assert ("intra_op_num_threads = 1" in (tmp_path / "out" / "recipe.py").read_text()) == bool(
        steps
    )
    assert result.headline.startswith("Use cpu" if steps else "Keep the defaults")


@pytest.mark.parametrize(
    ("least", "outcome"), [(None, None), (0.9, "adopted"), (0.9999999, "wrong")]
)
def test_int8_needs_a_tolerance_and_must_meet_it(rigged, tmp_path, least, outcome):
    name = "int8 dynamic, per channel"
    rigged({name: 0.3}, lambda moves: [lambda best: list(moves.precision(best))[:2]])
    result = wb.tune(
        dense_model(tmp_path / "m.onnx"), "cpu", min_cosine=least, out=tmp_path / "out"
    )
    assert outcomes(result).get(name) == outcome and result.is_lossy == (outcome == "adopted")
    assert ("judged-on-generated-inputs" in finding_ids(result)) == result.is_lossy


def test_what_is_right_only_on_the_inputs_of_the_search_is_not_shipped(rigged, tmp_path):
    other = write_model(tmp_path / "other.onnx", RELU.replace("Relu", "Abs"))

    def stage(best):
        model = ModelVariant("other", wb.workload(other).graph)
        return [SearchStep("abs", lambda name: best.changed(name, model=model))]

    rigged({"abs": 0.1}, lambda _: [stage])
    inputs = [{"x": sign * np.arange(4.0)[None]} for sign in (1, -1)]
    result = wb.tune(
        write_model(tmp_path / "m.onnx", RELU), "cpu", inputs=inputs, out=tmp_path / "o"
    )
    assert outcomes(result)["abs"] == "adopted" and result.steps == ()
    assert "'abs' was dropped" in finding(result, "dropped-at-last-check").message


def test_interrupted_it_gives_the_best_so_far(rigged, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    rigged({"1 thread": 0.3}, lambda moves: [moves.threads, interrupt])
    result = wb.tune(dense_model(tmp_path / "m.onnx"), "cpu", out=tmp_path / "out")
    assert result.interrupted and result.steps == ("1 thread",)


@pytest.mark.parametrize("objective", ["p99", "throughput", "startup", "memory"])
def test_each_objective_is_measured(tmp_path, objective, monkeypatch):
    def first_stage(moves):
        return [
            {"throughput": moves.batches, "startup": moves.precompiled}.get(
                objective, moves.allocation
            )
        ]

    monkeypatch.setattr(SearchSteps, "stages", property(first_stage))
    model = write_model(tmp_path / "m.onnx", RELU)
    result = wb.tune(model, "cpu", objective=objective, out=tmp_path / "out")
    assert result.attempts[1].cost > 0 and result.attempts[1].outcome not in ("failed", "wrong")


@pytest.mark.parametrize(("fps", "status"), [(5, 0), (5000, 1)])
def test_a_frame_budget_counts_the_users_own_steps(tmp_path, cli, fps, status, monkeypatch):
    words = ["--pre", f"{STEPS}:before", "--post", f"{STEPS}:after", "--provider", "cpu"]
    monkeypatch.setattr("workbench.commands.tune.frames._LEAST_FRAMES", 1)
    if status:
        done = cli(
            "tune", "sample:detector", *words, "--fps", fps, "--budget", 0.1, "--json", cwd=tmp_path
        )
        assert done.returncode == 1 and json.loads(done.stdout)["frames"]["missed"] > 0
        return
    result = wb.tune("sample:detector", "cpu", fps=fps, post=words[3], out=tmp_path / "o", **QUICK)
    assert result.fits == (result.frames.missed == 0) and min(result.frames.parts_ms.values()) > 0


def test_an_edited_recipe_is_never_replaced(tmp_path):
    model, out = dense_model(tmp_path / "m.onnx"), tmp_path / "out"
    wb.tune(model, "cpu", out=out, budget=0.01)
    (out / "__pycache__").mkdir()
    (out / "__pycache__" / "recipe.cpython-311.pyc").touch()
    (out / "compiled-jetson").mkdir()
    (out / "compiled-jetson" / "engine.plan").write_text("mine")
    wb.tune(model, "cpu", out=out, budget=0.01)
    assert (out / "compiled-jetson" / "engine.plan").read_text() == "mine"
    with pytest.raises(wb.WorkbenchError, match="holds the output of `tune`"):
        wb.compile(model, "cpu", out=out)
    (out / "recipe.py").write_text("mine = 1")
    with pytest.raises(wb.WorkbenchError, match="changed after"):
        wb.tune(model, "cpu", out=out)
    assert runpy.run_path(out / "recipe.py")["mine"] == 1


@pytest.mark.webgpu
@pytest.mark.parametrize("options", [{}, {"enableGraphCapture": "1"}])
def test_a_bound_recipe_gives_each_input_its_own_answer(options):
    with Experiment(
        "sample:refiner", "webgpu", wb.Settings.parse({"dims": "batch=2"})
    ) as experiment:
        bench, [target] = Recipes(experiment, None), experiment.targets
        bench.devices[target.label] = experiment.launch(target).device
        plain = Configuration(target, ModelVariant("original", experiment.workload.graph))
        with bench.stack:
            shipped = ship(bench, plain.with_options("bound", options, binds=True))
    assert isinstance(shipped, Shipped) and shipped.quality.is_proven


@pytest.mark.webgpu
def test_a_recipe_refuses_to_fall_back(tmp_path):
    model = write_model(tmp_path / "m.onnx", RELU, names=["only"])
    candidate = Candidate("webgpu", {"forceCpuNodeNames": "only"})
    with Experiment(model, candidate, wb.Settings()) as experiment:
        bench, [target] = Recipes(experiment, None), experiment.targets
        bench.devices[target.label] = experiment.launch(target).device
        why = ship(
            bench, Configuration(target, ModelVariant("original", experiment.workload.graph))
        )
    assert "refusing to fall back" in why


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
        configuration = Configuration(
            experiment.targets[0], ModelVariant("", experiment.workload.graph)
        )
        for damage in (False, True):
            for binary in out.glob("compiled-*/*.bin") if damage else ():
                binary.write_bytes(b"")
            with LiveRecipe(out / "recipe.py", configuration, 60) as live:
                verified = verify(live, experiment.inputs, experiment.reference, 3e-2)
            assert verified.agreement.verdict == "match"
    assert (out / "compiled-jetson").is_dir()
    assert not first.exists() and len(list(out.glob("compiled-*/*.bin"))) == 1
