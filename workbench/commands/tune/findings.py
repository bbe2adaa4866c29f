"""What the user should know before shipping a recipe."""

from collections.abc import Iterator, Sequence
from typing import Any

import psutil

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.confirmation import is_within
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.result import Tuning
from workbench.commands.tune.script import needed_environment
from workbench.commands.tune.search import Search
from workbench.measure.statistics import LEAST_SAMPLES_FOR_P99
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.records import Agreement, Finding
from workbench.results.text import counted, duration, shell_word, span

_ENOUGH_FRAMES, _MOST_LISTED = 1000, 8
_ROUGH = 0.15  # how far a gain's interval may reach without a warning
_LOOK_SECONDS, _BUSY_PERCENT = 0.1, 35


def tuning_findings(
    result: Tuning, chosen: Configuration, search: Search[Configuration, Any], recipes: Recipes
) -> Iterator[Finding]:
    if (start := search.adopted[0].target).is_variation:
        message = (
            f"{start.provider.name} does not run this model correctly with its default options, "
            f"so 'the defaults' here are {start.label}."
        )
        remedy = "Use the recipe, or set that provider option in your program."
        yield Finding("defaults-changed", "warning", message, remedy)
    call = (
        "run_many(session, requests)"
        if result.objective == "throughput"
        else "run(session, inputs)"
    )
    remedy = f"Copy the recipe's folder into your project, and call `load()` and `{call}`."
    yield Finding("recipe-ready", "info", f"The recipe is {result.recipe}.", remedy)
    if result.is_lossy and result.agreement:
        yield from lossy_findings("The recipe", chosen, result.agreement, recipes)
    yield from search_findings(result, search)
    yield from _trust(result, chosen, search)
    yield from _reach(result, chosen, search.adopted[0], recipes)
    yield from _load(result, chosen)
    if frames := result.frames:
        message = (
            f"At {frames.fps:g} frames per second, {frames.missed} of {len(frames.ends_ms):,} "
            f"frames took longer than the {duration(1000 / frames.fps)} available. The p99 time "
            f"is {duration(frames.p99_ms)}."
        )
        if not frames.fits:
            part = max(frames.parts_ms, key=frames.parts_ms.__getitem__)
            remedy = (
                f"Start with the largest part of a frame: {part}, which takes "
                f"{duration(frames.parts_ms[part])}."
            )
            yield Finding("frame-budget-missed", "error", message, remedy)
        else:
            few = len(frames.ends_ms) < _ENOUGH_FRAMES
            remedy = (
                "With so few frames, p99 is only approximate. Raise `--budget`."
                if few
                else "Repeat it under real load."
            )
            yield Finding("frame-budget-met", "info", message, remedy)


def busy_findings() -> Iterator[Finding]:
    """Ask this while nothing of ours runs."""
    if (busy := psutil.cpu_percent(_LOOK_SECONDS)) > _BUSY_PERCENT:
        message = (
            f"Other programs kept {busy:.0f}% of the CPU busy. Under such load, settings with "
            "fewer threads look better."
        )
        remedy = "Tune under the same load that your program will run under."
        yield Finding("machine-busy", "warning", message, remedy)


def _load(result: Tuning, chosen: Configuration) -> Iterator[Finding]:
    if (after := result.after) is None:
        return
    paced, period = result.paced_cpu_ms or 0, duration(result.period_ms or 0)
    if result.objective not in ("cpu", "throughput") and paced > 2 * after.cpu_ms + 1:
        message = (
            f"When it is called every {period}, the recipe uses {duration(paced)} of CPU time per "
            f"call. With no pauses it uses {duration(after.cpu_ms)}. The difference comes from "
            "threads that spin while they wait."
        )
        remedy = "If your calls have pauses between them, tune with `--objective cpu`."
        yield Finding("threads-spin", "info", message, remedy)
    if result.max_p99_ms and after.p99_ms > result.max_p99_ms:
        message = (
            f"None of the settings tried keeps the p99 latency under {duration(result.max_p99_ms)}."
        )
        yield Finding(
            "p99-limit-missed", "error", message, "Raise `--max-p99`, or use smaller inputs."
        )
    if (result.max_p99_ms or result.objective == "p99") and after.calls < LEAST_SAMPLES_FOR_P99:
        message = (
            "The p99 latency is only approximate, because it is based on "
            f"{counted(after.calls, 'call')}."
        )
        yield Finding("p99-rough", "info", message, "Check it under your real load.")
    if (batching := chosen.batching) and batching.padded:
        message = (
            f"The speed-up applies to lists of {result.inputs_timed} requests, which `run_many` "
            "sorts by length and pads. The times include the padding, and it changed no output. "
            "The latency does not include the time that a request waits for its list to fill."
        )
        yield Finding(
            "batches-padded", "info", message, "Give `run_many` lists at least that long."
        )


