"""What changed between two recordings, and which of it is only noise."""

import functools
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
from msgspec.structs import replace

from workbench.commands.trace.causes.evidence import Known
from workbench.commands.trace.causes.of_runs import run_causes
from workbench.commands.trace.difference import Change, ChangeVerdict, Side, TraceDifference
from workbench.commands.trace.findings import file_findings
from workbench.commands.trace.summary import totals
from workbench.errors import WorkbenchError
from workbench.measure.statistics import students_t
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.results.text import duration, number
from workbench.traces.analysis import Analysis
from workbench.worker.arrays import Array

_LEAST_RUNS, _BLOCKS = 4, 8
_LEAST_RATIO, _LEAST_US, _LEAST_SHARE = 1.1, 2, 0.005
_BEYOND_THE_REST, _NODES_FOR_A_FACTOR, _MEASURABLE_US = 1.25, 5, 5
_LARGE_SHARE = 0.2
_UNREAL = ("noise", "with the rest")
# Hashes, and counters that depend on what else the process has done.
_VOLATILE = re.compile(r"\d{8,}|(?=[a-f]*\d)[0-9a-f]{12,}|(?<=_token_)\d+|(?<=subgraph_)\d+")

_NUMBERED = re.compile(r"^[A-Za-z]+_\d+$|_token_#")


@dataclass(frozen=True)
class _Series:
    """One quantity in one recording: its mean, and how far off that may be."""

    us: float
    reach: float | None
    operator: str = ""
    provider: str = ""
    shapes: Collection[bytes] = ()


def compare_traces(analyses: Sequence[Analysis], sources: Sequence[str]) -> TraceDifference:
    if len({each.events.recorder for each in analyses}) > 1:
        kinds = " and ".join(each.events.recorder for each in analyses)
        raise WorkbenchError(
            f"The recordings are of two kinds: {kinds}.", "Compare like with like."
        )
    for source in (s for s, each in zip(sources, analyses, strict=True) if not each.nodes):
        raise WorkbenchError(f"{source} holds no node to compare.", "Record a few runs.")
    nodes, operators, runs = zip(*map(_series, analyses), strict=True)
    nodes = _told_apart(*nodes)
    ratios: dict[str, list[float]] = {}  # by operator
    for name, old in nodes[0].items():
        if name in nodes[1] and min(old.us, nodes[1][name].us) >= _MEASURABLE_US:
            ratios.setdefault(old.operator, []).append(nodes[1][name].us / old.us)
    every = [ratio for own in ratios.values() for ratio in own]
    factor = float(np.median(every)) if len(every) >= _NODES_FOR_A_FACTOR else None
    unpacked, has_other_shapes = _shape_changes(*nodes)

    by_operator = {key: float(np.median(own)) for key, own in ratios.items()}
    unpacked_operators = {nodes[0][name].operator for name in unpacked}

    def of_the_rest(name: str, operator: str) -> float | None:
        """An operator that most nodes have must not be its own excuse."""
        if factor is None or name in unpacked or name in unpacked_operators:
            return None
        others = [ratio for key, ratio in by_operator.items() if key != operator]
        return median([1, factor, median(others or [factor])])  # as far as both moved

    least_us = max(_LEAST_US, _LEAST_SHARE * runs[0].us)
    before, after = map(_side, sources, analyses)
    by_node = _changes(nodes, of_the_rest, least_us)
    result = TraceDifference(
        environment=current_environment(),
        before=before,
        after=after,
        run=_change("run", runs[0], runs[1], None, least_us),
        common_factor=factor,
        nodes=by_node,
        operators=_confirmed(
            _changes(operators, of_the_rest, least_us), by_node, factor, runs[0].us
        ),
    )
    moved = {n for n in nodes[0].keys() & nodes[1] if nodes[0][n].provider != nodes[1][n].provider}
    damage = [
        replace(finding, message=f"{source}: {finding.message}")
        for source, each in zip(sources, analyses, strict=True)
        for finding in file_findings(each.events)
    ]
    found = [*damage, *_findings(result, moved, unpacked, has_other_shapes)]
    if result.run.verdict == "slower":
        found[:0] = _new_causes(analyses, sources[1], bool(unpacked))
    return result.with_findings(found)


def _new_causes(analyses: Sequence[Analysis], source: str, has_unpacked: bool) -> list[Finding]:
    before, after = (list(run_causes(each, Known())) for each in analyses)
    said = {each.id for each in before} | ({"weights-not-constant"} if has_unpacked else set())
    return [replace(f, message=f"{source}: {f.message}") for f in after if f.id not in said]


