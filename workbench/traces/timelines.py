"""Any stretch of a recording as lanes, at a size that can be drawn."""

import numpy as np

from workbench.results.text import shortened
from workbench.traces.analysis import Analysis
from workbench.traces.events import Kind
from workbench.traces.records import Lane, Span, Timeline
from workbench.traces.records import microseconds as us
from workbench.worker.arrays import Array

MOST_SPANS, SLICES = 3000, 400
MOST_LANES = 24
_NO_THREAD = "thread -1"  # what ONNX Runtime gives the events of a device
_ROLES = {
    Kind.RUN: "runs",
    Kind.LOADING: "loading",
    Kind.CALL: "driver calls",
    Kind.WAIT: "waits",
    Kind.NODE: "",
    Kind.KERNEL: "on the device",
    Kind.COPY: "copies",
}


def timeline(
    analysis: Analysis,
    run: int | None = None,
    provider: str | None = None,
    window: tuple[float, float] | None = None,
) -> Timeline:
    """One run or the whole file. `window` narrows it, in µs from the start of either."""
    events = analysis.events
    rows, origin, whole = stretch(analysis, run)
    first, last = window or (0, whole)
    start = events.start[rows] - origin
    shown = (start <= last) & (start + events.duration[rows] >= first)
    if provider is not None:
        wanted = np.array([each.provider in (provider, "") for each in events.labels])
        shown &= wanted[events.label[rows]]
    rows, start = rows[shown], start[shown]
    duration, (titles, lane) = events.duration[rows], lanes_of(analysis, rows)
    busiest = np.argsort(-np.bincount(lane, duration, len(titles)), kind="stable")[:MOST_LANES]
    lanes = []
    for number in sorted(busiest):
        (name, own), mine = titles[number], np.flatnonzero(lane == number)
        if len(rows) > MOST_SPANS:
            busy = busy_shares(start[mine], duration[mine], first, last)
            lanes.append(Lane(name=name, provider=own, busy=tuple(busy.round(3).tolist())))
            continue
        spans = tuple(
            Span(shortened(label.name, 200), label.operator, us(start[each]), us(duration[each]))
            for each in mine
            for label in [events.labels[events.label[rows[each]]]]
        )
        lanes.append(Lane(name=name, provider=own, spans=spans))
    return Timeline(
        run=run,
        start_us=us(first),
        end_us=us(last),
        events=len(rows),
        lanes=tuple(lanes),
        lanes_left_out=len(titles) - len(lanes),
    )


def stretch(analysis: Analysis, run: int | None) -> tuple[Array, float, float]:
    """The rows that may be shown, the start and the length."""
    events = analysis.events
    if run is None:
        rows = events.rows_of(*_ROLES)
        origin = events.start[rows].min() if len(rows) else 0
        return rows, origin, (events.start[rows] + events.duration[rows] - origin).max(initial=0)
    beside = events.rows_of(Kind.KERNEL, Kind.CALL, *([Kind.COPY] if analysis.on_host else []))
    rows = np.concatenate([[analysis.runs[run]], analysis.rows[analysis.run == run], beside])
    return rows, events.start[analysis.runs[run]], analysis.run_duration[run]


def lanes_of(analysis: Analysis, rows: Array) -> tuple[list[tuple[str, str]], Array]:
    """A lane for each role, provider, thread and depth: its name and provider; each row's lane."""
    events, kinds = analysis.events, list(_ROLES)
    role_of = [(kinds.index(e.kind) if e.kind in _ROLES else 0, e.provider) for e in events.labels]
    roles = sorted(set(role_of))
    places = {role: place for place, role in enumerate(roles)}
    role = np.array([places[each] for each in role_of], np.int64)[events.label[rows]]
    depth = np.zeros(len(events.start), np.int32)
    depth[analysis.rows] = analysis.depth
    sizes = (len(roles), len(events.threads), int(depth.max(initial=0)) + 1)
    keys, lane = _groups(np.ravel_multi_index((role, events.thread[rows], depth[rows]), sizes))
    found = list(zip(*np.unravel_index(keys, sizes), strict=True))
    threads = {events.threads[thread] for _, thread, _ in found} - {_NO_THREAD}
    titles = []
    for which, number, level in found:
        (kind, provider), thread = roles[which], events.threads[number]
        words = [f"{provider} {_ROLES[kinds[kind]]}".strip()]
        if len(threads) > 1 and thread in threads:
            words.append(thread)
        if level:
            words.append(f"nested {level}")
        titles.append((", ".join(filter(None, words)), provider))
    return titles, lane


def _groups(keys: Array) -> tuple[Array, Array]:
    """`np.unique` with its inverse, without the sort where the keys are small."""
    if keys.max(initial=0) > 10**7:
        found, member = np.unique(keys, return_inverse=True)
        return found, member
    present = np.bincount(keys) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]


def busy_shares(start: Array, duration: Array, first: float, last: float) -> Array:
    """For each of equal slices, the share of it that the intervals fill."""
    width = max(last - first, 1e-9) / SLICES
    filled = np.zeros(SLICES + 1)
    # An interval is all that lies after its start, less all that lies after its end.
    for edge, sign in ((start, 1), (start + duration, -1)):
        position = np.clip((edge - first) / width, 0, SLICES)
        place = position.astype(np.intp)
        opened = np.cumsum(np.bincount(place, minlength=SLICES + 1))
        filled += sign * (opened - np.bincount(place, position - place, SLICES + 1))
    return np.clip(filled[:SLICES], 0, 1)
