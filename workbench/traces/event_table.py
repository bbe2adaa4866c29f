"""The events of a recording, up to a limit, in the compact form that the viewer draws."""

from collections.abc import Sequence

import numpy as np

from workbench.traces.analysis import Analysis
from workbench.traces.events import Kind, shape_text
from workbench.traces.packing import pack_events, ticks_per_us
from workbench.traces.records import EventTable, microseconds
from workbench.traces.timelines import lanes_of, stretch
from workbench.worker.arrays import Array

_MOST_LANES = 64


def event_table(analysis: Analysis, most: int, notable_runs: Sequence[int] = ()) -> EventTable:
    """Over the limit, whole runs are kept: the typical, the first, the notable, then in order."""
    events = analysis.events
    rows, origin, _ = stretch(analysis, None)
    titles, lane = lanes_of(analysis, rows)
    run = _run_of_each(analysis, rows)
    spent = np.bincount(lane, events.duration[rows], len(titles))
    busiest = np.sort(np.argsort(-spent, kind="stable")[:_MOST_LANES])
    kept = np.flatnonzero(np.isin(lane, busiest))
    left_out = len(kept)
    if len(kept) > most:
        first = [each for each in (analysis.typical_run, 0) if each is not None]
        kept = kept[_within(most, run[kept], events.start[rows[kept]], [*first, *notable_runs])]
    kept = kept[np.lexsort((events.start[rows[kept]], lane[kept]))]
    rows, nested = rows[kept], np.zeros(len(events.start))
    nested[analysis.rows] = analysis.duration - analysis.self_time
    labels, label = np.unique(events.label[rows], return_inverse=True)
    shapes, shape = np.unique(events.shape[rows], return_inverse=True)
    start, duration = events.start[rows] - origin, events.duration[rows]
    ticks = ticks_per_us(start, duration)
    return EventTable(
        labels=tuple(
            (Kind(each.kind).name.lower(), each.title, each.operator, each.provider)
            for each in map(events.labels.__getitem__, labels)
        ),
        lanes=tuple(titles[each][0] for each in busiest),
        shapes=tuple(shape_text(events.shapes[each]) for each in shapes),
        origin_us=microseconds(origin),
        ticks_per_us=ticks,
        columns=pack_events(
            ticks,
            start,
            duration,
            nested[rows],
            lane=np.searchsorted(busiest, lane[kept]),
            label=label,
            shape=shape,
            run=run[kept],
            bytes=np.where(events.kind[rows] == Kind.COPY, events.amount[rows].clip(0), 0),
        ),
        left_out=left_out - len(kept),
        lanes_left_out=len(titles) - len(busiest),
    )


def _run_of_each(analysis: Analysis, rows: Array) -> Array:
    """By time alone, but for the runs and their nodes, whose threads tell more."""
    events, run = analysis.events, np.full(len(analysis.events.start), -1)
    others = events.rows_of(Kind.KERNEL, Kind.COPY, Kind.CALL, Kind.WAIT)
    run[others] = np.searchsorted(events.start[analysis.runs], events.start[others], "right") - 1
    run[analysis.rows], run[analysis.runs] = analysis.run, np.arange(len(analysis.runs))
    return np.asarray(run[rows])


def _within(most: int, run: Array, start: Array, first: Sequence[int]) -> Array:
    """The places of at most that many events. Only a run that alone has more is kept in part."""
    sizes = np.bincount(run + 1)  # Place 0 is for events outside all runs, such as loading.
    wanted = [each + 1 for each in first if each + 1 < len(sizes)]
    wanted.insert(0 if sizes[0] < most // 10 else len(wanted), 0)
    order = np.array([*dict.fromkeys([*wanted, *range(len(sizes))])])
    order = order[sizes[order] > 0]
    count = int(np.searchsorted(np.cumsum(sizes[order]), most, "right"))
    count = max(count, 1 if order[0] or len(order) == 1 else 2)
    places = np.flatnonzero(np.isin(run + 1, order[:count]))
    return places[np.argsort(start[places], kind="stable")[:most]]
