"""Why a run is slow on the CPU. A cause is named only if its nodes take a real share of the run."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from workbench.commands.trace.causes.evidence import (
    Known,
    Work,
    cost_of_a_run,
    total,
    work_on_cpu,
)
from workbench.commands.trace.findings import Costing
from workbench.recorder.interception import FLUSH_DENORMALS
from workbench.results.records import Finding
from workbench.results.text import counted, number, shortened
from workbench.traces.analysis import Analysis
from workbench.traces.events import FP32_COPY

_REAL_SHARE = 0.2
_CLEAR_GAIN = 0.9  # Two processes differ by up to that for no reason.
_ROWS_THAT_HIDE_PACKING = 256
_CONVOLUTIONS = ("Conv", "FusedConv")
_PRODUCTS = ("MatMul", "FusedMatMul", "Gemm", "FusedGemm")
_BLOCKING_FUSIONS = {"fp16-on-cpu", "weights-as-inputs"}
_REPAIR = "`workbench prepare MODEL --repair`"
_STATIC_INT8 = "`workbench prepare FP32_MODEL --int8 static --inputs REAL_INPUTS`"


def run_causes(analysis: Analysis, known: Known) -> Iterator[Finding]:
    if analysis.on_host and len(analysis.runs):
        work, cost = work_on_cpu(analysis), cost_of_a_run(analysis)
        for cause in (_dynamic_convolutions, _fp16, _denormals, _weights_as_inputs):
            yield from cause(work, cost, known)


def after_causes(findings: list[Finding], causes: list[Finding]) -> Iterator[Finding]:
    """General advice gives way to a known cause."""
    named = {each.id for each in causes if each.severity == "warning"}
    for each in findings:
        if named and each.id == "costliest-operator":
            yield replace(each, remedy="Remove the cause that was found, and then profile again.")
        elif each.id != "missed-fusions" or not named & _BLOCKING_FUSIONS:
            yield each


def _dynamic_convolutions(work: list[Work], cost: Costing, _: Known) -> Iterator[Finding]:
    nodes = [each for each in work if each.label.operator == "ConvInteger"]
    is_dynamic = any(each.label.operator == "DynamicQuantizeLinear" for each in work)
    if is_dynamic and cost.share(total(nodes)) >= _REAL_SHARE:
        message = (
            f"The model's convolutions were quantized dynamically: {cost(total(nodes))} is spent "
            f"in {counted(len(nodes), 'ConvInteger node')}. That kernel is often slower than an "
            "fp32 convolution, and each input is quantized again on every run."
        )
        remedy = (
            f"Quantize the original model statically, on real inputs: {_STATIC_INT8}. It also "
            "times the fp32 model, which can be the faster one for a small network."
        )
        yield Finding("dynamic-quantized-conv", "warning", message, remedy)


def _fp16(work: list[Work], cost: Costing, known: Known) -> Iterator[Finding]:
    """A CPU that has fp16 kernels shows fp16 inputs and no Cast, and is left alone."""
    casts = [each for each in work if each.label.is_inserted_cast]
    declared = known.model.reading_fp16 if known.model else frozenset()
    widened, is_between_casts = [], False
    for each in work:
        if each.label.is_inserted_cast:
            # The Casts of small weights run first, wherever their readers are.
            if each.input_type == "float" or len(each.shape(0)) > 1:
                is_between_casts = each.input_type == "float16"
        elif each.input_type == "float" and (
            is_between_casts or each.label.name in declared or each.label.name.startswith(FP32_COPY)
        ):
            widened.append(each)
    if cost.share(total(widened) + total(casts)) < _REAL_SHARE:
        return
    message = "The model is in fp16, but the CPU computes in fp32, so fp16 saves no time."
    if cost.share(total(widened)) >= _REAL_SHARE:
        message += f" At least {cost(total(widened))} is spent in fp16 nodes that run in fp32."
    if casts:
        message += (
            f" ONNX Runtime added {counted(len(casts), 'Cast node')} to convert between them, "
            f"at a cost of {cost(total(casts))}."
        )
    convolutions, products = (
        total(each for each in work if each.label.operator in kinds)
        for kinds in (_CONVOLUTIONS, _PRODUCTS)
    )
    is_convolutional = convolutions >= products  # Dynamic quantization converts only products.
    int8 = _STATIC_INT8 if is_convolutional else "`workbench prepare FP32_MODEL --int8 dynamic`"
    remedy = f"On the CPU, use the original fp32 model. To be faster than that, try {int8}."
    yield Finding("fp16-on-cpu", "warning", message, remedy)


def _denormals(work: list[Work], cost: Costing, known: Known) -> Iterator[Finding]:
    """Some CPUs hardly slow down on them, so only a measurement makes them the cause."""
    model, flushed = known.model, known.flushed
    if not model or not model.denormal_weights or known.flushes_denormals:
        return
    spent = total(each for each in work if each.label.name in model.reading_denormals)
    gains = bool(flushed and flushed.ci and flushed.ci[1] < _CLEAR_GAIN)
    if not gains and cost.share(spent) < _REAL_SHARE:
        return
    message = (
        "There are denormal numbers (almost zero, such as 1e-40) in "
        f"{counted(len(model.denormal_weights), 'weight')}, such as "
        f"'{shortened(model.denormal_weights[0], 80)}'. The nodes that read them take "
        f"{cost(spent)}. "
    )
    remedy = (
        f"give `--session-option {FLUSH_DENORMALS}=1`. In your program, set that entry on the "
        "first session that the process creates, and run the model on the thread that created "
        "it. That thread then treats denormals as zero in all code, numpy included."
    )
    if flushed is None:
        message += "Many CPUs are much slower on such numbers, but a trace cannot prove that."
        remedy = f"`workbench profile MODEL` measures it on that machine. If they slow it, {remedy}"
    elif gains:
        message += f"With them treated as zero, a run was {number(1 / flushed.ratio)}× as fast."
        remedy = remedy[0].upper() + remedy[1:]
    else:
        message += "Treating them as zero brought no clear gain on this CPU. It may on another."
        remedy = f"Profile on the machine that will run the model. If they slow it, {remedy}"
    yield Finding("denormal-weights", "warning" if gains else "info", message, remedy)


def _weights_as_inputs(work: list[Work], cost: Costing, known: Known) -> Iterator[Finding]:
    if known.model is None:
        yield from _weights_not_constant(work, cost)
        return
    names = known.model.reading_overridable
    spent = total(each for each in work if each.label.name in names and _gains_if_constant(each))
    if cost.share(spent) >= _REAL_SHARE:
        message = (
            f"The model lists {counted(known.model.overridable_weights, 'weight')} among its "
            "inputs, so ONNX Runtime cannot prepack, reorder or fold them when the session "
            f"starts. The nodes that this affects take {cost(spent)}."
        )
        remedy = f"Unless your program feeds those weights, make them constant with {_REPAIR}."
        yield Finding("weights-as-inputs", "warning", message, remedy)


def _gains_if_constant(node: Work) -> bool:
    if node.label.operator in _CONVOLUTIONS:
        return len(node.shape(0)) == 4  # Only these have a faster layout.
    if node.label.operator in _PRODUCTS:
        return len(node.shape(1)) == 2 and math.prod(node.shape(0)[:-1]) <= _ROWS_THAT_HIDE_PACKING
    return True


def _weights_not_constant(work: list[Work], cost: Costing) -> Iterator[Finding]:
    """From the trace alone: a prepacked weight is not listed, and a constant one is counted."""
    weighted = [each for each in work if each.label.operator in (*_CONVOLUTIONS, *_PRODUCTS)]
    if any(len(each.inputs) < 2 or not each.lacks_constants for each in weighted):
        return
    # What a Cast or a DequantizeLinear reads at that shape is a weight that it computes.
    computed = {each.shape(0) for each in work if each.label.operator.startswith(("Cast", "Deq"))}
    nodes = [each for each in weighted if _gains_if_constant(each)]
    nodes = [each for each in nodes if each.shape(1) not in computed]
    if len(nodes) > 1 and cost.share(total(nodes)) >= _REAL_SHARE:
        message = (
            "No convolution or matrix product has a constant weight, so ONNX Runtime could not "
            f"prepack or reorder any. Those nodes take {cost(total(nodes))}. The model may list "
            "its weights as inputs, or it may compute them or be given them on each run."
        )
        remedy = f"Give `--model` to find out. If weights are listed as inputs, run {_REPAIR}."
        yield Finding("weights-not-constant", "info", message, remedy)
