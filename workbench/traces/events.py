"""The event table: one row per event, in columns, whatever recorded it."""

import enum
import functools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np

from workbench.results.text import dimensions, shortened
from workbench.traces.formats.source import Numbering
from workbench.worker.arrays import Array

RecorderName = Literal["ort", "trtexec-profile", "trtexec-times", "nsys"]
DIRECTIONS = {"h2d": "host to device", "d2h": "device to host", "d2d": "on the device"}
CONTROL_FLOW = ("If", "Loop", "Scan")
# ONNX Runtime's prefix for the fp32 copy of an fp16 tensor, and for nodes named after one.
FP32_COPY = "InsertedPrecisionFreeCast_"


class Kind(enum.IntEnum):
    OTHER = 0
    NODE = 1  # or, from a recorder that knows no nodes, a layer or a kernel
    RUN = 2
    EXECUTOR = 3
    LOADING = 4
    KERNEL = 5  # a node's work on the device, and so never added to node time
    COPY = 6  # timed on the device; its operator is the direction
    WAIT = 7
    CALL = 8  # into a driver, on the host


class Label(NamedTuple):
    """What an event is. Events of one node share a label."""

    kind: Kind
    name: str
    operator: str = ""
    provider: str = ""
    detail: str = ""  # a kernel's node, or a copy's kind of host memory

    @property
    def title(self) -> str:
        return f"{self.name}, {self.detail}" if self.detail else self.name

    @property
    def is_memcpy(self) -> bool:
        return self.kind == Kind.COPY or self.operator.startswith("Memcpy")

    @property
    def is_inserted_cast(self) -> bool:
        return self.operator == "Cast" and self.name.startswith((FP32_COPY, "InsertedCast_"))

    @property
    def is_added_by_ort(self) -> bool:
        return self.operator.startswith(("Memcpy", "Reorder")) or self.is_inserted_cast


@dataclass(frozen=True)
class Events:
    recorder: RecorderName
    labels: list[Label]
    label: Array  # index into `labels`
    start: Array  # microseconds
    duration: Array
    thread: Array  # index into `threads`
    threads: list[str]
    amount: Array  # a copy's bytes, or the allocator's after a node; -1 where unknown
    high_water: Array  # the most that the allocator has had in use; -1 where unknown
    shape: Array  # index into `shapes`
    shapes: list[bytes]  # a node's inputs, as JSON that is decoded only when shown
    recorded: int  # events in the file, those of no use included
    repeats: int = 1  # how many events each row is the mean of
    pool: dict[int, list[int]] = field(default_factory=dict)  # by label, as in `Part.pool`
    without_constants: frozenset[Label] = frozenset()  # nodes that list no constant input
    cut_off: bool = False
    unreadable: int = 0

    @functools.cached_property
    def kind(self) -> Array:
        kinds: Array = np.array([each.kind for each in self.labels], np.int8)[self.label]
        return kinds

    def rows_of(self, *kinds: Kind) -> Array:
        wanted = np.zeros(len(Kind), bool)
        wanted[list(kinds)] = True
        return np.flatnonzero(wanted[self.kind])


def typed_shapes(text: bytes) -> list[tuple[str, tuple[int, ...]]]:
    try:
        tensors = msgspec.json.decode(text, type=list[dict[str, tuple[int, ...]]])
    except (msgspec.DecodeError, UnicodeError):
        return []
    return [pair for tensor in tensors for pair in tensor.items()]


@functools.lru_cache(maxsize=4096)
def shape_text(text: bytes) -> str:
    pairs = typed_shapes(text)
    return shortened(", ".join(f"{kind} {dimensions(shape)}" for kind, shape in pairs), 200)


TimedEvent = tuple[Label, float, float, str, int]  # start, duration, thread and amount


def tabulate(recorder: RecorderName, entries: Iterable[TimedEvent], **more: Any) -> Events:
    labels, threads = Numbering(), Numbering()
    numbered = (
        (labels[what], start, took, threads[where], n) for what, start, took, where, n in entries
    )
    label, start, duration, thread, amount = np.fromiter(numbered, np.dtype((np.float64, 5))).T
    columns = {"label": label, "start": start, "duration": duration, "thread": thread}
    columns |= {"amount": amount, "high_water": np.full(len(label), -1), "shape": 0 * label}
    return from_columns(recorder, columns, [*labels], threads=[*threads], shapes=[b""], **more)


def from_columns(
    recorder: RecorderName,
    columns: dict[str, Any],
    labels: list[Label],
    unreadable: int = 0,
    **more: Any,
) -> Events:
    """Without the events that are of no use, or whose times cannot be."""
    for name in ("label", "thread", "shape"):
        columns[name] = columns[name].astype(np.int32, copy=False)
    start, duration = columns["start"], columns["duration"]
    of_use = np.array([each.kind != Kind.OTHER for each in labels], bool)[columns["label"]]
    keep = of_use & (duration >= 0) & (duration < 2**53) & (np.abs(start) < 2**53)
    if not keep.all():
        columns = {name: column[keep] for name, column in columns.items()}
    for name in ("amount", "high_water"):
        columns[name] = np.clip(np.nan_to_num(columns[name], nan=-1), -1, 2**53).astype(np.int64)
    unreadable += int(of_use.sum() - keep.sum())
    return Events(recorder, labels, recorded=len(keep), unreadable=unreadable, **columns, **more)
