"""What changed between two recordings, and which of it is only noise."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from workbench.analysis.traces.analysis import Analysis
from workbench.commands.trace.difference import Change, ChangeVerdict, Side, TraceDifference
from workbench.commands.trace.findings import file_findings
from workbench.commands.trace.summary import totals
from workbench.errors import WorkbenchError
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.results.text import duration, number
from workbench.worker.arrays import Array

_LEAST_RUNS, _BLOCKS = 4, 8
_T_99 = {4: 5.84, 5: 4.60, 6: 4.03, 7: 3.71, 8: 3.50}  # Student's t, by the number of blocks
_LEAST_RATIO, _LEAST_US, _LEAST_SHARE = 1.1, 2, 0.005
_BEYOND_THE_REST, _NODES_FOR_A_FACTOR, _MEASURABLE_US = 1.25, 5, 5
_UNREAL = ("noise", "with the rest")
# Hashes, and counters that depend on what else the process has done.
_VOLATILE = re.compile(r"\d{8,}|(?=[a-f]*\d)[0-9a-f]{12,}|(?<=_token_)\d+|(?<=subgraph_)\d+")


@dataclass(frozen=True)
class _Series:
    """One quantity in one recording: its median, and how far off that may be."""

    median: float
    reach: float | None
    operator: str = ""
    provider: str = ""


def compare_traces(analyses: Sequence[Analysis], sources: Sequence[str]) -> TraceDifference:
    if len({each.events.recorder for each in analyses}) > 1:
        kinds = " and ".join(each.events.recorder for each in analyses)
        raise WorkbenchError(
            f"The recordings are of two kinds: {kinds}.", "Compare like with like."
        )
    for source in (s for s, each in zip(sources, analyses, strict=True) if not each.nodes):
        raise WorkbenchError(f"{source} holds no node to compare.", "Record a few runs.")
    nodes, operators, runs = zip(*map(_series, analyses), strict=True)
    ratios = [
        nodes[1][name].median / before.median
        for name, before in nodes[0].items()
        if name in nodes[1] and min(before.median, nodes[1][name].median) >= _MEASURABLE_US
    ]
    factor = float(np.median(ratios)) if len(ratios) >= _NODES_FOR_A_FACTOR else None
    least_us = max(_LEAST_US, _LEAST_SHARE * runs[0].median)
    before, after = map(_side, sources, analyses)
    by_node = _changes(nodes, factor, least_us)
    result = TraceDifference(
        environment=current_environment(),
        before=before,
        after=after,
        run=_change("run", runs[0], runs[1], None, least_us),
        common_factor=factor,
        nodes=by_node,
        operators=_confirmed(_changes(operators, factor, least_us), by_node, factor),
    )
    moved = {n for n in nodes[0].keys() & nodes[1] if nodes[0][n].provider != nodes[1][n].provider}
    damage = [
        replace(finding, message=f"{source}: {finding.message}")
        for source, each in zip(sources, analyses, strict=True)
        for finding in file_findings(each.events)
    ]
    return result.with_findings([*damage, *_findings(result, analyses, moved)])


def _side(source: str, analysis: Analysis) -> Side:
    repeats = analysis.events.repeats
    return Side(source, len(analysis.runs) or (repeats if repeats > 1 else 0), totals(analysis))


def _series(analysis: Analysis) -> tuple[dict[str, _Series], dict[str, _Series], _Series]:
    table, seen = analysis.per_run, Counter[str]()
    measured, nodes = _measured(table), {}
    for place in np.argsort(np.unique(analysis.node, return_index=True)[1]):  # in order of running
        label = analysis.nodes[place]
        name = _VOLATILE.sub("#", label.name) + (f", {label.detail}" if label.detail else "")
        seen[name] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        median, reach = measured[place]
        nodes[name] = _Series(median, reach, label.operator, label.provider)
    names, group = np.unique([each.operator for each in analysis.nodes], return_inverse=True)
    summed = np.zeros((len(names), len(table)))
    np.add.at(summed, group, table.T)
    operators = {str(n): _Series(*pair) for n, pair in zip(names, _measured(summed.T), strict=True)}
    whole = analysis.run_duration[analysis.warm_up :] if len(analysis.runs) else table.sum(axis=1)
    return nodes, operators, _Series(*_measured(whole[:, None])[0])


def _measured(table: Array) -> list[tuple[float, float | None]]:
    """Neighbouring runs share their noise, so the unit is a block of them."""
    medians = np.median(table, axis=0).tolist()
    if len(table) < _LEAST_RUNS:
        return [(each, None) for each in medians]
    blocks = [np.median(each, axis=0) for each in np.array_split(table, min(_BLOCKS, len(table)))]
    reach = _T_99[len(blocks)] * np.std(blocks, axis=0, ddof=1) / np.sqrt(len(blocks))
    return list(zip(medians, reach.tolist(), strict=True))


def _changes(
    sides: Sequence[dict[str, _Series]], factor: float | None, least_us: float
) -> tuple[Change, ...]:
    old, new = sides
    return _ranked(_change(n, old.get(n), new.get(n), factor, least_us) for n in old | new)


def _ranked(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(sorted(changes, key=lambda each: (each.verdict in _UNREAL, -abs(each.change_us))))


def _confirmed(
    operators: Sequence[Change], nodes: Sequence[Change], factor: float | None
) -> tuple[Change, ...]:
    """Between processes, cheap operators drift together by more than the typical node does."""
    changed = {each.operator for each in nodes if each.verdict not in _UNREAL}

    def is_doubtful(each: Change) -> bool:
        low, high = sorted((each.before_us * (factor or 1), each.after_us))
        return each.verdict in ("slower", "faster") and each.name not in changed and high < 2 * low

    return _ranked(replace(c, verdict="with the rest") if is_doubtful(c) else c for c in operators)


def _change(
    name: str, before: _Series | None, after: _Series | None, factor: float | None, least_us: float
) -> Change:
    old, new = before or _Series(0, 0), after or _Series(0, 0)
    difference = new.median - old.median
    reach = (
        None if old.reach is None or new.reach is None else float(np.hypot(old.reach, new.reach))
    )
    low, high = sorted((old.median, new.median))
    verdict: ChangeVerdict = "slower" if difference > 0 else "faster"
    if before is None or after is None:
        verdict = "added" if after else "removed"
    elif high < _LEAST_RATIO * low or high - low < max(least_us, reach or 0):
        verdict = "noise"
    elif reach is None:
        verdict = "unproven"
    elif factor is not None:
        # Two processes differ more than two runs of one do, so a node must stand out.
        expected = old.median * (max(factor, 1) if difference > 0 else min(factor, 1))
        beyond = abs(new.median - expected) > reach and (new.median > expected) == (difference > 0)
        if not beyond or max(new.median, expected) < _BEYOND_THE_REST * min(new.median, expected):
            verdict = "with the rest"
    return Change(
        name=name,
        operator=new.operator or old.operator,
        providers=" → ".join(dict.fromkeys(filter(None, (old.provider, new.provider)))),
        before_us=old.median,
        after_us=new.median,
        ci_us=None if reach is None else (difference - reach, difference + reach),
        verdict=verdict,
    )


def _findings(
    result: TraceDifference, analyses: Sequence[Analysis], moved: set[str]
) -> Iterator[Finding]:
    def listed(changes: Sequence[Change]) -> str:
        return ", ".join(
            f"'{c.name}' {'+' if c.change_us > 0 else ''}{duration(c.change_us / 1000)}"
            for c in changes[:4]
        )

    if result.slower:
        message = f"Slower, beyond the noise: {listed(result.slower)}."
        yield Finding("nodes-slower", "warning", message, "Compare their shapes and providers.")
    if changes := [each for each in result.nodes if each.name in moved]:
        message = f"Nodes changed provider ({changes[0].providers}): {listed(changes)}."
        yield Finding("nodes-moved", "warning", message, "`workbench select` says why.")
    if others := [each for each in result.nodes if each.verdict in ("added", "removed")]:
        message = f"{len(others):,} of the nodes are in only one recording: {listed(others)}."
        remedy = "Fusion renames nodes, so go by the table of operators."
        yield Finding("graph-changed", "info", message, remedy)
    if (factor := result.common_factor) and max(factor, 1 / factor) >= _LEAST_RATIO:
        message = (
            f"The typical node takes {number(factor)}× its earlier time. Other inputs, threads or "
            "hardware do that, and so does a busy machine."
        )
        remedy = "Two recordings cannot tell those apart; `workbench select` times side by side."
        yield Finding("all-nodes-moved", "info", message, remedy)
    shapes = [{re.sub(rb"\s", b"", text) for text in each.events.shapes} for each in analyses]
    if shapes[0] != shapes[1] and not others:
        message = "The nodes ran at other shapes in the two recordings."
        yield Finding("shapes-differ", "warning", message, "Record both with the same inputs.")
    if result.run.ci_us is None:
        message = "A recording has too few separate runs to show its noise."
        yield Finding("noise-unknown", "warning", message, "Record ten runs or more of each.")
