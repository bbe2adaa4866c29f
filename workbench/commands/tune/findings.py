"""What the user should know before shipping a recipe."""

from collections.abc import Iterator, Sequence
from typing import Any

import psutil

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.confirmation import is_within
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.result import Frames, Tuning, Usage
from workbench.commands.tune.script import needed_environment
from workbench.commands.tune.search import Search
from workbench.measure.candidates import Target
from workbench.measure.statistics import LEAST_SAMPLES_FOR_P99
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.records import Agreement, Finding
from workbench.results.text import counted, duration, phrase_listing, shell_word, span

_ENOUGH_FRAMES = 1000  # Then ten frames lie beyond the p99.
_MOST_LISTED = 8  # steps in one message; the table has them all
# How far a gain's interval may reach without a warning. It is wider than what the confirmation
# aims for, so that a near miss stays quiet.
_ROUGH_SHARE = 0.15
# A short look at the load keeps the start quick. A lower limit would warn on an ordinary desktop.
_LOOK_SECONDS = 0.1
_BUSY_PERCENT = 35
# Paced calls must cost this many times the CPU time, and this much more, to be worth a mention.
_SPINNING_RATIO = 2
_SPINNING_MS = 1


def tuning_findings(
    result: Tuning, chosen: Configuration, search: Search[Configuration, Any], recipes: Recipes
) -> Iterator[Finding]:
    """Yield all findings about a tuned model."""
    if search.defaults.target.is_variation:
        yield _defaults_changed(search.defaults.target)
    yield _recipe_ready(result)
    if result.is_lossy and result.agreement:
        yield from lossy_findings(chosen, result.agreement, recipes)
    yield from search_findings(result, search)
    yield from _evidence_findings(result, search)
    yield from _installation_findings(chosen.target)
    yield from _limitation_findings(result, chosen, search.defaults, recipes)
    if result.after:
        yield from _spinning_findings(result, result.after)
        yield from _p99_findings(result, result.after)
        yield from _padding_findings(result, chosen)
    if result.frames:
        yield _frame_budget(result.frames)


def busy_findings() -> Iterator[Finding]:
    """Warn if other programs keep the machine busy. Call this while nothing of ours runs."""
    busy_percent = psutil.cpu_percent(_LOOK_SECONDS)
    if busy_percent > _BUSY_PERCENT:
        message = (
            f"Other programs kept {busy_percent:.0f}% of the CPU busy. Under such load, settings "
            "with fewer threads look better."
        )
        remedy = "Tune under the same load that your program will run under."
        data = {"busy_percent": busy_percent}
        yield Finding("machine-busy", "warning", message, remedy, data=data)


def lossy_findings(
    chosen: Configuration, agreement: Agreement, recipes: Recipes, session: str = ""
) -> Iterator[Finding]:
    """Say how much accuracy was lost: by the recipe, or by that session of a program."""
    is_generated = bool(recipes.experiment.workload.generated)
    checked = min(recipes.experiment.counts()["inputs_checked"], agreement.sets or 0)
    what = f"The tuned {session}" if session else "The recipe"
    kind = "generated" if is_generated else "supplied"
    message = (
        f"{what} is lossy. On {counted(checked, 'set')} of {kind} inputs, "
        f"{agreement.loss_text}. The lowest cosine similarity is {agreement.cosine or 0:.4f}."
    )
    data = {
        "sets": checked,
        "inputs": kind,
        "answers": agreement.answers,
        "answers_changed": agreement.answers_changed,
        "error": agreement.error,
        "cosine": agreement.cosine,
    }
    finding_id = "lossy"
    remedy = "Check your task's accuracy before you ship, for example with `--metric`."
    if agreement.metric is not None:
        before = agreement.reference_metric
        message += f" Your metric goes from {before:.4g} to {agreement.metric:.4g}."
        data |= {"reference_metric": before, "metric": agreement.metric}
        remedy = "Ship it if that is acceptable."
    elif is_generated:
        finding_id = "judged-on-generated-inputs"
        remedy = f"Give real inputs with `--inputs`. {remedy}"
    yield Finding(finding_id, "warning", message, remedy, subject=session, data=data)
    yield from chosen.model.findings


