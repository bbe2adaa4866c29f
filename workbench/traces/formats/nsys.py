"""The CUDA tables of a Nsight Systems export (`nsys export --type sqlite`), in nanoseconds."""

import contextlib
import dataclasses
import re
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from workbench.eps import RECORDED_BY
from workbench.files import scratch_folder
from workbench.traces.events import DIRECTIONS, NO_AMOUNT, Events, Kind, Label, TimedEvent, tabulate
from workbench.traces.formats import source
from workbench.traces.formats.source import not_a_trace, raw_blocks

_PROVIDER = RECORDED_BY["nsys"]
_PREFIX = "CUPTI_ACTIVITY_KIND_"
# The tables that are read, each with its columns beside start and end.
_COLUMNS = {
    "KERNEL": ("streamId", "deviceId", "shortName", "demangledName"),
    "MEMCPY": ("streamId", "deviceId", "copyKind", "srcKind", "dstKind", "bytes"),
    "SYNCHRONIZATION": ("syncType",),
    "RUNTIME": ("globalTid", "nameId"),
}
# CUPTI's numbering. Arrays are device memory; 11 and 12 are migrations of unified memory.
_COPY_KINDS = {1: "h2d", 3: "h2d", 11: "h2d", 2: "d2h", 4: "d2h", 12: "d2h", 9: "h2h"}
_HOST_MEMORY = {0: "pageable", 1: "pinned", 4: "managed", 6: "managed"}
_WAITS = {
    1: "host for an event",
    2: "stream for an event",
    3: "host for a stream",
    4: "host for the device",
}
_THREAD_IDS = 2**24  # A global thread id holds the process above the thread's own 24 bits.


def read_nsys(path: Path) -> Events:
    """Read the kernels, copies, waits and driver calls of an export."""
    with contextlib.ExitStack() as stack:
        file = path
        if source.is_gzip(path):
            file = stack.enter_context(scratch_folder()) / "unpacked.sqlite"
            with file.open("wb") as unpacked:
                unpacked.writelines(raw_blocks(path))
        # Immutable: no journal is written beside the user's file.
        database = sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)
        stack.callback(database.close)
        database.text_factory = lambda text: text.decode(errors="replace")
        try:
            export = _Export(database)
        except (sqlite3.DatabaseError, UnicodeError) as error:
            raise not_a_trace(path, f"it is a damaged SQLite file ({error})") from None
        source.check_events(path, sum(map(export.count, _COLUMNS)))
        events = tabulate("nsys", export.entries())
    if not len(events.label):
        why = "it is a damaged SQLite file" if export.damaged else "it has no CUDA activity"
        raise not_a_trace(path, f"{why} (record with `nsys profile --trace cuda`)")
    return dataclasses.replace(events, cut_off=export.damaged)


class _Export:
    """An export's tables. Reading stops at damage, which `damaged` then tells of."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        self.damaged = False
        database.execute("pragma writable_schema = on")  # Or a cut-off file gives nothing.
        # Real tables only: a view could compute without end.
        query = "select name from sqlite_master where type = 'table' and rootpage"
        self.tables = {name for (name,) in database.execute(query)}

    def _select(self, table: str, what: str) -> Iterator[Any]:
        try:
            if table in self.tables:
                yield from self.database.execute(f"select {what} from {table}")
        except (sqlite3.DatabaseError, UnicodeError):
            self.damaged = True

    def count(self, kind: str) -> int:
        """Return how many events of this kind there are."""
        return sum(count for (count,) in self._select(_PREFIX + kind, "count(*)"))

    def _rows(self, kind: str) -> Iterator[Any]:
        """Yield the start and the duration in microseconds, and then the kind's `_COLUMNS`."""
        table = _PREFIX + kind
        present = set()
        with contextlib.suppress(sqlite3.DatabaseError, UnicodeError):
            present = {row[1] for row in self.database.execute(f"pragma table_info({table})")}

        def column(name: str) -> str:
            # Versions differ in their columns. One that is absent reads as -1.
            if name not in present:
                return "-1"
            return f'ifnull(cast("{name}" as int), -1)'

        start = column("start")
        selected = [f"{start} / 1e3", f"({column('end')} - {start}) / 1e3"]
        selected += map(column, _COLUMNS[kind])
        return self._select(table, ", ".join(selected))

    def entries(self) -> Iterator[TimedEvent]:
        """Yield all events, kind by kind."""
        strings = {key: str(text) for key, text in self._select("StringIds", "id, value")}
        for start, took, stream, device, short, full in self._rows("KERNEL"):
            name = strings.get(short, "kernel")
            label = Label(Kind.NODE, strings.get(full, name), name, _PROVIDER)
            yield label, start, took, f"GPU {device}, stream {stream}", NO_AMOUNT
        for start, took, stream, device, kind, origin, target, size in self._rows("MEMCPY"):
            label = _copy_label(kind, origin, target)
            yield label, start, took, f"GPU {device}, stream {stream}", size
        for start, took, kind in self._rows("SYNCHRONIZATION"):
            yield Label(Kind.WAIT, _WAITS.get(kind, "unknown")), start, took, "", NO_AMOUNT
        # A call's name ends in the version of its interface.
        calls = {key: re.sub(r"_v\d+$", "", text) for key, text in strings.items()}
        for start, took, thread, name in self._rows("RUNTIME"):
            label = Label(Kind.CALL, calls.get(name, "call"))
            yield label, start, took, f"thread {thread % _THREAD_IDS}", NO_AMOUNT


def _copy_label(kind: int, origin_memory: int, target_memory: int) -> Label:
    direction = _COPY_KINDS.get(kind, "d2d")
    host_memory = ""
    if direction == "h2d":
        host_memory = _HOST_MEMORY.get(origin_memory, "")
    elif direction == "d2h":
        host_memory = _HOST_MEMORY.get(target_memory, "")
    name = DIRECTIONS.get(direction, "on the host")
    return Label(Kind.COPY, name, direction, _PROVIDER, detail=host_memory)
