"""The findings that all experiments share: about a candidate's run, and about the inputs."""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from workbench.errors import ProviderError
from workbench.measure.agreement import TOLERANCES, has_nan
from workbench.measure.inner_tensors import measure_ranges
from workbench.measure.process import Process
from workbench.measure.reference import Reference
from workbench.measure.verify import VerifiedSession
from workbench.models.guesses import GUESSES
from workbench.models.workload import Workload
from workbench.results.base import InputCounts
from workbench.results.records import Agreement, Finding
from workbench.results.text import counted, number
from workbench.worker.protocol import Placement

# Beyond this relative error, an output is not imprecise but another one.
_ACCEPTABLE_ERROR = 0.3
# A suggested tolerance leaves this much room, as it is rounded and the next run may differ.
_TOLERANCE_HEADROOM = 1.1
# Looking inside a model takes a copy of it, and a session that keeps every tensor.
_MOST_BYTES_LOOKED_INTO = 10**9
# Longer lists would bury the message.
_OPERATORS_NAMED = 6
_INPUTS_NAMED = 4
_REAL_INPUTS = "Give real inputs with `--inputs FILE.npz`."


def placement_findings(label: str, provider: str, placement: Placement) -> list[Finding]:
    """Report the nodes that a provider leaves on the CPU."""
    on_cpu = Counter(placement.get("cpu", {}))
    if provider == "cpu" or not on_cpu:
        return []
    total = sum(sum(counts.values()) for counts in placement.values())
    commonest = dict(on_cpu.most_common(_OPERATORS_NAMED))
    operators = ", ".join(f"{count} {name}" for name, count in commonest.items())
    if len(on_cpu) > _OPERATORS_NAMED:
        operators += ", …"
    message = (
        f"{label} leaves {on_cpu.total()} of {counted(total, 'node')} on the CPU: {operators}."
    )
    remedy = (
        "`workbench select` shows why each node stays on the CPU, and how many bytes are copied "
        "for it."
    )
    data = {"cpu_nodes": on_cpu.total(), "nodes": total, "operators": commonest}
    if on_cpu.total() > total / 2:
        return [Finding("mostly-on-cpu", "warning", message, remedy, subject=label, data=data)]
    return [Finding("nodes-on-cpu", "info", message, remedy, subject=label, data=data)]


def runtime_findings(verified: VerifiedSession) -> list[Finding]:
    """Report what the workbench did for the provider, which the user's program must do too."""
    target = verified.target
    label = target.label
    plan = target.runtime_plan
    if target.provider.uses_cuda and (plan.preload_cuda or plan.libraries):
        message = f"{label} ran only after the workbench preloaded NVIDIA's libraries."
        remedy = (
            'Install "onnxruntime-gpu[cuda,cudnn]" and call `onnxruntime.preload_dlls()` in '
            "your program. Otherwise it may silently fall back to the CPU."
        )
        return [Finding("cuda-preloaded", "info", message, remedy, subject=label)]
    runtime = target.runtime
    if runtime.paths and "onnxruntime" in runtime.interpreter.modules:
        message = (
            f"{label} ran in a separate build of ONNX Runtime, {runtime.wheel} {runtime.version}."
        )
        remedy = f"To use it, install {runtime.wheel} in place of your ONNX Runtime."
        data = {"wheel": runtime.wheel, "version": runtime.version}
        return [Finding("other-build", "info", message, remedy, subject=label, data=data)]
    return []


def fixed_shapes_finding(label: str, dims: Mapping[str, int], why: str) -> Finding:
    """Report that a candidate ran with the dynamic dimensions fixed to these sizes."""
    lines = "; ".join(
        f"options.add_free_dimension_override_by_name({name!r}, {size})"
        for name, size in dims.items()
    )
    message = f"{label} ran with the model's dynamic dimensions set to fixed sizes. {why}"
    remedy = f"Do the same in your program: `{lines}`. Then give `--fixed-shapes`."
    data = {"dims": dict(dims)}
    return Finding("needs-fixed-shapes", "warning", message, remedy, subject=label, data=data)


