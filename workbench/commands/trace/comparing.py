"""What changed between two recordings, and which of it is only noise."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from statistics import median
from typing import Any

import numpy as np
from msgspec.structs import replace

from workbench.commands.trace.costing import duration_us
from workbench.commands.trace.difference import Change, ChangeVerdict, TraceDifference
from workbench.commands.trace.sides import VOLATILE, ByName, Call, ComparedTrace, Estimate
from workbench.errors import WorkbenchError
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.results.text import number

# A change counts only if it has this ratio, this time and this share of a run. Lower ones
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

_UNREAL = ("noise", "small", "with the rest")
# Names that say only where a node is in its graph.
_NUMBERED = re.compile(r"^[A-Za-z]+_\d+$|_token_#")
_ABSENT = Estimate(mean_us=0, margin_us=0)


def compare_traces(before: ComparedTrace, after: ComparedTrace) -> TraceDifference:
    """Say which nodes and operators got slower or faster, and what else changed."""
    _check_comparable(before, after)
    old_nodes, new_nodes = _told_apart(before.nodes, after.nodes)
    unpacked, has_other_shapes = _shape_changes(old_nodes, new_nodes)
    drift = _Drift(old_nodes, new_nodes, unpacked)

    least_us = max(_LEAST_US, _LEAST_SHARE * before.run.mean_us)
    by_node = _changes(old_nodes, new_nodes, drift.excusing, least_us)
    by_operator = _changes(before.operators, after.operators, drift.excusing, least_us)
    result = TraceDifference(
        environment=current_environment(),
        before=before.side,
        after=after.side,
        run=_change("run", before.run, after.run, factor=None, least_us=least_us),
        common_factor=drift.factor,
        nodes=by_node,
        operators=_confirmed(by_operator, by_node, drift.factor, before.run.mean_us),
    )

    findings = []
    if result.run.verdict == "slower":
        findings += _new_causes(before, after, has_unpacked=bool(unpacked))
    for recording in (before, after):
        findings += [_about(recording, finding) for finding in recording.cautions]
    in_both = old_nodes.keys() & new_nodes.keys()
    moved = [key for key in in_both if old_nodes[key].provider != new_nodes[key].provider]
    findings += _findings(
        result,
        moved={new_nodes[key].name for key in moved},
        unpacked={new_nodes[key].name for key in unpacked},
        has_other_shapes=has_other_shapes,
    )
    return result.with_findings(findings)


def _check_comparable(before: ComparedTrace, after: ComparedTrace) -> None:
    if before.recorder != after.recorder:
        cause = f"The recordings are of two kinds: {before.recorder} and {after.recorder}."
        raise WorkbenchError(cause, "Compare like with like.")
    for recording in (before, after):
        if not recording.nodes:
            cause = f"{recording.side.source} holds no node to compare."
            raise WorkbenchError(cause, "Record a few runs.")


# Which nodes are the same in both


def _told_apart(old: ByName, new: ByName) -> tuple[ByName, ByName]:
    """Rename the nodes that have the same name in both recordings, but are not the same.

    Quantizers and optimizers reuse names, and numbered names shift when a graph changes.
    """
    graph_changed = old.keys() != new.keys()

    def is_reused(name: str) -> bool:
        was = old[name]
        now = new[name]
        if was.provider != now.provider:  # Each provider has its own fused operators.
            return False
        if VOLATILE.sub("#", was.operator) != VOLATILE.sub("#", now.operator):
            return True
        if not graph_changed or not _NUMBERED.search(name):
            return False
        _, has_other_shapes = _shape_changes({name: was}, {name: now})
        return has_other_shapes

    reused = set(filter(is_reused, old.keys() & new.keys()))
    return _marked(old, reused, "before"), _marked(new, reused, "after")


def _marked(nodes: ByName, names: set[str], mark: str) -> ByName:
    renamed = {}
    for name, series in nodes.items():
        if name in names:
            name = f"{name} ({mark})"
        renamed[name] = series
    return renamed


def _shape_changes(old: ByName, new: ByName) -> tuple[set[str], bool]:
    """Return the nodes that have extra inputs in one recording, and whether other shapes differ.

    ONNX Runtime lists no weight that it has prepacked.
    """
    unpacked = set()
    has_other_shapes = False
    for name in old.keys() & new.keys():
        was = old[name].calls
        now = new[name].calls
        if not was or not now or was == now:
            continue
        fewer, more = sorted((was, now), key=_input_count)
        if _input_count(fewer) < _input_count(more) and _differ_by_weights(fewer, more):
            unpacked.add(name)
        else:
            has_other_shapes = True
    return unpacked, has_other_shapes


def _input_count(calls: Collection[Call]) -> int:
    return len(min(calls))


def _differ_by_weights(fewer: Collection[Call], more: Collection[Call]) -> bool:
    """Say whether the calls are equal, but for inputs whose shape never changes."""
    constant = frozenset.intersection(*map(frozenset, more))

    def varying(call: Call) -> Call:
        return tuple(shape for shape in call if shape not in constant)

    def is_part_of_another(call: Call) -> bool:
        return any(set(call) <= set(full) for full in more)

    if set(map(varying, fewer)) != set(map(varying, more)):
        return False
    return all(map(is_part_of_another, fewer))


# The verdicts


class _Drift:
    """How the nodes changed together, as they do on a slower or busier machine."""

    def __init__(self, old: ByName, new: ByName, unpacked: set[str]) -> None:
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
    old: ByName, new: ByName, excusing: Callable[[str, str], float | None], least_us: float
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
    before: Estimate | None,
    after: Estimate | None,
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
        name=new.name or old.name or name,  # as the viewer has it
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
    if high - low < max(_LEAST_US, margin_us or 0) or high < _LEAST_RATIO * low:
        return "noise"
    if high - low < least_us:
        return "small"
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
    message = f"{recording.side.source}: {finding.message}"
    return replace(finding, message=message, subject=recording.side.source)


def _new_causes(before: ComparedTrace, after: ComparedTrace, has_unpacked: bool) -> list[Finding]:
    """Return the known causes of a slow run that only the later recording has."""
    old = {cause.id for cause in before.causes}
    if has_unpacked:
        old.add("weights-not-constant")  # `weights-not-prepacked` says that already.
    return [_about(after, cause) for cause in after.causes if cause.id not in old]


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
