"""Read what the recorder wrote in each process. A killed one may have left half a line."""

import contextlib
import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.recorder import journal
from workbench.worker.arrays import Array

_ROW = np.dtype([(name, f"<{code}") for name, code in journal.FIELDS])
Note = dict[str, Any]


@dataclass(frozen=True, eq=False)
class ProcessJournal:
    folder: Path
    about: Note
    notes: dict[str, list[Note]]  # by kind
    rows: Array  # their times count from the start of the recording

    def notes_on(self, kind: str, session: int) -> list[Note]:
        return [each for each in self.notes[kind] if each["session"] == session]


def read_journals(root: Path, began_ns: int, ended_ns: int) -> list[ProcessJournal]:
    found = (_read(folder, began_ns, ended_ns) for folder in root.glob("process-*"))
    return sorted(filter(None, found), key=lambda each: each.folder.name.split("-")[2])


def _read(folder: Path, began_ns: int, ended_ns: int) -> ProcessJournal | None:
    # Rows first: whatever one refers to was noted before it, even if the process still runs.
    files = sorted(folder.glob("rows-*"))
    parts = [np.fromfile(file, _ROW, file.stat().st_size // _ROW.itemsize) for file in files]
    notes: dict[str, list[Note]] = defaultdict(list)
    with contextlib.suppress(FileNotFoundError), (folder / "notes.jsonl").open("rb") as lines:
        for line in lines:
            with contextlib.suppress(ValueError):
                notes[(note := json.loads(line))["note"]].append(note)
    if not notes["process"]:
        return None
    about = notes["process"][0]
    rows = np.concatenate([part[part["kind"] > 0] for part in parts] or [np.empty(0, _ROW)])
    rows["start_ns"] += about["offset_ns"] - began_ns
    return ProcessJournal(folder, about, notes, rows[rows["start_ns"] < ended_ns - began_ns])


def are_calls(rows: Array) -> Array:
    """Those that succeeded."""
    found: Array = rows["kind"] < journal.FAILED
    return found


def covered_ms(rows: Array) -> float:
    """The time in which at least one of them is going on."""
    starts = rows["start_ns"][order := np.argsort(rows["start_ns"])]
    ends = starts + rows["ns"][order]
    reach = np.concatenate([starts[:1], np.maximum.accumulate(ends)[:-1]])
    return float(np.maximum(ends - np.maximum(starts, reach), 0).sum() / 1e6)


def levels(starts: Array, ends: Array, weights: Array | int = 1) -> tuple[Array, Array]:
    """After each start or end: the summed weights of the open intervals, and for how long."""
    weights = np.broadcast_to(weights, starts.shape)
    times, steps = np.concatenate([ends, starts]), np.concatenate([-weights, weights])
    order = np.argsort(times, kind="stable")
    return np.cumsum(steps[order]), np.diff(times[order], append=times.max(initial=0))