def _told_apart(
    old: dict[str, _Series], new: dict[str, _Series]
) -> tuple[dict[str, _Series], dict[str, _Series]]:
    """Quantizers and optimizers reuse names, and numbered names shift when a graph changes."""

    def is_another(name: str) -> bool:
        was, now = old[name], new[name]
        if was.provider != now.provider:  # Each provider has its own fused operators.
            return False
        if _VOLATILE.sub("#", was.operator) != _VOLATILE.sub("#", now.operator):
            return True
        is_numbered = old.keys() != new.keys() and _NUMBERED.search(name)
        return bool(is_numbered) and _shape_changes({name: was}, {name: now})[1]

    reused = set(filter(is_another, old.keys() & new.keys()))
    before, after = (
        {f"{name} ({when})" if name in reused else name: each for name, each in side.items()}
        for when, side in (("before", old), ("after", new))
    )
    return before, after


def _side(source: str, analysis: Analysis) -> Side:
    repeats = analysis.events.repeats
    return Side(source, len(analysis.runs) or (repeats if repeats > 1 else 0), totals(analysis))


def _series(analysis: Analysis) -> tuple[dict[str, _Series], dict[str, _Series], _Series]:
    table, seen, kinds = analysis.per_run, Counter[str](), np.zeros(1, int)
    whole = table.sum(axis=1)
    if len(analysis.runs):
        chosen, kinds = analysis.without_slow_runs, analysis.kinds[analysis.sampled]
        table, whole = table[chosen], analysis.run_duration[analysis.sampled][chosen]
    shapes: list[set[bytes]] = [set() for _ in analysis.nodes]
    for node, shape in zip(*analysis.shape_groups[:2], strict=True):
        shapes[node].add(analysis.events.shapes[shape])
    measured, nodes = _measured(table, kinds), {}
    for place in np.argsort(np.unique(analysis.node, return_index=True)[1]):  # in order of running
        label = analysis.nodes[place]
        name = _VOLATILE.sub("#", label.name) + (f", {label.detail}" if label.detail else "")
        seen[name] += 1
        name += f" ({seen[name]})" if seen[name] > 1 else ""
        us, reach = measured[place]
        nodes[name] = _Series(us, reach, label.operator, label.provider, shapes[place])
    names, group = np.unique([each.operator for each in analysis.nodes], return_inverse=True)
    summed = np.zeros((len(names), len(table)))
    np.add.at(summed, group, table.T)
    by_operator = zip(names, _measured(summed.T, kinds), strict=True)
    operators = {str(name): _Series(*pair) for name, pair in by_operator}
    return nodes, operators, _Series(*_measured(whole[:, None], kinds)[0])


def _measured(table: Array, kinds: Array) -> list[tuple[float, float | None]]:
    """Neighbouring runs share their noise, so the unit is a block of them."""
    means = table.mean(axis=0).tolist()
    if len(table) < _LEAST_RUNS:
        return [(each, None) for each in means]
    _, kind, counts = np.unique(kinds, return_inverse=True, return_counts=True)
    sums = np.zeros((len(counts), table.shape[1]))
    np.add.at(sums, kind, table)
    noise = table - (sums / counts[:, None])[kind]  # What the shapes explain is none.
    blocks = [each.mean(axis=0) for each in np.array_split(noise, min(_BLOCKS, len(table)))]
    error = np.std(blocks, axis=0, ddof=1) / np.sqrt(len(blocks))
    # A few blocks can agree by chance, better than independent runs would.
    error = np.maximum(error, noise.std(axis=0) / np.sqrt(len(table)))
    reach = students_t(len(blocks), confidence=0.99) * error
    return list(zip(means, reach.tolist(), strict=True))


def _shape_changes(old: dict[str, _Series], new: dict[str, _Series]) -> tuple[set[str], bool]:
    """The nodes that have extra inputs in one recording, and whether any shapes differ.

    ONNX Runtime lists no weight that it has prepacked.
    """
    unpacked, differ = set(), False
    for name in old.keys() & new.keys():
        was, now = ({*map(_dimensions, side[name].shapes)} - {()} for side in (old, new))
        if was and now and was != now:
            fewer, more = sorted((was, now), key=lambda calls: len(min(calls)))
            if len(min(fewer)) < len(min(more)) and _without_weights(fewer, more):
                unpacked.add(name)
            else:
                differ = True
    return unpacked, differ


def _without_weights(fewer: set[tuple[bytes, ...]], more: set[tuple[bytes, ...]]) -> bool:
    """Whether the calls are equal, but for inputs whose shape never changes."""
    constant = frozenset.intersection(*map(frozenset, more))
    few, many = ({tuple(s for s in call if s not in constant) for call in c} for c in (fewer, more))
    return few == many and all(any({*call} <= {*full} for full in more) for call in fewer)


@functools.lru_cache(maxsize=4096)
def _dimensions(text: bytes) -> tuple[bytes, ...]:
    return tuple(re.findall(rb":\[([^]]*)]", re.sub(rb"\s", b"", text)))


