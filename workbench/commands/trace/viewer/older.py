"""Events for the viewer from a result that was saved without an event table."""

from collections.abc import Sequence

import numpy as np

from workbench.results.text import shortened
from workbench.traces.events import DIRECTIONS
from workbench.traces.packing import pack_events, ticks_per_us
from workbench.traces.records import EventTable, Lane, NodeTime, RunTime, Span, Timeline
from workbench.traces.tallies import Numbering
from workbench.traces.timelines import LONGEST_NAME

_ROUNDING_US = 1e-3  # Saved times are rounded to the nanosecond.


def from_timelines(
    overview: Timeline,
    of_runs: Sequence[Timeline | None],
    run_times: Sequence[RunTime],
    nodes: Sequence[NodeTime],
) -> EventTable:
    """Rebuild the events of the whole recording if it was short, or else those of single runs."""
    timelines = [overview]
    if not any(lane.spans for lane in overview.lanes):
        timelines = list(filter(None, of_runs))
    origin = _origin(overview, run_times)
    run_starts = np.array([run.start_us for run in run_times], float) - origin

    names = _FullNames(nodes)
    labels = Numbering()
    lanes = Numbering()
    rows = []
    for timeline in timelines:
        shift = 0 if timeline.run is None else run_starts[timeline.run]
        for lane in timeline.lanes:
            for span in lane.spans:
                label = labels[names.label(lane, span)]
                rows.append((lanes[lane.name], shift + span.start_us, span.duration_us, label))

    lane_of_row, start, duration, label_of_row = np.array(sorted(rows), float).reshape(-1, 4).T
    ticks = ticks_per_us(start, duration)
    not_saved = np.zeros(len(rows))
    columns = pack_events(
        ticks,
        start=start,
        duration=duration,
        nested=not_saved,
        lane=lane_of_row,
        label=label_of_row,
        shape=not_saved,
        run=np.searchsorted(run_starts, start + _ROUNDING_US, "right") - 1,
        copied_bytes=not_saved,
    )
    return EventTable(
        labels=tuple(labels),
        lanes=tuple(lanes),
        shapes=("",),
        origin_us=origin,
        ticks_per_us=ticks,
        columns=columns,
        left_out=max(overview.events - len(rows), 0),
        lanes_left_out=overview.lanes_left_out,
    )


class _FullNames:
    """Finds the row of the node table for a span, whose name may be shortened."""

    def __init__(self, nodes: Sequence[NodeTime]) -> None:
        self._by_span: dict[tuple[str, str, str], str] = {}
        self._costliest: dict[tuple[str, str], str] = {}
        for node in nodes:
            span_name = shortened(node.name, LONGEST_NAME)
            self._by_span[span_name, node.operator, node.provider] = node.name
            self._costliest.setdefault((node.operator, node.provider), node.name)

    def label(self, lane: Lane, span: Span) -> tuple[str, str, str, str]:
        """Return the kind, name, operator and provider of a span."""
        name = self._by_span.get((span.name, span.operator, lane.provider))
        if span.operator in DIRECTIONS:
            kind = "copy"
            if not name:  # A copy's span lacks the kind of host memory, which its row has.
                name = self._costliest.get((span.operator, lane.provider))
        elif name:
            kind = "node"
        elif _holds_runs(lane):
            kind = "run"
        else:
            kind = "other"
        return kind, name or span.name, span.operator, lane.provider


def _holds_runs(lane: Lane) -> bool:
    return lane.name.startswith("runs")  # Those results saved nothing else that says so.


def _origin(overview: Timeline, run_times: Sequence[RunTime]) -> float:
    """Return the start of the overview, on the clock of the runs.

    The overview counts from its first event, and the runs from the recorder's own zero.
    """
    if not run_times:
        return 0
    starts = []
    for lane in filter(_holds_runs, overview.lanes):
        starts += [span.start_us for span in lane.spans]
    if starts:
        return run_times[0].start_us - min(starts)
    return max(run.start_us + run.duration_us for run in run_times) - overview.end_us
