"""The events over time: in brief for the plot, and whole for Perfetto, with any profiled nodes."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.commands.watch.journals import ProcessJournal, are_calls
from workbench.commands.watch.result import BusySpan, OperatorTime
from workbench.commands.watch.sessions import SessionGroup
from workbench.errors import WorkbenchError
from workbench.recorder import journal
from workbench.results.text import dimensions
from workbench.traces.events import CONTROL_FLOW, Events, Kind
from workbench.traces.formats.recognition import read_events
from workbench.traces.perfetto import TraceEvent, chrome_trace, slice_event
from workbench.worker.arrays import Array

# Calls, and as many nodes again. More would show a longer time, in a file that is slower to open.
MOST_EXPORTED = 100_000
_FINEST_GAP = 1 / 1500  # of the whole time: about a pixel
_MOST_OPERATORS = 5  # for each session, so that the table stays short
_MOST_INPUTS_SHOWN = 8  # in the details of a call; a decoder's cache may be dozens of inputs


def stretches(events: Array, wall_ms: float) -> Iterator[BusySpan]:
    """Yield the spans of time in which each session was being made or run, for the plot."""
    masks = {
        "import": events["kind"] == journal.IMPORT,
        "create": events["kind"] == journal.CREATE,
        "run": events["kind"] <= journal.FAILED,
    }
    for kind, is_of_kind in masks.items():
        for session in np.unique(events["session"][is_of_kind]).tolist():
            session_events = events[is_of_kind & (events["session"] == session)]
            yield from _joined(session_events, session, kind, gap_ms=_FINEST_GAP * wall_ms)


def _joined(events: Array, session: int, kind: str, gap_ms: float) -> Iterator[BusySpan]:
    """Yield one span for each series of events that are no further apart than `gap_ms`."""
    starts = events["start_ns"] / 1e6
    latest_ends = np.maximum.accumulate(starts + events["ns"] / 1e6)
    follows_gap = np.append(True, starts[1:] > latest_ends[:-1] + gap_ms)
    bounds = [*np.flatnonzero(follows_gap).tolist(), len(events)]
    for first, after_last in itertools.pairwise(bounds):
        start = float(starts[first])
        end = float(latest_ends[after_last - 1])
        yield BusySpan(
            session=session,
            kind=kind,
            start_ms=round(start, 3),
            ms=round(end - start, 3),
            count=after_last - first,
        )


@dataclass(frozen=True)
class SessionProfile:
    """ONNX Runtime's trace of one session, and the recorded calls that it covers."""

    file: Path
    trace: Events
    calls: Array


def read_profiles(journals: Sequence[ProcessJournal], events: Array) -> Iterator[SessionProfile]:
    """Yield the traces that `--profile` made, for the sessions that were called."""
    for number, process in enumerate(journals):
        process_calls = events[(events["process"] == number) & are_calls(events)]
        for note in process.notes["profile"]:
            calls = process_calls[process_calls["instance"] == note["instance"]]
            if not len(calls):
                continue
            for file in process.folder.glob(f"{note['prefix']}_*.json"):
                with contextlib.suppress(WorkbenchError):  # A killed process leaves an empty one.
                    yield SessionProfile(file, read_events(file), calls)


def main_operators(profiles: Sequence[SessionProfile]) -> tuple[OperatorTime, ...]:
    """Return the operators that took the most time in these profiles."""
    spent_us: Counter[tuple[str, str]] = Counter()
    for profile in profiles:
        trace = profile.trace
        us_by_label = np.bincount(trace.label, trace.duration)
        for label, us in zip(trace.labels, us_by_label, strict=False):
            if label.kind == Kind.NODE and label.operator not in CONTROL_FLOW:
                spent_us[label.operator, label.provider] += round(us)

    total_us = spent_us.total() or 1
    operators = []
    for (operator, provider), us in spent_us.most_common(_MOST_OPERATORS):
        operators.append(OperatorTime(operator, provider, share=us / total_us))
    return tuple(operators)


def perfetto(
    groups: Sequence[SessionGroup],
    events: Array,
    journals: Sequence[ProcessJournal],
    profiles: Sequence[SessionProfile],
) -> bytes:
    """Return the recording as a Chrome trace, with the profiled nodes inside their calls."""
    is_hidden = np.isin(events["kind"], (journal.CLOSE, journal.PAUSE, journal.RECORDER))
    shown = events[~is_hidden][:MOST_EXPORTED]
    slicer = _Slicer(groups, journals)
    event_slices = map(slicer.event_slice, shown)
    node_slices = itertools.chain.from_iterable(map(slicer.node_slices, profiles))
    return chrome_trace(itertools.chain(event_slices, itertools.islice(node_slices, MOST_EXPORTED)))


class _Slicer:
    """Turns events and nodes into slices, with one track for each thread of the program."""

    def __init__(self, groups: Sequence[SessionGroup], journals: Sequence[ProcessJournal]) -> None:
        self._groups = groups
        self._journals = journals
        self._tracks: dict[tuple[int, int], int] = {}  # by process and thread

    def event_slice(self, event: Any) -> TraceEvent:
        """Return the slice for an import, a creation or a call."""
        kind = journal.KINDS[event["kind"]]
        name = "import onnxruntime"
        details = {}
        if event["session"] >= 0:
            group = self._groups[event["session"]]
            name = f"create {group.name}" if kind == "create" else group.name
            if event["shape"] >= 0:
                details = _call_details(event, group)
        return slice_event(
            name,
            category=kind,
            process=self._pid(event),
            track=self._track(event),
            start_us=float(event["start_ns"] / 1000),
            duration_us=float(event["ns"] / 1000),
            details=details,
        )

    def node_slices(self, profile: SessionProfile) -> Iterator[TraceEvent]:
        """Yield a slice for each profiled node, on the track of its call."""
        trace = profile.trace
        nodes = trace.rows_of(Kind.NODE)
        runs = sorted(trace.rows_of(Kind.RUN), key=lambda run: trace.start[run])
        for call, run in zip(profile.calls, runs, strict=False):
            run_start = trace.start[run]
            run_us = trace.duration[run]
            # The trace has a clock of its own, so each run is centred in its call.
            margin_ns = max(call["ns"] - 1000 * run_us, 0) / 2
            shift_us = (call["start_ns"] + margin_ns) / 1000 - run_start

            node_starts = trace.start[nodes]
            is_during_run = (node_starts >= run_start) & (node_starts <= run_start + run_us)
            is_on_thread = trace.thread[nodes] == trace.thread[run]
            for node in nodes[is_during_run & is_on_thread]:
                label = trace.labels[trace.label[node]]
                yield slice_event(
                    label.name,
                    category="Node",
                    process=self._pid(call),
                    track=self._track(call),
                    start_us=float(trace.start[node] + shift_us),
                    duration_us=float(trace.duration[node]),
                    details={"op_name": label.operator, "provider": label.provider},
                )

    def _pid(self, event: Any) -> int:
        process = self._journals[int(event["process"])]
        return int(process.about["pid"])

    def _track(self, event: Any) -> int:
        thread = (int(event["process"]), int(event["thread"]))
        return self._tracks.setdefault(thread, len(self._tracks) + 1)


def _call_details(call: Any, group: SessionGroup) -> dict[str, Any]:
    shape = group.shapes[call["shape"]]
    details: dict[str, Any] = {}
    for name, sides in list(shape["inputs"].items())[:_MOST_INPUTS_SHOWN]:
        details[name] = dimensions(sides)
    details["bytes in"] = sum(shape["bytes"].values())
    details["bytes out"] = int(call["output_bytes"])
    return details
