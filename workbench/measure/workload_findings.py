"""What the inputs and the CPU's outputs for them leave unproven."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.errors import ProviderError
from workbench.measure.agreement import has_nan
from workbench.measure.inner_tensors import measure_ranges
from workbench.measure.process import Process
from workbench.measure.reference import Reference
from workbench.models.guesses import GUESSES
from workbench.models.workload import Workload
from workbench.results.base import InputCounts
from workbench.results.records import Finding

_LARGEST_LOOKED_INTO = 10**9
_REAL_INPUTS = "Give real inputs with `--inputs FILE.npz`."


def fp16_findings(
    work: Workload, reference: Reference, launch_cpu: Callable[[], Process]
) -> list[Finding]:
    graph, remedy = work.graph, "Convert the fp32 model with `workbench prepare --fp16`."
    if "float16" not in {*graph.parameters, *(port.type_name for port in graph.inputs)}:
        return []
    if not graph.is_ort_format and work.record.file_bytes < _LARGEST_LOOKED_INTO:
        with contextlib.suppress(ProviderError), launch_cpu() as process:
            return measure_ranges(process, graph, reference.judged_sets).findings("error", remedy)
    message = "The CPU provider computes fp16 in fp32, so its run cannot show an overflow."
    return [Finding("fp16-unchecked", "warning", message, remedy)]


def input_findings(work: Workload, reference: Reference, counts: InputCounts) -> Iterator[Finding]:
    checked, supplied = counts["inputs_checked"], counts["inputs_supplied"]
    if checked < supplied:
        message = (
            f"{checked:,} of the {supplied:,} input sets were checked. They were chosen to cover "
            "the different shapes."
        )
        yield Finding("inputs-sampled", "warning", message, "Check the rest in another run.")
    if work.generated and replace(work.guess, rearranges=True) != GUESSES[0]:
        made = "; ".join(f"{put.name}: {put.values}" for put in work.generated[:4])
        message = (
            f"The model rejected the first generated inputs, and accepted a later guess ({made})."
        )
        yield Finding("inputs-guessed-again", "info", message, _REAL_INPUTS)
    pairs = zip(reference.sets, reference.outputs, strict=True)
    if any(has_nan(outputs) for each, outputs in pairs if not each.is_probe):
        message = (
            "On these inputs, the CPU's own outputs contain NaN, so matching outputs prove little."
        )
        yield Finding("reference-has-nan", "warning", message, _REAL_INPUTS)
    if random := sorted(reference.random):
        message = f"These outputs change from run to run and were not compared: {random}."
        remedy = "Export the model in eval mode, unless it is meant to be random."
        yield Finding("random-outputs", "warning", message, remedy)
