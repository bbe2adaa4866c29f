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

# `kind` is last, so a row with a kind is whole. `cpu_ns` is the CPU time of the process: during a
# pause, and until a creation began.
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
# Files beside the journals: what `watch` asks for, that a Python started, and why recording ended.
REQUEST, STARTED, STOPPED = "request.json", "started", "stopped"
OVERRIDES = "initializers.npz"  # beside a kept model: the weights that the program gave in memory
UNSENT = "stderr-unsent"  # If the process dies before passing this on, `watch` does.
DISK_FULL = "the disk is full"
PRIVATE_FOLDER = 0o700
MOST_ROWS = 5_000_000
SPARE_BYTES = 16 * 10**6  # of the disk, left for the program
_ROW = struct.Struct("<" + "".join(code for _, code in FIELDS))
_ROWS_IN_A_FILE = 4096


class Journal:
    """Rows go to mapped files: that needs no system call, and keeps the interpreter lock."""

    def __init__(self, root: Path) -> None:
        self.folder = root / f"process-{os.getpid()}-{time.time_ns()}"
        self.folder.mkdir(PRIVATE_FOLDER)
        self._slots, self._lock = itertools.count(), threading.RLock()
        self._files: dict[int, mmap.mmap] = {}

    def note(self, kind: str, **fields: Any) -> None:
        line = json.dumps({"note": kind, **fields}, default=str) + "\n"
        with self._lock, (self.folder / "notes.jsonl").open("ab", buffering=0) as file:
            file.write(line.encode())

    def row(self, *values: int) -> None:
        number, place = divmod(next(self._slots), _ROWS_IN_A_FILE)
        _ROW.pack_into(self._files.get(number) or self._mapped(number), place * _ROW.size, *values)

    def own_work(self, start_ns: int) -> None:
        """From then until now."""
        took = time.perf_counter_ns() - start_ns
        self.row(start_ns, took, threading.get_ident(), 0, 0, 0, -1, -1, -1, RECORDER)

    def _mapped(self, number: int) -> mmap.mmap:
        if number * _ROWS_IN_A_FILE >= MOST_ROWS:
            raise OverflowError(f"a process made over {MOST_ROWS:,} calls")
        path, size = self.folder / f"rows-{number:05}", _ROWS_IN_A_FILE * _ROW.size
        with self._lock:
            if not path.exists():
                self.check_room(size)
                path.write_bytes(bytes(size))  # A hole in a mapped file would crash on a full disk.
            with path.open("r+b") as file:
                mapped = mmap.mmap(file.fileno(), size)
            self._files = {number: mapped}
            return mapped

    def close(self) -> None:
        self._files = {}

    def has_room(self, size: int) -> bool:
        return shutil.disk_usage(self.folder).free > size + SPARE_BYTES

    def check_room(self, size: int) -> None:
        if not self.has_room(size):
            raise OSError(errno.ENOSPC, DISK_FULL)
