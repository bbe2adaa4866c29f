"""The event table: one row per event, in columns, whatever recorded it."""

import enum
import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from workbench.results.text import dimensions, shortened
from workbench.traces.tallies import Numbering, PoolUse
from workbench.worker.arrays import Array

RecorderName = Literal["ort", "trtexec-profile", "trtexec-times", "nsys"]
DIRECTIONS = {"h2d": "host to device", "d2h": "device to host", "d2d": "on the device"}
CONTROL_FLOW = ("If", "Loop", "Scan")
# ONNX Runtime's prefix for the fp32 copy of an fp16 tensor, and for nodes named after one.
FP32_COPY = "InsertedPrecisionFreeCast_"
NO_THREAD = "thread -1"  # what ONNX Runtime gives the events of a device
NO_AMOUNT = -1
_LARGEST_EXACT = 2**53  # Beyond it, a float64 does not hold every whole number.
_LONGEST_SHAPE_TEXT = 200  # A Concat may have thousands of inputs.


class Kind(enum.IntEnum):
    """The kinds of event. Those from NODE to LOADING are ONNX Runtime's own."""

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
        """The name, with the detail if there is one."""
        return f"{self.name}, {self.detail}" if self.detail else self.name

    @property
    def is_memcpy(self) -> bool:
        """Whether it is a Memcpy node, or a copy that was timed on the device."""
        return self.kind == Kind.COPY or self.operator.startswith("Memcpy")

    @property
    def is_inserted_cast(self) -> bool:
        """Whether it is a Cast that ONNX Runtime added, to compute fp16 in fp32."""
        return self.operator == "Cast" and self.name.startswith((FP32_COPY, "InsertedCast_"))

    @property
    def is_added_by_ort(self) -> bool:
        """Whether it stands for no node of the model."""
        return self.operator.startswith(("Memcpy", "Reorder")) or self.is_inserted_cast


@dataclass(frozen=True)
class Events:
    """A recording. Each array has one entry for each event, in the order of the file."""

    recorder: RecorderName
    labels: list[Label]
    label: Array  # index into `labels`
    start: Array  # microseconds
    duration: Array
    thread: Array  # index into `threads`
    threads: list[str]
    amount: Array  # a copy's bytes, or the allocator's after a node; -1 where unknown
    high_water: Array  # the most that the allocator has had in use; -1 where unknown
    shape: Array  # a node's inputs, as an index into `shapes`
    output: Array  # its outputs, likewise
    shapes: list[bytes]  # lists of types and shapes, as JSON that is decoded only when needed
    recorded: int  # events in the file, those of no use included
    repeats: int = 1  # how many events each row is the mean of
    pool: dict[int, PoolUse] = field(default_factory=dict)  # by index into `labels`
    without_constants: frozenset[Label] = frozenset()  # nodes that list no constant input
    cut_off: bool = False
    unreadable: int = 0

    @functools.cached_property
    def kind(self) -> Array:
        """The kind of each event."""
        kinds: Array = np.array([label.kind for label in self.labels], np.int8)[self.label]
        return kinds

    def rows_of(self, *kinds: Kind) -> Array:
        """Return the rows of the events of these kinds."""
        is_wanted = np.zeros(len(Kind), bool)
        is_wanted[list(kinds)] = True
        return np.flatnonzero(is_wanted[self.kind])


def typed_shapes(text: bytes) -> list[tuple[str, tuple[int, ...]]]:
    """Decode an entry of `Events.shapes` into the type and the shape of each tensor."""
    try:
        tensors = msgspec.json.decode(text, type=list[dict[str, tuple[int, ...]]])
    except (msgspec.DecodeError, UnicodeError):
        return []
    inputs: list[tuple[str, tuple[int, ...]]] = []
    for tensor in tensors:
        inputs += tensor.items()
    return inputs


@functools.lru_cache(maxsize=4096)
def shape_text(text: bytes) -> str:
    """Word an entry of `Events.shapes`, as in "float 2×3, int64 scalar"."""
    inputs = [f"{element} {dimensions(shape)}" for element, shape in typed_shapes(text)]
    return shortened(", ".join(inputs), _LONGEST_SHAPE_TEXT)


# A label, the start, the duration, the thread and the amount. It is a plain tuple because one is
# made for each event, and a named one takes longer to make.
TimedEvent = tuple[Label, float, float, str, int]


def tabulate(recorder: RecorderName, entries: Iterable[TimedEvent]) -> Events:
    """Make the table from single events, for a recorder that knows no shapes."""
    labels = Numbering()
    threads = Numbering()

    def numbered() -> Iterator[tuple[float, ...]]:
        for label, start, duration, thread, amount in entries:
            yield labels[label], start, duration, threads[thread], amount

    # Straight into an array, so that no list of all events is held.
    label, start, duration, thread, amount = np.fromiter(numbered(), np.dtype((np.float64, 5))).T
    columns = {
        "label": label,
        "start": start,
        "duration": duration,
        "thread": thread,
        "amount": amount,
        "high_water": np.full(len(label), NO_AMOUNT),
        "shape": np.zeros(len(label)),
        "output": np.zeros(len(label)),
    }
    return from_columns(recorder, columns, labels=list(labels), threads=list(threads), shapes=[b""])


def from_columns(
    recorder: RecorderName,
    columns: dict[str, Array],
    *,
    labels: list[Label],
    threads: list[str],
    shapes: list[bytes],
) -> Events:
    """Make the table, without the events that are of no use or whose times cannot be."""
    for name in ("label", "thread", "shape", "output"):
        columns[name] = columns[name].astype(np.int32, copy=False)
    start = columns["start"]
    duration = columns["duration"]
    is_of_use = np.array([label.kind != Kind.OTHER for label in labels], bool)[columns["label"]]
    is_possible = (duration >= 0) & (duration < _LARGEST_EXACT) & (np.abs(start) < _LARGEST_EXACT)
    is_kept = is_of_use & is_possible
    if not is_kept.all():
        columns = {name: column[is_kept] for name, column in columns.items()}
    return Events(
        recorder=recorder,
        labels=labels,
        label=columns["label"],
        start=columns["start"],
        duration=columns["duration"],
        thread=columns["thread"],
        threads=threads,
        amount=_whole_bytes(
            columns.pop("amount")
        ),  # Popped, to free each column once it is copied.
        high_water=_whole_bytes(columns.pop("high_water")),
        shape=columns["shape"],
        output=columns["output"],
        shapes=shapes,
        recorded=len(is_kept),
        unreadable=int(is_of_use.sum() - is_kept.sum()),
    )


def _whole_bytes(column: Array) -> Array:
    known = np.nan_to_num(column, nan=NO_AMOUNT)
    return np.asarray(np.clip(known, NO_AMOUNT, _LARGEST_EXACT), np.int64)
