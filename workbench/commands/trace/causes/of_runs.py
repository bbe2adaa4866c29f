"""Why a run is slow on the CPU. A cause is named only if its nodes take a real share of the run."""

import math
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from workbench.commands.trace.causes.evidence import (
    Known,
    Work,
    cost_of_a_run,
    total,
    work_on_cpu,
)
from workbench.commands.trace.costing import Costing
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.records import Finding
from workbench.results.text import counted, number, shortened
from workbench.traces.analysis import Analysis
from workbench.traces.events import FP32_COPY
from workbench.traces.records import ModelFacts

# Removing a cause that takes less of a run than this would gain little.
_REAL_SHARE = 0.2
_CLEAR_GAIN = 0.9  # Two processes differ by up to that for no reason.
# A product with more rows than this spreads the cost of packing its weight too thinly to matter.
_ROWS_THAT_HIDE_PACKING = 256
_LONGEST_WEIGHT_NAME = 80
_CONVOLUTIONS = ("Conv", "FusedConv")
_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm")
_BLOCKING_FUSIONS = {"fp16-on-cpu", "weights-as-inputs"}  # causes that also prevent fusions
_REPAIR = "`workbench prepare MODEL --repair`"
_STATIC_INT8 = "`workbench prepare FP32_MODEL --int8 static --inputs REAL_INPUTS`"
_DYNAMIC_INT8 = "`workbench prepare FP32_MODEL --int8 dynamic`"


def run_causes(analysis: Analysis, known: Known) -> Iterator[Finding]:
    """Yield each known cause that a trace of ONNX Runtime shows."""
    if not analysis.on_host or not len(analysis.runs):
        return
    work = work_on_cpu(analysis)
    cost = cost_of_a_run(analysis)
    yield from _dynamic_convolutions(work, cost)
    yield from _fp16(work, cost, known)
    yield from _denormals(work, cost, known)
    if known.model is None:
        yield from _weights_not_constant(work, cost)
    else:
        yield from _weights_as_inputs(work, cost, known.model)


def after_causes(findings: list[Finding], causes: list[Finding]) -> Iterator[Finding]:
    """Yield the findings, with general advice giving way to a known cause."""
    sure_causes = {cause.id for cause in causes if cause.severity == "warning"}
    for finding in findings:
        if finding.id == "missed-fusions" and sure_causes & _BLOCKING_FUSIONS:
            continue
        if finding.id == "costliest-operator" and sure_causes:
            remedy = "Remove the cause that was found, and then profile again."
            finding = replace(finding, remedy=remedy)
        yield finding


def _with_operator(work: list[Work], *operators: str) -> list[Work]:
    return [node for node in work if node.label.operator in operators]


def _dynamic_convolutions(work: list[Work], cost: Costing) -> Iterator[Finding]:
    nodes = _with_operator(work, "ConvInteger")
    spent = total(nodes)
    if not _with_operator(work, "DynamicQuantizeLinear") or cost.share(spent) < _REAL_SHARE:
        return
    message = (
        f"The model's convolutions were quantized dynamically: {cost.text(spent)} is spent "
        f"in {counted(len(nodes), 'ConvInteger node')}. That kernel is often slower than an "
        "fp32 convolution, and each input is quantized again on every run."
    )
    remedy = (
        f"Quantize the original model statically, on real inputs: {_STATIC_INT8}. It also "
        "times the fp32 model, which can be the faster one for a small network."
    )
    data = cost.data(spent) | {"nodes": len(nodes)}
    yield Finding("dynamic-quantized-conv", "warning", message, remedy, data=data)


def _fp16(work: list[Work], cost: Costing, known: Known) -> Iterator[Finding]:
    """A CPU that has fp16 kernels shows fp16 inputs and no Cast, and is left alone."""
    casts = [node for node in work if node.label.is_inserted_cast]
    casts_us = total(casts)
    widened_us = total(_widened(work, known))
    if cost.share(widened_us + casts_us) < _REAL_SHARE:
        return
    message = "The model is in fp16, but the CPU computes in fp32, so fp16 saves no time."
    data: dict[str, float] = {}
    if cost.share(widened_us) >= _REAL_SHARE:
        message += f" At least {cost.text(widened_us)} is spent in fp16 nodes that run in fp32."
        data |= cost.data(widened_us)
    if casts:
        message += (
            f" ONNX Runtime added {counted(len(casts), 'Cast node')} to convert between them, "
            f"at a cost of {cost.text(casts_us)}."
        )
        data |= {"casts": len(casts), "casts_us": casts_us, "casts_share": cost.share(casts_us)}
    # Dynamic quantization converts only products.
    if total(_with_operator(work, *_CONVOLUTIONS)) >= total(_with_operator(work, *_PRODUCTS)):
        int8 = _STATIC_INT8
    else:
        int8 = _DYNAMIC_INT8
    remedy = f"On the CPU, use the original fp32 model. To be faster than that, try {int8}."
    yield Finding("fp16-on-cpu", "warning", message, remedy, subject="cpu", data=data)


