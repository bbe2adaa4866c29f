"""One process's part of a recording. All of it is on disk at once, so a kill loses nothing."""

from __future__ import annotations

import errno
import itertools
import json
import mmap
import os
import shutil
import struct
import threading
import time
from pathlib import Path
from typing import Any

# The fields of a row, with their codes for `struct`. `kind` is last, so a row with a kind is whole.
# `cpu_ns` is the CPU time of the process: during a pause, and until a creation began.
FIELDS = (
    ("start_ns", "q"),
    ("ns", "q"),
    ("thread", "Q"),
    ("output_bytes", "q"),
    ("pool_cpu_ns", "q"),
    ("cpu_ns", "q"),
    ("instance", "i"),
    ("shape", "i"),
    ("session", "h"),
    ("kind", "h"),
)
# The name of each kind of row, at its number. Calls come first, and are named for their method.
KINDS = (
    "",
    "run",
    "run_with_iobinding",
    "run_with_ort_values",
    "run_async",
    "failed",
    "create",
    "close",
    "pause",
    "import",
    "recorder",  # its own slower work, which the program would not have waited for alone
)
RUN, BOUND, ORT_VALUES, ASYNC, FAILED, CREATE, CLOSE, PAUSE, IMPORT, RECORDER = range(1, len(KINDS))

# The files beside the journals.
REQUEST = "request.json"  # what `watch` asks for
STARTED = "started"  # A Python started, and loaded sitecustomize.py.
STOPPED = "stopped"  # why the recording ended early

OVERRIDES = "initializers.npz"  # beside a kept model: the weights that the program gave in memory
UNSENT = "stderr-unsent"  # If the process dies before passing this on, `watch` does.
DISK_FULL = "the disk is full"
PRIVATE_FOLDER = 0o700
MOST_ROWS = 5_000_000  # That is 300 MB of the disk for one process.
SPARE_BYTES = 16 * 10**6  # of the disk, left for the program
_ROW = struct.Struct("<" + "".join(code for _, code in FIELDS))
_ROWS_IN_A_FILE = 4096  # More would make files less often, but each would delay a call longer.


class Journal:
    """Writes the notes and rows of one process to a folder of its own.

    Notes are lines of JSON, for what happens seldom. Rows are for calls, and go to mapped files:
    that needs no system call, and keeps the interpreter lock.
    """

    def __init__(self, root: Path) -> None:
        self.folder = root / f"process-{os.getpid()}-{time.time_ns()}"
        self.folder.mkdir(PRIVATE_FOLDER)
        self._slots = itertools.count()
        self._lock = threading.RLock()
        self._files: dict[int, mmap.mmap] = {}  # the latest one, by its number

    def note(self, kind: str, **fields: Any) -> None:
        """Append a note."""
        line = json.dumps({"note": kind, **fields}, default=str) + "\n"
        with self._lock, (self.folder / "notes.jsonl").open("ab", buffering=0) as file:
            file.write(line.encode())

    def row(self, *values: int) -> None:
        """Append a row, with its values in the order of FIELDS. Every call comes through here."""
        file_number, place = divmod(next(self._slots), _ROWS_IN_A_FILE)
        mapped = self._files.get(file_number) or self._map_file(file_number)
        _ROW.pack_into(mapped, place * _ROW.size, *values)

    def span(
        self,
        kind: int,
        start_ns: int,
        end_ns: int,
        *,
        thread: int,
        pool_cpu_ns: int = 0,
        cpu_ns: int = 0,
        instance: int = -1,
        session: int = -1,
    ) -> None:
        """Append a row for something that has no inputs or outputs."""
        ns = end_ns - start_ns
        output_bytes = 0
        shape = -1
        self.row(
            start_ns, ns, thread, output_bytes, pool_cpu_ns, cpu_ns, instance, shape, session, kind
        )

    def own_work(self, start_ns: int) -> None:
        """Record that the recorder itself was busy from then until now."""
        self.span(RECORDER, start_ns, time.perf_counter_ns(), thread=threading.get_ident())

    def _map_file(self, number: int) -> mmap.mmap:
        if number * _ROWS_IN_A_FILE >= MOST_ROWS:
            raise OverflowError(f"a process made over {MOST_ROWS:,} calls")
        path = self.folder / f"rows-{number:05}"
        size = _ROWS_IN_A_FILE * _ROW.size
        with self._lock:
            if not path.exists():
                self.check_room(size)
                path.write_bytes(bytes(size))  # A hole in a mapped file would crash on a full disk.
            with path.open("r+b") as file:
                mapped = mmap.mmap(file.fileno(), size)
            # The earlier file is not closed: another thread may still be writing its row there.
            self._files = {number: mapped}
            return mapped

    def close(self) -> None:
        """Let go of the mapped file."""
        self._files = {}

    def has_room(self, size: int) -> bool:
        """Return whether that many bytes can be written, with some left for the program."""
        return shutil.disk_usage(self.folder).free > size + SPARE_BYTES

    def check_room(self, size: int) -> None:
        """Raise OSError unless there is room for that many bytes."""
        if not self.has_room(size):
            raise OSError(errno.ENOSPC, DISK_FULL)
