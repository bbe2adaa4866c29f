"""What the steps of `prepare` mean for the user."""

from collections.abc import Iterator

from workbench.commands.prepare.result import Preparation, Step
from workbench.results.records import Finding
from workbench.results.text import number


def preparation_findings(result: Preparation, on_generated_inputs: bool) -> Iterator[Finding]:
    for step in result.steps:
        yield from _trouble(step)
        if step.is_lossy and step.against_first and step.against_first.verdict == "slower":
            message = (
                f"On {result.provider}, {step.name} takes {number(step.against_first.ratio)}× as "
                f"long as the {result.steps[0].name} model."
            )
            yield Finding(
                "smaller-not-faster", "info", message, "Time it on the device that you ship to."
            )
    if on_generated_inputs and any(step.is_lossy and step.agreement for step in result.steps):
        message = "Errors and ranges were judged on generated inputs only."
        remedy = "Give real ones with `--inputs`, and check your task's accuracy before you ship."
        yield Finding("judged-on-generated-inputs", "warning", message, remedy)
    if result.provider == "cpu" and any(
        step.name == "fp16" and step.agreement for step in result.steps
    ):
        message = (
            "The CPU provider computes fp16 in fp32. The range of each tensor was checked, but not "
            "sums inside a node or inside a loop, and the error on a device will be larger."
        )
        yield Finding(
            "fp16-on-cpu", "info", message, "Repeat this with `--provider` of that device."
        )


def _trouble(step: Step) -> Iterator[Finding]:
    if step.status == "failed":
        message = f"The {step.name} step failed: {step.note}."
        yield Finding("step-failed", "warning", message, "Later steps went on without it.")
    elif step.agreement and step.agreement.verdict == "differ":
        message = f"The {step.name} model differs from the original: {step.agreement.detail}."
        if step.diverges_at:
            message += f" The first node beyond the tolerance is '{step.diverges_at}'."
        remedy = "It was not written, and later steps went on without it."
        if step.is_lossy:
            remedy = (
                "Try `--per-channel` and real `--calibration`."
                if "int8" in step.name
                else "Try `--keep-fp32` on that node."
            )
            if step.agreement.error:
                remedy += f" `--tolerance {number(step.agreement.error * 1.1)}` would pass."
        yield Finding("step-differs", "warning" if step.is_lossy else "error", message, remedy)
    elif step.agreement and step.agreement.verdict == "unproven" and step.name != "original":
        message = f"That the {step.name} model is right is unproven: {step.agreement.detail}."
        yield Finding("step-unproven", "warning", message, "Check it on real inputs.")
