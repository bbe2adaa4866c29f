"""From the event table to runs and self times: what every view of a recording starts from.

`np.bincount(groups, weights=values)` is used throughout: it sums values by group without a sort.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from workbench.traces.events import Events, Kind, Label
from workbench.traces.intervals import covered, enclosing, nesting
from workbench.worker.arrays import Array

# A run is slow if it takes this many times the median at its shapes. A lower ratio would report
# more runs that are only noise.
SLOW = 1.2
# An early run that takes this many times the later pace is still warming up. A lower ratio would
# leave more ordinary runs out of the tables.
_STILL_WARMING = 1.5
# With fewer runs at some shapes, their median could itself be a slow run.
_LEAST_OF_A_KIND = 3
# The table of runs by nodes takes 8 bytes a cell. Beyond this size, the runs are sampled.
_MOST_CELLS = 4_000_000

# Columns of `Analysis.parts`.
GAPS = 2
UNEXPLAINED = slice(2, 4)


class ShapeGroups(NamedTuple):
    """The events of work, grouped by their node and its input shapes."""

    node: Array  # for each group, an index into `Analysis.nodes`
    shape: Array  # for each group, an index into `Events.shapes`
    first: Array  # for each group, its first event
    member: Array  # for each event, its group


def count_warm_up(durations: Array, kinds: Array) -> int:
    """Count the first run of several, and those after it that are well above the later pace."""
    if len(durations) < 2:
        return 0
    half = len(durations) // 2
    later = durations[half:]
    medians = _median_places(later, kinds[half:])
    for place in range(1, half):
        alike = medians.get(int(kinds[place]))
        pace = np.median(later) if alike is None else later[alike]
        if durations[place] <= _STILL_WARMING * pace:
            return place
    return half


def _median_places(durations: Array, kinds: Array) -> dict[int, int]:
    """Return for each kind the place of its median run."""
    order = np.lexsort((durations, kinds))  # by kind, then by duration
    distinct, first, count = np.unique(kinds[order], return_index=True, return_counts=True)
    middle = order[first + (count - 1) // 2]
    return dict(zip(distinct.tolist(), middle.tolist(), strict=True))


class Analysis:
    """The runs of a recording, and its events of work: nodes, and copies that a device timed.

    `mix_size` is the number of sets of inputs that the runs are known to go through.
    """

    def __init__(self, events: Events, mix_size: int = 1) -> None:
        self.events = events
        self.on_host = events.recorder == "ort"  # Other recorders time the device itself.

        # These arrays have one entry for each run, in order of their start.
        self.runs = self._by_start(events.rows_of(Kind.RUN))  # rows of `events`
        self.run_duration = events.duration[self.runs]

        # These have one entry for each event of work, in order of their start.
        work = [Kind.NODE] if self.on_host else [Kind.NODE, Kind.COPY]
        self.rows = self._by_start(events.rows_of(*work))  # rows of `events`
        self.start = events.start[self.rows]
        self.duration = events.duration[self.rows]
        self.self_time = self.duration
        self.depth: Array = np.zeros(len(self.rows), np.int32)
        if self.on_host:
            threads = events.thread[self.rows]
            self.self_time, self.depth = nesting(self.start, self.duration, threads)
        self.run = self._run_of(self.rows)  # -1 outside all runs

        # The labels that have work are numbered anew, as `nodes`.
        label = events.label[self.rows]
        has_work = np.bincount(label, minlength=len(events.labels)) > 0
        self.nodes: list[Label] = [events.labels[number] for number in np.flatnonzero(has_work)]
        self.node: Array = (np.cumsum(has_work) - 1)[label]  # index into `nodes`
        self.is_memcpy = np.array([node.is_memcpy for node in self.nodes], bool)[self.node]

        self.kinds = self._kinds(least=1 if mix_size > 1 else _LEAST_OF_A_KIND)  # for each run
        self.warm_up = self._warm_up(mix_size)  # how many runs
        self.steady = self._is_steady()  # for each event of work

    def _by_start(self, rows: Array) -> Array:
        return rows[np.argsort(self.events.start[rows], kind="stable")]

    def _run_of(self, rows: Array) -> Array:
        events = self.events
        run_start = events.start[self.runs]
        return enclosing(
            start=events.start[rows],
            thread=events.thread[rows],
            outer_start=run_start,
            outer_end=run_start + self.run_duration,
            outer_thread=events.thread[self.runs],
        )

    def _kinds(self, least: int) -> Array:
        """Number the runs so that those at equal shapes are equal. Rare shapes get -1."""
        # Each shape gets a random number, and a run's fingerprint is their sum over its nodes.
        scattered = np.random.default_rng(0).integers(2**24, size=len(self.events.shapes))
        weights = scattered[self.events.shape[self.rows]]
        # Bin 0 takes the events outside all runs.
        fingerprints = np.bincount(self.run + 1, weights=weights, minlength=len(self.runs) + 1)[1:]
        _, kinds, counts = np.unique(fingerprints, return_inverse=True, return_counts=True)
        return np.where(counts[kinds] >= least, kinds, -1)

    def _warm_up(self, mix_size: int) -> int:
        warm_up = count_warm_up(self.run_duration, self.kinds) if self.on_host else 0
        if mix_size <= 1:
            return warm_up
        runs = len(self.runs)
        passes = (runs - 1) // mix_size
        if not passes:
            return min(warm_up, 1)
        # Whole passes weigh every set alike, and the first one meets each shape as new.
        steady_passes = min((runs - warm_up) // mix_size, passes - 1)
        return runs - max(steady_passes, 1) * mix_size

    def _is_steady(self) -> Array:
        if not len(self.runs):
            return np.ones(len(self.run), bool)
        # This also leaves out a run that never finished, whose nodes would swell the time per run.
        return self.run >= self.warm_up

    @functools.cached_property
    def usual_duration(self) -> Array:
        """For each run, the median after warm-up of the runs at its shapes.

        So a large input is not taken for a slow run.
        """
        durations = self.run_duration[self.warm_up :]
        medians = _median_places(durations, self.kinds[self.warm_up :])
        typical = (self.typical_run or 0) - self.warm_up
        places = [medians.get(kind, typical) for kind in self.kinds.tolist()]
        return np.asarray(durations[np.array(places, int)])

    @property
    def steady_count(self) -> int:
        """What sums are divided by, to be per run."""
        return max(len(self.runs) - self.warm_up, 1)

    def after_warm_up(self, rows: Array) -> Array:
        """Return those of these events that start after warm-up.

        It is for the device's events, which may outlast the run that launched them.
        """
        if not self.warm_up:
            return rows
        is_later: Array = self.events.start[rows] >= self.events.start[self.runs[self.warm_up]]
        return np.compress(is_later, rows)

    def by_node(self, chosen: Array) -> Array:
        """Sum the self time of the chosen events for each of `nodes`."""
        times = self.self_time[chosen]
        return np.bincount(self.node[chosen], weights=times, minlength=len(self.nodes))

    @functools.cached_property
    def typical_run(self) -> int | None:
        """The median run after warm-up."""
        by_pace = self.warm_up + np.argsort(self.run_duration[self.warm_up :], kind="stable")
        if not len(by_pace):
            return None
        return int(by_pace[(len(by_pace) - 1) // 2])

    @functools.cached_property
    def parts(self) -> Array:
        """For each run: nodes, Memcpy nodes, gaps in the executor, and time outside it."""
        events = self.events
        count = len(self.runs)
        whole = self.run_duration
        copies = self.is_memcpy
        rows = events.rows_of(Kind.EXECUTOR)
        busy = covered(self.start, self.duration, self.run, count)
        copying = covered(self.start[copies], self.duration[copies], self.run[copies], count)
        executing = covered(events.start[rows], events.duration[rows], self._run_of(rows), count)
        # Times are rounded. Keep copying ≤ busy ≤ executing ≤ whole, so that no part is negative.
        busy = np.minimum(busy, whole)
        copying = np.minimum(copying, busy)
        executing = np.clip(executing, busy, whole)
        return np.column_stack([busy - copying, copying, executing - busy, whole - executing])

    @property
    def sampled(self) -> slice:
        """The runs that `per_run` has."""
        most_runs = max(_MOST_CELLS // max(len(self.nodes), 1), 1)
        return slice(self.warm_up, None, math.ceil(self.steady_count / most_runs))

    @functools.cached_property
    def per_run(self) -> Array:
        """A table of self time, with a row for each sampled run and a column for each node."""
        if not len(self.runs):
            return self.by_node(self.steady)[None]
        stride = self.sampled.step
        width = max(len(self.nodes), 1)
        height = math.ceil(self.steady_count / stride)
        row, skipped = np.divmod(self.run - self.warm_up, stride)
        chosen = self.steady & (skipped == 0)
        cells = row[chosen] * width + self.node[chosen]
        sums = np.bincount(cells, weights=self.self_time[chosen], minlength=height * width)
        return sums.reshape(height, width)[:, : len(self.nodes)]

    @functools.cached_property
    def without_slow_runs(self) -> Array:
        """For each row of `per_run`, its place or, for a slow run, that of the median run like it.

        Means over these withstand outliers as medians do, and still add up.
        """
        durations = self.run_duration[self.sampled]
        kinds = self.kinds[self.sampled]
        medians = _median_places(durations, kinds)
        usual = np.array([medians[kind] for kind in kinds.tolist()], int)
        is_slow = (durations > SLOW * durations[usual]) & (kinds >= 0)
        return np.where(is_slow, usual, np.arange(len(kinds)))

    @functools.cached_property
    def shape_groups(self) -> ShapeGroups:
        """The events of work, grouped by their node and its input shapes."""
        count = len(self.events.shapes)
        pairs = self.node * count + self.events.shape[self.rows]  # both in one number
        distinct, first, member = np.unique(pairs, return_index=True, return_inverse=True)
        return ShapeGroups(distinct // count, distinct % count, first, member)
