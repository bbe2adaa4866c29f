"""The event table of an ONNX Runtime trace. A large file is decoded on several cores."""

import contextlib
import dataclasses
import itertools
import subprocess
import sys
from pathlib import Path

import msgspec
import numpy as np

from workbench.eps import RECORDED_BY, describe_provider
from workbench.traces.events import DIRECTIONS, Events, Kind, Label, from_columns
from workbench.traces.formats import ort_columns, source
from workbench.traces.formats.ort_columns import COLUMN_TYPES, FilePart, read_part
from workbench.traces.formats.ort_text import event_boundaries
from workbench.traces.tallies import Numbering, PoolUse
from workbench.worker.arrays import Array
from workbench.worker.processes import usable_cores

BYTES_PER_CORE = 40 * 10**6  # Below that, starting a process costs more than it saves.
_MOST_CORES = 4  # More would read a little sooner, and take more memory and more of the machine.
_SESSION_KINDS = {"model_run": Kind.RUN, "SequentialExecutor::Execute": Kind.EXECUTOR}
_COPIES = {"MemcpyHostToDevice": "h2d", "MemcpyDeviceToHost": "d2h", "MemcpyDeviceToDevice": "d2d"}


def read_ort(path: Path) -> Events:
    """Read the JSON that ONNX Runtime's profiler wrote."""
    parts = _read_parts(path)
    events = _joined(parts)
    source.check_events(path, events.recorded)
    if not events.recorded:
        raise source.not_a_trace(path, "it holds no whole event")
    if not any(Kind.NODE <= label.kind <= Kind.LOADING for label in events.labels):
        raise source.not_a_trace(path, "it has none of ONNX Runtime's events")
    _align_device_clock(events)
    return events


def _joined(parts: list[FilePart]) -> Events:
    """Join the parts of a file, and number their labels, shapes and threads anew.

    Each column is popped as it is used, so that no more than one is in memory twice.
    """
    labels = Numbering()
    shapes = Numbering()
    threads = Numbering()
    pieces: dict[str, list[Array]] = {name: [] for name in COLUMN_TYPES}
    pool: dict[int, PoolUse] = {}
    without_constants = set[Label]()
    for part in parts:
        part_labels = [_label(*key) for key in part.keys]
        shape_numbers = [shapes[text] for text in part.shapes]
        new_numbers = {
            "label": [labels[label] for label in part_labels],
            "shape": shape_numbers,
            "output": shape_numbers,
            "thread": [threads[f"thread {name}"] for name in part.threads],
        }
        for name, code in COLUMN_TYPES.items():
            column = np.frombuffer(part.columns.pop(name), code)
            if name in new_numbers:
                column = np.array(new_numbers[name], np.int32)[column]
            pieces[name].append(column)
        without_constants.update(part_labels[number] for number in part.without_constants)
        for number, use in part.pool.items():
            pool.setdefault(new_numbers["label"][number], PoolUse()).add(use)

    columns = {name: np.concatenate(pieces.pop(name)) for name in COLUMN_TYPES}
    events = from_columns(
        "ort", columns, labels=list(labels), threads=list(threads), shapes=list(shapes)
    )
    return dataclasses.replace(
        events,
        pool=pool,
        without_constants=frozenset(without_constants),
        cut_off=not parts[-1].closed,
        unreadable=events.unreadable + sum(part.unreadable for part in parts),
    )


def _read_parts(path: Path) -> list[FilePart]:
    """Decode the first stretch of a file here, and each further one in a process of its own.

    `multiprocessing` would fork a kernel's threads, or run a user's script again as it starts.
    """
    cores = min(usable_cores(), _MOST_CORES, path.stat().st_size // BYTES_PER_CORE)
    edges = event_boundaries(path, cores) if cores > 1 else []
    if not edges:
        return [read_part(path)]
    first, *further = itertools.pairwise(edges)
    with contextlib.ExitStack() as stack:
        helpers = [_start_helper(stack, path, *stretch) for stretch in further]
        parts = [read_part(path, *first)]
        for helper, stretch in zip(helpers, further, strict=True):
            if parts[-1].closed:
                break  # What follows the list of events is no event.
            part = _answer(helper)
            if part is None:
                # Whatever stopped the helper is met again here, where it can be reported.
                part = read_part(path, *stretch)
            parts.append(part)
    return parts


def _answer(helper: "subprocess.Popen[bytes] | None") -> FilePart | None:
    if helper is None:
        return None
    output, _ = helper.communicate()
    if helper.returncode != 0:
        return None
    return msgspec.msgpack.decode(output, type=FilePart)


def _start_helper(
    stack: contextlib.ExitStack, path: Path, start: int, end: int
) -> "subprocess.Popen[bytes] | None":
    command = [sys.executable, "-P", "-m", ort_columns.__name__, str(path), str(start), str(end)]
    try:
        helper = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    except OSError:
        return None
    stack.enter_context(helper)
    stack.callback(helper.kill)
    return helper


def _label(
    category: str, name: str, operator: str, provider: str, parent: str, is_dispatch: bool
) -> Label:
    """Say what an event is, from the fields of a `LabelKey`."""
    if category == "Node" and (name.endswith("_kernel_time") or (operator and provider)):
        where = describe_provider(provider).name or "unknown"
        return Label(Kind.NODE, name.removesuffix("_kernel_time"), operator, where)
    if category == "Session":
        if name.startswith(("model_loading", "session_initialization")):
            return Label(Kind.LOADING, name)
        return Label(_SESSION_KINDS.get(name, Kind.OTHER), name)
    if category == "Kernel" and name in _COPIES:
        direction = _COPIES[name]
        return Label(Kind.COPY, DIRECTIONS[direction], direction, RECORDED_BY[category])
    if category == "Kernel":
        node = parent.removesuffix("_kernel_time")
        return Label(Kind.KERNEL, name, operator, RECORDED_BY[category], detail=node)
    if category == "Api" and is_dispatch:
        # WebGPU names them node&operator&program. The first two may be missing.
        node, operator, program = ["", "", *name.rsplit("&", 2)][-3:]
        return Label(Kind.KERNEL, program, operator, RECORDED_BY[category], detail=node)
    if category == "Api":
        return Label(Kind.CALL, name)  # Other providers time calls on the host so.
    return Label(Kind.OTHER, name)


def _align_device_clock(events: Events) -> None:
    """Move kernels to the host's clock. Older WebGPU builds count from their first dispatch."""
    kernels = events.rows_of(Kind.KERNEL)
    nodes = events.rows_of(Kind.NODE)
    if len(kernels) and len(nodes) and events.start[kernels].min() == 0:
        events.start[kernels] += events.start[nodes].min()
