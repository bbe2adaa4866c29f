"""One side of a comparison of traces: the time of each node, and how far off that may be."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from workbench.commands.trace.causes.evidence import Known
from workbench.commands.trace.causes.of_runs import run_causes
from workbench.commands.trace.difference import Side
from workbench.commands.trace.findings import file_findings
from workbench.commands.trace.result import CAUTIONS, Trace
from workbench.commands.trace.summary import totals
from workbench.measure.statistics import students_t
from workbench.results.records import Finding
from workbench.results.text import dimensions as dimensions_text
from workbench.traces.analysis import Analysis
from workbench.traces.events import typed_shapes
from workbench.traces.records import NodeTime
from workbench.worker.arrays import Array

# Fewer runs give no interval: it would be too wide to say anything.
_LEAST_RUNS = 4
# Fewer and longer blocks withstand more drift, and give a wider interval.
_BLOCKS = 8
# Many nodes are judged at once, so an interval at 95% would often single one out by chance.
_CONFIDENCE = 0.99
_SIGMAS_FROM_5TH_TO_95TH = 3.29  # of a normal distribution
# Hashes, and counters that depend on what else the process has done.
VOLATILE = re.compile(r"\d{8,}|(?=[a-f]*\d)[0-9a-f]{12,}|(?<=_token_)\d+|(?<=subgraph_)\d+")

Call = tuple[str, ...]  # the dimensions of each input, as text


@dataclass(frozen=True)
class Estimate:
    """One quantity in one recording: its mean, and how far off that may be."""

    mean_us: float
    margin_us: float | None  # None with too few runs
    name: str = ""  # as the trace has it
    operator: str = ""
    provider: str = ""
    calls: Collection[Call] = ()  # the input shapes of a node, where any were recorded


ByName = dict[str, Estimate]


class ComparedTrace(NamedTuple):
    """All that a comparison needs of a recording."""

    side: Side
    recorder: str
    nodes: ByName  # in the order of running, under names that are the same in each process
    operators: ByName
    run: Estimate
    causes: list[Finding]  # of slow runs
    cautions: list[Finding]  # about the file


def of_recording(source: str, analysis: Analysis) -> ComparedTrace:
    """Return a raw trace's side, in which slow runs count as usual ones."""
    table = analysis.per_run  # runs by nodes
    runs = len(analysis.runs)
    mean_us = None
    if runs:
        chosen = analysis.without_slow_runs
        table = table[chosen]
        whole = analysis.run_duration[analysis.sampled][chosen]
        kinds = analysis.kinds[analysis.sampled]
        mean_us = float(analysis.run_duration[analysis.warm_up :].mean())
    else:
        whole = table.sum(axis=1)
        kinds = np.zeros(1, int)
        if analysis.events.repeats > 1:
            runs = analysis.events.repeats
    [run] = _measured(whole[:, None], kinds)
    return ComparedTrace(
        side=Side(source, runs, totals(analysis), mean_us),
        recorder=analysis.events.recorder,
        nodes=_node_times(analysis, table, kinds),
        operators=_operator_times(analysis, table, kinds),
        run=run,
        causes=list(run_causes(analysis, Known())),
        cautions=list(file_findings(analysis.events)),
    )


def of_result(source: str, trace: Trace) -> ComparedTrace:
    """Return a result's side. Its times are those of its own tables."""
    nodes = [_from_spread(node, trace) for node in _in_running_order(trace)]
    operators = {}
    for operator in dict.fromkeys(node.operator for node in nodes):
        operators[operator] = _added([node for node in nodes if node.operator == operator])

    run = _added(nodes)
    if trace.steady_runs:
        durations = np.array([[run.duration_us] for run in trace.steady_runs], float)
        [run] = _measured(durations, np.zeros(len(durations), int))
    warnings = [finding for finding in trace.findings if finding.severity != "info"]
    return ComparedTrace(
        side=Side(source, trace.runs, trace.totals),
        recorder=trace.recorder,
        nodes=_by_stable_name(nodes),
        operators=operators,
        run=run,
        causes=[finding for finding in warnings if "time_us" in finding.data],
        cautions=[finding for finding in trace.findings if finding.id in CAUTIONS],
    )


