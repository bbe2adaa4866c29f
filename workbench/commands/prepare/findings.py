"""What the steps of `prepare` mean for the user."""

import math
from collections.abc import Iterator

from workbench.commands.prepare.plan import Plan
from workbench.commands.prepare.result import Preparation, Step
from workbench.results.records import Agreement, Finding
from workbench.results.text import number

_ACCEPTABLE = 0.3  # Beyond this an output is not imprecise but another one.


def preparation_findings(
    result: Preparation, plan: Plan, on_generated_inputs: bool, has_products: bool
) -> Iterator[Finding]:
    for step in result.steps:
        yield from _trouble(step, plan, on_generated_inputs, has_products)
        if step.is_lossy and step.against_first and step.against_first.verdict == "slower":
            message = (
                f"On {result.provider}, the {step.name} model is slower: it is only "
                f"{number(1 / step.against_first.ratio)}× as fast as the {result.steps[0].name} "
                "model."
            )
            yield Finding(
                "smaller-not-faster", "info", message, "Time it on the device that you ship to."
            )
    if on_generated_inputs and any(step.is_lossy and step.agreement for step in result.steps):
        message = "Accuracy and value ranges were checked on generated inputs only."
        remedy = "Give real inputs with `--inputs`, and check your task's accuracy before you ship."
        yield Finding("judged-on-generated-inputs", "warning", message, remedy)
    if result.provider == "cpu" and any(
        step.name == "fp16" and step.agreement for step in result.steps
    ):
        message = (
            "The CPU provider computes fp16 in fp32, so the error on a GPU or NPU will be "
            "larger. The range of each tensor was checked, but not the sums inside a node or a "
            "loop."
        )
        yield Finding(
            "fp16-on-cpu",
            "info",
            message,
            "Repeat this on the target device, and name its provider with `--provider`.",
        )


def _trouble(
    step: Step, plan: Plan, on_generated_inputs: bool, has_products: bool
) -> Iterator[Finding]:
    if step.status == "failed":
        message = f"The {step.name} step failed: {step.note}."
        yield Finding(
            "step-failed",
            "warning",
            message,
            "Leave out that step. The later steps ran without it.",
        )
    elif step.agreement and step.agreement.verdict == "differ":
        message = f"The {step.name} model differs from the original: {step.agreement.detail}."
        if step.diverges_at:
            message += f" It diverges at node '{step.diverges_at}'."
        remedy = "That model was not saved, and the later steps ran without it."
        if step.is_lossy:
            remedy = _lossy_remedy(step, step.agreement, plan, on_generated_inputs, has_products)
        yield Finding("step-differs", "warning" if step.is_lossy else "error", message, remedy)
    elif step.agreement is None or not step.changed or step.name == "original":
        return
    elif step.agreement.verdict == "unproven":
        message = (
            f"These inputs cannot show that the {step.name} model is correct: "
            f"{step.agreement.detail}."
        )
        remedy = "Give more inputs, and more varied ones, or check the model with `--metric`."
        if on_generated_inputs:
            remedy = "Give real inputs with `--inputs`."
        yield Finding("step-unproven", "warning", message, remedy)


def _lossy_remedy(
    step: Step, agreement: Agreement, plan: Plan, on_generated_inputs: bool, has_products: bool
) -> str:
    """Only what was not tried yet."""
    untried = {
        "`--keep-fp32` for that node": not plan.keep_fp32,
        "keeping more nodes in fp32": bool(plan.keep_fp32),
    }
    if step.name != "fp16":
        is_static = step.name == "int8-static"
        untried = {
            "real inputs for `--inputs`": on_generated_inputs and plan.calibration is not None,
            "`--per-channel`": not plan.per_channel,
            "`--reduce-range`": not plan.reduce_range,
            "real inputs for `--calibration`": is_static
            and plan.calibration is None
            and on_generated_inputs,
            "`--int8 dynamic`": is_static and "dynamic" not in plan.int8 and has_products,
        }
    options = [option for option, applies in untried.items() if applies]
    remedy = f"Try {', or '.join(options)}." if options else "Do not use it."
    if not plan.retry:
        remedy = "With `--retry`, the nodes that cause the error are found and kept in fp32."
    error, are_slices_whole = agreement.error or 0, (agreement.slice_error or 0) <= 1
    if agreement.cause == "error" and are_slices_whole and error * 1.1 < _ACCEPTABLE:
        remedy += f" If that error is acceptable, give `--tolerance {number(error * 1.1)}`."
    if agreement.cause == "answers" and (share := agreement.answers_changed or 0) < _ACCEPTABLE:
        remedy += f" If that many may change, give `--max-changed {math.ceil(100 * share)}%`."
    return remedy