def _widened(work: list[Work], known: Known) -> Iterator[Work]:
    """Yield the nodes that are fp16 in the model, and ran in fp32."""
    declared = known.model.reading_fp16 if known.model else frozenset()
    is_between_casts = False
    for node in work:
        name = node.label.name
        if node.label.is_inserted_cast:
            # The Casts of small weights run first, wherever their readers are.
            if node.input_type == "float" or len(node.shape(0)) > 1:
                is_between_casts = node.input_type == "float16"
            continue
        was_fp16 = is_between_casts or name in declared or name.startswith(FP32_COPY)
        if was_fp16 and node.input_type == "float":
            yield node


def _denormals(work: list[Work], cost: Costing, known: Known) -> Iterator[Finding]:
    """Some CPUs hardly slow down on them, so only a measurement makes them the cause."""
    model = known.model
    flushed = known.flushed
    if not model or not model.denormal_weights or known.flushes_denormals:
        return
    spent = total(node for node in work if node.label.name in model.reading_denormals)
    flushing_gains = bool(flushed and flushed.ci and flushed.ci[1] < _CLEAR_GAIN)
    if not flushing_gains and cost.share(spent) < _REAL_SHARE:
        return
    count = len(model.denormal_weights)
    example = shortened(model.denormal_weights[0], _LONGEST_WEIGHT_NAME)
    message = (
        f"There are denormal numbers (almost zero, such as 1e-40) in {counted(count, 'weight')}, "
        f"such as '{example}'. The nodes that read them take {cost.text(spent)}. "
    )
    data: dict[str, Any] = {**cost.data(spent), "weights": count, "example": example}
    option = (
        f"`--session-option {FLUSH_DENORMALS}=1`. In your program, set that entry on the "
        "first session that the process creates, and run the model on the thread that created "
        "it. That thread then treats denormals as zero in all code, numpy included."
    )
    if flushed is None:
        message += "Many CPUs are much slower on such numbers, but a trace cannot prove that."
        remedy = (
            f"`workbench profile MODEL` measures it on that machine. If they slow it, give {option}"
        )
    elif flushing_gains:
        data["speedup"] = 1 / flushed.ratio
        message += f"With them treated as zero, a run was {number(1 / flushed.ratio)}× as fast."
        remedy = f"Give {option}"
    else:
        message += "Treating them as zero brought no clear gain on this CPU. It may on another."
        remedy = f"Profile on the machine that will run the model. If they slow it, give {option}"
    yield Finding(
        "denormal-weights", "warning" if flushing_gains else "info", message, remedy, data=data
    )


def _weights_as_inputs(work: list[Work], cost: Costing, model: ModelFacts) -> Iterator[Finding]:
    readers = [node for node in work if node.label.name in model.reading_overridable]
    spent = total(filter(_gains_if_constant, readers))
    if cost.share(spent) < _REAL_SHARE:
        return
    message = (
        f"The model lists {counted(model.overridable_weights, 'weight')} among its "
        "inputs, so ONNX Runtime cannot prepack, reorder or fold them when the session "
        f"starts. The nodes that this affects take {cost.share(spent):.0%} of a run."
    )
    remedy = f"Unless your program feeds those weights, make them constant with {_REPAIR}."
    data = cost.data(spent) | {"weights": model.overridable_weights}
    yield Finding("weights-as-inputs", "warning", message, remedy, data=data)


def _gains_if_constant(node: Work) -> bool:
    if node.label.operator in _CONVOLUTIONS:
        return len(node.shape(0)) == 4  # Only these have a faster layout.
    if node.label.operator in _PRODUCTS:
        rows = math.prod(node.shape(0)[:-1])
        return len(node.shape(1)) == 2 and rows <= _ROWS_THAT_HIDE_PACKING
    return True


def _weights_not_constant(work: list[Work], cost: Costing) -> Iterator[Finding]:
    """Judge from the trace alone: a prepacked weight is not listed, and a constant is counted."""
    weighted = _with_operator(work, *_CONVOLUTIONS, *_PRODUCTS)
    if any(len(node.inputs) < 2 or not node.lacks_constants for node in weighted):
        return
    # What a Cast or a DequantizeLinear reads at that shape is a weight that it computes.
    computed = {node.shape(0) for node in work if node.label.operator.startswith(("Cast", "Deq"))}
    nodes = [
        node for node in weighted if _gains_if_constant(node) and node.shape(1) not in computed
    ]
    spent = total(nodes)
    if len(nodes) <= 1 or cost.share(spent) < _REAL_SHARE:
        return
    message = (
        "No convolution or matrix product has a constant weight, so ONNX Runtime could not "
        f"prepack or reorder any. Those nodes take {cost.text(spent)}. The model may list "
        "its weights as inputs, or it may compute them or be given them on each run."
    )
    remedy = f"Give `--model` to find out. If weights are listed as inputs, run {_REPAIR}."
    yield Finding("weights-not-constant", "info", message, remedy, data=cost.data(spent))
