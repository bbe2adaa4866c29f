"""Search for the best configuration, confirm it, and write it as a recipe."""

import dataclasses
import shutil
import time
from typing import Any

from workbench.arguments import as_amount, is_unset
from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.confirmation import Shipped, confirm, ship
from workbench.commands.tune.findings import tuning_findings
from workbench.commands.tune.frames import FrameLoop
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.result import OBJECTIVES, Tuning
from workbench.commands.tune.script import SCRIPT
from workbench.commands.tune.search import Search
from workbench.commands.tune.steps import SearchStep, SearchSteps
from workbench.errors import ProviderError, WorkbenchError, choices
from workbench.files import PathLike
from workbench.measure import failures
from workbench.measure.candidates import Candidates, Target
from workbench.measure.converter import ModelConverter, ModelVariant
from workbench.measure.experiment import Experiment
from workbench.measure.settings import Settings
from workbench.models.locate import DEFAULT_MODEL
from workbench.progress import advance, announce, seconds_bar
from workbench.results.output import Output
from workbench.results.records import Finding
from workbench.runtime.machine import survey_machine

_ALIASES = {"median": "latency", "start-up": "startup"}


def tune(
    model: PathLike = DEFAULT_MODEL,
    providers: Candidates = None,
    *,
    out: PathLike = "workbench-recipe",
    objective: str | None = None,
    min_cosine: float | str | None = None,
    fps: float | str | None = None,
    pre: str | None = None,
    post: str | None = None,
    allow_unavailable: bool = False,
    **settings: Any,
) -> Tuning:
    """Find the best way to run a model here, and write it to `out` as verified plain code.

    `objective` is latency, p99, throughput, startup or memory. fp16 and int8 are tried only with
    `min_cosine` or `tolerance`. `fps` judges a paced frame loop, with `pre` and `post` given as
    FILE.py:FUNCTION. `budget` is for the search; interrupted, it goes on with the best so far.
    Settings: as `select`.
    """
    parsed = Settings.parse(settings)
    began, budget, loop = time.monotonic(), parsed.budget, FrameLoop.read(fps, pre, post)
    goal, least = _objective(objective, loop), _min_cosine(min_cosine)
    if loop and parsed.inputs is None:
        made = loop.inputs(survey_machine(parsed.python).main, parsed.timeout_seconds)
        parsed = dataclasses.replace(parsed, inputs=made)
    experiment = Experiment(model, providers, parsed, is_thorough=True)
    experiment.min_cosine = least
    work = experiment.workload
    output = Output(out, "tune", model=work.record.name, protect=work.graph.files, names=[SCRIPT])
    with experiment:
        findings = experiment.findings
        recipes = Recipes(experiment, least)
        with recipes.stack:
            search, is_timed, interrupted = _search(
                recipes, goal, began + budget, allow_unavailable
            )
            recipes.stack.close()
            shipped = _last_that_ships(recipes, search, findings)
            defaults, versus, pairs = search.adopted[0], None, list[tuple[float, float]]()
            if is_timed and shipped.configuration is not defaults:
                versus, pairs = confirm(recipes, shipped, defaults, goal, max(budget / 2, 5))
                only_saves = shipped.configuration.saved and len(shipped.configuration.steps) == 1
                if versus.verdict != "faster" and not (only_saves and goal != "startup"):
                    del search.adopted[1:]
                    shipped = _last_that_ships(recipes, search, findings)
            frames = None
            if loop and is_timed:
                frames = loop.measure(
                    recipes.start(shipped.script, shipped.configuration, True), budget
                )
        with output.draft() as draft:
            shutil.copytree(shipped.script.parent, draft, dirs_exist_ok=True)

    target, is_same = shipped.configuration.target, is_timed and versus is None
    result = Tuning(
        environment=target.runtime.environment,
        model=experiment.workload.record,
        objective=goal,
        provider=target.provider.name,
        baseline=defaults.target.provider.name,
        evidence="measured" if is_timed else "emulated",
        steps=shipped.configuration.steps,
        speedup=1 / versus.ratio if versus else 1.0 if is_same else None,
        speedup_ci=(1 / versus.ci[1], 1 / versus.ci[0])
        if versus and versus.ci
        else (1.0, 1.0)
        if is_same
        else None,
        pairs=tuple(pairs),
        recipe=str(output.folder / SCRIPT),
        is_lossy=shipped.configuration.is_lossy,
        error=shipped.quality.error,
        cosine=shipped.quality.cosine,
        frames=frames,
        fits=None if loop is None else bool(frames and frames.fits),
        attempts=tuple(search.log),
        interrupted=interrupted,
        seconds=time.monotonic() - began,
    )
    return result.with_findings(
        [*tuning_findings(result, shipped, recipes, search.untried), *findings]
    )


