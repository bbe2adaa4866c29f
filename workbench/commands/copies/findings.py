"""What the copies mean for the user."""

from collections.abc import Iterator

from workbench.commands.copies.recording import Recorder
from workbench.commands.copies.result import HOST_STEP, MEMCPY_NODE, Copies
from workbench.results.records import Finding
from workbench.results.text import counted, duration, number, size

_MOST_NODES = 4  # More names would make a message hard to read.
_RESIDENT = "Bind device tensors with `session.io_binding()`, and swap two buffers each step"
_HOW = {
    "bound": "Bind the buffers once with `session.io_binding()`, and reuse the binding.",
    "resident": f"{_RESIDENT}.",
    "pinned": f"{_RESIDENT}. Use pinned host memory for the tensors that must be copied.",
    "stream": f"{_RESIDENT}. Queue copies and runs on one stream.",
    "captured": "Turn on graph capture, bind device tensors once, and update them in place.",
}


def copies_findings(result: Copies, recorder: Recorder) -> Iterator[Finding]:
    """Yield all findings about the strategies."""
    # What is copied
    if not result.has_device_memory:
        yield _no_device_copies(result, recorder.process.target.provider.accelerator)
    elif result.leanest.name == "run":
        yield _nothing_to_remove(result)
    else:
        yield _copies_removed(result)
    yield from _memcpy_nodes(result)
    yield from _host_steps(result)
    yield from _unchanged_uploads(result)
    yield from _reshape_copies(result)

    # What that costs
    if result.evidence == "emulated":
        yield _emulated(result)
    else:
        yield from _speed(result)
    yield from _estimate_differs(result)

    # What could not be measured
    if not recorder.places_known:
        yield _bytes_estimated()
    yield from _not_applicable(result, recorder)
    yield from _models_not_captured(recorder)

    # Whether the outputs are right
    if result.against_cpu.verdict == "differ" and recorder.case.pipeline.file:
        yield _outputs_differ(result)
    yield from _strategies_differ(result)
    if recorder.random:
        yield _random_results(sorted(recorder.random))
    else:
        yield from _strategies_unproven(result)


def _no_device_copies(result: Copies, is_accelerator: bool) -> Finding:
    message = result.headline
    if is_accelerator:
        message += " IO binding cannot remove copies that a provider makes inside its own library."
    remedy = (
        "Use IO binding with providers that have their own device memory, such as CUDA or WebGPU."
    )
    return Finding("no-device-copies", "info", message, remedy, subject=result.provider)


def _nothing_to_remove(result: Copies) -> Finding:
    message = (
        f"{result.headline} Each input must be copied to the device, and each output back to "
        "the host."
    )
    remedy = (
        "If your program runs the model in a loop, describe the loop with `--feed` or `--pipeline`."
    )
    data = {"steps": result.steps, "plain_bytes": result.strategy("run").total_bytes}
    return Finding("nothing-to-remove", "info", message, remedy, subject=result.provider, data=data)


def _copies_removed(result: Copies) -> Finding:
    plain = result.strategy("run")
    best = result.leanest
    message = (
        f"In {result.extent}, the {best.name} strategy reduces the data copied between host "
        f"and device from {size(plain.total_bytes)} to {size(best.total_bytes)}. The "
        f"estimated copy time falls from {duration(plain.copy_ms)} to "
        f"{duration(best.copy_ms)}. The minimum possible is {size(result.least_bytes)}."
    )
    data = {
        "steps": result.steps,
        "plain_bytes": plain.total_bytes,
        "total_bytes": best.total_bytes,
        "least_bytes": result.least_bytes,
        "plain_copy_ms": plain.copy_ms,
        "copy_ms": best.copy_ms,
    }
    return Finding("copies-removed", "info", message, _HOW[best.name], subject=best.name, data=data)


