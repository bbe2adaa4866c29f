"""The steps of tuning one model. `tune` calls them in this order."""

import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.confirmation import Outcome
from workbench.commands.tune.findings import tuning_findings
from workbench.commands.tune.goal import TuningRequest
from workbench.commands.tune.model_steps import ModelStep
from workbench.commands.tune.plans import arguments_of, identify, plan_for
from workbench.commands.tune.recipes import Recipes, SortedProviders
from workbench.commands.tune.restating import on_final_scale
from workbench.commands.tune.result import Attempt, ConvertedModel, Frames, Tuning, Usage
from workbench.commands.tune.runner import LiveRecipe, timed_sets
from workbench.commands.tune.script import SCRIPT, copy_recipe
from workbench.commands.tune.search import EMULATED, Search, SearchStep
from workbench.commands.tune.steps import SearchSteps
from workbench.commands.tune.subject import Quality, Shipped
from workbench.commands.tune.tuned_file import write_tuned
from workbench.convert.variants import ModelConverter, ModelVariant
from workbench.errors import WorkbenchError
from workbench.files import PathLike, folder_bytes
from workbench.measure.experiment import Experiment
from workbench.models.element_types import check_numpy_types
from workbench.results.gates import GateOutcome, undecided
from workbench.results.output import Output, model_keys
from workbench.results.records import Finding
from workbench.results.text import inverse
from workbench.runtime.machine import survey_machine
from workbench.runtime.programs import TUNED_FILE

ModelSearch = Search[Configuration, LiveRecipe]


def plan_experiment(model: PathLike, request: TuningRequest) -> Experiment:
    """Decide the model's inputs, and return the experiment on them, not yet entered."""
    goal = request.goal
    settings = request.settings
    if goal.loop and settings.inputs is None:
        runtime = survey_machine(settings.python).main
        inputs = goal.loop.inputs(runtime, settings.timeout_seconds)
        settings = dataclasses.replace(settings, inputs=inputs)
    experiment = Experiment(
        model,
        request.providers,
        settings,
        is_thorough=goal.allows_loss(settings),
        reuses_engines=not goal.needs_fresh_process,
        min_cosine=goal.min_cosine,
    )
    check_numpy_types(experiment.workload.graph, "workbench tune")
    return experiment


def claim_folder(out: PathLike, experiment: Experiment) -> Output:
    """Return the recipe's folder. One that may not be replaced is refused now, before any work."""
    work = experiment.workload
    return Output(
        out,
        "tune",
        model=work.record.name,
        keys=model_keys(work.graph.files),
        protect=work.graph.files,
        names=[SCRIPT, TUNED_FILE],
    )


def search_model(recipes: Recipes, *, allow_unavailable: bool) -> ModelSearch:
    """Start from the first provider's defaults, try the other providers, and then all stages."""
    experiment = recipes.experiment
    providers = recipes.sort_providers()
    if not providers.hardware and not providers.emulated:
        if not allow_unavailable:
            raise _why_none_runs(providers)
        providers.hardware.append(experiment.cpu)

    first = [*providers.hardware, *providers.emulated][0]
    defaults = Configuration(first, ModelVariant("original", experiment.workload.graph))
    search = Search(recipes, defaults, is_timed=bool(providers.hardware))
    search.announce_wait(recipes.allows_loss)
    converter = ModelConverter(experiment, "model")
    provider_stage = functools.partial(_other_providers, providers)
    search.run([provider_stage, *SearchSteps(recipes, converter).stages], [converter])
    converter.convert.close()
    return search


def _why_none_runs(providers: SortedProviders) -> WorkbenchError:
    if providers.refused:
        return next(iter(providers.refused.values()))
    return WorkbenchError("None of the given providers runs nodes.", "Name another provider.")


def _other_providers(providers: SortedProviders, defaults: Configuration) -> Iterator[ModelStep]:
    for label, error in providers.refused.items():
        yield SearchStep(label, left_out=error.reason)
    for target in [*providers.hardware, *providers.emulated][1:]:
        if target in providers.emulated:
            yield SearchStep(target.label, left_out=EMULATED)
        else:
            make = functools.partial(defaults.changed, kind="provider", target=target)
            yield SearchStep(target.label, make, is_essential=True)


def measure_frames(
    recipes: Recipes, search: ModelSearch, shipped: Shipped[Configuration]
) -> Frames | None:
    """Run what ships in the user's frame loop, if there is one and the device can be timed."""
    loop = recipes.goal.loop
    if loop is None or not search.is_timed:
        return None
    live = recipes.start(shipped.configuration, shipped.script)
    return loop.measure(live, recipes.experiment.settings.budget)


def write_folder(
    output: Output, recipes: Recipes, defaults: Configuration, shipped: Shipped[Configuration]
) -> Path:
    """Write the recipe, and the tuned.py that gives a program its changes. Return the script."""
    with output.draft() as draft:
        copy_recipe(shipped.script, shipped.configuration, draft)
        plan = plan_for(
            identify(defaults.model.graph.path),
            measured=arguments_of(defaults.target),
            defaults=defaults,
            chosen=shipped.configuration,
            goal=recipes.goal,
            recipes=recipes,
            script=SCRIPT,
        )
        write_tuned(draft, [plan])
    return output.folder / SCRIPT