def search_findings(result: Tuning, search: Search[Any, Any]) -> Iterator[Finding]:
    """Say how the search went, for a model or a program."""
    yield from rough_gain_findings(result)
    if search.lacks_evidence:
        message = f"Lossy steps were not used: {search.lacks_evidence}."
        remedy = "Give more real inputs with `--inputs`, or your own check with `--metric`."
        if result.program:
            remedy = "Record a run with more varied inputs, or give a check with `--metric`."
        data = {"reason": search.lacks_evidence}
        yield Finding("agreement-unproven", "warning", message, remedy, data=data)
    if result.interrupted:
        message = "The search was interrupted. This is the best result that it had found."
        remedy = "Run it again to try the remaining settings."
        yield Finding("interrupted", "warning", message, remedy)
    elif result.untried:
        yield _budget_spent(result.untried)


def is_rough(result: Tuning) -> bool:
    """Say whether there is a gain, and its interval is wide."""
    if not (result.steps and result.speedup):
        return False
    return not is_within(result.speedup, result.speedup_ci, _ROUGH_SHARE)


def rough_gain_findings(result: Tuning) -> Iterator[Finding]:
    """Warn if the interval of the gain is wide."""
    if is_rough(result):
        message = (
            "The machine's speed varied, so the speed-up is uncertain. Its 95% interval is "
            f"{span(result.speedup_ci)}×."
        )
        remedy = "Plan with the lower value, or raise `--budget` for a more precise result."
        data = {"speedup_ci": result.speedup_ci}
        yield Finding("gain-rough", "warning", message, remedy, data=data)


def lossy_not_tried() -> Finding:
    """Say that allowing a loss would let the search try more."""
    remedy = "If a few answers may change, give `--max-changed 2%`."
    return Finding("lossy-not-tried", "info", "fp16 and int8 were not tried.", remedy)


def denormals_as_zero(remedy: str) -> Finding:
    """Say that this setting reaches code outside ONNX Runtime."""
    message = (
        "Denormal numbers, such as 1e-40, are treated as zero. On the thread that creates the "
        "first session, that holds for all code, numpy included."
    )
    return Finding("denormals-as-zero", "info", message, remedy)


def _defaults_changed(start: Target) -> Finding:
    message = (
        f"{start.provider.name} does not run this model correctly with its default options, "
        f"so 'the defaults' here are {start.label}."
    )
    remedy = "Use the recipe, or set that provider option in your program."
    return Finding(
        "defaults-changed",
        "warning",
        message,
        remedy,
        subject=start.provider.name,
        data={"defaults": start.label},
    )


def _recipe_ready(result: Tuning) -> Finding:
    call = "run(session, inputs)"
    if result.objective == "throughput":
        call = "run_many(session, requests)"
    message = f"The recipe is {result.recipe}."
    remedy = f"Copy the recipe's folder into your project, and call `load()` and `{call}`."
    return Finding("recipe-ready", "info", message, remedy, subject=result.recipe)


def _budget_spent(untried: Sequence[str]) -> Finding:
    listed = phrase_listing(untried, _MOST_LISTED)
    message = f"The time budget ran out before these were tried: {listed}."
    data = {"untried": untried[:_MOST_LISTED], "count": len(untried)}
    return Finding("budget-spent", "info", message, "Raise `--budget`, or give none.", data=data)


def _evidence_findings(result: Tuning, search: Search[Any, Any]) -> Iterator[Finding]:
    """Say what the measurements could not show."""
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
        remedy = "Tune on the device itself."
        yield Finding("emulated", "warning", message, remedy, subject=result.provider)


def _installation_findings(target: Target) -> Iterator[Finding]:
    """Say what the recipe needs where it runs."""
    provider = target.provider.name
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
            subject=provider,
            data={"variables": list(variables)},
        )
    if target.runtime.paths or target.runtime_plan.plugins:
        package = target.provider.wheel or target.runtime.wheel
        yield Finding(
            "recipe-needs-package",
            "info",
            f"The recipe needs {package} where it runs.",
            "Install that with your program.",
            subject=provider,
            data={"package": package},
        )


