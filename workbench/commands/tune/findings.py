"""What the user should know before shipping a recipe."""

from collections.abc import Iterator

import psutil

from workbench.commands.tune.confirmation import Shipped, is_within
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.result import Tuning
from workbench.commands.tune.script import needed_environment
from workbench.commands.tune.search import Search
from workbench.measure.converter import top_class_findings
from workbench.measure.statistics import LEAST_SAMPLES_FOR_P99
from workbench.results.records import Finding
from workbench.results.text import counted, duration, shell_word, span

_ENOUGH_FRAMES, _ROUGH = 1000, 0.15
_LOOK_SECONDS, _BUSY_PERCENT = 0.1, 35


def tuning_findings(result: Tuning, shipped: Shipped, search: Search) -> Iterator[Finding]:
    call = (
        "run_many(session, requests)"
        if result.objective == "throughput"
        else "run(session, inputs)"
    )
    remedy = f"Copy its folder, and call `load()` and `{call}`."
    yield Finding("recipe-ready", "info", f"The recipe is {result.recipe}.", remedy)
    yield from _trust(result, shipped, search)
    yield from _reach(result, shipped, search.recipes)
    yield from _load(result, shipped)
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


def busy_findings() -> Iterator[Finding]:
    """Ask this while nothing of ours runs."""
    if (busy := psutil.cpu_percent(_LOOK_SECONDS)) > _BUSY_PERCENT:
        message = f"Other programs kept {busy:.0f}% of the CPU busy. That favours fewer threads."
        remedy = "Tune under the load that your program will meet."
        yield Finding("machine-busy", "warning", message, remedy)


def _load(result: Tuning, shipped: Shipped) -> Iterator[Finding]:
    if (after := result.after) is None:
        return
    paced, period = result.paced_cpu_ms or 0, duration(result.period_ms or 0)
    if result.objective not in ("cpu", "throughput") and paced > 2 * after.cpu_ms + 1:
        message = (
            f"Called every {period}, the recipe takes {duration(paced)} of CPU time a call, "
            f"against {duration(after.cpu_ms)} back to back: its threads spin while they wait."
        )
        remedy = "If your calls have pauses between them, tune with `--objective cpu`."
        yield Finding("threads-spin", "info", message, remedy)
    if result.max_p99_ms and after.p99_ms > result.max_p99_ms:
        message = f"Nothing that was tried keeps p99 under {duration(result.max_p99_ms)}."
        yield Finding(
            "p99-limit-missed", "error", message, "Raise `--max-p99`, or use smaller inputs."
        )
    if (result.max_p99_ms or result.objective == "p99") and after.calls < LEAST_SAMPLES_FOR_P99:
        message = f"p99 rests on only {counted(after.calls, 'call')}, so it is rough."
        yield Finding("p99-rough", "info", message, "Check it under your real load.")
    if (batching := shipped.configuration.batching) and batching.padded:
        message = (
            f"The gain is for lists of {result.inputs_timed} requests, which `run_many` sorts by "
            "length and pads. Padding is counted, and changed no result. A request's latency "
            "leaves out the wait for its list."
        )
        yield Finding(
            "batches-padded", "info", message, "Give `run_many` lists at least that long."
        )


def _trust(result: Tuning, shipped: Shipped, search: Search) -> Iterator[Finding]:
    work, agreement = search.recipes.experiment.workload, shipped.quality.agreement
    if result.is_lossy:
        is_generated = bool(work.generated) and agreement.metric is None
        sets = counted(result.inputs_checked or 0, "set")
        source = f"the worst of {sets} of {'generated' if work.generated else 'your'} inputs"
        message = f"The recipe is lossy: its cosine is {result.cosine or 0:.4f} on {source}."
        if agreement.metric is not None:
            was, now = agreement.reference_metric, agreement.metric
            message += f" Your metric goes from {was:.4g} to {now:.4g}."
        remedy = "Check your task's accuracy before you ship, as with `--metric`."
        if is_generated:
            yield Finding(
                "judged-on-generated-inputs", "warning", message, f"Give real `--inputs`. {remedy}"
            )
        else:
            yield Finding(
                "lossy",
                "warning",
                message,
                remedy if agreement.metric is None else "Ship it if that is acceptable.",
            )
        yield from shipped.configuration.model.findings
        yield from top_class_findings("The recipe", agreement)
    if result.steps and result.speedup and not is_within(result.speedup, result.speedup_ci, _ROUGH):
        gain = span(result.speedup_ci)
        message = f"The machine's speed varied, so the gain may be anywhere in {gain}×."
        remedy = "Plan with the lower figure, or raise `--budget` for a closer one."
        yield Finding("gain-rough", "warning", message, remedy)
    if search.lacks_evidence:
        message = "No lossy step was taken, since a loss could not show on these inputs."
        yield Finding(
            "agreement-unproven", "warning", message, "Give real `--inputs`, or a `--metric`."
        )
    elif agreement.verdict == "unproven" and result.steps:
        message = "The outputs hardly vary with these inputs, so their agreement shows little."
        yield Finding("agreement-unproven", "warning", message, "Give real `--inputs`.")
    if result.evidence == "emulated":
        message = f"{result.provider} ran on software. The recipe is right, but nothing was timed."
        yield Finding("emulated", "warning", message, "Tune on the device itself.")
    target = shipped.configuration.target
    if variables := needed_environment(target):
        message = (
            "The recipe was checked with a software driver, which a plain shell does not find."
        )
        words = " ".join(f"{name}={shell_word(value)}" for name, value in variables.items())
        yield Finding(
            "recipe-needs-environment",
            "warning",
            message,
            f"Without a GPU, start your program with `{words}`.",
        )
    if target.runtime.paths or target.runtime_plan.plugins:
        message = f"The recipe needs {target.provider.wheel or target.runtime.wheel} where it runs."
        yield Finding("recipe-needs-package", "info", message, "Install that with your program.")


def _reach(result: Tuning, shipped: Shipped, recipes: Recipes) -> Iterator[Finding]:
    configuration = shipped.configuration
    if configuration.takes_one_shape:
        message = "The recipe takes only the shapes that it was tuned at."
        yield Finding("recipe-fixed-shapes", "info", message, "Pad to them, or tune for each size.")
    if (untried := result.untried) and not result.interrupted:
        message = f"The budget ended before these were tried: {'; '.join(untried[:8])}."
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
