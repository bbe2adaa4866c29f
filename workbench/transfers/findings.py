"""What the copies mean for the user."""

from collections.abc import Iterator

from workbench.results.records import Finding
from workbench.results.text import counted, duration, number, size
from workbench.transfers.result import Copies

_HOW = {
    "bound": "Bind the buffers once with `session.io_binding()`, and reuse the binding.",
    "resident": "Bind device tensors with `session.io_binding()`, and swap two buffers each step.",
}


def copies_findings(result: Copies, places_known: bool, on_cpu_only: bool) -> list[Finding]:
    findings = [*_bytes(result, on_cpu_only), *_speed(result), *_faults(result)]
    if not places_known:
        message = "This ONNX Runtime cannot say where inputs and outputs live; all were counted."
        remedy = "Use a newer ONNX Runtime for exact byte counts."
        findings.append(Finding("bytes-estimated", "warning", message, remedy))
    return findings


def _bytes(result: Copies, on_cpu_only: bool) -> Iterator[Finding]:
    plain, best = result.strategy("run"), result.leanest
    if not result.has_device_memory:
        message = result.headline
        if not on_cpu_only:
            message += " Whatever it copies inside its own library, binding cannot reach."
        remedy = "Binding pays on providers with memory of their own, such as CUDA or WebGPU."
        yield Finding("no-device-copies", "info", message, remedy)
    elif best is not plain:
        message = (
            f"Over {result.extent}, {best.name} tensors cut the bytes that cross from "
            f"{size(plain.total_bytes)} to {size(best.total_bytes)}, and the estimated copy time "
            f"from {duration(plain.copy_ms)} to {duration(best.copy_ms)}."
        )
        yield Finding("copies-removed", "info", message, _HOW[best.name])
    else:
        message = f"{result.headline} Each input must go up and each output come down."
        remedy = "If your program loops the model, describe that with `--feed OUTPUT=INPUT`."
        yield Finding("nothing-to-remove", "info", message, remedy)
    if inside := [each for each in plain.transfers if each.cause == "Memcpy node"]:
        message = (
            f"The graph has {counted(len({each.tensor for each in inside}), 'Memcpy node')}, "
            f"moving {size(sum(each.total_bytes for each in inside))} in {result.extent}. "
            "No binding removes those."
        )
        remedy = "They serve nodes left on the CPU; fixing the shapes often folds those away."
        yield Finding("memcpy-nodes", "info", message, remedy)


def _speed(result: Copies) -> Iterator[Finding]:
    if result.evidence == "emulated":
        message = (
            f"{result.provider} ran on a software device. Bytes and outputs are real; "
            "the times say nothing about hardware."
        )
        yield Finding("emulated", "info", message, "Repeat this on a GPU to learn the time saved.")
        return
    bound = [each for each in result.strategies if each.name != "run" and each.matches_reference]
    if not bound:
        return
    faster = [each for each in bound if each.against_run.verdict == "faster"]
    best = min(faster or bound, key=lambda each: each.against_run.ratio)
    figures = (
        f"{best.name} takes {duration(best.total_ms)}, {number(best.against_run.ratio)}× the "
        f"{duration(result.strategy('run').total_ms)} of plain run."
    )
    if faster:
        yield Finding("binding-pays", "info", f"Binding pays: {figures}", _HOW[best.name])
    elif any(each.against_run.verdict == "undecided" for each in bound):
        remedy = "Keep plain `run`, or raise `--budget` on a quieter machine."
        yield Finding("binding-undecided", "info", f"Too close to call: {figures}", remedy)
    else:
        message = f"Binding is not worth it: {figures}"
        yield Finding("binding-not-worth-it", "info", message, "Keep plain `run`.")


def _faults(result: Copies) -> Iterator[Finding]:
    for name, why in result.not_applicable.items():
        if result.has_device_memory or name != "resident":
            message = f"The {name} strategy does not apply: {why}."
            yield Finding("strategy-not-applicable", "info", message, "Keep plain `run`.")
    if result.strategy("run").matches_reference:
        for each in result.strategies:
            if not each.matches_reference:
                message = f"The {each.name} strategy gives other outputs than plain run."
                yield Finding("strategy-differs", "error", message, "Do not use it for this model.")
