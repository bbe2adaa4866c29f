"""Findings that need the order of events: islands, round trips, new shapes and missed fusions."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.commands.trace.costing import Costing, duration_us
from workbench.eps import describe_provider
from workbench.results.records import Finding
from workbench.results.text import counted
from workbench.traces.analysis import Analysis
from workbench.traces.events import CONTROL_FLOW, Label

# The calls of one run are looked at in Python, so a long Loop is cut short to bound the time.
_MOST_IN_SEQUENCE = 50_000
_MOST_OPERATORS_NAMED = 5  # More would make the message hard to read.
# A first call at a shape was tuned if it takes this many times a later one, and this much more
# besides. The second keeps the noise of very short nodes out.
_RETUNED = 3
_LEAST_RETUNING_US = 50
# Retuning is reported if it adds more than this share to a run. Less is hardly worth padding for.
_MUCH_RETUNING = 0.5
# Fusing saves only a part of the nodes' time, so below this share of a run it is not reported.
_WORTH_FUSING = 0.03
# Patterns over the operators of a run, each of which is followed by a space.
_FUSIBLE = {
    "layer norm": r"ReduceMean Sub (Cast )?(Pow|Mul) ReduceMean Add Sqrt Div (Mul )?(Add )?",
    "GELU": r"(Div|Mul) Erf Add Mul (Mul )?|Pow Mul Add Mul Tanh Add (Mul )?(Mul )?",
    "batch normalization after a convolution": r"(?<=Conv )BatchNormalization ",
    "an activation after a convolution": r"(?<=Conv )(Relu|Clip) ",
    "attention": r"(Fused)?MatMul ((Div|Mul|Add|Where) ){0,3}Softmax ((Transpose|Cast) )?MatMul ",
}


class _Call(NamedTuple):
    node: Label
    time_us: float


def pattern_findings(analysis: Analysis, cost: Costing) -> Iterator[Finding]:
    """Yield what the order of the nodes shows, in a trace of ONNX Runtime that has runs."""
    if not analysis.on_host or analysis.typical_run is None:
        return
    calls = _typical_calls(analysis)
    yield from _islands(calls, cost)
    yield from _round_trips(calls, cost)
    yield from _missed_fusions(calls, cost)
    yield from _retuning(analysis, cost)


def _typical_calls(analysis: Analysis) -> list[_Call]:
    """Return the calls of the typical run in order.

    Their times are means over all runs, as the whole that they are a share of is.
    """
    sequence = analysis.node[analysis.run == analysis.typical_run]
    per_run = analysis.by_node(analysis.steady) / analysis.steady_count
    counts = np.bincount(sequence)
    calls = []
    for number in sequence[:_MOST_IN_SEQUENCE]:
        calls.append(_Call(analysis.nodes[number], per_run[number] / counts[number]))
    return calls


def _islands(calls: list[_Call], cost: Costing) -> Iterator[Finding]:
    # Control flow is the host's business, wherever its body runs.
    work = [
        call for call in calls if not call.node.is_memcpy and call.node.operator not in CONTROL_FLOW
    ]
    providers = [call.node.provider for call in work]
    others = sorted(set(providers) - {"cpu"})
    on_cpu = [call for call in work if call.node.provider == "cpu"]
    if not others or not on_cpu:
        return
    islands = sum(provider == "cpu" for provider, _ in itertools.groupby(providers))
    operators = Counter(call.node.operator for call in on_cpu).most_common(_MOST_OPERATORS_NAMED)
    listed = ", ".join(f"{count} {operator}" for operator, count in operators)
    spent = sum(call.time_us for call in on_cpu)
    subject = " and ".join(others)
    message = (
        f"Some nodes run on the CPU instead of {subject}, in {counted(islands, 'group')}: "
        f"{listed}. That takes {cost.text(spent)}."
    )
    remedy = "`workbench select` says why. Fixed input shapes often remove such nodes."
    data = {**cost.data(spent), "groups": islands, "operators": dict(operators)}
    yield Finding("cpu-islands", cost.severity(spent), message, remedy, subject=subject, data=data)


def _round_trips(calls: list[_Call], cost: Costing) -> Iterator[Finding]:
    copies = [call for call in calls if call.node.is_memcpy]
    if not copies:
        return
    pairs = list(itertools.pairwise(call.node.operator for call in copies))
    trips = pairs.count(("MemcpyToHost", "MemcpyFromHost"))
    spent = sum(call.time_us for call in copies)
    identifier = "memcpy-nodes"
    message = f"Data is copied between host and device by {counted(len(copies), 'Memcpy node')}"
    if trips:
        identifier = "memcpy-round-trips"
        message += f", with {counted(trips, 'round trip')}"
    message += f". That takes {cost.text(spent)}, including the wait for the device."
    remedy = "The copies are for nodes that run on the CPU. `workbench select` lists those."
    data = cost.data(spent) | {"nodes": len(copies), "round_trips": trips}
    yield Finding(identifier, cost.severity(spent), message, remedy, data=data)


def _missed_fusions(calls: list[_Call], cost: Costing) -> Iterator[Finding]:
    """Look for known chains. A trace has no edges, so consecutive nodes count as connected."""
    work = [call for call in calls if not call.node.is_memcpy]
    words = [re.sub(r"\s", "", call.node.operator) + " " for call in work]
    text = "".join(words)
    # For each call, where its word starts, and the time of all calls before it.
    word_starts = np.cumsum([0, *map(len, words)])
    time_before = np.cumsum([0, *(call.time_us for call in work)])

    clauses = []
    fusions = {}
    for name, pattern in _FUSIBLE.items():
        spans = [match.span() for match in re.finditer(rf"\b(?:{pattern})", text)]
        if not spans:
            continue
        first_calls, end_calls = np.searchsorted(word_starts, spans).T
        spent = float((time_before[end_calls] - time_before[first_calls]).sum())
        if cost.share(spent) >= _WORTH_FUSING:
            clauses.append(f"{name} in {counted(len(spans), 'place')}, {cost.text(spent)}")
            fusions[name] = cost.data(spent) | {"places": len(spans)}
    if clauses:
        message = f"These run as several nodes, and could be fused into one: {'; '.join(clauses)}."
        remedy = (
            "Keep graph optimization on; for a transformer, try `workbench prepare --fuse`. "
            "Fusing saves only a part of that time."
        )
        yield Finding("missed-fusions", "info", message, remedy, data={"fusions": fusions})


def _retuning(analysis: Analysis, cost: Costing) -> Iterator[Finding]:
    """Hold a node's first call at a shape against its later calls at that very shape."""
    # Each of these arrays has an entry for each node at each of its shapes.
    groups = analysis.shape_groups
    calls = np.bincount(groups.member)
    total_time = np.bincount(groups.member, weights=analysis.self_time)
    first_time = analysis.self_time[groups.first]
    later_time = (total_time - first_time) / np.maximum(calls - 1, 1)
    has_other_shapes = np.bincount(groups.node)[groups.node] > 1
    is_new = (analysis.run[groups.first] > 0) & has_other_shapes
    is_retuned = is_new & (calls > 1) & (first_time > _RETUNED * later_time + _LEAST_RETUNING_US)
    excess = (first_time - later_time) * is_retuned

    runs = len(np.unique(analysis.run[groups.first[is_retuned]]))
    if not runs:
        return
    mean_excess = excess.sum() / runs
    if cost.share(mean_excess) <= _MUCH_RETUNING:
        return
    worst = analysis.nodes[groups.node[excess.argmax()]]
    message = (
        f"{counted(runs, 'run')} with new input shapes took {duration_us(mean_excess)} longer on "
        f"average, mostly in '{worst.name}'. Later runs with the same shapes were fast."
    )
    remedy = "Pad inputs to a few sizes, and run each once at start-up."
    if describe_provider(worst.provider).uses_cuda:
        remedy += " On CUDA, `cudnn_conv_algo_search=HEURISTIC` shortens the search."
    data = {"runs": runs, "extra_us": mean_excess}
    yield Finding(
        "retuning-on-new-shapes", "warning", message, remedy, subject=worst.name, data=data
    )
