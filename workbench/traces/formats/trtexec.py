"""What trtexec writes with --exportProfile and --exportTimes. Both are in milliseconds."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from workbench.eps import RECORDED_BY
from workbench.results.text import shortened, size
from workbench.traces.events import DIRECTIONS, Events, Kind, Label, TimedEvent, tabulate
from workbench.traces.formats.source import not_a_trace, text_blocks, too_large

MAX_BYTES = 300 * 10**6
_MOST_STREAMS = 64
_PROVIDER = RECORDED_BY["trtexec"]


class _Row(msgspec.Struct, rename="camel", gc=False):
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
    text = bytearray()
    for block in text_blocks(path):
        text += block
        if len(text) > MAX_BYTES:
            raise too_large(path, size(MAX_BYTES))
    cut_off = not text.rstrip().endswith(b"]") or not text.rstrip()[:-1].rstrip().endswith(b"}")
    whole = text.decode(errors="replace")
    try:
        whole = whole[: whole.rfind("}") + 1] + "]" if cut_off else whole
        rows = msgspec.json.decode(whole, type=list[_Row])
    except (msgspec.DecodeError, RecursionError) as error:
        why = f"it starts like trtexec's, but {shortened(str(error), 120)}"
        raise not_a_trace(path, why) from None
    if any(row.compute_ms is not None for row in rows):
        return tabulate("trtexec-times", _inferences(rows), cut_off=cut_off)
    if not any(row.name is not None and row.time_ms >= 0 for row in rows):
        raise not_a_trace(path, "it is other JSON")
    count = int(min(max(rows[0].count or 1, 1), 10**12))
    return tabulate("trtexec-profile", _layers(rows, count), repeats=count, cut_off=cut_off)


def _layers(rows: list[_Row], count: int) -> Iterator[TimedEvent]:
    """One mean run, with the layers end to end."""
    now = 0.0
    for row in rows:
        if row.name is not None or row.time_ms >= 0:
            name, mean = row.name or "unnamed", row.time_ms * 1000 / count
            yield Label(Kind.NODE, name, _operator(name), _PROVIDER), now, mean, "", -1
            now += max(mean, 0)


def _operator(layer: str) -> str:
    """A layer is named after the nodes that it fuses, as in `Conv_12 + PWN(Clip_16)`."""
    if layer.startswith("Reformatting"):
        return "Reformat"
    if layer.startswith(("{ForeignNode", "__my")):
        return "Myelin"
    parts = (part.strip().removeprefix("PWN(").rpartition("/")[2] for part in layer.split(" + "))
    names = (part.partition(",")[0].rstrip("0123456789_) ") for part in parts if "." not in part)
    return " + ".join(dict.fromkeys(filter(None, names))) or "layer"


def _inferences(rows: list[_Row]) -> Iterator[TimedEvent]:
    """trtexec's latency is copy in + compute + copy out, without the queueing between them."""
    busy_until: list[float] = []
    for row in (row for row in rows if row.compute_ms is not None):
        parts = (row.h2d_ms or row.in_ms, row.compute_ms or 0, row.d2h_ms or row.out_ms)
        h2d, compute, d2h = (1000 * each for each in parts)
        start, whole = 1000 * row.start_compute_ms - h2d, h2d + compute + d2h
        # Inferences overlap, and those of one lane must not.
        lane = next((n for n, end in enumerate(busy_until) if end <= start), len(busy_until))
        lane = min(lane, _MOST_STREAMS)
        busy_until[lane : lane + 1] = [start + whole]
        where = f"lane {lane + 1}"
        yield Label(Kind.RUN, "inference"), start, whole, where, -1
        yield Label(Kind.NODE, "compute", "engine", _PROVIDER), start + h2d, compute, where, -1
        for way, begin, took in (("h2d", start, h2d), ("d2h", start + h2d + compute, d2h)):
            if took:
                yield Label(Kind.COPY, DIRECTIONS[way], way, _PROVIDER), begin, took, where, -1
        enqueue = 1000 * (row.end_enq_ms - row.start_enq_ms)
        yield Label(Kind.CALL, "enqueue"), 1000 * row.start_enq_ms, enqueue, "host", -1