def _changes(
    sides: Sequence[dict[str, _Series]],
    of_the_rest: Callable[[str, str], float | None],
    least_us: float,
) -> tuple[Change, ...]:
    old, new = sides
    return _ranked(
        _change(n, old.get(n), new.get(n), of_the_rest(n, each.operator or n), least_us)
        for n, each in (old | new).items()
    )


def _ranked(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(sorted(changes, key=lambda each: (each.verdict in _UNREAL, -abs(each.change_us))))


def _confirmed(
    operators: Sequence[Change], nodes: Sequence[Change], factor: float | None, run_us: float
) -> tuple[Change, ...]:
    """Between processes, cheap operators drift together by more than the typical node does."""
    changed = {each.operator for each in nodes if each.verdict not in _UNREAL}

    def is_doubtful(each: Change) -> bool:
        low, high = sorted((each.before_us * (factor or 1), each.after_us))
        is_small = high < 2 * low and abs(each.change_us) < _LARGE_SHARE * run_us
        return each.verdict in ("slower", "faster") and each.name not in changed and is_small

    return _ranked(replace(c, verdict="with the rest") if is_doubtful(c) else c for c in operators)


def _change(
    name: str, before: _Series | None, after: _Series | None, factor: float | None, least_us: float
) -> Change:
    old, new = before or _Series(0, 0), after or _Series(0, 0)
    difference = new.us - old.us
    reach = (
        None if old.reach is None or new.reach is None else float(np.hypot(old.reach, new.reach))
    )
    low, high = sorted((old.us, new.us))
    verdict: ChangeVerdict = "slower" if difference > 0 else "faster"
    if before is None or after is None:
        verdict = "added" if after else "removed"
    elif high < _LEAST_RATIO * low or high - low < max(least_us, reach or 0):
        verdict = "noise"
    elif reach is None:
        verdict = "unproven"
    elif factor is not None:
        # Two processes differ more than two runs of one do, so a node must stand out.
        expected = old.us * (max(factor, 1) if difference > 0 else min(factor, 1))
        beyond = abs(new.us - expected) > reach and (new.us > expected) == (difference > 0)
        if not beyond or max(new.us, expected) < _BEYOND_THE_REST * min(new.us, expected):
            verdict = "with the rest"
    return Change(
        name=name,
        operator=new.operator or old.operator,
        providers=" → ".join(dict.fromkeys(filter(None, (old.provider, new.provider)))),
        before_us=old.us,
        after_us=new.us,
        ci_us=None if reach is None else (difference - reach, difference + reach),
        verdict=verdict,
    )


def _findings(
    result: TraceDifference, moved: set[str], unpacked: set[str], has_other_shapes: bool
) -> Iterator[Finding]:
    def listed(changes: Sequence[Change]) -> str:
        return ", ".join(
            f"'{c.name}' {'+' if c.change_us > 0 else ''}{duration(c.change_us / 1000)}"
            for c in changes[:4]
        )

    if result.slower:
        message = f"These nodes got slower by more than the noise: {listed(result.slower)}."
        yield Finding("nodes-slower", "warning", message, "Compare their shapes and providers.")
    if changes := [each for each in result.nodes if each.name in moved]:
        message = f"Nodes changed provider ({changes[0].providers}): {listed(changes)}."
        yield Finding("nodes-moved", "warning", message, "`workbench select` says why.")
    if others := [each for each in result.nodes if each.verdict in ("added", "removed")]:
        message = f"{len(others):,} of the nodes are in only one recording: {listed(others)}."
        remedy = "Fusion renames nodes, so compare the table of operators instead."
        yield Finding("graph-changed", "info", message, remedy)
    factor = result.common_factor
    if factor and max(factor, 1 / factor) >= _LEAST_RATIO and not unpacked:
        message = (
            f"The typical node takes {number(factor)}× as long as before. Likely causes are "
            "different inputs, thread counts or hardware, or a busy machine."
        )
        remedy = "Use `workbench select`, which times both models under the same conditions."
        yield Finding("all-nodes-moved", "info", message, remedy)
    if changes := [each for each in result.nodes if each.name in unpacked]:
        message = (
            f"In one recording these nodes have extra inputs, most likely weights that ONNX "
            f"Runtime did not prepack: {listed(changes)}."
        )
        remedy = "Keep weights out of the graph's inputs, and leave prepacking on."
        yield Finding("weights-not-prepacked", "warning", message, remedy)
    if has_other_shapes and not others:
        message = "The nodes ran with different input shapes in the two recordings."
        yield Finding("shapes-differ", "warning", message, "Record both with the same inputs.")
    if result.run.ci_us is None:
        message = "A recording has too few separate runs to show its noise."
        yield Finding("noise-unknown", "warning", message, "Record ten runs or more of each.")
