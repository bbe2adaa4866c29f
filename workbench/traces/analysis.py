"""From the event table to runs, self times and timelines."""

from collections.abc import Sequence

import numpy as np

from workbench.results.base import current_environment
from workbench.traces.events import Events, Kind, Label
from workbench.traces.intervals import covered, enclosing, nesting
from workbench.traces.result import Microseconds, Node, Run, Span, Timeline, Totals, Trace
from workbench.worker.arrays import Array

MOST_SPANS = 3000
_STILL_WARMING = 1.5


def _us(value: float) -> Microseconds:
    return int(value) if float(value).is_integer() else round(float(value), 3)


def count_warm_up(durations: Sequence[float] | Array) -> int:
    """The first run of several, and those after it that are still well above the later pace."""
    if len(durations) < 2:
        return 0
    half = len(durations) // 2
    limit = _STILL_WARMING * np.median(durations[half:])
    return next((place for place in range(1, half) if durations[place] <= limit), half)


class Analysis:
    def __init__(self, events: Events) -> None:
        self.events = events
        runs = events.rows_of(Kind.RUN)
        self.runs = runs[np.argsort(events.start[runs], kind="stable")]
        self.warm_up = count_warm_up(events.duration[self.runs])
        # The arrays below have one entry per node event.
        rows = events.rows_of(Kind.NODE)
        self.label, self.start = events.label[rows], events.start[rows]
        self.duration, self.thread = events.duration[rows], events.thread[rows]
        self.self_time, self.depth = nesting(self.start, self.duration, self.thread)
        self.run = self._run_of(rows)
        self.is_memcpy = np.array([each.is_memcpy for each in events.labels])[self.label]

    def _run_of(self, rows: Array) -> Array:
        events, runs = self.events, self.runs
        ends = events.start[runs] + events.duration[runs]
        start, thread = events.start[rows], events.thread[rows]
        return enclosing(start, thread, events.start[runs], ends, events.thread[runs])

    def trace(self, source: str) -> Trace:
        nodes, place_of = self._nodes()
        durations = self.events.duration[self.runs]
        by_pace = self.warm_up + np.argsort(durations[self.warm_up :], kind="stable")
        typical = int(by_pace[(len(by_pace) - 1) // 2]) if len(by_pace) else None
        loading: dict[str, Microseconds] = {}
        for row in self.events.rows_of(Kind.LOADING):
            name = self.events.labels[self.events.label[row]].name
            loading[name] = loading.get(name, 0) + _us(self.events.duration[row])
        return Trace(
            environment=current_environment(),
            source=source,
            events=self.events.recorded,
            runs=len(self.runs),
            warm_up_runs=self.warm_up,
            totals=Totals(
                run_us=_us(durations.sum()),
                node_events=len(self.label),
                node_self_us=_us(self.self_time.sum()),
                memcpy_events=int(self.is_memcpy.sum()),
                memcpy_us=_us(self.self_time[self.is_memcpy].sum()),
            ),
            loading_us=loading,
            run_times=self._run_times(),
            nodes=nodes,
            typical_timeline=None if typical is None else self._timeline(typical, place_of),
            first_timeline=None if typical is None else self._timeline(0, place_of),
        )

    def _run_times(self) -> tuple[Run, ...]:
        events, count = self.events, len(self.runs)
        whole, copies = events.duration[self.runs], self.is_memcpy
        busy = np.minimum(covered(self.start, self.duration, self.run, count), whole)
        copying = covered(self.start[copies], self.duration[copies], self.run[copies], count)
        copying = np.minimum(copying, busy)
        rows = events.rows_of(Kind.EXECUTOR)
        executing = covered(events.start[rows], events.duration[rows], self._run_of(rows), count)
        executing = np.clip(executing, busy, whole)
        parts = busy - copying, copying, executing - busy, whole - executing
        table = np.column_stack([events.start[self.runs], whole, *parts])
        return tuple(Run(*map(_us, row)) for row in table.tolist())

    def _nodes(self) -> tuple[tuple[Node, ...], dict[Label, int]]:
        labels = self.events.labels
        warming = (self.run >= 0) & (self.run < self.warm_up)
        # Nodes of a run that never finished would swell the time per run.
        steady = self.run >= self.warm_up if len(self.runs) else ~warming
        sums = np.column_stack(
            [
                np.bincount(self.label[steady], minlength=len(labels)),
                np.bincount(self.label[steady], self.self_time[steady], len(labels)),
                np.bincount(self.label[warming], self.self_time[warming], len(labels)),
            ]
        )
        merged: dict[Label, Array] = {}
        for number in np.unique(self.label):
            merged[labels[number]] = merged.get(labels[number], 0) + sums[number]
        ranked = sorted(merged, key=lambda label: -merged[label][1])
        nodes = tuple(
            Node(label.name, label.operator, label.provider, int(events), _us(own), _us(warm))
            for label in ranked
            for events, own, warm in [merged[label]]
        )
        return nodes, {label: place for place, label in enumerate(ranked)}

    def _timeline(self, run: int, place_of: dict[Label, int]) -> Timeline:
        rows = np.flatnonzero(self.run == run)
        kept = np.sort(rows[np.argsort(-self.duration[rows], kind="stable")[:MOST_SPANS]])
        origin = self.events.start[self.runs[run]]
        spans = tuple(
            Span(
                node=place_of[self.events.labels[self.label[row]]],
                start_us=_us(self.start[row] - origin),
                duration_us=_us(self.duration[row]),
                depth=int(self.depth[row]),
                thread=int(self.thread[row]),
            )
            for row in kept
        )
        return Timeline(run, spans, len(rows) - len(kept))
