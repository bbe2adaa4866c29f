"""What trtexec writes with --exportProfile and --exportTimes. Both are in milliseconds."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import msgspec

from workbench.eps import RECORDED_BY
from workbench.results.text import shortened, size
from workbench.traces.events import DIRECTIONS, NO_AMOUNT, Events, Kind, Label, TimedEvent, tabulate
from workbench.traces.formats.source import not_a_trace, text_blocks, too_large

MAX_BYTES = 300 * 10**6  # The file is decoded whole, so this bounds the memory.
_MOST_STREAMS = 64  # Further inferences that overlap share a lane, which keeps the search short.
_MOST_REPEATS = 10**12  # A larger count is damage, and could overflow a total.
_PROVIDER = RECORDED_BY["trtexec"]


class _Row(msgspec.Struct, rename="camel", gc=False):
    """A row of either file: the count of runs, a layer, or an inference."""

    count: float | None = None
    name: str | None = None
    time_ms: float = -1
    start_compute_ms: float = 0
    compute_ms: float | None = None
    start_enq_ms: float = 0
    end_enq_ms: float = 0
    h2d_ms: float = msgspec.field(default=0, name="h2dMs")
    d2h_ms: float = msgspec.field(default=0, name="d2hMs")
    in_ms: float = 0  # what older versions call those two
    out_ms: float = 0


def read_trtexec(path: Path) -> Events:
    """Read a profile of layers, or the times of inferences."""
    rows, cut_off = _read_rows(path)
    if any(row.compute_ms is not None for row in rows):
        events = tabulate("trtexec-times", _inferences(rows))
        return dataclasses.replace(events, cut_off=cut_off)
    if not any(row.name is not None and row.time_ms >= 0 for row in rows):
        raise not_a_trace(path, "it is other JSON")
    count = int(min(max(rows[0].count or 1, 1), _MOST_REPEATS))
    events = tabulate("trtexec-profile", _layers(rows, count))
    return dataclasses.replace(events, repeats=count, cut_off=cut_off)


def _read_rows(path: Path) -> tuple[list[_Row], bool]:
    """Return the whole rows of a file, and whether it is cut off."""
    content = bytearray()
    for block in text_blocks(path):
        content += block
        if len(content) > MAX_BYTES:
            raise too_large(path, size(MAX_BYTES))
    # A layer's name may end in a bracket too, so the last row must be closed before it.
    is_whole = content.rstrip().endswith(b"]") and content.rstrip()[:-1].rstrip().endswith(b"}")
    text = content.decode(errors="replace")
    if not is_whole:
        text = text[: text.rfind("}") + 1] + "]"
    try:
        rows = msgspec.json.decode(text, type=list[_Row])
    except (msgspec.DecodeError, RecursionError) as error:
        why = f"it starts like trtexec's, but {shortened(str(error), 120)}"
        raise not_a_trace(path, why) from None
    return rows, not is_whole


def _layers(rows: list[_Row], count: int) -> Iterator[TimedEvent]:
    """Yield one mean run, with the layers end to end."""
    now = 0.0
    for row in rows:
        if row.name is None and row.time_ms < 0:
            continue  # It holds the count.
        name = row.name or "unnamed"
        mean = row.time_ms * 1000 / count
        yield Label(Kind.NODE, name, _operator(name), _PROVIDER), now, mean, "", NO_AMOUNT
        now += max(mean, 0)


def _operator(layer: str) -> str:
    """Read the operators from a layer's name, which lists its nodes: `Conv_12 + PWN(Clip_16)`."""
    if layer.startswith("Reformatting"):
        return "Reformat"
    if layer.startswith(("{ForeignNode", "__my")):
        return "Myelin"
    operators = []
    for part in layer.split(" + "):
        node = part.strip().removeprefix("PWN(").rpartition("/")[2]
        if "." in node:
            continue  # It is a weight.
        operator = node.partition(",")[0].rstrip("0123456789_) ")
        if operator and operator not in operators:
            operators.append(operator)
    return " + ".join(operators) or "layer"


def _inferences(rows: list[_Row]) -> Iterator[TimedEvent]:
    """Yield each inference with its parts.

    trtexec's latency is copy in + compute + copy out, without the queueing between them.
    """
    busy_until: list[float] = []  # for each lane
    for row in rows:
        if row.compute_ms is None:
            continue
        copy_in = 1000 * (row.h2d_ms or row.in_ms)
        compute = 1000 * row.compute_ms
        copy_out = 1000 * (row.d2h_ms or row.out_ms)
        start = 1000 * row.start_compute_ms - copy_in
        whole = copy_in + compute + copy_out
        lane = f"lane {_take_lane(busy_until, start, start + whole) + 1}"

        yield Label(Kind.RUN, "inference"), start, whole, lane, NO_AMOUNT
        engine = Label(Kind.NODE, "compute", "engine", _PROVIDER)
        yield engine, start + copy_in, compute, lane, NO_AMOUNT
        if copy_in:
            yield _copy_label("h2d"), start, copy_in, lane, NO_AMOUNT
        if copy_out:
            yield _copy_label("d2h"), start + copy_in + compute, copy_out, lane, NO_AMOUNT
        enqueue = 1000 * (row.end_enq_ms - row.start_enq_ms)
        yield Label(Kind.CALL, "enqueue"), 1000 * row.start_enq_ms, enqueue, "host", NO_AMOUNT


def _take_lane(busy_until: list[float], start: float, end: float) -> int:
    """Put an inference in the first free lane. Inferences overlap, and those of a lane must not."""
    for lane, previous_end in enumerate(busy_until):
        if previous_end <= start or lane == _MOST_STREAMS:
            busy_until[lane] = end
            return lane
    busy_until.append(end)
    return len(busy_until) - 1


def _copy_label(direction: str) -> Label:
    return Label(Kind.COPY, DIRECTIONS[direction], direction, _PROVIDER)
