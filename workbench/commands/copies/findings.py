"""What the copies mean for the user."""

from collections.abc import Iterator

from workbench.commands.copies.recording import Recorder
from workbench.commands.copies.result import Copies
from workbench.results.records import Finding
from workbench.results.text import counted, duration, number, size

_RESIDENT = "Bind device tensors with `session.io_binding()`, and swap two buffers each step"
_HOW = {
    "bound": "Bind the buffers once with `session.io_binding()`, and reuse the binding.",
    "resident": f"{_RESIDENT}.",
    "pinned": f"{_RESIDENT}; stage what crosses in the device's pinned memory.",
    "stream": f"{_RESIDENT}; queue copies and runs on one stream.",
    "captured": "Switch graph capture on, bind device tensors once, and update them in place.",
}


def copies_findings(result: Copies, recorder: Recorder) -> Iterator[Finding]:
    yield from _bytes(result, recorder.process.target.provider.accelerator)
    yield from _what_remains(result)
    yield from _speed(result)
    yield from _limits(result, recorder)
    yield from _faults(result, recorder)


def _bytes(result: Copies, is_accelerator: bool) -> Iterator[Finding]:
    plain, best = result.strategy("run"), result.leanest
    if not result.has_device_memory:
        message = result.headline
        if is_accelerator:
            message += " Whatever it copies inside its own library, binding cannot reach."
        remedy = "Binding pays on providers with memory of their own, such as CUDA or WebGPU."
        yield Finding("no-device-copies", "info", message, remedy)
    elif best is not plain:
        message = (
            f"Over {result.extent}, {best.name} tensors cut the bytes that cross from "
            f"{size(plain.total_bytes)} to {size(best.total_bytes)}, and the estimated copy time "
            f"from {duration(plain.copy_ms)} to {duration(best.copy_ms)}. "
            f"The least that could cross is {size(result.least_bytes)}."
        )
        yield Finding("copies-removed", "info", message, _HOW[best.name])
    else:
        message = f"{result.headline} Each input must go up and each output come down."
        remedy = "If your program loops the model, describe that with `--feed` or `--pipeline`."
        yield Finding("nothing-to-remove", "info", message, remedy)


def _what_remains(result: Copies) -> Iterator[Finding]:
    rows = result.leanest.transfers
    if inside := [each for each in rows if each.cause == "Memcpy node"]:
        behind = list(dict.fromkeys(f"'{each.node}'" for each in inside if each.node))
        message = (
            f"The graph has {counted(len(inside), 'Memcpy node')}, moving "
            f"{size(sum(each.total_bytes for each in inside))} in {result.extent}"
            f"{' for ' if behind else ''}{', '.join(behind[:4])}. No binding removes those."
        )
        remedy = "They serve nodes left on the CPU; fixing the shapes often folds those away."
        yield Finding("memcpy-nodes", "info", message, remedy)
    if by_host := [each for each in rows if each.cause == "host step"]:
        message = (
            f"Host steps move {size(sum(each.total_bytes for each in by_host))} in "
            f"{counted(sum(each.count for each in by_host), 'transfer')}, most for "
            f"'{by_host[0].tensor}'. At each download the host also waits for the device."
        )
        remedy = "Move that arithmetic into a graph, so that its tensors stay on the device."
        yield Finding("host-steps", "info", message, remedy)
    if same := [each for each in rows if each.unchanged and each.unchanged == each.count - 1]:
        message = (
            f"'{same[0].tensor}' goes up {same[0].count:,} times with the same values, "
            f"{size(same[0].total_bytes)} in all."
        )
        remedy = "Upload it once; in a pipeline, wrap it in `run.constant` before the loop."
        yield Finding("unchanged-uploads", "warning", message, remedy)
    if copying := [each for each in result.reshaping if each.writes_output]:
        others = f" (as do {len(copying) - 1} more)" if len(copying) > 1 else ""
        message = (
            f"'{copying[0].node}' only changes a shape, but it writes a graph output, so it "
            f"copies{others} unless it is optimized away."
        )
        remedy = "For a large output, return the tensor before it and reshape the array yourself."
        yield Finding("reshape-copies", "info", message, remedy)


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
    times = (
        f"{best.name} takes {duration(best.total_ms)}, {number(best.against_run.ratio)}× the "
        f"{duration(result.strategy('run').total_ms)} of plain run."
    )
    if faster:
        yield Finding("binding-pays", "info", f"Binding pays: {times}", _HOW[best.name])
    elif any(each.against_run.verdict == "undecided" for each in bound):
        remedy = "Keep plain `run`, or raise `--budget` on a quieter machine."
        yield Finding("binding-undecided", "info", f"Too close to call: {times}", remedy)
    else:
        message = f"Binding is not worth it: {times}"
        yield Finding("binding-not-worth-it", "info", message, "Keep plain `run`.")


def _limits(result: Copies, recorder: Recorder) -> Iterator[Finding]:
    saving = result.saving(result.leanest.name)
    if result.leanest.name != "run" and saving.agrees is False:
        more = saving.measured_ms > saving.estimated_ms
        message = (
            f"By estimate, {result.leanest.name} tensors save {duration(saving.estimated_ms)}; "
            f"by the clock, {duration(saving.measured_ms)}. "
        ) + (
            "Without a download between steps, host and device also stop waiting for each other."
            if more
            else "A transfer timed alone can cost more than one that overlaps other work."
        )
        yield Finding("estimate-differs", "info", message, "Trust the clock over the estimate.")
    if not recorder.places_known:
        message = "This ONNX Runtime cannot say where inputs and outputs live; all were counted."
        remedy = "Use a newer ONNX Runtime for exact byte counts."
        yield Finding("bytes-estimated", "warning", message, remedy)
    by_reason: dict[str, list[str]] = {}
    for name, why in result.not_applicable.items():
        if result.has_device_memory or name == "bound":
            by_reason.setdefault(why, []).append(name)
    for why, names in by_reason.items():
        message = f"Not applicable: {', '.join(names)}, as {why}."
        remedy = "Choose among the rest."
        if "captured" in names and recorder.uncaptured:
            remedy = "Fix the shapes, and keep every node on the device."
        yield Finding("strategy-not-applicable", "info", message, remedy)
    for model, why in recorder.uncaptured.items() if "captured" in recorder.runners else ():
        message = f"Under the captured strategy, {model} runs uncaptured because of {why}."
        yield Finding("model-not-captured", "info", message, "That matters if it is called often.")


def _faults(result: Copies, recorder: Recorder) -> Iterator[Finding]:
    if result.against_cpu.verdict == "differ" and recorder.case.pipeline.file:
        message = f"{result.provider} differs from the CPU: {result.against_cpu.detail}."
        yield Finding("outputs-differ", "error", message, "Do not use it for this pipeline.")
    for each in (each for each in result.strategies if each.agreement.verdict == "differ"):
        message = f"The {each.name} strategy differs from plain run: {each.agreement.detail}."
        yield Finding("strategy-differs", "error", message, "Do not use it for this model.")
    if recorder.random:
        message = f"These results change from pass to pass: {', '.join(sorted(recorder.random))}."
        remedy = "They were not compared. Draw random numbers in `inputs`, and pass them in."
        yield Finding("random-results", "warning", message, remedy)
    plain = result.strategy("run").agreement
    if plain.verdict == "unproven" and len(result.strategies) > 1 and not recorder.random:
        message = f"That the strategies agree is unproven: {plain.detail}."
        remedy = "Use inputs on which the result depends, or fewer steps."
        yield Finding("strategies-unproven", "warning", message, remedy)
