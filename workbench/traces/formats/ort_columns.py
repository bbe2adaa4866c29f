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
from workbench.traces.tallies import Numbering, PoolUse

# As both `array` and numpy call them: "i" is a 32-bit integer, and "d" a float64.
COLUMN_TYPES = {
    "label": "i", "shape": "i", "output": "i", "thread": "i",
    "start": "d", "duration": "d", "amount": "d", "high_water": "d",
}  # fmt: skip
# Pool statistics take a further decoding for each event, and only shares are wanted of them. So
# they are read in the first blocks of a file, and then in a sample.
_BLOCKS_IN_FULL = 8
_THEN_ONE_BLOCK_IN = 32
_LONGEST_US = 2**40  # about 12 days. Anything longer is damage, and could overflow a sum.
_ZERO = msgspec.Raw(b'"0"')

# What makes a label: category, name, operator, provider, parent, and whether it is a dispatch.
LabelKey = tuple[str, str, str, str, str, bool]


class _MainThread(msgspec.Struct, gc=False):
    block_size: list[int] = []
    Wait: int = 0
    WaitRevoke: int = 0


class _PoolStatistics(msgspec.Struct, gc=False):
    main_thread: _MainThread
    # Raw, as a dict would lose threads: all that have not started yet have the key "0".
    sub_threads: msgspec.Raw = msgspec.Raw()


_decode_pool = msgspec.json.Decoder(_PoolStatistics, strict=False).decode


class FilePart(msgspec.Struct):
    """The events in one stretch of a file. Labels, shapes and threads are numbered within it."""

    keys: list[LabelKey]
    shapes: list[bytes]
    threads: list[str]
    columns: dict[str, bytes]  # as in COLUMN_TYPES
    pool: dict[int, PoolUse]  # by label
    without_constants: set[int]  # the labels of nodes that say they have no constant input
    closed: bool  # whether the list of events ends in it
    unreadable: int


def read_part(path: Path, start: int = 0, end: int | None = None) -> FilePart:
    """Decode the events between two offsets, or those of the whole file."""
    reader = EventReader(path, start, end)
    keys = Numbering()
    shapes = Numbering()
    threads = Numbering()
    columns: dict[str, array[Any]] = {name: array(code) for name, code in COLUMN_TYPES.items()}
    pool: dict[int, PoolUse] = {}
    without_constants = set[int]()
    for number, events in enumerate(reader):
        # This runs for each of a million events. So each column is one comprehension that calls no
        # function, and a label's key is a plain tuple.
        arguments = [event.args or NO_ARGUMENTS for event in events]
        labels = [
            keys[
                event.cat,
                event.name,
                args.op_name,
                args.provider,
                args.parent_name,
                args.shapes is not None,
            ]
            for event, args in zip(events, arguments, strict=True)
        ]
        columns["label"].fromlist(labels)
        # Adding to nothing is the quickest way from raw text to bytes, which can be hashed.
        columns["shape"].fromlist([shapes[b"" + args.input_type_shape] for args in arguments])
        columns["output"].fromlist([shapes[b"" + args.output_type_shape] for args in arguments])
        columns["thread"].fromlist([threads[event.tid] for event in events])
        columns["start"].fromlist([event.ts for event in events])
        columns["duration"].fromlist([event.dur for event in events])
        columns["amount"].fromlist([args.mem_bytes_in_use for args in arguments])
        columns["high_water"].fromlist([args.mem_in_use_peak for args in arguments])
        if number < _BLOCKS_IN_FULL or number % _THEN_ONE_BLOCK_IN == 0:
            for label, event, args in zip(labels, events, arguments, strict=True):
                if use := _pool_use(event.dur, args.thread_scheduling_stats):
                    pool.setdefault(label, PoolUse()).add(use)
                if args.parameter_size == _ZERO:
                    without_constants.add(label)
        source.check_events(path, len(columns["label"]))
    return FilePart(
        keys=list(keys),
        shapes=list(shapes),
        threads=[str(thread) for thread in threads],
        columns={name: column.tobytes() for name, column in columns.items()},
        pool=pool,
        without_constants=without_constants,
        closed=reader.closed,
        unreadable=reader.unreadable,
    )


def _pool_use(duration: float, text: msgspec.Raw) -> PoolUse | None:
    """Read how one call of a node used the thread pool."""
    try:
        statistics = _decode_pool(text)
    except UNREADABLE:
        return None  # It is "" or absent without a pool.
    main = statistics.main_thread
    took = int(duration) if 0 <= duration < _LONGEST_US else 0
    # Each other thread is an object, and the braces around them all stand in for the caller.
    threads = bytes(statistics.sub_threads).count(b"{")
    return PoolUse(
        seen_us=took,
        parallel_us=took if main.block_size else 0,
        waiting_us=min(max(main.Wait + main.WaitRevoke, 0), took),
        threads=max(threads, 1),
    )


if __name__ == "__main__":
    part = read_part(Path(sys.argv[1]), start=int(sys.argv[2]), end=int(sys.argv[3]))
    sys.stdout.buffer.write(msgspec.msgpack.encode(part))
