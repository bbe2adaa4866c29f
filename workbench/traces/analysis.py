"""From the event table to runs and self times: what every view of a recording starts from."""

import functools

import numpy as np

from workbench.traces.events import Events, Kind, Label
from workbench.traces.intervals import covered, enclosing, nesting
from workbench.worker.arrays import Array

SLOW = 1.2
_STILL_WARMING = 1.5
_LEAST_OF_A_KIND = 3
_MOST_CELLS = 4_000_000


def count_warm_up(durations: Array, kinds: Array) -> int:
    """The first run of several, and those after it that are still well above the later pace."""
    if len(durations) < 2:
        return 0
    half = len(durations) // 2
    later = _median_places(durations[half:], kinds[half:])
    for place in range(1, half):
        alike = later.get(int(kinds[place]))
        pace = np.median(durations[half:]) if alike is None else durations[half + alike]
        if durations[place] <= _STILL_WARMING * pace:
            return place
    return half


def _median_places(durations: Array, kinds: Array) -> dict[int, int]:
    """For each kind, the place of its median run."""
    order = np.lexsort((durations, kinds))
    found, first, count = np.unique(kinds[order], return_index=True, return_counts=True)
    return dict(zip(found.tolist(), order[first + (count - 1) // 2].tolist(), strict=True))


class Analysis:
    def __init__(self, events: Events, mix_size: int = 1) -> None:
        """`mix_size` is the number of sets of inputs that the runs are known to go through."""
        self.events = events
        self.on_host = events.recorder == "ort"  # Other recorders time the device itself.
        self.runs = self._by_start(events.rows_of(Kind.RUN))
        self.run_duration = events.duration[self.runs]
        # The arrays below have one entry per event of work, in order of their start.
        work = [Kind.NODE] if self.on_host else [Kind.NODE, Kind.COPY]
        self.rows = rows = self._by_start(events.rows_of(*work))
        self.start, self.duration = events.start[rows], events.duration[rows]
        self.self_time, self.depth = self.duration, np.zeros(len(rows), np.int32)
        if self.on_host:
            self.self_time, self.depth = nesting(self.start, self.duration, events.thread[rows])
        self.run = self.run_of(rows)
        self.kinds = self._kinds(1 if mix_size > 1 else _LEAST_OF_A_KIND)
        self.warm_up = count_warm_up(self.run_duration, self.kinds) if self.on_host else 0
        if passes := (len(self.runs) - 1) // mix_size if mix_size > 1 else 0:
            # Whole passes weigh every set alike, and the first one meets each shape as new.
            steady = min((len(self.runs) - self.warm_up) // mix_size, passes - 1)
            self.warm_up = len(self.runs) - max(steady, 1) * mix_size
        elif mix_size > 1:
            self.warm_up = min(self.warm_up, 1)
        self.steady = self.is_steady(self.run)
        present = np.bincount(events.label[rows], minlength=len(events.labels)) > 0
        self.nodes: list[Label] = [events.labels[each] for each in np.flatnonzero(present)]
        self.node: Array = (np.cumsum(present) - 1)[events.label[rows]]  # index into `nodes`
        self.is_memcpy = np.array([each.is_memcpy for each in self.nodes], bool)[self.node]

    def _by_start(self, rows: Array) -> Array:
        return rows[np.argsort(self.events.start[rows], kind="stable")]

    def _kinds(self, least: int) -> Array:
        """A number for each run, equal where the nodes ran at equal shapes; -1 for rare shapes."""
        scattered = np.random.default_rng(0).integers(2**24, size=len(self.events.shapes))
        weights = scattered[self.events.shape[self.rows]]
        sums = np.bincount(self.run + 1, weights, len(self.runs) + 1)[1:]
        _, kinds, counts = np.unique(sums, return_inverse=True, return_counts=True)
        return np.where(counts[kinds] >= least, kinds, -1)

    @functools.cached_property
    def usual_duration(self) -> Array:
        """For each run, the median after warm-up of those at its shapes: a large input is not a
        slow run."""
        durations = self.run_duration[self.warm_up :]
        places = _median_places(durations, self.kinds[self.warm_up :])
        usual = (
            places.get(kind, (self.typical_run or 0) - self.warm_up) for kind in self.kinds.tolist()
        )
        return np.asarray(durations[np.fromiter(usual, int)])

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

    @property
    def sampled(self) -> slice:
        """The runs that `per_run` has."""
        most = max(_MOST_CELLS // max(len(self.nodes), 1), 1)
        return slice(self.warm_up, None, -(-self.steady_count // most))

    @functools.cached_property
    def per_run(self) -> Array:
        """Self time by run after warm-up and by node. Of very many runs, an even sample."""
        if not len(self.runs):
            return self.by_node(self.steady)[None]
        width, stride = max(len(self.nodes), 1), self.sampled.step
        place, skipped = np.divmod(self.run - self.warm_up, stride)
        chosen, height = self.steady & (skipped == 0), -(-self.steady_count // stride)
        cells = place[chosen] * width + self.node[chosen]
        table = np.bincount(cells, self.self_time[chosen], height * width).reshape(height, width)
        return table[:, : len(self.nodes)]

    @functools.cached_property
    def without_slow_runs(self) -> Array:
        """For each row of `per_run`, its place or, for a slow run, that of the median run at its
        shapes. Means over these withstand outliers as medians do, and still add up."""
        durations, kinds = self.run_duration[self.sampled], self.kinds[self.sampled]
        places = _median_places(durations, kinds)
        usual = np.array([places[kind] for kind in kinds.tolist()], int)
        is_slow = (durations > SLOW * durations[usual]) & (kinds >= 0)
        return np.where(is_slow, usual, np.arange(len(kinds)))

    @functools.cached_property
    def shape_groups(self) -> tuple[Array, Array, Array, Array]:
        """Each pair of node and shapes: its node, shape and first event; each event's pair."""
        count = len(self.events.shapes)
        pairs = self.node * count + self.events.shape[self.rows]
        found, first, member = np.unique(pairs, return_index=True, return_inverse=True)
        return found // count, found % count, first, member