def _memcpy_nodes(result: Copies) -> Iterator[Finding]:
    rows = [row for row in result.leanest.transfers if row.cause == MEMCPY_NODE]
    if not rows:
        return
    total_bytes = sum(row.total_bytes for row in rows)
    cpu_nodes = list(dict.fromkeys(row.node for row in rows if row.node))[:_MOST_NODES]
    message = (
        f"The graph has {counted(len(rows), 'Memcpy node')}, copying {size(total_bytes)} in "
        f"{result.extent}"
    )
    if cpu_nodes:
        message += " for " + ", ".join(f"'{node}'" for node in cpu_nodes)
    message += ". IO binding cannot remove these copies."
    remedy = "Try fixed shapes. They often remove the nodes on the CPU that need these copies."
    data = {
        "count": len(rows),
        "total_bytes": total_bytes,
        "steps": result.steps,
        "cpu_nodes": cpu_nodes,
    }
    yield Finding("memcpy-nodes", "info", message, remedy, data=data)


def _host_steps(result: Copies) -> Iterator[Finding]:
    rows = [row for row in result.leanest.transfers if row.cause == HOST_STEP]
    if not rows:
        return
    total_bytes = sum(row.total_bytes for row in rows)
    count = sum(row.count for row in rows)
    largest = rows[0].tensor
    message = (
        f"Steps that run on the host copy {size(total_bytes)} in {counted(count, 'transfer')}, "
        f"mostly for '{largest}'. At each device-to-host copy, the host also waits for the device."
    )
    remedy = "Move that arithmetic into a graph, so that its tensors stay on the device."
    data = {"count": count, "total_bytes": total_bytes}
    yield Finding("host-steps", "info", message, remedy, subject=largest, data=data)


def _unchanged_uploads(result: Copies) -> Iterator[Finding]:
    repeated = [row for row in result.leanest.transfers if row.unchanged]
    rows = [row for row in repeated if row.unchanged == row.count - 1]  # all but the first
    if not rows:
        return
    largest = rows[0]
    message = (
        f"'{largest.tensor}' is copied to the device {largest.count:,} times with the same "
        f"values, {size(largest.total_bytes)} in total."
    )
    remedy = "Copy it to the device once. In a pipeline, wrap it in `run.constant` before the loop."
    data = {"count": largest.count, "total_bytes": largest.total_bytes}
    yield Finding(
        "unchanged-uploads", "warning", message, remedy, subject=largest.tensor, data=data
    )


def _reshape_copies(result: Copies) -> Iterator[Finding]:
    nodes = [reshaping.node for reshaping in result.reshaping if reshaping.writes_output]
    if not nodes:
        return
    message = f"'{nodes[0]}' only changes a shape, but it writes a graph output, so it copies"
    if len(nodes) > 1:
        message += f" (as do {len(nodes) - 1} more)"
    message += " unless it is optimized away."
    remedy = "For a large output, return the tensor before it and reshape the array yourself."
    data = {"count": len(nodes)}
    yield Finding("reshape-copies", "info", message, remedy, subject=nodes[0], data=data)


def _emulated(result: Copies) -> Finding:
    message = (
        f"{result.provider} ran on an emulated device. The byte counts and outputs are real, "
        "but the times say nothing about real hardware."
    )
    remedy = "Repeat this on a GPU to learn the time saved."
    return Finding("emulated", "info", message, remedy, subject=result.provider)


def _speed(result: Copies) -> Iterator[Finding]:
    bound = []
    for strategy in result.strategies:
        if strategy.name != "run" and strategy.matches_reference:
            bound.append(strategy)
    if not bound:
        return
    faster = [strategy for strategy in bound if strategy.against_run.verdict == "faster"]
    best = min(faster or bound, key=lambda strategy: strategy.against_run.ratio)
    speedup = 1 / best.against_run.ratio
    plain_ms = result.strategy("run").total_ms
    times = (
        f"the {best.name} strategy is {number(speedup)}× as fast as plain run. "
        f"It takes {duration(best.total_ms)}, and plain run takes {duration(plain_ms)}."
    )
    data = {"speedup": speedup, "total_ms": best.total_ms, "plain_ms": plain_ms}
    if faster:
        message = f"IO binding is faster: {times}"
        remedy = _HOW[best.name]
        yield Finding("binding-pays", "info", message, remedy, subject=best.name, data=data)
    elif any(strategy.against_run.verdict == "undecided" for strategy in bound):
        message = f"Too close to call: {times}"
        remedy = "Keep plain `run`, or raise `--budget` on a quieter machine."
        yield Finding("binding-undecided", "info", message, remedy, subject=best.name, data=data)
    else:
        message = f"IO binding is not worth it: {times}"
        remedy = "Keep plain `run`."
        yield Finding("binding-not-worth-it", "info", message, remedy, subject=best.name, data=data)


