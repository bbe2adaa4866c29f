"""The event table: one row per event, in columns."""

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from workbench.catalog.table import describe_provider
from workbench.traces.ort_json import Arguments, EventReader, not_a_trace
from workbench.traces.source import too_large
from workbench.worker.arrays import Array

MAX_EVENTS = 4_000_000


class Kind(enum.IntEnum):
    OTHER = 0
    NODE = 1
    RUN = 2
    EXECUTOR = 3
    LOADING = 4
    DEVICE = 5  # timed on the device, so never added to node time


class Label(NamedTuple):
    """What an event is. Events of one node share a label."""

    kind: Kind
    name: str
    operator: str = ""
    provider: str = ""

    @property
    def is_memcpy(self) -> bool:
        return self.kind == Kind.NODE and self.operator.startswith("Memcpy")


@dataclass(frozen=True)
class Events:
    labels: list[Label]
    label: Array  # index into `labels`
    start: Array  # microseconds
    duration: Array
    thread: Array
    recorded: int  # events in the file, those of no use included
    cut_off: bool = False
    unreadable: int = 0

    def rows_of(self, kind: Kind) -> Array:
        return np.flatnonzero(np.array([each.kind == kind for each in self.labels])[self.label])


_SESSION_KINDS = {"model_run": Kind.RUN, "SequentialExecutor::Execute": Kind.EXECUTOR}


def _label(category: str, name: str, arguments: Arguments | None) -> Label:
    arguments = arguments or Arguments()
    if category == "Node" and name.endswith("_kernel_time"):
        provider = describe_provider(arguments.provider).name or "unknown"
        return Label(Kind.NODE, name.removesuffix("_kernel_time"), arguments.op_name, provider)
    if category == "Session":
        loads = name.startswith(("model_loading", "session_initialization"))
        return Label(_SESSION_KINDS.get(name, Kind.LOADING if loads else Kind.OTHER), name)
    if category in ("Kernel", "Api"):
        return Label(Kind.DEVICE, name, arguments.op_name)
    return Label(Kind.OTHER, name)


class _Numbering(dict[object, int]):
    def __missing__(self, key: object) -> int:
        self[key] = len(self)
        return len(self) - 1


def read_events(path: Path) -> Events:
    reader, keys, threads = EventReader(path), _Numbering(), _Numbering()
    parts: list[tuple[Array, ...]] = []
    recorded = 0
    for batch in reader:
        if (recorded := recorded + len(batch)) > MAX_EVENTS:
            raise too_large(path, f"{MAX_EVENTS:,} events")
        parts.append(
            (
                np.array([keys[each.cat, each.name, each.args] for each in batch], np.int32),
                np.array([each.ts for each in batch], np.float64),
                np.array([each.dur for each in batch], np.float64),
                np.array([threads[each.tid] for each in batch], np.int32),
            )
        )
    labels = [_label(*key) for key in keys]  # type: ignore[misc]
    if all(each.kind in (Kind.OTHER, Kind.DEVICE) for each in labels):
        why = "it has none of ONNX Runtime's events" if recorded else "it holds no whole event"
        raise not_a_trace(path, why)
    label, start, duration, thread = (np.concatenate(column) for column in zip(*parts, strict=True))
    timed = (duration >= 0) & (duration < 2**53) & (np.abs(start) < 2**53)
    of_use = np.array([each.kind != Kind.OTHER for each in labels])[label]
    keep = timed & of_use
    return Events(
        labels,
        label[keep],
        start[keep],
        duration[keep],
        thread[keep],
        recorded=recorded,
        cut_off=not reader.closed,
        unreadable=reader.unreadable + int((of_use & ~timed).sum()),
    )
