"""Read what the recorder wrote in each process. A killed one may have left half a line."""

import contextlib
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.recorder import journal
from workbench.traces.intervals import covered
from workbench.worker.arrays import Array

_ROW = np.dtype([(name, f"<{code}") for name, code in journal.FIELDS])
Note = dict[str, Any]


@dataclass(frozen=True, eq=False)
class ProcessJournal:
    """What one process recorded."""

    folder: Path
    about: Note  # the note on the process itself
    notes: dict[str, list[Note]]  # by kind
    rows: Array  # their times count from the start of the recording

    def notes_on(self, kind: str, session: int) -> list[Note]:
        """Return the notes of one kind on the session with this number."""
        return [note for note in self.notes[kind] if note["session"] == session]


def read_journals(root: Path, began_ns: int, ended_ns: int) -> list[ProcessJournal]:
    """Return the journal of each process, in the order in which they were opened."""
    journals = []
    for folder in sorted(root.glob("process-*"), key=_opening_time):
        process = _read_journal(folder, began_ns, ended_ns)
        if process is not None:
            journals.append(process)
    return journals


def _opening_time(folder: Path) -> str:
    """Return the TIME of a folder that is named process-PID-TIME."""
    return folder.name.split("-")[2]


def _read_journal(folder: Path, began_ns: int, ended_ns: int) -> ProcessJournal | None:
    # Rows first: whatever one refers to was noted before it, even if the process still runs.
    rows = _read_rows(folder)
    notes = _read_notes(folder)
    if not notes["process"]:
        return None
    about = notes["process"][0]
    rows["start_ns"] += about["offset_ns"] - began_ns
    for reading in notes["memory"]:
        reading["at_ns"] += about["offset_ns"] - began_ns
    is_in_time = rows["start_ns"] < ended_ns - began_ns
    return ProcessJournal(folder, about, notes, rows[is_in_time])


def _read_rows(folder: Path) -> Array:
    parts = [np.empty(0, _ROW)]
    for file in sorted(folder.glob("rows-*")):
        rows = np.fromfile(file, _ROW, file.stat().st_size // _ROW.itemsize)
        parts.append(rows[rows["kind"] > 0])  # A row with no kind was never written whole.
    return np.concatenate(parts)


def _read_notes(folder: Path) -> dict[str, list[Note]]:
    notes: dict[str, list[Note]] = defaultdict(list)
    with contextlib.suppress(FileNotFoundError), (folder / "notes.jsonl").open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):
                note = json.loads(line)
                notes[note["note"]].append(note)
    return notes


def are_calls(rows: Array) -> Array:
    """Return a mask of the rows that are calls which succeeded."""
    is_call: Array = rows["kind"] < journal.FAILED
    return is_call


def ends_ns(events: Array) -> Array:
    """Return when each event ended."""
    ends: Array = events["start_ns"] + events["ns"]
    return ends


def covered_ms(rows: Array) -> float:
    """Return the time in which at least one of these events is going on."""
    one_group = np.zeros(len(rows), int)
    [covered_ns] = covered(rows["start_ns"], rows["ns"], one_group, groups=1)
    return float(covered_ns / 1e6)


def pauses_ns(calls: Array, recorder_work: Array) -> Array:
    """Return the time from each call to the next, less the recorder's work in that call's thread.

    The calls are in the order of their starts.
    """
    pauses: Array = calls["start_ns"][1:] - ends_ns(calls)[:-1]
    call_before = np.searchsorted(calls["start_ns"], recorder_work["start_ns"], side="right") - 1
    is_between_calls = (call_before >= 0) & (call_before < len(pauses))
    work = recorder_work[is_between_calls]
    call_before = call_before[is_between_calls]
    in_its_process = work["process"] == calls["process"][call_before]
    in_its_thread = in_its_process & (work["thread"] == calls["thread"][call_before])
    np.subtract.at(pauses, call_before[in_its_thread], work["ns"][in_its_thread])
    return pauses


def levels(starts: Array, ends: Array, weights: Array | int = 1) -> tuple[Array, Array]:
    """Return the summed weight of the open intervals after each start or end, and how long it
    stays at that level."""
    weights = np.broadcast_to(weights, starts.shape)
    # Ends come first, so that intervals which only touch do not count as overlapping.
    times = np.concatenate([ends, starts])
    steps = np.concatenate([-weights, weights])
    order = np.argsort(times, kind="stable")
    level = np.cumsum(steps[order])
    lasting = np.diff(times[order], append=times.max(initial=0))
    return level, lasting