def lossy_findings(
    subject: str, chosen: Configuration, agreement: Agreement, recipes: Recipes
) -> Iterator[Finding]:
    generated = recipes.experiment.workload.generated
    checked = min(recipes.experiment.counts()["inputs_checked"], agreement.sets or 0)
    kind = "generated" if generated else "supplied"
    message = (
        f"{subject} is lossy. On {counted(checked, 'set')} of {kind} inputs, "
        f"{agreement.loss_text}. The lowest cosine similarity is {agreement.cosine or 0:.4f}."
    )
    remedy = "Check your task's accuracy before you ship, for example with `--metric`."
    if agreement.metric is not None:
        was = agreement.reference_metric
        message += f" Your metric goes from {was:.4g} to {agreement.metric:.4g}."
        yield Finding("lossy", "warning", message, "Ship it if that is acceptable.")
    elif generated:
        remedy = f"Give real inputs with `--inputs`. {remedy}"
        yield Finding("judged-on-generated-inputs", "warning", message, remedy)
    else:
        yield Finding("lossy", "warning", message, remedy)
    yield from chosen.model.findings


def rough_gain_findings(result: Tuning) -> Iterator[Finding]:
    if result.steps and result.speedup and not is_within(result.speedup, result.speedup_ci, _ROUGH):
        message = (
            "The machine's speed varied, so the speed-up is uncertain. Its 95% interval is "
            f"{span(result.speedup_ci)}×."
        )
        remedy = "Plan with the lower value, or raise `--budget` for a more precise result."
        yield Finding("gain-rough", "warning", message, remedy)


def search_findings(result: Tuning, search: Search[Any, Any]) -> Iterator[Finding]:
    """On how the search went, for a model or a program."""
    yield from rough_gain_findings(result)
    if search.lacks_evidence:
        message = f"fp16 and int8 were not used: {search.lacks_evidence}."
        remedy = "Give more real inputs with `--inputs`, or your own check with `--metric`."
        if result.program:
            remedy = "Record a run with more varied inputs, or give a check with `--metric`."
        yield Finding("agreement-unproven", "warning", message, remedy)
    if result.interrupted:
        message = "The search was interrupted. This is the best result that it had found."
        remedy = "Run it again to try the remaining settings."
        yield Finding("interrupted", "warning", message, remedy)
    elif result.untried:
        yield _budget_spent(result.untried)


def lossy_not_tried() -> Finding:
    remedy = "If a few answers may change, give `--max-changed 2%`."
    return Finding("lossy-not-tried", "info", "fp16 and int8 were not tried.", remedy)


def _trust(result: Tuning, chosen: Configuration, search: Search[Any, Any]) -> Iterator[Finding]:
    is_unproven = result.agreement and result.agreement.verdict == "unproven"
    if is_unproven and result.steps and not search.lacks_evidence:
        message = (
            "The outputs hardly change with these inputs, so matching outputs do not show that "
            "the recipe is correct."
        )
        yield Finding("agreement-unproven", "warning", message, "Give real inputs with `--inputs`.")
    if result.evidence == "emulated":
        message = (
            f"{result.provider} ran on an emulated device. The recipe gives correct outputs, but "
            "nothing was timed."
        )
        yield Finding("emulated", "warning", message, "Tune on the device itself.")
    target = chosen.target
    if variables := needed_environment(target):
        message = (
            "The recipe was checked with a software GPU driver, which is found only if an "
            "environment variable is set."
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


def _budget_spent(untried: Sequence[str]) -> Finding:
    rest = f"; and {len(untried) - _MOST_LISTED} more" if len(untried) > _MOST_LISTED else ""
    listed = "; ".join(untried[:_MOST_LISTED])
    message = f"The time budget ran out before these were tried: {listed}{rest}."
    return Finding("budget-spent", "info", message, "Raise `--budget`.")


def _reach(
    result: Tuning, chosen: Configuration, defaults: Configuration, recipes: Recipes
) -> Iterator[Finding]:
    if chosen.takes_one_shape:
        message = "The recipe accepts only the input shapes that it was tuned for."
        remedy = "Pad your inputs to those shapes, or tune once for each size."
        yield Finding("recipe-fixed-shapes", "info", message, remedy)
    added_options = chosen.target.session_options.keys() - defaults.target.session_options.keys()
    if FLUSH_DENORMALS in added_options:
        message = (
            "Denormal numbers, such as 1e-40, are treated as zero. On the thread that creates the "
            "first session, that holds for all code, numpy included."
        )
        remedy = "Load the tuned model before any other session, and run it on that thread."
        if not recipes.goal.denormals_as_zero:
            remedy += " `workbench run` applies it only if you tune with `--denormals-as-zero`."
        yield Finding("denormals-as-zero", "info", message, remedy)
    if not recipes.allows_loss and recipes.experiment.workload.graph.precision == "fp32":
        yield lossy_not_tried()
    if result.objective == "memory" and chosen.target.provider.accelerator:
        message = "Only host memory was measured. Device memory was not."
        yield Finding(
            "host-memory-only",
            "warning",
            message,
            "Check device memory with the vendor's own tool.",
        )
