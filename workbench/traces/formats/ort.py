"""The event table of an ONNX Runtime trace. A large file is decoded on several cores."""

import contextlib
import itertools
import subprocess
import sys
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from workbench.eps import RECORDED_BY, describe_provider
from workbench.traces.events import DIRECTIONS, Events, Kind, Label, from_columns
from workbench.traces.formats import ort_columns, source
from workbench.traces.formats.ort_columns import COLUMN_TYPES, Block, read_part
from workbench.traces.formats.ort_text import event_boundaries
from workbench.traces.formats.source import Numbering
from workbench.worker.arrays import Array
from workbench.worker.processes import usable_cores

BYTES_PER_CORE = 40 * 10**6  # Below that, starting a process costs more than it saves.
_MOST_CORES = 4
_SESSION_KINDS = {"model_run": Kind.RUN, "SequentialExecutor::Execute": Kind.EXECUTOR}
_COPIES = {"MemcpyHostToDevice": "h2d", "MemcpyDeviceToHost": "d2h", "MemcpyDeviceToDevice": "d2d"}


def read_ort(path: Path) -> Events:
    parts = _read_parts(path)
    labels, shapes, threads = Numbering(), Numbering(), Numbering()
    pieces: dict[str, list[Array]] = {name: [] for name in COLUMN_TYPES}
    pool: dict[int, list[int]] = {}
    without_constants = set[int]()
    for part in parts:
        renumbered = {
            "label": [labels[_label(*key)] for key in part.keys],
            "shape": [shapes[text] for text in part.shapes],
            "thread": [threads[f"thread {name}"] for name in part.threads],
        }
        for name, code in COLUMN_TYPES.items():
            column = np.frombuffer(part.columns.pop(name), code)
            if name in renumbered:
                column = np.array(renumbered[name], np.int32)[column]
            pieces[name].append(column)
        without_constants.update(renumbered["label"][each] for each in part.without_constants)
        for number, (*sums, size) in part.pool.items():
            *before, most = pool.get(label := renumbered["label"][number], [0, 0, 0, 0])
            pool[label] = [*map(sum, zip(before, sums, strict=True)), max(size, most)]
    columns: dict[str, Any] = {name: np.concatenate(pieces.pop(name)) for name in COLUMN_TYPES}
    recorded = len(columns["label"])
    source.check_events(path, recorded)
    if not any(Kind.NODE <= each.kind <= Kind.LOADING for each in labels):
        why = "it has none of ONNX Runtime's events" if recorded else "it holds no whole event"
        raise source.not_a_trace(path, why)
    unreadable = sum(part.unreadable for part in parts)
    more = {"shapes": [*shapes], "threads": [*threads], "cut_off": not parts[-1].closed}
    more["without_constants"] = frozenset(map([*labels].__getitem__, without_constants))
    events = from_columns("ort", columns, [*labels], unreadable, pool=pool, **more)
    _align_device_clock(events)
    return events


def _read_parts(path: Path) -> list[Block]:
    cores = min(usable_cores(), _MOST_CORES, path.stat().st_size // BYTES_PER_CORE)
    if cores < 2 or not (edges := event_boundaries(path, cores)):
        return [read_part(path)]
    stretches = list(itertools.pairwise(edges))
    with contextlib.ExitStack() as stack:
        helpers = [_start_helper(stack, path, *stretch) for stretch in stretches[1:]]
        parts = [read_part(path, *stretches[0])]
        for helper, stretch in zip(helpers, stretches[1:], strict=True):
            if not parts[-1].closed:  # What follows the list of events is no event.
                answer = helper.communicate()[0] if helper else b""
                done = helper and helper.returncode == 0
                # Whatever stopped a helper is met again here, where it can be reported.
                parts.append(
                    msgspec.msgpack.decode(answer, type=Block)
                    if done
                    else read_part(path, *stretch)
                )
    return parts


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
    if category == "Node" and (name.endswith("_kernel_time") or (operator and provider)):
        where = describe_provider(provider).name or "unknown"
        return Label(Kind.NODE, name.removesuffix("_kernel_time"), operator, where)
    if category == "Session":
        loads = name.startswith(("model_loading", "session_initialization"))
        return Label(_SESSION_KINDS.get(name, Kind.LOADING if loads else Kind.OTHER), name)
    if category == "Kernel" and name in _COPIES:
        return Label(Kind.COPY, DIRECTIONS[_COPIES[name]], _COPIES[name], RECORDED_BY[category])
    if category == "Kernel":
        return Label(
            Kind.KERNEL, name, operator, RECORDED_BY[category], parent.removesuffix("_kernel_time")
        )
    if category == "Api" and is_dispatch:  # WebGPU names them node&operator&program.
        node, operator, program = ["", "", *name.rsplit("&", 2)][-3:]
        return Label(Kind.KERNEL, program, operator, RECORDED_BY[category], node)
    # Other providers time calls on the host under this category.
    return Label(Kind.CALL if category == "Api" else Kind.OTHER, name)


def _align_device_clock(events: Events) -> None:
    """Older WebGPU builds start the device's clock at their first dispatch."""
    kernels, nodes = events.rows_of(Kind.KERNEL), events.rows_of(Kind.NODE)
    if len(kernels) and len(nodes) and events.start[kernels].min() == 0:
        events.start[kernels] += events.start[nodes].min()
