"""The events of a recording, up to a limit, in the compact form that the viewer draws."""

from collections.abc import Sequence

import numpy as np

from workbench.traces.analysis import Analysis
from workbench.traces.events import Kind, Label, shape_text
from workbench.traces.packing import pack_events, ticks_per_us
from workbench.traces.records import EventTable, microseconds
from workbench.traces.timelines import busiest_lanes, lanes_of, stretch
from workbench.worker.arrays import Array

MOST_VIEWED_EVENTS = 1_200_000  # ONNX Runtime records a million at most.
# More lanes would show more threads, and make the viewer too high to take in.
_MOST_LANES = 64


def event_table(analysis: Analysis, most: int, notable_runs: Sequence[int] = ()) -> EventTable:
    """Pack at most so many events for the viewer.

    Over the limit, whole runs are kept: the typical, the first, the notable, then others in order.
    """
    events = analysis.events
    rows, origin, _ = stretch(analysis, run=None)
    titles, lane = lanes_of(analysis, rows)
    run = _run_of_each(analysis, rows)
    busiest = busiest_lanes(lane, events.duration[rows], len(titles), _MOST_LANES)

    # `kept` holds places in `rows`, `lane` and `run`.
    kept = np.flatnonzero(np.isin(lane, busiest))
    in_busiest = len(kept)
    if len(kept) > most:
        preferred = [0, *notable_runs]
        if analysis.typical_run is not None:
            preferred.insert(0, analysis.typical_run)
        kept = kept[_whole_runs(most, run[kept], events.start[rows[kept]], preferred)]
    kept = kept[np.lexsort((events.start[rows[kept]], lane[kept]))]  # by lane, then by start
    rows = rows[kept]

    nested = np.zeros(len(events.start))
    nested[analysis.rows] = analysis.duration - analysis.self_time
    # Labels and shapes are numbered anew, so that only those in use are saved.
    used_labels, label = np.unique(events.label[rows], return_inverse=True)
    used_shapes, shape = np.unique(events.shape[rows], return_inverse=True)
    start = events.start[rows] - origin
    duration = events.duration[rows]
    ticks = ticks_per_us(start, duration)
    columns = pack_events(
        ticks,
        start=start,
        duration=duration,
        nested=nested[rows],
        lane=np.searchsorted(busiest, lane[kept]),
        label=label,
        shape=shape,
        run=run[kept],
        copied_bytes=np.where(events.kind[rows] == Kind.COPY, events.amount[rows].clip(0), 0),
    )
    return EventTable(
        labels=tuple(_as_text(events.labels[number]) for number in used_labels),
        lanes=tuple(titles[number].name for number in busiest),
        shapes=tuple(shape_text(events.shapes[number]) for number in used_shapes),
        origin_us=microseconds(origin),
        ticks_per_us=ticks,
        columns=columns,
        left_out=in_busiest - len(kept),
        lanes_left_out=len(titles) - len(busiest),
    )


def _as_text(label: Label) -> tuple[str, str, str, str]:
    return Kind(label.kind).name.lower(), label.title, label.operator, label.provider


def _run_of_each(analysis: Analysis, rows: Array) -> Array:
    """Return the run of each of these events, or -1."""
    events = analysis.events
    run = np.full(len(events.start), -1)
    # These go by time alone, to the last run that started before them.
    others = events.rows_of(Kind.KERNEL, Kind.COPY, Kind.CALL, Kind.WAIT)
    run[others] = np.searchsorted(events.start[analysis.runs], events.start[others], "right") - 1
    # For nodes, the threads tell more.
    run[analysis.rows] = analysis.run
    run[analysis.runs] = np.arange(len(analysis.runs))
    return np.asarray(run[rows])


def _whole_runs(most: int, run: Array, start: Array, preferred: Sequence[int]) -> Array:
    """Return the places of at most so many events. Only a run that alone has more is cut."""
    # Group 0 holds the events outside all runs, such as loading. Each run is the next group.
    group = run + 1
    sizes = np.bincount(group)
    first_groups = [number + 1 for number in preferred if number + 1 < len(sizes)]
    if sizes[0] < most // 10:  # They take little room from the runs.
        first_groups.insert(0, 0)
    else:
        first_groups.append(0)
    order = np.array(list(dict.fromkeys([*first_groups, *range(len(sizes))])))
    order = order[sizes[order] > 0]

    count = int(np.searchsorted(np.cumsum(sizes[order]), most, "right"))
    count = max(count, 1)
    if order[0] == 0 and len(order) > 1:
        count = max(count, 2)  # At least one run is kept, even if it does not fit.
    places = np.flatnonzero(np.isin(group, order[:count]))
    return places[np.argsort(start[places], kind="stable")[:most]]
