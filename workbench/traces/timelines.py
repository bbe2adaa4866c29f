"""Any stretch of a recording as lanes, at a size that can be drawn."""

from typing import NamedTuple

import numpy as np

from workbench.results.text import shortened
from workbench.traces.analysis import Analysis
from workbench.traces.events import NO_THREAD, Kind, Label
from workbench.traces.records import Lane, Span, Timeline, microseconds
from workbench.worker.arrays import Array

# These trade the detail of a plot against its size, and that of a saved result. With more events
# than MOST_SPANS, each lane is summed into SLICES equal slices.
MOST_SPANS = 3000
SLICES = 400
MOST_LANES = 24
LONGEST_NAME = 200
# Counting needs a cell for each possible key, so above this a sort takes less memory.
_LARGEST_COUNTED_KEY = 10**7
# The kinds of event that are drawn, in the order of their lanes, and what those are called.
_ROLES = {
    Kind.RUN: "runs",
    Kind.LOADING: "loading",
    Kind.CALL: "driver calls",
    Kind.WAIT: "waits",
    Kind.NODE: "",
    Kind.KERNEL: "on the device",
    Kind.COPY: "copies",
}
_ROLE_ORDER = {kind: place for place, kind in enumerate(_ROLES)}


class TimeSpan(NamedTuple):
    """One run or the whole recording."""

    rows: Array  # the events that may be shown
    start_us: float
    duration_us: float


class LaneTitle(NamedTuple):
    """What a lane is called, and the provider whose colour it has."""

    name: str
    provider: str


def timeline(analysis: Analysis, run: int | None = None) -> Timeline:
    """Lay out one run or the whole file."""
    events = analysis.events
    rows, origin, length = stretch(analysis, run)
    start = events.start[rows] - origin
    is_shown = (start <= length) & (start + events.duration[rows] >= 0)
    rows = rows[is_shown]
    start = start[is_shown]
    duration = events.duration[rows]
    titles, lane = lanes_of(analysis, rows)

    lanes = []
    for number in busiest_lanes(lane, duration, len(titles), MOST_LANES):
        name, provider = titles[number]
        places = np.flatnonzero(lane == number)
        if len(rows) > MOST_SPANS:
            busy = busy_shares(start[places], duration[places], 0, length)
            lanes.append(Lane(name=name, provider=provider, busy=tuple(busy.round(3).tolist())))
            continue
        spans = []
        for place in places:
            label = events.labels[events.label[rows[place]]]
            spans.append(_span(label, start[place], duration[place]))
        lanes.append(Lane(name=name, provider=provider, spans=tuple(spans)))
    return Timeline(
        run=run,
        start_us=0,
        end_us=microseconds(length),
        events=len(rows),
        lanes=tuple(lanes),
        lanes_left_out=len(titles) - len(lanes),
    )


def _span(label: Label, start: float, duration: float) -> Span:
    name = shortened(label.name, LONGEST_NAME)
    return Span(name, label.operator, microseconds(start), microseconds(duration))


def stretch(analysis: Analysis, run: int | None) -> TimeSpan:
    """Return the events and the time of one run, or of the whole recording."""
    events = analysis.events
    if run is None:
        rows = events.rows_of(*_ROLES)
        origin = events.start[rows].min() if len(rows) else 0
        ends = events.start[rows] + events.duration[rows] - origin
        return TimeSpan(rows, origin, ends.max(initial=0))
    # These belong to no run, so all of them are given, and their times decide.
    beside = [Kind.KERNEL, Kind.CALL]
    if analysis.on_host:
        beside.append(Kind.COPY)
    run_row = analysis.runs[run]
    rows = np.concatenate([[run_row], analysis.rows[analysis.run == run], events.rows_of(*beside)])
    return TimeSpan(rows, events.start[run_row], analysis.run_duration[run])


def busiest_lanes(lane: Array, duration: Array, lanes: int, most: int) -> Array:
    """Return, in order, the numbers of the lanes that have the most time in events."""
    spent = np.bincount(lane, weights=duration, minlength=lanes)
    return np.sort(np.argsort(-spent, kind="stable")[:most])


def lanes_of(analysis: Analysis, rows: Array) -> tuple[list[LaneTitle], Array]:
    """Make a lane for each role, provider, thread and depth. Return them, and each row's lane."""
    events = analysis.events
    label_roles = [(_ROLE_ORDER.get(label.kind, 0), label.provider) for label in events.labels]
    roles = sorted(set(label_roles))
    role_numbers = {role: number for number, role in enumerate(roles)}
    role_by_label = np.array([role_numbers[role] for role in label_roles], np.int64)
    depth = np.zeros(len(events.start), np.int32)
    depth[analysis.rows] = analysis.depth

    # Role, thread and depth become one number for each row, which is quick to group by.
    sizes = (len(roles), len(events.threads), int(depth.max(initial=0)) + 1)
    parts = (role_by_label[events.label[rows]], events.thread[rows], depth[rows])
    keys, lane = _groups(np.ravel_multi_index(parts, sizes))
    lane_roles, lane_threads, lane_depths = np.unravel_index(keys, sizes)

    threads = {events.threads[number] for number in lane_threads} - {NO_THREAD}
    role_names = list(_ROLES.values())
    titles = []
    for role, thread, level in zip(lane_roles, lane_threads, lane_depths, strict=True):
        role_place, provider = roles[role]
        words = [f"{provider} {role_names[role_place]}".strip()]
        if len(threads) > 1 and events.threads[thread] in threads:
            words.append(events.threads[thread])
        if level:
            words.append(f"nested {level}")
        titles.append(LaneTitle(", ".join(filter(None, words)), provider))
    return titles, lane


def _groups(keys: Array) -> tuple[Array, Array]:
    """Do as `np.unique` with its inverse, but without the sort where the keys are small."""
    if keys.max(initial=0) > _LARGEST_COUNTED_KEY:
        distinct, member = np.unique(keys, return_inverse=True)
        return distinct, member
    is_present = np.bincount(keys) > 0
    return np.flatnonzero(is_present), (np.cumsum(is_present) - 1)[keys]


def busy_shares(start: Array, duration: Array, first: float, last: float) -> Array:
    """Cut the time from `first` to `last` into slices, and return the busy share of each."""
    width = max(last - first, 1e-9) / SLICES

    def time_after(edges: Array) -> Array:
        """Return, in slices, how much of each slice lies after an edge, summed over the edges."""
        position = np.clip((edges - first) / width, 0, SLICES)
        place = position.astype(np.intp)
        passed = np.cumsum(np.bincount(place, minlength=SLICES + 1))
        before_edge = np.bincount(place, weights=position - place, minlength=SLICES + 1)
        return np.asarray(passed - before_edge)

    # An interval is all that lies after its start, less all that lies after its end.
    filled = time_after(start) - time_after(start + duration)
    shares: Array = np.clip(filled[:SLICES], 0, 1)
    return shares
