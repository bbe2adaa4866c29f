"""What the steps of `prepare` mean for the user."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

from workbench.commands.prepare.plan import Plan
from workbench.commands.prepare.result import Preparation, Step
from workbench.convert.variants import difference_data
from workbench.results.records import Agreement, Finding
from workbench.results.text import number

_ACCEPTABLE = 0.3  # Beyond this an output is not imprecise but another one.
_HEADROOM = 1.1  # A suggested tolerance must still hold after it is rounded.


@dataclass(frozen=True)
class Circumstances:
    """What was asked for and what it was checked on, which decides the remedies."""

    plan: Plan
    on_generated_inputs: bool
    has_products: bool  # matrix products, which dynamic quantization converts


def preparation_findings(result: Preparation, circumstances: Circumstances) -> Iterator[Finding]:
    """Yield what went wrong in each step, and then what the checks could not show."""
    for step in result.steps:
        if trouble := _trouble(step, circumstances):
            yield trouble
        if step.is_lossy and step.against_first and step.against_first.verdict == "slower":
            yield _slower(result, step, speedup=1 / step.against_first.ratio)
    checked = [step for step in result.steps if step.agreement]
    if circumstances.on_generated_inputs and any(step.is_lossy for step in checked):
        message = "Accuracy and value ranges were checked on generated inputs only."
        remedy = "Give real inputs with `--inputs`, and check your task's accuracy before you ship."
        yield Finding("judged-on-generated-inputs", "warning", message, remedy)
    if result.provider == "cpu" and any(step.name == "fp16" for step in checked):
        message = (
            "The CPU provider computes fp16 in fp32, so the error on a GPU or NPU will be "
            "larger. The range of each tensor was checked, but not the sums inside a node or a "
            "loop."
        )
        remedy = "Repeat this on the target device, and name its provider with `--provider`."
        yield Finding("fp16-on-cpu", "info", message, remedy, subject="fp16")


def _slower(result: Preparation, step: Step, speedup: float) -> Finding:
    first = result.steps[0]
    message = (
        f"On {result.provider}, the {step.name} model is slower: it is only "
        f"{number(speedup)}× as fast as the {first.name} model."
    )
    remedy = "Time it on the device that you ship to."
    data = {"provider": result.provider, "speedup": speedup, "baseline": first.name}
    return Finding("smaller-not-faster", "info", message, remedy, subject=step.name, data=data)


def _trouble(step: Step, circumstances: Circumstances) -> Finding | None:
    """Report a step that failed, or whose outputs are not shown to be right."""
    if step.status == "failed":
        message = f"The {step.name} step failed: {step.note}."
        remedy = "Leave out that step. The later steps ran without it."
        return Finding("step-failed", "warning", message, remedy, subject=step.name)
    if step.agreement is None:
        return None
    if step.agreement.verdict == "differ":
        return _differs(step, step.agreement, circumstances)
    if step.agreement.verdict == "unproven" and step.changed and step.name != "original":
        message = (
            f"These inputs cannot show that the {step.name} model is correct: "
            f"{step.agreement.detail}."
        )
        remedy = "Give more inputs, and more varied ones, or check the model with `--metric`."
        if circumstances.on_generated_inputs:
            remedy = "Give real inputs with `--inputs`."
        return Finding("step-unproven", "warning", message, remedy, subject=step.name)
    return None


def _differs(step: Step, agreement: Agreement, circumstances: Circumstances) -> Finding:
    message = f"The {step.name} model differs from the original: {agreement.detail}."
    data = difference_data(agreement)
    if step.diverges_at:
        message += f" It diverges at node '{step.diverges_at}'."
        data["node"] = step.diverges_at
    if step.is_lossy:
        remedy = _lossy_remedy(step, agreement, circumstances)
        return Finding("step-differs", "warning", message, remedy, subject=step.name, data=data)
    remedy = "That model was not saved, and the later steps ran without it."
    return Finding("step-differs", "error", message, remedy, subject=step.name, data=data)


def _lossy_remedy(step: Step, agreement: Agreement, circumstances: Circumstances) -> str:
    untried = _untried(step, circumstances)
    if not circumstances.plan.retry:
        remedy = "With `--retry`, the nodes that cause the error are found and kept in fp32."
    elif untried:
        remedy = f"Try {', or '.join(untried)}."
    else:
        remedy = "Do not use it."
    tolerance = (agreement.error or 0) * _HEADROOM
    are_slices_whole = (agreement.slice_error or 0) <= 1
    if agreement.cause == "error" and are_slices_whole and tolerance < _ACCEPTABLE:
        remedy += f" If that error is acceptable, give `--tolerance {number(tolerance)}`."
    share = agreement.answers_changed or 0
    if agreement.cause == "answers" and share < _ACCEPTABLE:
        remedy += f" If that many may change, give `--max-changed {math.ceil(100 * share)}%`."
    return remedy


def _untried(step: Step, circumstances: Circumstances) -> list[str]:
    """Return what might make a lossy step more accurate, and was not tried yet."""
    plan = circumstances.plan
    if step.name == "fp16":
        if plan.keep_fp32:
            return ["keeping more nodes in fp32"]
        return ["`--keep-fp32` for that node"]
    if step.name.startswith("blocks"):
        return ["`--blocks 8`"] if plan.blocks == 4 else []
    untried = []
    if circumstances.on_generated_inputs and plan.calibration is not None:
        untried.append("real inputs for `--inputs`")
    if not plan.per_channel:
        untried.append("`--per-channel`")
    if not plan.reduce_range:
        untried.append("`--reduce-range`")
    if step.name == "int8-static":
        if circumstances.on_generated_inputs and plan.calibration is None:
            untried.append("real inputs for `--calibration`")
        if circumstances.has_products and "dynamic" not in plan.int8:
            untried.append("`--int8 dynamic`")
    return untried
