"""What the user should know before shipping a recipe."""

from collections.abc import Iterator

from workbench.commands.tune.confirmation import Shipped
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.result import Tuning
from workbench.results.records import Finding
from workbench.results.text import duration

_ENOUGH_FRAMES = 1000


def tuning_findings(
    result: Tuning, shipped: Shipped, recipes: Recipes, untried: list[str]
) -> Iterator[Finding]:
    remedy = "Copy its folder, and call `load()` and `run(session, inputs)`."
    yield Finding("recipe-ready", "info", f"The recipe is {result.recipe}.", remedy)
    yield from _trust(result, shipped, recipes)
    yield from _reach(result, shipped, recipes, untried)
    if frames := result.frames:
        message = (
            f"At {frames.fps:g} frames a second, {frames.missed} of {len(frames.ends_ms):,} "
            f"missed their {duration(1000 / frames.fps)}; p99 is {duration(frames.p99_ms)}."
        )
        if not frames.fits:
            part = max(frames.parts_ms, key=frames.parts_ms.__getitem__)
            remedy = f"Most of a frame is {part}, {duration(frames.parts_ms[part])}: start there."
            yield Finding("frame-budget-missed", "error", message, remedy)
        else:
            few = len(frames.ends_ms) < _ENOUGH_FRAMES
            remedy = (
                "So few frames give a rough p99; raise `--budget`."
                if few
                else "Repeat it under real load."
            )
            yield Finding("frame-budget-met", "info", message, remedy)


def _trust(result: Tuning, shipped: Shipped, recipes: Recipes) -> Iterator[Finding]:
    work = recipes.experiment.workload
    if result.is_lossy:
        source = (
            "generated inputs only" if work.generated else "your inputs and rearrangements of them"
        )
        message = (
            f"The recipe is lossy: its cosine is {result.cosine or 0:.4f}, judged on {source}."
        )
        remedy = "Give real `--inputs`, and check your task's accuracy before you ship."
        name = "judged-on-generated-inputs" if work.generated else "lossy"
        yield Finding(
            name, "warning", message, remedy if work.generated else "Check your task's accuracy."
        )
    if not shipped.quality.is_proven and result.steps:
        message = "The outputs hardly vary with these inputs, so their agreement shows little."
        yield Finding("agreement-unproven", "warning", message, "Give real `--inputs`.")
    if result.evidence == "emulated":
        message = f"{result.provider} ran on software. The recipe is right, but nothing was timed."
        yield Finding("emulated", "warning", message, "Tune on the device itself.")
    target = shipped.configuration.target
    if target.runtime.paths or target.runtime_plan.plugins:
        message = f"The recipe needs {target.provider.wheel or target.runtime.wheel} where it runs."
        yield Finding("recipe-needs-package", "info", message, "Install that with your program.")


def _reach(
    result: Tuning, shipped: Shipped, recipes: Recipes, untried: list[str]
) -> Iterator[Finding]:
    configuration = shipped.configuration
    if configuration.takes_one_shape:
        message = "The recipe takes only the shapes that it was tuned at."
        yield Finding("recipe-fixed-shapes", "info", message, "Pad to them, or tune for each size.")
    if untried:
        message = f"The budget ended before these were tried: {', '.join(untried[:8])}."
        yield Finding("budget-spent", "info", message, "Raise `--budget`.")
    if result.interrupted:
        message = "The search was interrupted; this is the best that it had found."
        yield Finding("interrupted", "warning", message, "Run it again for the rest.")
    if not recipes.allows_loss and recipes.experiment.workload.graph.precision == "fp32":
        remedy = "If a small error is acceptable, give `--min-cosine 0.99`."
        yield Finding("lossy-not-tried", "info", "fp16 and int8 were not tried.", remedy)
    if result.objective == "memory" and configuration.target.provider.accelerator:
        message = "Only the host's memory was counted, not the device's."
        yield Finding("host-memory-only", "warning", message, "Watch that with its vendor's tool.")
