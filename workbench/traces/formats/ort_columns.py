"""Decode a stretch of an ONNX Runtime trace into columns: the hot loop of reading.

Run as a module, it does that for a parent on another core, so it imports as little as it can.
"""

import sys
from array import array
from pathlib import Path
from typing import Any

import msgspec

from workbench.traces.formats import source
from workbench.traces.formats.ort_text import NO_ARGUMENTS, UNREADABLE, EventReader
from workbench.traces.formats.source import Numbering

COLUMN_TYPES = {
    "label": "i", "shape": "i", "thread": "i",
    "start": "d", "duration": "d", "amount": "d", "high_water": "d",
}  # fmt: skip
_BLOCKS_IN_FULL, _THEN_ONE_BLOCK_IN = 8, 32  # whose pool statistics are decoded
_ZERO = msgspec.Raw(b'"0"')


class _MainThread(msgspec.Struct, gc=False):
    block_size: list[int] = []
    Wait: int = 0
    WaitRevoke: int = 0


class _PoolStatistics(msgspec.Struct, gc=False):
    main_thread: _MainThread
    # Raw, as a dict would lose threads: all that have not started yet have the key "0".
    sub_threads: msgspec.Raw = msgspec.Raw()


_decode_pool = msgspec.json.Decoder(_PoolStatistics, strict=False).decode


class Block(msgspec.Struct):
    keys: list[tuple[str, str, str, str, str, bool]]  # as `read_part` makes them
    shapes: list[bytes]
    threads: list[str]
    columns: dict[str, bytes]
    # label -> µs seen, µs in nodes that used the pool, µs waiting for it, its threads
    pool: dict[int, list[int]]
    without_constants: set[int]  # the labels of nodes that say they have no constant input
    closed: bool
    unreadable: int


def read_part(path: Path, start: int = 0, end: int | None = None) -> Block:
    reader = EventReader(path, start, end)
    keys, shapes, threads = Numbering(), Numbering(), Numbering()
    columns: dict[str, array[Any]] = {name: array(code) for name, code in COLUMN_TYPES.items()}
    pool: dict[int, list[int]] = {}
    without_constants = set[int]()
    for number, events in enumerate(reader):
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
        if number < _BLOCKS_IN_FULL or number % _THEN_ONE_BLOCK_IN == 0:
            for label, event, given in zip(labels, events, arguments, strict=True):
                _add_pool(pool, label, event.dur, given.thread_scheduling_stats)
                if given.parameter_size == _ZERO:
                    without_constants.add(label)
        source.check_events(path, len(columns["label"]))
    packed = {name: column.tobytes() for name, column in columns.items()}
    names = [str(thread) for thread in threads]
    damage = reader.closed, reader.unreadable
    return Block([*keys], [*shapes], names, packed, pool, without_constants, *damage)


def _add_pool(pool: dict[int, list[int]], label: int, duration: float, text: msgspec.Raw) -> None:
    try:
        statistics = _decode_pool(text)
    except UNREADABLE:
        return  # It is "" or absent without a pool.
    main, sums = statistics.main_thread, pool.setdefault(label, [0, 0, 0, 0])
    took = int(duration) if 0 <= duration < 2**40 else 0
    sums[0] += took
    sums[1] += took if main.block_size else 0
    sums[2] += min(max(main.Wait + main.WaitRevoke, 0), took)
    sums[3] = max(sums[3], max(bytes(statistics.sub_threads).count(b"{"), 1))  # one is the caller


if __name__ == "__main__":
    part = read_part(Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3]))
    sys.stdout.buffer.write(msgspec.msgpack.encode(part))
