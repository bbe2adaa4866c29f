"""The events over time: in brief for the plot, and whole for Perfetto, with any profiled nodes."""

import contextlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from workbench.commands.watch.journals import ProcessJournal, are_calls
from workbench.commands.watch.result import BusySpan, OperatorTime
from workbench.commands.watch.sessions import SessionGroup
from workbench.errors import WorkbenchError
from workbench.recorder import journal
from workbench.results.text import dimensions
from workbench.traces.events import CONTROL_FLOW, Events, Kind
from workbench.traces.formats.recognition import read_events
from workbench.worker.arrays import Array

MOST_EXPORTED = 100_000  # calls, and nodes again
_FINEST = 1 / 1500  # of the whole time: about a pixel
_MOST_OPERATORS = 5


def stretches(events: Array, wall_ms: float) -> Iterator[BusySpan]:
    kinds = {
        "import": events["kind"] == journal.IMPORT,
        "create": events["kind"] == journal.CREATE,
        "run": events["kind"] <= journal.FAILED,
    }
    for kind, chosen in kinds.items():
        for session in np.unique(events["session"][chosen]).tolist():
            own = events[chosen & (events["session"] == session)]
            starts = own["start_ns"] / 1e6
            reach = np.maximum.accumulate(starts + own["ns"] / 1e6)
            firsts = np.flatnonzero(np.append(True, starts[1:] > reach[:-1] + _FINEST * wall_ms))
            for first, after in itertools.pairwise([*firsts.tolist(), len(own)]):
                start, end = float(starts[first]), float(reach[after - 1])
                yield BusySpan(session, kind, round(start, 3), round(end - start, 3), after - first)


@dataclass(frozen=True)
class SessionProfile:
    """ONNX Runtime's trace of one session, and the recorded calls that it covers."""

    file: Path
    trace: Events
    calls: Array


def read_profiles(journals: Sequence[ProcessJournal], events: Array) -> Iterator[SessionProfile]:
    for process, own in enumerate(journals):
        calls = events[(events["process"] == process) & are_calls(events)]
        for note in own.notes["profile"]:
            mine = calls[calls["instance"] == note["instance"]]
            for file in own.folder.glob(f"{note['prefix']}_*.json") if len(mine) else ():
                with contextlib.suppress(WorkbenchError):  # A killed process leaves an empty one.
                    yield SessionProfile(file, read_events(file), mine)


def main_operators(profiles: Sequence[SessionProfile]) -> tuple[OperatorTime, ...]:
    spent: Counter[tuple[str, str]] = Counter()
    for trace in (each.trace for each in profiles):
        for label, us in zip(trace.labels, np.bincount(trace.label, trace.duration), strict=False):
            if label.kind == Kind.NODE and label.operator not in CONTROL_FLOW:
                spent[label.operator, label.provider] += round(us)
    whole = spent.total() or 1
    return tuple(OperatorTime(*key, us / whole) for key, us in spent.most_common(_MOST_OPERATORS))


def perfetto(
    groups: Sequence[SessionGroup],
    events: Array,
    journals: Sequence[ProcessJournal],
    profiles: Sequence[SessionProfile],
) -> bytes:
    is_hidden = np.isin(events["kind"], (journal.CLOSE, journal.PAUSE, journal.RECORDER))
    shown = events[~is_hidden][:MOST_EXPORTED]
    pids, tracks = [each.about["pid"] for each in journals], dict[tuple[int, int], int]()

    def place(row: Any) -> dict[str, Any]:
        key = int(row["process"]), int(row["thread"])
        return {"ph": "X", "pid": pids[key[0]], "tid": tracks.setdefault(key, len(tracks) + 1)}

    slices = [_slice(row, groups) | place(row) for row in shown]
    nodes = (node | place(row) for each in profiles for row, node in _nodes(each))
    slices += itertools.islice(nodes, MOST_EXPORTED)
    return msgspec.json.encode({"traceEvents": slices})


def _slice(row: Any, groups: Sequence[SessionGroup]) -> dict[str, Any]:
    kind, name, details = journal.KINDS[row["kind"]], "import onnxruntime", dict[str, Any]()
    if row["session"] >= 0:
        group = groups[row["session"]]
        name = f"create {group.name}" if kind == "create" else group.name
        if row["shape"] >= 0:
            shape = group.shapes[row["shape"]]
            details = {key: dimensions(sides) for key, sides in [*shape["inputs"].items()][:8]}
            details |= {
                "bytes in": sum(shape["bytes"].values()),
                "bytes out": int(row["output_bytes"]),
            }
    start, took = float(row["start_ns"] / 1000), float(row["ns"] / 1000)
    return {"name": name, "cat": kind, "ts": start, "dur": took, "args": details}


def _nodes(profile: SessionProfile) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each with its call. The trace has a clock of its own, so each run is centred in its call."""
    trace, nodes = profile.trace, profile.trace.rows_of(Kind.NODE)
    runs = sorted(trace.rows_of(Kind.RUN), key=trace.start.__getitem__)
    for call, run in zip(profile.calls, runs, strict=False):
        start, took = trace.start[run], trace.duration[run]
        shift = (call["start_ns"] + max(call["ns"] - 1000 * took, 0) / 2) / 1000 - start
        inside = (trace.start[nodes] >= start) & (trace.start[nodes] <= start + took)
        for row in nodes[inside & (trace.thread[nodes] == trace.thread[run])]:
            label, at = trace.labels[trace.label[row]], float(trace.start[row] + shift)
            details = {"op_name": label.operator, "provider": label.provider}
            times = {"ts": at, "dur": float(trace.duration[row])}
            yield call, {"name": label.name, "cat": "Node", **times, "args": details}
