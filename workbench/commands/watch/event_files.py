"""What happened when, as a recording stores it: its calls, and all other events."""

import json
from pathlib import Path
from typing import Any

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
    """Write the calls to one file, and all other events to another."""
    is_call = events["kind"] <= journal.FAILED
    np.save(folder / CALLS_FILE, repack_fields(events[is_call][_CALL_COLUMNS]))
    np.save(folder / EVENTS_FILE, events[~is_call])


def load_events(recording: Watch) -> Array:
    """Return all the events of a saved recording, in the order of their starts."""
    folder = Path(recording.path)
    try:
        calls = _as_events(np.load(folder / CALLS_FILE))
        if (folder / EVENTS_FILE).exists():
            events = np.concatenate([calls, _as_events(np.load(folder / EVENTS_FILE))])
        else:
            events = _events_of_format_1(calls, recording)
        places = events["session"]
        if len(places) and places.max() >= len(recording.sessions):
            raise ValueError("they belong to another recording")
    except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
        cause = f"Cannot read the calls of the recording in {folder}: {error}."
        raise WorkbenchError(cause, "Record the program again with `workbench watch`.") from None
    return _in_order(events)


def _in_order(events: Array) -> Array:
    ordered: Array = events[np.argsort(events["start_ns"], kind="stable")]
    return ordered


def _as_events(table: Array) -> Array:
    if not table.dtype.names or "start_ns" not in table.dtype.names:
        raise ValueError("they are not a table of calls")
    events = np.zeros(len(table), EVENT)
    for name in table.dtype.names:
        events[name] = table[name]
    return events


def _events_of_format_1(calls: Array, recording: Watch) -> Array:
    """Rebuild what format 1 lacks: it has no file of events, and no instance for each call."""
    creations = _creations_from_timeline(calls, recording)
    return _with_instances(_in_order(np.concatenate([creations, calls])), recording)


def _creations_from_timeline(calls: Array, recording: Watch) -> Array:
    slices = json.loads((Path(recording.path) / TIMELINE_FILE).read_bytes())["traceEvents"]
    places = {f"create {session.name}": place for place, session in enumerate(recording.sessions)}

    # The timeline lists the same calls in the same order, under its own ids.
    call_kinds = journal.KINDS[journal.RUN : journal.CREATE]
    call_slices = [entry for entry in slices if entry["cat"] in call_kinds]
    processes = {}
    threads = {}
    for entry, call in zip(call_slices, calls, strict=False):
        processes[entry["pid"]] = call["process"]
        threads[entry["tid"]] = call["thread"]

    made = [entry for entry in slices if entry["cat"] == "create"]
    creations = np.zeros(len(made), EVENT)
    creations["kind"] = journal.CREATE
    creations["instance"] = np.arange(len(made))
    creations["start_ns"] = [round(entry["ts"] * 1000) for entry in made]
    creations["ns"] = [round(entry["dur"] * 1000) for entry in made]
    creations["session"] = [places[entry["name"]] for entry in made]
    creations["process"] = [processes.get(entry["pid"], -1) for entry in made]
    creations["thread"] = [threads.get(entry["tid"], entry["tid"]) for entry in made]
    return creations


def _with_instances(events: Array, recording: Watch) -> Array:
    """Give each call an instance, and add an event for each instance that was freed.

    A call is taken to run on the latest instance of its thread, or else of its process. A further
    creation on a thread replaces that thread's instance.
    """
    latest_of_thread: dict[tuple[int, int, int], int] = {}
    latest_of_process: dict[tuple[int, int], int] = {}
    closes = []
    for event in events:
        session = int(event["session"])
        in_process = (session, int(event["process"]))
        in_thread = (*in_process, int(event["thread"]))
        if event["kind"] == journal.CREATE:
            if in_thread in latest_of_thread and recording.sessions[session].recreated:
                closes.append(_close_before(event, instance=latest_of_thread[in_thread]))
            latest_of_thread[in_thread] = int(event["instance"])
            latest_of_process[in_process] = int(event["instance"])
        elif in_thread in latest_of_thread:
            event["instance"] = latest_of_thread[in_thread]
        else:
            event["instance"] = latest_of_process.get(in_process, -1)
    return np.concatenate([events, np.array(closes, EVENT)])


def _close_before(creation: Any, instance: int) -> Any:
    close = creation.copy()
    close["kind"] = journal.CLOSE
    close["instance"] = instance
    close["start_ns"] -= 1
    close["ns"] = 0
    return close