def _in_running_order(trace: Trace) -> list[NodeTime]:
    starts: dict[str, float] = {}
    timeline = trace.typical_timeline or trace.overview
    for lane in timeline.lanes:
        for span in lane.spans:
            starts.setdefault(span.name, span.start_us)
    return sorted(trace.nodes, key=lambda node: (starts.get(node.name, np.inf), node.name))


def _from_spread(node: NodeTime, trace: Trace) -> Estimate:
    """A result keeps three percentiles of each node, and not its single runs."""
    mean_us = node.self_us / trace.steady_count
    margin_us = None
    runs = len(trace.steady_runs)
    if runs >= _LEAST_RUNS and node.spread_us:
        low, middle, high = node.spread_us
        blocks = min(_BLOCKS, runs)
        error = (high - low) / _SIGMAS_FROM_5TH_TO_95TH / np.sqrt(blocks)
        # A few slow runs move the mean and not the median, and that much of it is noise too.
        margin_us = float(students_t(blocks, _CONFIDENCE) * error + abs(mean_us - middle))
    call = tuple(text.partition(" ")[2] for text in node.inputs.split(", "))
    calls = {call} if node.inputs else set()
    return Estimate(mean_us, margin_us, node.name, node.operator, node.provider, calls)


def _added(parts: list[Estimate]) -> Estimate:
    """Nodes share their noise, so their margins add up too."""
    margins = [part.margin_us for part in parts if part.margin_us is not None]
    margin_us = sum(margins) if len(margins) == len(parts) else None
    return Estimate(sum(part.mean_us for part in parts), margin_us)


def _by_stable_name(nodes: Iterable[Estimate]) -> ByName:
    by_name = {}
    seen = Counter[str]()
    for node in nodes:
        name = VOLATILE.sub("#", node.name)
        seen[name] += 1
        if seen[name] > 1:
            name += f" ({seen[name]})"
        by_name[name] = node
    return by_name


def _node_times(analysis: Analysis, table: Array, kinds: Array) -> ByName:
    groups = analysis.shape_groups
    dimensions = [_dimensions(text) for text in analysis.events.shapes]
    calls: list[set[Call]] = [set() for _ in analysis.nodes]
    for node, shape in zip(groups.node, groups.shape, strict=True):
        if dimensions[shape]:
            calls[node].add(dimensions[shape])
    measured = _measured(table, kinds)
    _, first_calls = np.unique(analysis.node, return_index=True)

    nodes = []
    for node in np.argsort(first_calls):
        label = analysis.nodes[node]
        nodes.append(
            Estimate(
                mean_us=measured[node].mean_us,
                margin_us=measured[node].margin_us,
                name=label.title,
                operator=label.operator,
                provider=label.provider,
                calls=calls[node],
            )
        )
    return _by_stable_name(nodes)


def _dimensions(text: bytes) -> Call:
    return tuple(dimensions_text(shape) for _, shape in typed_shapes(text))


def _operator_times(analysis: Analysis, table: Array, kinds: Array) -> ByName:
    operators, operator_of_node = np.unique(
        [node.operator for node in analysis.nodes], return_inverse=True
    )
    sums = np.zeros((len(operators), len(table)))
    np.add.at(sums, operator_of_node, table.T)
    return dict(zip(operators.tolist(), _measured(sums.T, kinds), strict=True))


def _measured(table: Array, kinds: Array) -> list[Estimate]:
    """Return the mean and its margin for each column of a table that has a row for each run."""
    means = table.mean(axis=0).tolist()
    runs = len(table)
    if runs < _LEAST_RUNS:
        return [Estimate(mean, margin_us=None) for mean in means]

    # What the input shapes explain is no noise, so take off the mean of each kind of run.
    _, kind, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), table.shape[1]))
    np.add.at(sums, kind, table)
    noise = table - (sums / counts[:, None])[kind]

    # Neighbouring runs share their noise, so the unit is a block of them.
    blocks = [block.mean(axis=0) for block in np.array_split(noise, min(_BLOCKS, runs))]
    error = np.std(blocks, axis=0, ddof=1) / np.sqrt(len(blocks))
    # A few blocks can agree by chance, better than independent runs would.
    error = np.maximum(error, noise.std(axis=0) / np.sqrt(runs))
    margins = students_t(len(blocks), confidence=_CONFIDENCE) * error
    return [Estimate(mean, margin) for mean, margin in zip(means, margins.tolist(), strict=True)]
