"""Events for the viewer from a result that was saved without an event table."""

import numpy as np

from workbench.commands.trace.result import Trace
from workbench.results.text import shortened
from workbench.traces.formats.source import Numbering
from workbench.traces.packing import pack_events, ticks_per_us
from workbench.traces.records import EventTable, Lane, Span


def from_timelines(trace: Trace) -> EventTable:
    """The whole recording if it was short; otherwise the first run and the typical one."""
    starts = np.array([run.start_us for run in trace.run_times], float)
    origin, lines = _origin(trace), [trace.overview]
    if not any(lane.spans for lane in trace.overview.lanes):
        lines = [line for line in (trace.first_timeline, trace.typical_timeline) if line]
    nodes = {(shortened(n.name, 200), n.operator, n.provider): n.name for n in trace.nodes}
    copies = {(n.operator, n.provider): n.name for n in reversed(trace.nodes)}
    labels, lanes, rows = Numbering(), Numbering(), []

    def label(lane: Lane, span: Span) -> tuple[str, str, str, str]:
        name = nodes.get((span.name, span.operator, lane.provider))
        if span.operator in ("h2d", "d2h", "d2d"):
            name = name or copies.get((span.operator, lane.provider), span.name)
            return "copy", name, span.operator, lane.provider
        kind = "node" if name else "run" if lane.name.startswith("runs") else "other"
        return kind, name or span.name, span.operator, lane.provider

    for line in lines:
        shift = 0 if line.run is None else starts[line.run] - origin
        rows += [
            (lanes[lane.name], shift + span.start_us, span.duration_us, labels[label(lane, span)])
            for lane in line.lanes
            for span in lane.spans
        ]
    lane, start, duration, number = np.array(sorted(rows), float).reshape(-1, 4).T
    run = np.searchsorted(starts - origin, start + 1e-3, "right") - 1
    ticks, none = ticks_per_us(start, duration), np.zeros(len(rows))
    more = {"lane": lane, "label": number, "shape": none, "run": run, "bytes": none}
    return EventTable(
        labels=tuple(labels),
        lanes=tuple(lanes),
        shapes=("",),
        origin_us=origin,
        ticks_per_us=ticks,
        columns=pack_events(ticks, start, duration, none, **more),
        left_out=max(trace.overview.events - len(rows), 0),
        lanes_left_out=trace.overview.lanes_left_out,
    )


def _origin(trace: Trace) -> float:
    """The overview counts from its first event, and the runs from the recorder's own zero."""
    if not trace.run_times:
        return 0
    lanes = (lane for lane in trace.overview.lanes if lane.name.startswith("runs"))
    if drawn := [span.start_us for lane in lanes for span in lane.spans]:
        return trace.run_times[0].start_us - min(drawn)
    return max(run.start_us + run.duration_us for run in trace.run_times) - trace.overview.end_us
