"""From the event table to runs and self times: what every view of a recording starts from."""

import functools
from collections.abc import Sequence

import numpy as np

from workbench.analysis.traces.events import Events, Kind, Label
from workbench.analysis.traces.intervals import covered, enclosing, nesting
from workbench.worker.arrays import Array

_STILL_WARMING = 1.5
_MOST_CELLS = 4_000_000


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
        self.on_host = events.recorder == "ort"  # Other recorders time the device itself.
        self.runs = self._by_start(events.rows_of(Kind.RUN))
        self.run_duration = events.duration[self.runs]
        self.warm_up = count_warm_up(self.run_duration) if self.on_host else 0
        # The arrays below have one entry per event of work, in order of their start.
        work = [Kind.NODE] if self.on_host else [Kind.NODE, Kind.COPY]
        self.rows = rows = self._by_start(events.rows_of(*work))
        self.start, self.duration = events.start[rows], events.duration[rows]
        self.self_time, self.depth = self.duration, np.zeros(len(rows), np.int32)
        if self.on_host:
            self.self_time, self.depth = nesting(self.start, self.duration, events.thread[rows])
        self.run = self.run_of(rows)
        self.steady = self.is_steady(self.run)
        present = np.bincount(events.label[rows], minlength=len(events.labels)) > 0
        self.nodes: list[Label] = [events.labels[each] for each in np.flatnonzero(present)]
        self.node: Array = (np.cumsum(present) - 1)[events.label[rows]]  # index into `nodes`
        self.is_memcpy = np.array([each.is_memcpy for each in self.nodes], bool)[self.node]

    def _by_start(self, rows: Array) -> Array:
        return rows[np.argsort(self.events.start[rows], kind="stable")]

    @property
    def steady_count(self) -> int:
        """What sums are divided by, to be per run."""
        return max(len(self.runs) - self.warm_up, 1)

    def run_of(self, rows: Array) -> Array:
        events, runs = self.events, self.runs
        ends = events.start[runs] + self.run_duration
        start, thread = events.start[rows], events.thread[rows]
        return enclosing(start, thread, events.start[runs], ends, events.thread[runs])

    def is_steady(self, run: Array) -> Array:
        # Nodes of a run that never finished would swell the time per run.
        return run >= self.warm_up if len(self.runs) else np.ones(len(run), bool)

    def after_warm_up(self, rows: Array) -> Array:
        """For the device's events, which may outlast the run that launched them."""
        if not self.warm_up:
            return rows
        later: Array = self.events.start[rows] >= self.events.start[self.runs[self.warm_up]]
        return np.compress(later, rows)

    def by_node(self, chosen: Array) -> Array:
        return np.bincount(self.node[chosen], self.self_time[chosen], len(self.nodes))

    @functools.cached_property
    def typical_run(self) -> int | None:
        by_pace = self.warm_up + np.argsort(self.run_duration[self.warm_up :], kind="stable")
        return int(by_pace[(len(by_pace) - 1) // 2]) if len(by_pace) else None

    @functools.cached_property
    def parts(self) -> Array:
        """For each run: nodes, Memcpy nodes, gaps in the executor, and time outside it."""
        events, count = self.events, len(self.runs)
        whole, copies = self.run_duration, self.is_memcpy
        busy = np.minimum(covered(self.start, self.duration, self.run, count), whole)
        copying = covered(self.start[copies], self.duration[copies], self.run[copies], count)
        copying = np.minimum(copying, busy)
        rows = events.rows_of(Kind.EXECUTOR)
        executing = covered(events.start[rows], events.duration[rows], self.run_of(rows), count)
        executing = np.clip(executing, busy, whole)
        return np.column_stack([busy - copying, copying, executing - busy, whole - executing])

    @functools.cached_property
    def per_run(self) -> Array:
        """Self time by run after warm-up and by node. Of very many runs, an even sample."""
        if not len(self.runs):
            return self.by_node(self.steady)[None]
        width = max(len(self.nodes), 1)
        stride = -(-self.steady_count // max(_MOST_CELLS // width, 1))
        place, skipped = np.divmod(self.run - self.warm_up, stride)
        chosen, height = self.steady & (skipped == 0), -(-self.steady_count // stride)
        cells = place[chosen] * width + self.node[chosen]
        table = np.bincount(cells, self.self_time[chosen], height * width).reshape(height, width)
        return table[:, : len(self.nodes)]

    @functools.cached_property
    def shape_groups(self) -> tuple[Array, Array, Array, Array]:
        """Each pair of node and shapes: its node, shape and first event; each event's pair."""
        count = len(self.events.shapes)
        pairs = self.node * count + self.events.shape[self.rows]
        found, first, member = np.unique(pairs, return_index=True, return_inverse=True)
        return found // count, found % count, first, member
