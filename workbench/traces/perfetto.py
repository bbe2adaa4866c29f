"""Write Chrome traces, which ui.perfetto.dev opens."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np

from workbench.traces.events import NO_THREAD, Events, Kind, shape_text
from workbench.traces.intervals import ROUNDING_US

TraceEvent = dict[str, Any]

# With one name. More would not fit on a screen, so further slices are cut to fit on the last.
_MOST_TRACKS = 64
_PROCESS = 1  # A profiler's recording is of one process.
_CATEGORIES = {
    Kind.NODE: "Node",
    Kind.KERNEL: "Device",
    Kind.COPY: "Copy",
    Kind.WAIT: "Wait",
    Kind.CALL: "Call",
}


def slice_event(
    name: str,
    *,
    category: str,
    process: int,
    track: int,
    start_us: float,
    duration_us: float,
    details: dict[str, Any],
) -> TraceEvent:
    """Return the event for one slice of time on a track."""
    return {
        "cat": category,
        "name": name,
        "ph": "X",
        "pid": process,
        "tid": track,
        "ts": start_us,
        "dur": duration_us,
        "args": details,
    }


def chrome_trace(trace_events: Iterable[TraceEvent]) -> bytes:
    """Return the JSON of a trace with these events, one on each line."""
    encoder = msgspec.json.Encoder()
    text = bytearray(b'{"traceEvents": [\n')
    for trace_event in trace_events:
        encoder.encode_into(trace_event, text, -1)
        text += b",\n"
    return bytes(text.removesuffix(b",\n")) + b"\n]}\n"


def perfetto_text(events: Events) -> bytes:
    """Return a profiler's recording as a clean Chrome trace."""
    return chrome_trace(_trace_events(events))


def _trace_events(events: Events) -> Iterator[TraceEvent]:
    tracks = _Tracks()
    # A slice comes before those nested in it. Of two equal ones, the later in the file is outside.
    order = np.lexsort((-np.arange(len(events.start)), -events.duration, events.start))
    columns = (events.label, events.start, events.duration, events.thread, events.shape)
    rows = zip(*(column[order].tolist() for column in columns), strict=True)
    for label_number, exact_start, duration, thread, shape in rows:
        label = events.labels[label_number]
        may_nest = events.recorder == "ort" and label.kind <= Kind.LOADING
        track_name = events.threads[thread].replace(NO_THREAD, "")
        if not may_nest:
            track_name += " " + _CATEGORIES.get(label.kind, "Run").lower()

        start = round(exact_start, 3)
        end = round(exact_start + duration, 3)
        track = tracks.with_room(track_name.strip(), start, end, may_nest)
        end = track.open_until(end)
        details = {
            "op_name": label.operator,
            "provider": label.provider,
            "inputs": shape_text(events.shapes[shape]),
            "of": label.detail,
        }
        yield slice_event(
            label.name,
            category=_CATEGORIES.get(label.kind, "Session"),
            process=_PROCESS,
            track=track.number,
            start_us=start,
            duration_us=round(end - start, 3),
            details={key: value for key, value in details.items() if value},
        )
    yield from tracks.name_events


@dataclass
class _Track:
    """One row of the viewer. Slices are put on it in the order of their starts."""

    number: int
    open_ends: list[float] = field(default_factory=list)  # from the outermost slice inwards

    def has_room(self, start: float, end: float, may_nest: bool) -> bool:
        """Close the slices that have ended by `start`, and return whether this one fits."""
        while self.open_ends and self.open_ends[-1] <= start:
            self.open_ends.pop()
        if not self.open_ends:
            return True
        return may_nest and end <= self.open_ends[-1] + ROUNDING_US

    def open_until(self, end: float) -> float:
        """Open a slice, and return its end, cut so that it stays inside the slice around it."""
        if self.open_ends:
            end = min(end, self.open_ends[-1])
        self.open_ends.append(end)
        return end


class _Tracks:
    """Finds a track for each slice. Perfetto drops one that overlaps another without nesting."""

    def __init__(self) -> None:
        self._by_name: dict[str, list[_Track]] = {}
        self.name_events: list[TraceEvent] = []

    def with_room(self, name: str, start: float, end: float, may_nest: bool) -> _Track:
        """Return the first track with that name on which the slice fits, or a new one."""
        tracks = self._by_name.setdefault(name, [])
        for track in tracks:
            if track.has_room(start, end, may_nest):
                return track
        if len(tracks) < _MOST_TRACKS:
            number = len(self.name_events) + 1
            tracks.append(_Track(number))
            self.name_events.append(_track_name_event(number, name))
        return tracks[-1]


def _track_name_event(track: int, name: str) -> TraceEvent:
    return {"ph": "M", "name": "thread_name", "pid": _PROCESS, "tid": track, "args": {"name": name}}
