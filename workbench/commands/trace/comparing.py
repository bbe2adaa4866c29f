"""What changed between two recordings, and which of it is only noise."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from workbench.commands.trace.causes.evidence import Known
from workbench.commands.trace.causes.of_runs import run_causes
from workbench.commands.trace.costing import duration_us
from workbench.commands.trace.difference import Change, ChangeVerdict, Side, TraceDifference
from workbench.commands.trace.findings import file_findings
from workbench.commands.trace.summary import totals
from workbench.errors import WorkbenchError
from workbench.measure.statistics import students_t
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.results.text import number
from workbench.traces.analysis import Analysis
from workbench.worker.arrays import Array

# Fewer runs give no interval: it would be too wide to say anything.
_LEAST_RUNS = 4
# Fewer and longer blocks withstand more drift, and give a wider interval.
_BLOCKS = 8
# Many nodes are judged at once, so an interval at 95% would often single one out by chance.
_CONFIDENCE = 0.99
# A change counts as noise unless it has this ratio, this time and this share of a run. Lower ones
# would find smaller changes, and report more that do not repeat.
_LEAST_RATIO = 1.1
_LEAST_US = 2
_LEAST_SHARE = 0.005
# Times are whole microseconds, so the ratio of a shorter node is mostly rounding.
_MEASURABLE_US = 5
# With fewer nodes, their median ratio does not say how the machine changed.
_NODES_FOR_A_FACTOR = 5
# Two processes differ more than two runs of one do, so a node must stand out by this ratio.
_BEYOND_THE_REST = 1.25
# An operator none of whose nodes changed must stand out by this ratio, or this share of a run.
_LARGE_RATIO = 2
_LARGE_SHARE = 0.2
_MOST_NAMED = 4  # More nodes would make a message hard to read.

_UNREAL = ("noise", "with the rest")
# Hashes, and counters that depend on what else the process has done.
_VOLATILE = re.compile(r"\d{8,}|(?=[a-f]*\d)[0-9a-f]{12,}|(?<=_token_)\d+|(?<=subgraph_)\d+")
# Names that say only where a node is in its graph.
_NUMBERED = re.compile(r"^[A-Za-z]+_\d+$|_token_#")

_Call = tuple[bytes, ...]  # the dimensions of each input, as text


class ComparedTrace(NamedTuple):
    """One side of a comparison."""

    source: str
    analysis: Analysis


@dataclass(frozen=True)
class _Estimate:
    """One quantity in one recording: its mean, and how far off that may be."""

    mean_us: float
    margin_us: float | None  # None with too few runs
    operator: str = ""
    provider: str = ""
    shapes: Collection[bytes] = ()


_ABSENT = _Estimate(mean_us=0, margin_us=0)
_ByName = dict[str, _Estimate]


class _Times(NamedTuple):
    nodes: _ByName
    operators: _ByName
    run: _Estimate


def compare_traces(before: ComparedTrace, after: ComparedTrace) -> TraceDifference:
    """Say which nodes and operators got slower or faster, and what else changed."""
    _check_comparable(before, after)
    old = _times(before.analysis)
    new = _times(after.analysis)
    old_nodes, new_nodes = _told_apart(old.nodes, new.nodes)
    unpacked, has_other_shapes = _shape_changes(old_nodes, new_nodes)
    drift = _Drift(old_nodes, new_nodes, unpacked)

    least_us = max(_LEAST_US, _LEAST_SHARE * old.run.mean_us)
    by_node = _changes(old_nodes, new_nodes, drift.excusing, least_us)
    by_operator = _changes(old.operators, new.operators, drift.excusing, least_us)
    result = TraceDifference(
        environment=current_environment(),
        before=_side(before),
        after=_side(after),
        run=_change("run", old.run, new.run, factor=None, least_us=least_us),
        common_factor=drift.factor,
        nodes=by_node,
        operators=_confirmed(by_operator, by_node, drift.factor, old.run.mean_us),
    )

    findings = []
    if result.run.verdict == "slower":
        findings += _new_causes(before, after, has_unpacked=bool(unpacked))
    for recording in (before, after):
        for finding in file_findings(recording.analysis.events):
            findings.append(_about(recording, finding))
    in_both = old_nodes.keys() & new_nodes.keys()
    moved = {name for name in in_both if old_nodes[name].provider != new_nodes[name].provider}
    findings += _findings(result, moved, unpacked, has_other_shapes)
    return result.with_findings(findings)


def _check_comparable(before: ComparedTrace, after: ComparedTrace) -> None:
    first = before.analysis.events.recorder
    second = after.analysis.events.recorder
    if first != second:
        cause = f"The recordings are of two kinds: {first} and {second}."
        raise WorkbenchError(cause, "Compare like with like.")
    for source, analysis in (before, after):
        if not analysis.nodes:
            raise WorkbenchError(f"{source} holds no node to compare.", "Record a few runs.")


def _side(recording: ComparedTrace) -> Side:
    source, analysis = recording
    runs = len(analysis.runs)
    if not runs and analysis.events.repeats > 1:
        runs = analysis.events.repeats
    return Side(source, runs, totals(analysis))


# The times of one recording


def _times(analysis: Analysis) -> _Times:
    """Return the mean time in a run of each node, of each operator and of the whole."""
    table = analysis.per_run  # runs by nodes
    if len(analysis.runs):
        chosen = analysis.without_slow_runs
        table = table[chosen]
        whole = analysis.run_duration[analysis.sampled][chosen]
        kinds = analysis.kinds[analysis.sampled]
    else:
        whole = table.sum(axis=1)
        kinds = np.zeros(1, int)
    [run] = _measured(whole[:, None], kinds)
    return _Times(_node_times(analysis, table, kinds), _operator_times(analysis, table, kinds), run)


def _node_times(analysis: Analysis, table: Array, kinds: Array) -> _ByName:
    """Return the nodes in the order of running, under names that are the same in each process."""
    groups = analysis.shape_groups
    shapes: list[set[bytes]] = [set() for _ in analysis.nodes]
    for node, shape in zip(groups.node, groups.shape, strict=True):
        shapes[node].add(analysis.events.shapes[shape])
    measured = _measured(table, kinds)
    _, first_calls = np.unique(analysis.node, return_index=True)

    nodes = {}
    seen = Counter[str]()
    for node in np.argsort(first_calls):
        label = analysis.nodes[node]
        name = _VOLATILE.sub("#", label.name)
        if label.detail:
            name += f", {label.detail}"
        seen[name] += 1
        if seen[name] > 1:
            name += f" ({seen[name]})"
        nodes[name] = _Estimate(
            mean_us=measured[node].mean_us,
            margin_us=measured[node].margin_us,
            operator=label.operator,
            provider=label.provider,
            shapes=shapes[node],
        )
    return nodes


def _operator_times(analysis: Analysis, table: Array, kinds: Array) -> _ByName:
    operators, operator_of_node = np.unique(
        [node.operator for node in analysis.nodes], return_inverse=True
    )
    sums = np.zeros((len(operators), len(table)))
    np.add.at(sums, operator_of_node, table.T)
    return dict(zip(operators.tolist(), _measured(sums.T, kinds), strict=True))


def _measured(table: Array, kinds: Array) -> list[_Estimate]:
    """Return the mean and its margin for each column of a table that has a row for each run."""
    means = table.mean(axis=0).tolist()
    runs = len(table)
    if runs < _LEAST_RUNS:
        return [_Estimate(mean, margin_us=None) for mean in means]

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
    return [_Estimate(mean, margin) for mean, margin in zip(means, margins.tolist(), strict=True)]


# Which nodes are the same in both


def _told_apart(old: _ByName, new: _ByName) -> tuple[_ByName, _ByName]:
    """Rename the nodes that have the same name in both recordings, but are not the same.

    Quantizers and optimizers reuse names, and numbered names shift when a graph changes.
    """
    graph_changed = old.keys() != new.keys()

    def is_reused(name: str) -> bool:
        was = old[name]
        now = new[name]
        if was.provider != now.provider:  # Each provider has its own fused operators.
            return False
        if _VOLATILE.sub("#", was.operator) != _VOLATILE.sub("#", now.operator):
            return True
        if not graph_changed or not _NUMBERED.search(name):
            return False
        _, has_other_shapes = _shape_changes({name: was}, {name: now})
        return has_other_shapes

    reused = set(filter(is_reused, old.keys() & new.keys()))
    return _marked(old, reused, "before"), _marked(new, reused, "after")


def _marked(nodes: _ByName, names: set[str], mark: str) -> _ByName:
    renamed = {}
    for name, series in nodes.items():
        if name in names:
            name = f"{name} ({mark})"
        renamed[name] = series
    return renamed


def _shape_changes(old: _ByName, new: _ByName) -> tuple[set[str], bool]:
    """Return the nodes that have extra inputs in one recording, and whether other shapes differ.

    ONNX Runtime lists no weight that it has prepacked.
    """
    unpacked = set()
    has_other_shapes = False
    for name in old.keys() & new.keys():
        was = _calls(old[name])
        now = _calls(new[name])
        if not was or not now or was == now:
            continue
        fewer, more = sorted((was, now), key=_input_count)
        if _input_count(fewer) < _input_count(more) and _differ_by_weights(fewer, more):
            unpacked.add(name)
        else:
            has_other_shapes = True
    return unpacked, has_other_shapes


def _calls(node: _Estimate) -> set[_Call]:
    """Return the input shapes that a node was called with, where any were recorded."""
    return set(filter(None, map(_dimensions, node.shapes)))


@functools.lru_cache(maxsize=4096)
def _dimensions(text: bytes) -> _Call:
    return tuple(re.findall(rb":\[([^]]*)]", re.sub(rb"\s", b"", text)))


def _input_count(calls: set[_Call]) -> int:
    return len(min(calls))


def _differ_by_weights(fewer: set[_Call], more: set[_Call]) -> bool:
    """Say whether the calls are equal, but for inputs whose shape never changes."""
    constant = frozenset.intersection(*map(frozenset, more))

    def varying(call: _Call) -> _Call:
        return tuple(shape for shape in call if shape not in constant)

    def is_part_of_another(call: _Call) -> bool:
        return any(set(call) <= set(full) for full in more)

    if set(map(varying, fewer)) != set(map(varying, more)):
        return False
    return all(map(is_part_of_another, fewer))


# The verdicts


class _Drift:
    """How the nodes changed together, as they do on a slower or busier machine."""

    def __init__(self, old: _ByName, new: _ByName, unpacked: set[str]) -> None:
        ratios: dict[str, list[float]] = {}  # by operator
        all_ratios = []
        for name, was in old.items():
            if name in new and min(was.mean_us, new[name].mean_us) >= _MEASURABLE_US:
                ratio = new[name].mean_us / was.mean_us
                ratios.setdefault(was.operator, []).append(ratio)
                all_ratios.append(ratio)
        self.factor: float | None = None  # by which the typical node changed
        if len(all_ratios) >= _NODES_FOR_A_FACTOR:
            self.factor = median(all_ratios)
        self._by_operator = {operator: median(ratios[operator]) for operator in ratios}
        # The nodes and operators that have a known reason to change.
        self._explained = unpacked | {old[name].operator for name in unpacked}

    def excusing(self, name: str, operator: str) -> float | None:
        """Return the factor by which a node or an operator may change without standing out."""
        if self.factor is None or name in self._explained:
            return None
        # An operator that most nodes have must not be its own excuse.
        others = [ratio for other, ratio in self._by_operator.items() if other != operator]
        of_others = median(others or [self.factor])
        return median([1, self.factor, of_others])  # as far as both moved


def _changes(
    old: _ByName, new: _ByName, excusing: Callable[[str, str], float | None], least_us: float
) -> tuple[Change, ...]:
    changes = []
    for name, series in (old | new).items():
        factor = excusing(name, series.operator or name)
        changes.append(_change(name, old.get(name), new.get(name), factor, least_us))
    return _ranked(changes)


def _ranked(changes: Iterable[Change]) -> tuple[Change, ...]:
    """Put real changes first, and the largest first within each group."""
    return tuple(
        sorted(changes, key=lambda change: (change.verdict in _UNREAL, -abs(change.change_us)))
    )


def _change(
    name: str,
    before: _Estimate | None,
    after: _Estimate | None,
    factor: float | None,
    least_us: float,
) -> Change:
    old = before or _ABSENT
    new = after or _ABSENT
    margin = None
    interval = None
    if old.margin_us is not None and new.margin_us is not None:
        margin = float(np.hypot(old.margin_us, new.margin_us))
        difference = new.mean_us - old.mean_us
        interval = (difference - margin, difference + margin)
    verdict: ChangeVerdict
    if before is None:
        verdict = "added"
    elif after is None:
        verdict = "removed"
    else:
        verdict = _verdict(old.mean_us, new.mean_us, margin, factor, least_us)
    providers = dict.fromkeys(filter(None, (old.provider, new.provider)))
    return Change(
        name=name,
        operator=new.operator or old.operator,
        providers=" → ".join(providers),
        before_us=old.mean_us,
        after_us=new.mean_us,
        ci_us=interval,
        verdict=verdict,
    )


def _verdict(
    old_us: float, new_us: float, margin_us: float | None, factor: float | None, least_us: float
) -> ChangeVerdict:
    low, high = sorted((old_us, new_us))
    if high < _LEAST_RATIO * low or high - low < max(least_us, margin_us or 0):
        return "noise"
    if margin_us is None:
        return "unproven"
    if factor is None:
        return "slower" if new_us > old_us else "faster"
    # The factor excuses only a change in its own direction.
    if new_us > old_us:
        expected = old_us * max(factor, 1)
        if new_us - expected > margin_us and new_us >= _BEYOND_THE_REST * expected:
            return "slower"
    else:
        expected = old_us * min(factor, 1)
        if expected - new_us > margin_us and expected >= _BEYOND_THE_REST * new_us:
            return "faster"
    return "with the rest"


def _confirmed(
    operators: Sequence[Change], nodes: Sequence[Change], factor: float | None, run_us: float
) -> tuple[Change, ...]:
    """Take back the verdict on an operator that changed little, if none of its nodes did.

    Between processes, cheap operators drift together by more than the typical node does.
    """
    with_changed_nodes = {node.operator for node in nodes if node.verdict not in _UNREAL}
    confirmed = []
    for change in operators:
        if change.verdict in ("slower", "faster") and change.name not in with_changed_nodes:
            low, high = sorted((change.before_us * (factor or 1), change.after_us))
            if high < _LARGE_RATIO * low and abs(change.change_us) < _LARGE_SHARE * run_us:
                change = replace(change, verdict="with the rest")
        confirmed.append(change)
    return _ranked(confirmed)


# The findings


def _about(recording: ComparedTrace, finding: Finding) -> Finding:
    message = f"{recording.source}: {finding.message}"
    return replace(finding, message=message, subject=recording.source)


def _new_causes(before: ComparedTrace, after: ComparedTrace, has_unpacked: bool) -> list[Finding]:
    """Return the known causes of a slow run that only the later recording has."""
    old = {cause.id for cause in run_causes(before.analysis, Known())}
    if has_unpacked:
        old.add("weights-not-constant")  # `weights-not-prepacked` says that already.
    causes = run_causes(after.analysis, Known())
    return [_about(after, cause) for cause in causes if cause.id not in old]


def _listed(changes: Sequence[Change]) -> str:
    words = []
    for change in changes[:_MOST_NAMED]:
        sign = "+" if change.change_us > 0 else ""
        words.append(f"'{change.name}' {sign}{duration_us(change.change_us)}")
    return ", ".join(words)


def _listed_data(changes: Sequence[Change]) -> dict[str, Any]:
    return {"change_us": {change.name: change.change_us for change in changes[:_MOST_NAMED]}}


def _findings(
    result: TraceDifference, moved: set[str], unpacked: set[str], has_other_shapes: bool
) -> Iterator[Finding]:
    if changes := result.slower:
        message = f"These nodes got slower by more than the noise: {_listed(changes)}."
        remedy = "Compare their shapes and providers."
        data = _listed_data(changes)
        yield Finding(
            "nodes-slower", "warning", message, remedy, subject=changes[0].name, data=data
        )

    if changes := [node for node in result.nodes if node.name in moved]:
        message = f"Nodes changed provider ({changes[0].providers}): {_listed(changes)}."
        remedy = "`workbench select` says why."
        data = _listed_data(changes) | {"providers": changes[0].providers}
        yield Finding("nodes-moved", "warning", message, remedy, subject=changes[0].name, data=data)

    in_one = [node for node in result.nodes if node.verdict in ("added", "removed")]
    if in_one:
        message = f"{len(in_one):,} of the nodes are in only one recording: {_listed(in_one)}."
        remedy = "Fusion renames nodes, so compare the table of operators instead."
        data = _listed_data(in_one) | {"nodes": len(in_one)}
        yield Finding("graph-changed", "info", message, remedy, data=data)

    factor = result.common_factor
    if factor and max(factor, 1 / factor) >= _LEAST_RATIO and not unpacked:
        message = (
            f"The typical node takes {number(factor)}× as long as before. Likely causes are "
            "different inputs, thread counts or hardware, or a busy machine."
        )
        remedy = "Use `workbench select`, which times both models under the same conditions."
        yield Finding("all-nodes-moved", "info", message, remedy, data={"ratio": factor})

    if changes := [node for node in result.nodes if node.name in unpacked]:
        message = (
            f"In one recording these nodes have extra inputs, most likely weights that ONNX "
            f"Runtime did not prepack: {_listed(changes)}."
        )
        remedy = "Keep weights out of the graph's inputs, and leave prepacking on."
        data = _listed_data(changes)
        yield Finding(
            "weights-not-prepacked", "warning", message, remedy, subject=changes[0].name, data=data
        )

    if has_other_shapes and not in_one:
        message = "The nodes ran with different input shapes in the two recordings."
        yield Finding("shapes-differ", "warning", message, "Record both with the same inputs.")

    if result.run.ci_us is None:
        message = "A recording has too few separate runs to show its noise."
        yield Finding("noise-unknown", "warning", message, "Record ten runs or more of each.")