def agreement_findings(verified: VerifiedSession, than: str = "the CPU") -> list[Finding]:
    """Report outputs that differ, barely pass or prove nothing. `than` names the reference."""
    label = verified.target.label
    agreement = verified.agreement
    if agreement.verdict == "differ":
        return [_differing(label, agreement, than)]
    error = agreement.error
    is_l2_error = error != agreement.labels_changed
    if agreement.metric is None and is_l2_error and error and error > TOLERANCES["fp16"]:
        message = (
            f"The outputs of {label} differ from those of {than} by {number(error)} "
            "(relative L2 error). This passes only because the tolerance is "
            f"{agreement.tolerance:g}."
        )
        remedy = "Check your task's accuracy on it with real inputs before you ship."
        data = {"error": error, "tolerance": agreement.tolerance}
        return [Finding("agreement-loose", "warning", message, remedy, subject=label, data=data)]
    if agreement.verdict == "unproven" and not verified.target.provider.is_cpu:
        message = (
            f"These inputs cannot show that {label} computes the correct outputs: "
            f"{agreement.detail}."
        )
        remedy = "Give real inputs with `--inputs FILE.npz`, or a smaller `--tolerance`."
        return [Finding("agreement-unproven", "warning", message, remedy, subject=label)]
    return []


def _differing(label: str, agreement: Agreement, than: str) -> Finding:
    message = f"{label} gives different outputs from {than}: {agreement.detail}."
    remedy = "Do not use it."
    data: dict[str, object] = {"cause": agreement.cause}
    if agreement.cause == "error":
        message += f" The tolerance is {agreement.tolerance:g}."
        data["error"] = agreement.error
        data["tolerance"] = agreement.tolerance
        if agreement.error and agreement.error < _ACCEPTABLE_ERROR:
            enough = number(agreement.error * _TOLERANCE_HEADROOM)
            remedy += f" If that error is acceptable, give `--tolerance {enough}`."
    return Finding("outputs-differ", "error", message, remedy, subject=label, data=data)


def fp16_findings(
    work: Workload, reference: Reference, launch_cpu: Callable[[], Process]
) -> list[Finding]:
    """Look inside an fp16 model for an overflow, which its outputs on the CPU would hide."""
    graph = work.graph
    input_types = [port.type_name for port in graph.inputs]
    if "float16" not in graph.parameters and "float16" not in input_types:
        return []
    remedy = "Convert the fp32 model with `workbench prepare --fp16`."
    if not graph.is_ort_format and work.record.file_bytes < _MOST_BYTES_LOOKED_INTO:
        with contextlib.suppress(ProviderError), launch_cpu() as process:
            return measure_ranges(process, graph, reference.judged_sets).findings("error", remedy)
    message = "The CPU provider computes fp16 in fp32, so its run cannot show an overflow."
    return [Finding("fp16-unchecked", "warning", message, remedy)]


def input_findings(work: Workload, reference: Reference, counts: InputCounts) -> Iterator[Finding]:
    """Report what the inputs, and the CPU's outputs for them, leave unproven."""
    checked = counts["inputs_checked"]
    supplied = counts["inputs_supplied"]
    if checked < supplied:
        message = (
            f"{checked:,} of the {supplied:,} input sets were checked. They were chosen to cover "
            "the different shapes."
        )
        remedy = "Check the rest in another run."
        sizes = {"checked_sets": checked, "supplied_sets": supplied}
        yield Finding("inputs-sampled", "warning", message, remedy, data=sizes)

    if work.generated and replace(work.guess, rearranges=True) != GUESSES[0]:
        guesses = {record.name: record.values for record in work.generated[:_INPUTS_NAMED]}
        listed = "; ".join(f"{name}: {values}" for name, values in guesses.items())
        message = (
            f"The model rejected the first generated inputs, and accepted a later guess ({listed})."
        )
        data = {"inputs": guesses}
        yield Finding("inputs-guessed-again", "info", message, _REAL_INPUTS, data=data)

    pairs = zip(reference.sets, reference.outputs, strict=True)
    if any(has_nan(outputs) for input_set, outputs in pairs if not input_set.is_probe):
        message = (
            "On these inputs, the CPU's own outputs contain NaN, so matching outputs prove little."
        )
        yield Finding("reference-has-nan", "warning", message, _REAL_INPUTS)

    if random := sorted(reference.random):
        message = f"These outputs change from run to run and were not compared: {random}."
        remedy = "Export the model in eval mode, unless it is meant to be random."
        yield Finding("random-outputs", "warning", message, remedy, data={"outputs": random})