def summarize(
    recipes: Recipes,
    search: ModelSearch,
    outcome: Outcome[Configuration],
    *,
    frames: Frames | None,
    script: Path,
    earlier_findings: list[Finding],
    seconds: float,
) -> Tuning:
    """Return the result, with its findings."""
    experiment = recipes.experiment
    goal = recipes.goal
    shipped = outcome.shipped
    chosen = shipped.configuration
    assert shipped.quality is not None
    agreement = shipped.quality.agreement
    before, after = _before_and_after(recipes, search, outcome)
    fits = _fits(recipes, frames, after)
    gate = _gate(fits, is_timed=search.is_timed)

    counts = experiment.counts()
    result = Tuning(
        environment=experiment.environment(chosen.target),
        model=experiment.workload.record,
        inputs_supplied=counts["inputs_supplied"],
        inputs_checked=min(counts["inputs_checked"], agreement.sets or 0),
        inputs_timed=len(set(timed_sets(experiment, goal))) if search.is_timed else 0,
        objective=goal.objective,
        provider=chosen.target.provider.name,
        baseline=search.defaults.target.provider.name,
        evidence="measured" if search.is_timed else "emulated",
        verdict=outcome.verdict,
        steps=tuple(step.title for step in chosen.steps),
        speedup=1 / outcome.versus.ratio if search.is_timed else None,
        speedup_ci=inverse(outcome.versus.ci) if search.is_timed else None,
        pairs=outcome.pairs,
        before=before,
        after=after,
        period_ms=goal.period_ms(experiment.run_ms),
        paced_cpu_ms=shipped.paced_cpu_ms,
        max_p99_ms=goal.max_p99_ms,
        recipe=str(script),
        recipe_bytes=folder_bytes(script.parent),
        is_lossy=shipped.quality.is_lossy,
        kept_float=chosen.model.kept_float,
        error=agreement.error,
        cosine=agreement.cosine,
        agreement=agreement,
        frames=frames,
        fits=fits,
        gate=gate,
        attempts=_attempts(search, outcome, before, after),
        untried=tuple(search.untried),
        interrupted=search.interrupted,
        seconds=seconds,
    )
    findings = [*tuning_findings(result, chosen, search, recipes), *earlier_findings]
    if gate == "undecided":
        message = "The limit on time was not checked, since an emulated device is not timed."
        findings.append(undecided(message, "Tune on the device itself."))
    return result.with_findings([*findings, *outcome.findings])


def _before_and_after(
    recipes: Recipes, search: ModelSearch, outcome: Outcome[Configuration]
) -> tuple[Usage | None, Usage | None]:
    """Return what the defaults and the recipe take. In a report, that builds on its baseline."""
    before = after = outcome.shipped.usage
    if outcome.confirmed:
        before = outcome.confirmed.before
        after = outcome.confirmed.after
    if before is None or after is None or not recipes.goal.is_plain_latency:
        return before, after
    experiment = recipes.experiment
    target = search.defaults.target
    factor = experiment.baseline_ms(target, before.input_ms) / before.input_ms
    start_ms = experiment.shared.first(experiment.fact_name("start-up", target), before.start_ms)
    delay_ms = start_ms - before.start_ms
    return before.restated(factor, delay_ms), after.restated(factor, delay_ms)


def _attempts(
    search: ModelSearch, outcome: Outcome[Configuration], before: Usage | None, after: Usage | None
) -> tuple[Attempt, ...]:
    """Return the log, in which all that was measured again has its final value."""
    default_cost = before.cost(search.goal.objective) if before else None
    attempts = list(on_final_scale(search.log, default_cost, outcome.versus.ratio))
    delay_ms = before.start_ms - (attempts[0].start_ms or 0) if before else 0
    for place, (configuration, quality) in search.started.items():
        attempt = attempts[place]
        if configuration is search.defaults and before:
            attempt = _with_usage(attempt, before)
        elif configuration is outcome.shipped.configuration and after:
            attempt = _with_usage(attempt, after)
        else:
            attempt = replace(attempt, start_ms=max((attempt.start_ms or 0) + delay_ms, 0))
            if search.goal.objective == "latency" and attempt.cost:
                attempt = replace(attempt, latency_ms=attempt.cost)
        converted = _converted(configuration, quality, outcome.shipped)
        attempts[place] = replace(attempt, converted=converted)
    return tuple(attempts)


def _with_usage(attempt: Attempt, usage: Usage) -> Attempt:
    return replace(
        attempt, latency_ms=usage.input_ms, start_ms=usage.start_ms, peak_bytes=usage.peak_bytes
    )


def _converted(
    configuration: Configuration, quality: Quality | None, shipped: Shipped[Configuration]
) -> ConvertedModel | None:
    """Describe the model of the defaults, or the one that the last step made, if it made one."""
    if configuration.steps and configuration.steps[-1].kind not in ("repair", "conversion"):
        return None
    if configuration.model is shipped.configuration.model:
        quality = shipped.quality  # The last check took every input.
    if quality is None:
        return None
    graph = configuration.model.graph
    return ConvertedModel(
        file_bytes=graph.file_bytes,
        nodes=graph.computing_nodes,
        shape_nodes=graph.shape_nodes,
        is_lossy=quality.is_lossy and bool(configuration.steps),
        agreement=quality.agreement,
    )


def _fits(recipes: Recipes, frames: Frames | None, after: Usage | None) -> bool | None:
    """Say whether the frame rate and the limit on p99 are met; None if neither was given."""
    goal = recipes.goal
    are_met = []
    if goal.loop:
        are_met.append(frames is not None and frames.fits)
    if goal.max_p99_ms:
        are_met.append(after is not None and after.p99_ms <= goal.max_p99_ms)
    if not are_met:
        return None
    return all(are_met)


def _gate(fits: bool | None, *, is_timed: bool) -> GateOutcome | None:
    if fits is None:
        return None
    if not is_timed:
        return "undecided"
    return "passed" if fits else "failed"
