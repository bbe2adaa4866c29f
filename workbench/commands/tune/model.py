"""Search for one model's best configuration, confirm it, and write it as a recipe."""

import dataclasses
import functools
import time
from collections.abc import Iterator
from pathlib import Path

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.confirmation import conclude
from workbench.commands.tune.findings import busy_findings, tuning_findings
from workbench.commands.tune.goal import Goal
from workbench.commands.tune.plans import arguments_of, identify, plan_for
from workbench.commands.tune.providers import none_runs, sort_providers
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.result import Tuning
from workbench.commands.tune.runner import LiveRecipe, timed_sets
from workbench.commands.tune.script import SCRIPT, copy_recipe
from workbench.commands.tune.search import EMULATED, Search, SearchStep
from workbench.commands.tune.steps import SearchSteps
from workbench.commands.tune.tuned_file import write_tuned
from workbench.convert.converter import ModelConverter, ModelVariant
from workbench.files import PathLike
from workbench.measure.candidates import Candidates
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings
from workbench.models.element_types import check_numpy_types
from workbench.results.gates import GateOutcome, undecided
from workbench.results.output import Output, model_keys
from workbench.results.text import inverse
from workbench.runtime.machine import survey_machine
from workbench.runtime.programs import TUNED_FILE


def tune_model(
    model: PathLike,
    providers: Candidates,
    out: PathLike,
    goal: Goal,
    parsed: Settings,
    allow_unavailable: bool = False,
) -> Tuning:
    began = time.monotonic()
    if goal.loop and parsed.inputs is None:
        made = goal.loop.inputs(survey_machine(parsed.python).main, parsed.timeout_seconds)
        parsed = dataclasses.replace(parsed, inputs=made)
    experiment = Experiment(
        model,
        providers,
        parsed,
        is_thorough=goal.allows_loss(parsed),
        reuses_engines=not goal.needs_fresh_process,
        min_cosine=goal.min_cosine,
    )
    work = experiment.workload
    check_numpy_types(work.graph, "workbench tune")
    output = Output(
        out,
        "tune",
        model=work.record.name,
        keys=model_keys(work.graph.files),
        protect=work.graph.files,
        names=[SCRIPT, TUNED_FILE],
    )
    with experiment, (recipes := Recipes(experiment, goal)).stack:
        findings = [*experiment.findings, *busy_findings()]
        search = _search(recipes, allow_unavailable)
        outcome = conclude(search)
        shipped = outcome.shipped
        frames = None
        if goal.loop and search.is_timed:
            live = recipes.start(shipped.configuration, shipped.script)
            frames = goal.loop.measure(live, parsed.budget)
        with output.draft() as draft:
            copy_recipe(shipped.script, shipped.configuration, draft)
            _write_plan(draft, recipes, search.adopted[0], shipped.configuration)

    assert shipped.quality is not None
    configuration = shipped.configuration
    agreement = shipped.quality.agreement
    confirmed = outcome.confirmed
    before = confirmed.before if confirmed else shipped.usage
    after = confirmed.after if confirmed else shipped.usage
    limits = [bool(frames and frames.fits)] if goal.loop else []
    limits += [bool(after and after.p99_ms <= goal.max_p99_ms)] if goal.max_p99_ms else []
    gate: GateOutcome | None = None
    if limits and not search.is_timed:
        gate = "undecided"
        message = "The limit on time was not checked, since an emulated device is not timed."
        findings.append(undecided(message, "Tune on the device itself."))
    elif limits:
        gate = "passed" if all(limits) else "failed"
    counts = experiment.counts()
    result = Tuning(
        environment=experiment.environment(configuration.target),
        model=experiment.workload.record,
        inputs_supplied=counts["inputs_supplied"],
        inputs_checked=min(counts["inputs_checked"], agreement.sets or 0),
        inputs_timed=len(set(timed_sets(experiment, goal))) if search.is_timed else 0,
        objective=goal.objective,
        provider=configuration.target.provider.name,
        baseline=search.adopted[0].target.provider.name,
        evidence="measured" if search.is_timed else "emulated",
        verdict=outcome.verdict,
        steps=tuple(step.title for step in configuration.steps),
        speedup=1 / outcome.versus.ratio if search.is_timed else None,
        speedup_ci=inverse(outcome.versus.ci) if search.is_timed else None,
        pairs=tuple(confirmed.pairs) if confirmed else (),
        before=before,
        after=after,
        period_ms=goal.period_ms(experiment.run_ms),
        paced_cpu_ms=shipped.paced_cpu_ms,
        max_p99_ms=goal.max_p99_ms,
        recipe=str(output.folder / SCRIPT),
        is_lossy=configuration.is_lossy,
        kept_float=configuration.model.kept_float,
        error=agreement.error,
        cosine=agreement.cosine,
        agreement=agreement,
        frames=frames,
        fits=all(limits) if limits else None,
        gate=gate,
        attempts=search.attempts(before.cost(goal.objective) if before else None),
        untried=tuple(search.untried),
        interrupted=search.interrupted,
        seconds=time.monotonic() - began,
    )
    own = tuning_findings(result, configuration, search, recipes)
    return result.with_findings([*own, *findings, *outcome.findings])


def _search(recipes: Recipes, allow_unavailable: bool) -> Search[Configuration, LiveRecipe]:
    experiment = recipes.experiment
    hardware, emulated, refused = found = sort_providers(recipes)
    if not hardware and not emulated:
        if not allow_unavailable:
            raise none_runs(found)
        hardware.append(experiment.cpu)
    first, *others = hardware or emulated
    defaults = Configuration(first, ModelVariant("original", experiment.workload.graph))
    search = Search(recipes, defaults, is_timed=bool(hardware))

    def providers(_: Configuration) -> Iterator[SearchStep[Configuration]]:
        for label, error in refused.items():
            yield SearchStep(label, left_out=error.reason)
        for target in (*others, *(emulated if hardware else ())):
            make = functools.partial(defaults.changed, kind="provider", target=target)
            why = EMULATED if target in emulated else None
            yield SearchStep(target.label, make, why, is_essential=True)

    converter = ModelConverter(experiment, "model")
    search.run([providers, *SearchSteps(recipes, converter).stages], [converter])
    converter.convert.close()
    return search


def _write_plan(
    folder: Path, recipes: Recipes, defaults: Configuration, chosen: Configuration
) -> None:
    """So that `run` can give a program the difference between the defaults and the recipe."""
    known_by = identify(defaults.model.graph.path)
    measured = arguments_of(defaults.target)
    plan = plan_for(known_by, measured, defaults, chosen, recipes.goal, recipes, SCRIPT)
    write_tuned(folder, [plan])
