"""Decode a stretch of an ONNX Runtime trace into columns: the hot loop of reading.

Run as a module, it does that for a parent on another core, so it imports as little as it can.
"""

import sys
from array import array
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import msgspec

from workbench.analysis.traces.formats import source
from workbench.analysis.traces.formats.ort_text import NO_ARGUMENTS, Event, EventReader

COLUMN_TYPES = {
    "label": "i", "shape": "i", "thread": "i",
    "start": "d", "duration": "d", "amount": "d", "high_water": "d",
}  # fmt: skip
_BLOCKS_IN_FULL, _THEN_ONE_BLOCK_IN = 8, 32  # whose pool statistics are decoded


class _MainThread(msgspec.Struct, gc=False):
    block_size: list[int] = []
    Wait: int = 0
    WaitRevoke: int = 0


class _PoolStatistics(msgspec.Struct, gc=False):
    main_thread: _MainThread
    sub_threads: dict[str, msgspec.Raw] = {}


_decode_pool = msgspec.json.Decoder(_PoolStatistics, strict=False).decode


class Part(msgspec.Struct):
    keys: list[tuple[str, str, str, str, str, bool]]  # as `_Columns.add` makes them
    shapes: list[bytes]
    threads: list[str]
    columns: dict[str, bytes]
    # label -> µs seen, µs in nodes that used the pool, µs waiting for it, its threads
    pool: dict[int, list[int]]
    closed: bool
    unreadable: int


class Numbering(dict[Any, int]):
    def __missing__(self, key: Hashable) -> int:
        self[key] = number = len(self)
        return number


class _Columns:
    def __init__(self) -> None:
        self.keys, self.shapes, self.threads = Numbering(), Numbering(), Numbering()
        self.columns: dict[str, array[Any]] = {k: array(code) for k, code in COLUMN_TYPES.items()}
        self.pool: dict[int, list[int]] = {}

    def add(self, events: list[Event], with_pool: bool) -> None:
        keys, shapes, threads, columns = self.keys, self.shapes, self.threads, self.columns
        arguments = [each.args or NO_ARGUMENTS for each in events]
        labels = [
            keys[e.cat, e.name, a.op_name, a.provider, a.parent_name, a.shapes is not None]
            for e, a in zip(events, arguments, strict=True)
        ]
        columns["label"].fromlist(labels)
        # Adding to nothing is the quickest way from raw text to bytes, which can be hashed.
        columns["shape"].fromlist([shapes[b"" + each.input_type_shape] for each in arguments])
        columns["thread"].fromlist([threads[each.tid] for each in events])
        columns["start"].fromlist([each.ts for each in events])
        columns["duration"].fromlist([each.dur for each in events])
        columns["amount"].fromlist([each.mem_bytes_in_use for each in arguments])
        columns["high_water"].fromlist([each.mem_in_use_peak for each in arguments])
        if with_pool:
            for label, event, given in zip(labels, events, arguments, strict=True):
                self._add_pool(label, event.dur, given.thread_scheduling_stats)

    def _add_pool(self, label: int, duration: float, text: msgspec.Raw) -> None:
        try:
            statistics = _decode_pool(text)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            return  # It is "" or absent without a pool.
        main, sums = statistics.main_thread, self.pool.setdefault(label, [0, 0, 0, 0])
        took = int(duration) if 0 <= duration < 2**40 else 0
        sums[0] += took
        sums[1] += took * bool(main.block_size)
        sums[2] += min(max(main.Wait + main.WaitRevoke, 0), took)
        sums[3] = max(sums[3], len(statistics.sub_threads) + 1)


def read_part(path: Path, start: int = 0, end: int | None = None) -> Part:
    reader, table = EventReader(path, start, end), _Columns()
    for number, events in enumerate(reader):
        table.add(events, number < _BLOCKS_IN_FULL or number % _THEN_ONE_BLOCK_IN == 0)
        if len(table.columns["label"]) > source.MAX_EVENTS:
            raise source.too_large(path, f"{source.MAX_EVENTS:,} events")
    return Part(
        list(table.keys),
        list(table.shapes),
        [str(thread) for thread in table.threads],
        {name: column.tobytes() for name, column in table.columns.items()},
        table.pool,
        reader.closed,
        reader.unreadable,
    )


if __name__ == "__main__":
    part = read_part(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    sys.stdout.buffer.write(msgspec.msgpack.encode(part))