def _estimate_differs(result: Copies) -> Iterator[Finding]:
    name = result.leanest.name
    saving = result.saving(name)
    if name == "run" or saving.ci_ms is None or saving.agrees:
        return
    message = (
        f"The {name} strategy was estimated to save {duration(saving.estimated_ms)}, and the "
        f"measured saving is {duration(saving.measured_ms)}. "
    )
    if saving.measured_ms > saving.estimated_ms:
        message += (
            "With no device-to-host copy between steps, host and device also stop waiting "
            "for each other."
        )
    else:
        message += "A transfer timed alone can cost more than one that overlaps other work."
    remedy = "Use the measured time, not the estimate."
    data = {"estimated_ms": saving.estimated_ms, "measured_ms": saving.measured_ms}
    yield Finding("estimate-differs", "info", message, remedy, subject=name, data=data)


def _bytes_estimated() -> Finding:
    message = (
        "This ONNX Runtime does not report which device holds each input and output, so all "
        "of them were counted as copied."
    )
    remedy = "Use a newer ONNX Runtime for exact byte counts."
    return Finding("bytes-estimated", "warning", message, remedy)


def _not_applicable(result: Copies, recorder: Recorder) -> Iterator[Finding]:
    by_reason: dict[str, list[str]] = {}
    for name, reason in result.not_applicable.items():
        # Without device memory, `no-device-copies` has explained the others.
        if result.has_device_memory or name == "bound":
            by_reason.setdefault(reason, []).append(name)
    for reason, names in by_reason.items():
        listed = ", ".join(names)
        message = f"These strategies do not apply: {listed}. The reason is that {reason}."
        if "captured" in names and recorder.uncaptured:
            remedy = "Use fixed shapes, and keep every node on the device."
        else:
            remedy = "Use one of the other strategies."
        data = {"strategies": names}
        yield Finding("strategy-not-applicable", "info", message, remedy, subject=listed, data=data)


def _models_not_captured(recorder: Recorder) -> Iterator[Finding]:
    if "captured" not in recorder.runners:
        return
    for model, cause in recorder.uncaptured.items():
        message = (
            f"In the captured strategy, {model} runs without graph capture because of {cause}."
        )
        remedy = "If that model is called often, remove this cause."
        yield Finding("model-not-captured", "info", message, remedy, subject=model)


def _outputs_differ(result: Copies) -> Finding:
    message = (
        f"{result.provider} gives different outputs from the CPU: {result.against_cpu.detail}."
    )
    remedy = "Do not use it for this pipeline."
    data = {"cause": result.against_cpu.cause}
    return Finding("outputs-differ", "error", message, remedy, subject=result.provider, data=data)


def _strategies_differ(result: Copies) -> Iterator[Finding]:
    for strategy in result.strategies:
        agreement = strategy.agreement
        if agreement.verdict != "differ":
            continue
        message = f"The {strategy.name} strategy differs from plain run: {agreement.detail}."
        remedy = "Do not use it for this model."
        data = {"cause": agreement.cause}
        yield Finding(
            "strategy-differs", "error", message, remedy, subject=strategy.name, data=data
        )


def _random_results(names: list[str]) -> Finding:
    message = f"These results change from pass to pass: {', '.join(names)}."
    remedy = (
        "They were not compared. Generate the random numbers in the `inputs` function, and "
        "pass them to the model."
    )
    return Finding("random-results", "warning", message, remedy, data={"results": names})


def _strategies_unproven(result: Copies) -> Iterator[Finding]:
    plain = result.strategy("run").agreement
    if plain.verdict == "unproven" and len(result.strategies) > 1:
        message = (
            f"These inputs cannot show that the strategies give the same outputs: {plain.detail}."
        )
        remedy = "Use inputs on which the result depends, or fewer steps."
        yield Finding("strategies-unproven", "warning", message, remedy)