def _objective(given: str | None, loop: FrameLoop | None) -> str:
    name = ("p99" if loop else "latency") if is_unset(given) else str(given).lower()
    if (name := _ALIASES.get(name, name)) not in OBJECTIVES:
        raise WorkbenchError(f"There is no objective '{given}'.", choices(name, OBJECTIVES))
    if loop and name == "throughput":
        raise WorkbenchError("A frame loop runs one input at a time.", "Leave out `--objective`.")
    return name


def _min_cosine(given: Any) -> float | None:
    least = None if is_unset(given) else as_amount(given, "The least cosine")
    if least is not None and least > 1:
        raise WorkbenchError(f"A cosine cannot be {given}.", "Give one up to 1, such as 0.99.")
    return least


def _search(
    recipes: Recipes, objective: str, deadline: float, allow_unavailable: bool
) -> tuple[Search, bool, bool]:
    """The search, whether it could time anything, and whether it was interrupted."""
    experiment = recipes.experiment
    hardware, emulated, refused = _sort_providers(recipes, allow_unavailable)
    original, is_timed = ModelVariant("original", experiment.workload.graph), bool(hardware)
    first, *others = hardware or emulated
    defaults = Configuration(first, original)
    search = Search(recipes, objective, defaults, deadline)
    steps = SearchSteps(recipes, ModelConverter(experiment, "model"), objective)
    passed_over = [
        SearchStep(each.label, left_out="a software device says nothing of speed")
        for each in emulated
        if each is not first
    ]

    def on(target: Target) -> SearchStep:
        return SearchStep(target.label, lambda name: defaults.changed(name, target=target))

    try:
        with seconds_bar("Searching", experiment.budget) as bar:
            search.stage([*refused, *passed_over, *(map(on, others) if is_timed else ())])
            for stage in steps.stages if is_timed else (steps.binding, steps.precompiled):
                offered = (m for m in stage(search.best) if is_timed or not m.needs_timing)
                search.stage(offered, is_timed)
                advance(bar, experiment.budget - (deadline - time.monotonic()))
    except KeyboardInterrupt:
        announce("Interrupted. Checking the best so far; interrupt again to give up.")
        return search, is_timed, True
    return search, is_timed, False


def _sort_providers(
    recipes: Recipes, allow_unavailable: bool
) -> tuple[list[Target], list[Target], list[SearchStep]]:
    """Those that run the model rightly on hardware, those on software, and the rest."""
    experiment, hardware, emulated, refused = recipes.experiment, list[Target](), list[Target](), []
    errors: list[WorkbenchError] = []
    for target in (each for each in experiment.targets if not each.provider.skip):
        try:
            if target.from_windows_ml:
                raise failures.unavailable(
                    target, "a recipe cannot load it from Windows ML", "Install its plugin."
                )
            is_emulated = _examine(recipes, target)
        except ProviderError as error:
            errors.append(error)
            refused.append(SearchStep(target.label, left_out=error.reason))
        else:
            (emulated if is_emulated else hardware).append(target)
    if not hardware and not emulated:
        if not allow_unavailable:
            raise (
                errors[0] if errors else WorkbenchError("No provider runs nodes.", "Name another.")
            )
        hardware.append(experiment.cpu)
    return hardware, emulated, refused


def _examine(recipes: Recipes, target: Target) -> bool:
    """Whether it is emulated. Raises ProviderError unless it runs the model rightly."""
    experiment = recipes.experiment
    if target.provider.is_cpu:
        return False
    with experiment.runner(target) as runner:
        recipes.devices[target.label] = runner.process.device
        if runner.process.evidence == "measured" or experiment.named:
            agreement = experiment.verify(runner, all_shapes=True).agreement
            if agreement.verdict == "differ":
                raise failures.failed(target, agreement.detail, "Choose another provider.")
        return runner.process.evidence == "emulated"


def _last_that_ships(recipes: Recipes, search: Search, findings: list[Finding]) -> Shipped:
    for configuration in reversed(search.adopted):
        if isinstance(shipped := ship(recipes, configuration), Shipped):
            return shipped
        name = configuration.steps[-1] if configuration.steps else "the defaults"
        message = f"'{name}' was dropped: from a moved copy and on unseen inputs, {shipped}."
        findings.append(
            Finding("dropped-at-last-check", "warning", message, "The recipe does without it.")
        )
    raise WorkbenchError(message, "`workbench select` shows what runs this model rightly.")
