"""Findings that need the order of events: islands, round trips, new shapes and missed fusions."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from workbench.commands.trace.findings import Costing
from workbench.eps import describe_provider
from workbench.results.records import Finding
from workbench.results.text import counted, duration
from workbench.traces.analysis import Analysis
from workbench.traces.events import CONTROL_FLOW, Label

_MOST_IN_SEQUENCE = 50_000
_RETUNED, _LEAST_RETUNING_US = 3, 50
_WORTH_NAMING = 0.02
_FUSIBLE = {
    "layer norm": r"ReduceMean Sub (Cast )?(Pow|Mul) ReduceMean Add Sqrt Div (Mul )?(Add )?",
    "GELU": r"(Div|Mul) Erf Add Mul (Mul )?|Pow Mul Add Mul Tanh Add (Mul )?(Mul )?",
    "batch normalization after a convolution": r"(?<=Conv )BatchNormalization ",
    "an activation after a convolution": r"(?<=Conv )(Relu|Clip) ",
    "attention": r"(Fused)?MatMul ((Div|Mul|Add|Where) ){0,3}Softmax ((Transpose|Cast) )?MatMul ",
}


def pattern_findings(analysis: Analysis, cost: Costing) -> Iterator[Finding]:
    if not analysis.on_host or analysis.typical_run is None:
        return
    rows = np.flatnonzero(analysis.run == analysis.typical_run)[:_MOST_IN_SEQUENCE]
    # The order is one run's, and the times are means, as the whole that they are a share of is.
    means = analysis.by_node(analysis.steady) / analysis.steady_count
    calls = np.bincount(analysis.node[analysis.run == analysis.typical_run])
    sequence = [(analysis.nodes[n], means[n] / calls[n]) for n in analysis.node[rows]]
    yield from _islands(sequence, cost)
    yield from _round_trips(sequence, cost)
    yield from _missed_fusions(sequence, cost)
    yield from _retuning(analysis, cost)


def _islands(sequence: list[tuple[Label, float]], cost: Costing) -> Iterator[Finding]:
    # Control flow is the host's business, wherever its body runs.
    work = [p for p in sequence if not p[0].is_memcpy and p[0].operator not in CONTROL_FLOW]
    others = sorted({label.provider for label, _ in work} - {"cpu"})
    on_cpu = [(label, time) for label, time in work if label.provider == "cpu"]
    if others and on_cpu:
        islands = sum(name == "cpu" for name, _ in itertools.groupby(p[0].provider for p in work))
        operators = Counter(label.operator for label, _ in on_cpu)
        spent = sum(time for _, time in on_cpu)
        message = (
            f"Some nodes run on the CPU instead of {' and '.join(others)}, in "
            f"{counted(islands, 'group')}: "
            f"{', '.join(f'{n} {name}' for name, n in operators.most_common(5))}. "
            f"That takes {cost(spent)}."
        )
        remedy = "`workbench select` says why. Fixed input shapes often remove such nodes."
        yield Finding("cpu-islands", cost.severity(spent), message, remedy)


def _round_trips(sequence: list[tuple[Label, float]], cost: Costing) -> Iterator[Finding]:
    copies = [(label.operator, time) for label, time in sequence if label.is_memcpy]
    if not copies:
        return
    trips = sum(
        (first, second) == ("MemcpyToHost", "MemcpyFromHost")
        for (first, _), (second, _) in itertools.pairwise(copies)
    )
    spent = sum(time for _, time in copies)
    message = f"Data is copied between host and device by {counted(len(copies), 'Memcpy node')}"
    message += f", with {counted(trips, 'round trip')}" if trips else ""
    message += f". That takes {cost(spent)}, including the wait for the device."
    remedy = "The copies are for nodes that run on the CPU. `workbench select` lists those."
    name = "memcpy-round-trips" if trips else "memcpy-nodes"
    yield Finding(name, cost.severity(spent), message, remedy)


def _missed_fusions(sequence: list[tuple[Label, float]], cost: Costing) -> Iterator[Finding]:
    """A trace has no edges, so operators that run one after another count as connected."""
    work = [pair for pair in sequence if not pair[0].is_memcpy]
    words = [re.sub(r"\s", "", label.operator) + " " for label, _ in work]
    starts = np.cumsum([0, *map(len, words)])
    times = np.cumsum([0, *(time for _, time in work)])
    text, found = "".join(words), []
    for name, pattern in _FUSIBLE.items():
        spans = [match.span() for match in re.finditer(rf"\b(?:{pattern})", text)]
        places = np.searchsorted(starts, spans).reshape(-1, 2)
        spent = float((times[places[:, 1]] - times[places[:, 0]]).sum())
        if len(spans) and cost.share(spent) >= _WORTH_NAMING:
            found.append(f"{name} in {counted(len(spans), 'place')}, {cost(spent)}")
    if found:
        message = f"These run as several nodes, and could be fused into one: {'; '.join(found)}."
        remedy = (
            "Keep graph optimization on; for a transformer, try `workbench prepare --fuse`. "
            "Fusing saves only a part of that time."
        )
        yield Finding("missed-fusions", "info", message, remedy)


def _retuning(analysis: Analysis, cost: Costing) -> Iterator[Finding]:
    """A node's first call at a shape, against its later calls at that very shape."""
    node, _, first, member = analysis.shape_groups
    calls, totals = np.bincount(member), np.bincount(member, analysis.self_time)
    opening = analysis.self_time[first]
    later = (totals - opening) / np.maximum(calls - 1, 1)
    is_new = (analysis.run[first] > 0) & (np.bincount(node)[node] > 1)
    slow = is_new & (calls > 1) & (opening > _RETUNED * later + _LEAST_RETUNING_US)
    runs, excess = np.unique(analysis.run[first[slow]]), (opening - later) * slow
    if len(runs) and cost.share(excess.sum() / len(runs)) > 0.5:
        worst = analysis.nodes[node[excess.argmax()]]
        message = (
            f"{counted(len(runs), 'run')} with new input shapes took "
            f"{duration(excess.sum() / len(runs) / 1000)} longer on average, mostly in "
            f"'{worst.name}'. Later runs with the same shapes were fast."
        )
        remedy = "Pad inputs to a few sizes, and run each once at start-up."
        if describe_provider(worst.provider).uses_cuda:
            remedy += " On CUDA, `cudnn_conv_algo_search=HEURISTIC` shortens the search."
        yield Finding("retuning-on-new-shapes", "warning", message, remedy)
