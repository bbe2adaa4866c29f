"""What happened when, as a recording stores it: its calls, and all other events."""

import json
from pathlib import Path

import numpy as np
from numpy.lib.recfunctions import repack_fields

from workbench.commands.watch.result import Watch
from workbench.commands.watch.sessions import EVENT
from workbench.errors import WorkbenchError
from workbench.recorder import journal
from workbench.worker.arrays import Array

CALLS_FILE = "calls.npy"
EVENTS_FILE = "events.npy"
TIMELINE_FILE = "timeline.json"
_CALL_COLUMNS = [
    "start_ns",
    "ns",
    "process",
    "thread",
    "session",
    "shape",
    "output_bytes",
    "kind",
    "instance",
]


def save_events(folder: Path, events: Array) -> None:
    is_call = events["kind"] <= journal.FAILED
    np.save(folder / CALLS_FILE, repack_fields(events[is_call][_CALL_COLUMNS]))
    np.save(folder / EVENTS_FILE, events[~is_call])


def load_events(recording: Watch) -> Array:
    """In the order of their starts."""
    folder = Path(recording.path)
    try:
        calls = _as_events(np.load(folder / CALLS_FILE))
        if (folder / EVENTS_FILE).exists():
            events = np.concatenate([calls, _as_events(np.load(folder / EVENTS_FILE))])
        else:
            events = _with_creations_from_timeline(calls, recording)
        places = events["session"]
        if len(places) and places.max() >= len(recording.sessions):
            raise ValueError("they belong to another recording")
    except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
        cause = f"Cannot read the calls of the recording in {folder}: {error}."
        raise WorkbenchError(cause, "Record the program again with `workbench watch`.") from None
    ordered: Array = events[np.argsort(events["start_ns"], kind="stable")]
    return ordered


def _as_events(table: Array) -> Array:
    if not table.dtype.names or "start_ns" not in table.dtype.names:
        raise ValueError("they are not a table of calls")
    events = np.zeros(len(table), EVENT)
    for name in table.dtype.names:
        events[name] = table[name]
    return events


def _with_creations_from_timeline(calls: Array, recording: Watch) -> Array:
    """Format 1 has no file of events, and does not say which instance a call ran on.

    Its timeline has the creations. A call is taken to run on the latest one of its thread, or
    else of its process, which a further creation there replaces.
    """
    slices = json.loads((Path(recording.path) / TIMELINE_FILE).read_bytes())["traceEvents"]
    places = {f"create {session.name}": place for place, session in enumerate(recording.sessions)}
    # The timeline lists the same calls in the same order, under its own ids.
    listed = [entry for entry in slices if entry["cat"] in journal.KINDS[1 : journal.CREATE]]
    processes = {entry["pid"]: call["process"] for entry, call in zip(listed, calls, strict=False)}
    threads = {entry["tid"]: call["thread"] for entry, call in zip(listed, calls, strict=False)}

    made = [entry for entry in slices if entry["cat"] == "create"]
    creations = np.zeros(len(made), EVENT)
    creations["kind"] = journal.CREATE
    creations["instance"] = np.arange(len(made))
    creations["start_ns"] = [round(entry["ts"] * 1000) for entry in made]
    creations["ns"] = [round(entry["dur"] * 1000) for entry in made]
    creations["session"] = [places[entry["name"]] for entry in made]
    creations["process"] = [processes.get(entry["pid"], -1) for entry in made]
    creations["thread"] = [threads.get(entry["tid"], entry["tid"]) for entry in made]

    events = np.concatenate([creations, calls])
    events = events[np.argsort(events["start_ns"], kind="stable")]
    of_thread: dict[tuple[int, int, int], int] = {}
    of_process: dict[tuple[int, int], int] = {}
    closes = []
    for event in events:
        session = int(event["session"])
        in_process = (session, int(event["process"]))
        in_thread = (*in_process, int(event["thread"]))
        if event["kind"] != journal.CREATE:
            event["instance"] = of_thread.get(in_thread, of_process.get(in_process, -1))
            continue
        if in_thread in of_thread and recording.sessions[session].recreated:
            close = event.copy()
            close["kind"] = journal.CLOSE
            close["instance"] = of_thread[in_thread]
            close["start_ns"] -= 1
            close["ns"] = 0
            closes.append(close)
        of_thread[in_thread] = of_process[in_process] = int(event["instance"])
    return np.concatenate([events, np.array(closes, EVENT)])
