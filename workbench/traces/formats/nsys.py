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
from workbench.traces.events import DIRECTIONS, Events, Kind, Label, TimedEvent, tabulate
from workbench.traces.formats import source
from workbench.traces.formats.source import not_a_trace, raw_blocks

_PROVIDER = RECORDED_BY["nsys"]
_PREFIX = "CUPTI_ACTIVITY_KIND_"
_COLUMNS = {
    "KERNEL": ("streamId", "deviceId", "shortName", "demangledName"),
    "MEMCPY": ("streamId", "deviceId", "copyKind", "srcKind", "dstKind", "bytes"),
    "SYNCHRONIZATION": ("syncType",),
    "RUNTIME": ("globalTid", "nameId"),
}
# CUPTI's numbering. Arrays are device memory; 11 and 12 are migrations of unified memory.
_COPY_KINDS = {1: "h2d", 3: "h2d", 11: "h2d", 2: "d2h", 4: "d2h", 12: "d2h", 9: "h2h"}
_HOST_MEMORY = {0: "pageable", 1: "pinned", 4: "managed", 6: "managed"}
_WAITS = {1: "host for an event", 2: "stream for an event", 3: "host for a stream"}
_WAITS[4] = "host for the device"


def read_nsys(path: Path) -> Events:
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
    def __init__(self, database: sqlite3.Connection) -> None:
        self.database, self.damaged = database, False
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
        return sum(count for (count,) in self._select(_PREFIX + kind, "count(*)"))

    def _rows(self, kind: str) -> Iterator[Any]:
        """Versions differ in their columns; one that is absent reads as -1."""
        table, present = _PREFIX + kind, set()
        with contextlib.suppress(sqlite3.DatabaseError, UnicodeError):
            present = {row[1] for row in self.database.execute(f"pragma table_info({table})")}
        start, end, *rest = (
            f'ifnull(cast("{name}" as int), -1)' if name in present else "-1"
            for name in ("start", "end", *_COLUMNS[kind])
        )
        return self._select(table, ", ".join([f"{start} / 1e3", f"({end} - {start}) / 1e3", *rest]))

    def entries(self) -> Iterator[TimedEvent]:
        strings = {key: str(text) for key, text in self._select("StringIds", "id, value")}
        for start, took, stream, device, short, full in self._rows("KERNEL"):
            name = strings.get(short, "kernel")
            label = Label(Kind.NODE, strings.get(full, name), name, _PROVIDER)
            yield label, start, took, f"GPU {device}, stream {stream}", -1
        for start, took, stream, device, kind, origin, target, size in self._rows("MEMCPY"):
            way = _COPY_KINDS.get(kind, "d2d")
            memory = _HOST_MEMORY.get({"h2d": origin, "d2h": target}.get(way, -1), "")
            label = Label(Kind.COPY, DIRECTIONS.get(way, "on the host"), way, _PROVIDER, memory)
            yield label, start, took, f"GPU {device}, stream {stream}", size
        for start, took, kind in self._rows("SYNCHRONIZATION"):
            yield Label(Kind.WAIT, _WAITS.get(kind, "unknown")), start, took, "", -1
        calls = {key: re.sub(r"_v\d+$", "", text) for key, text in strings.items()}
        for start, took, thread, name in self._rows("RUNTIME"):
            label = Label(Kind.CALL, calls.get(name, "call"))
            yield label, start, took, f"thread {thread % 2**24}", -1