def _limitation_findings(
    result: Tuning, chosen: Configuration, defaults: Configuration, recipes: Recipes
) -> Iterator[Finding]:
    """Say what the recipe does not accept, and what the search did not cover."""
    if chosen.takes_one_shape:
        message = "The recipe accepts only the input shapes that it was tuned for."
        remedy = "Pad your inputs to those shapes, or tune once for each size."
        yield Finding("recipe-fixed-shapes", "info", message, remedy)
    if chosen.adds_session_option(FLUSH_DENORMALS, defaults):
        remedy = "Load the tuned model before any other session, and run it on that thread."
        if not recipes.goal.denormals_as_zero:
            remedy += " `workbench run` applies it only if you tune with `--denormals-as-zero`."
        yield denormals_as_zero(remedy)
    if not recipes.allows_loss and recipes.experiment.workload.graph.precision == "fp32":
        yield lossy_not_tried()
    if result.objective == "memory" and chosen.target.provider.accelerator:
        message = "Only host memory was measured. Device memory was not."
        remedy = "Check device memory with the vendor's own tool."
        yield Finding("host-memory-only", "warning", message, remedy, subject=result.provider)


def _spinning_findings(result: Tuning, after: Usage) -> Iterator[Finding]:
    if result.objective in ("cpu", "throughput"):
        return
    paced_ms = result.paced_cpu_ms or 0
    period_ms = result.period_ms or 0
    if paced_ms > _SPINNING_RATIO * after.cpu_ms + _SPINNING_MS:
        message = (
            f"When it is called every {duration(period_ms)}, the recipe uses {duration(paced_ms)} "
            f"of CPU time per call. With no pauses it uses {duration(after.cpu_ms)}. The "
            "difference comes from threads that spin while they wait."
        )
        remedy = "If your calls have pauses between them, tune with `--objective cpu`."
        data = {"period_ms": period_ms, "paced_cpu_ms": paced_ms, "cpu_ms": after.cpu_ms}
        yield Finding("threads-spin", "info", message, remedy, data=data)


def _p99_findings(result: Tuning, after: Usage) -> Iterator[Finding]:
    limit_ms = result.max_p99_ms
    if limit_ms and after.p99_ms > limit_ms:
        message = f"None of the settings tried keeps the p99 latency under {duration(limit_ms)}."
        remedy = "Raise `--max-p99`, or use smaller inputs."
        yield Finding("p99-limit-missed", "error", message, remedy, data={"limit_ms": limit_ms})
    if (limit_ms or result.objective == "p99") and after.calls < LEAST_SAMPLES_FOR_P99:
        message = (
            "The p99 latency is only approximate, because it is based on "
            f"{counted(after.calls, 'call')}."
        )
        remedy = "Check it under your real load."
        yield Finding("p99-rough", "info", message, remedy, data={"calls": after.calls})


def _padding_findings(result: Tuning, chosen: Configuration) -> Iterator[Finding]:
    if chosen.batching and chosen.batching.padded:
        message = (
            f"The speed-up applies to lists of {result.inputs_timed} requests, which `run_many` "
            "sorts by length and pads. The times include the padding, and it changed no output. "
            "The latency does not include the time that a request waits for its list to fill."
        )
        remedy = "Give `run_many` lists at least that long."
        data = {"requests": result.inputs_timed}
        yield Finding("batches-padded", "info", message, remedy, data=data)


def _frame_budget(frames: Frames) -> Finding:
    count = len(frames.ends_ms)
    period_ms = 1000 / frames.fps
    message = (
        f"At {frames.fps:g} frames per second, {frames.missed} of {count:,} frames took longer "
        f"than the {duration(period_ms)} available. The p99 time is {duration(frames.p99_ms)}."
    )
    data = {
        "fps": frames.fps,
        "missed": frames.missed,
        "frames": count,
        "period_ms": period_ms,
        "p99_ms": frames.p99_ms,
    }
    if frames.fits:
        remedy = "Repeat it under real load."
        if count < _ENOUGH_FRAMES:
            remedy = "With so few frames, p99 is only approximate. Raise `--budget`."
        return Finding("frame-budget-met", "info", message, remedy, data=data)

    parts_ms = frames.parts_ms
    part = max(parts_ms, key=parts_ms.__getitem__)
    remedy = (
        f"Start with the largest part of a frame: {part}, which takes {duration(parts_ms[part])}."
    )
    return Finding("frame-budget-missed", "error", message, remedy, data=data)
