"""From a transfer log and a cost model to a strategy's transfers, curve and timeline."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from workbench.commands.copies.link import CostModel
from workbench.commands.copies.result import HOST_STEP, MEMCPY_NODE, Point, Stretch, Transfer
from workbench.models.graph import Node, read_graph
from workbench.worker.protocol import ByteCounts, PassLog, WatchedCopies

# More of these would show finer detail, and make a saved result larger.
_MOST_STRETCHES = 400
_EVEN_POINTS = 100

_MOST_NAMES = 4  # in the label of a stretch, which must fit a tooltip
_COPY_KINDS = ("h2d", "d2h")


@dataclass(frozen=True)
class Memcpy:
    """A Memcpy node, with the tensor that it copies and the CPU node that it serves."""

    node: str
    tensor: str
    cpu_node: str | None
    direction: str
    sizes: ByteCounts


def memcpy_nodes(watched: WatchedCopies, prefix: str) -> list[Memcpy]:
    """Look up one model's Memcpy nodes in its partitioned graph, where that could be saved."""
    nodes: list[Node] = []
    if watched["graph"]:
        nodes += read_graph(Path(watched["graph"])).nodes
    by_name = {node.name: node for node in nodes}
    writers: dict[str, Node] = {}
    first_readers: dict[str, Node] = {}
    for node in nodes:
        for name in node.outputs:
            writers[name] = node
        for name in node.inputs:
            first_readers.setdefault(name, node)

    memcpys = []
    for name, direction, sizes in watched["copies"]:
        tensor = name
        cpu_node = None
        if name in by_name:
            source = by_name[name].inputs[0]
            target = by_name[name].outputs[0]
            tensor = min(source, target, key=len)  # The other side has a suffix.
            cpu_node = writers.get(source) if direction == "h2d" else first_readers.get(target)
        title = cpu_node.title if cpu_node else None
        memcpys.append(Memcpy(name, prefix + tensor, title, direction, sizes))
    return memcpys


def crossings(log: PassLog, memcpys: list[Memcpy]) -> Iterator[tuple[str, int]]:
    """Yield the direction and the bytes of each kind of transfer that needs a price."""
    for _, direction, _, sizes in log["transfers"]:
        for size, _ in sizes:
            yield direction, size
    for memcpy in memcpys:
        for size, _ in memcpy.sizes:
            yield memcpy.direction, size


def transfers(log: PassLog, memcpys: list[Memcpy], cost_model: CostModel) -> tuple[Transfer, ...]:
    """Return the transfers of one pass with their estimated times, the largest first."""
    rows = []
    for tensor, direction, cause, sizes in log["transfers"]:
        row = _priced(tensor, direction, cause, sizes, cost_model)
        if direction == "h2d" and cause == HOST_STEP:
            row = replace(row, unchanged=log["repeats"].get(tensor, 0))
        rows.append(row)
    for memcpy in memcpys:
        row = _priced(memcpy.tensor, memcpy.direction, MEMCPY_NODE, memcpy.sizes, cost_model)
        rows.append(replace(row, node=memcpy.cpu_node))
    return tuple(sorted(rows, key=lambda row: -row.total_bytes))


def _priced(
    tensor: str, direction: Any, cause: str, sizes: ByteCounts, cost_model: CostModel
) -> Transfer:
    return Transfer(
        tensor=tensor,
        direction=direction,
        cause=cause,
        count=sum(count for _, count in sizes),
        total_bytes=sum(size * count for size, count in sizes),
        ms=sum(cost_model.ms(direction, size) * count for size, count in sizes),
    )


def progress(log: PassLog, rows: tuple[Transfer, ...], cost_model: CostModel) -> tuple[Point, ...]:
    """Return the bytes and the copy time so far, by model call."""
    added_bytes: dict[int, float] = defaultdict(float)
    added_ms: dict[int, float] = defaultdict(float)
    for call, direction, size, count in log["progress"]:
        added_bytes[call] += size * count
        added_ms[call] += cost_model.ms(direction, size) * count

    # Memcpy nodes are spread evenly over the calls.
    calls = sum(log["calls"].values())
    memcpy_rows = [row for row in rows if row.cause == MEMCPY_NODE]
    bytes_per_call = sum(row.total_bytes for row in memcpy_rows) / calls
    ms_per_call = sum(row.ms for row in memcpy_rows) / calls

    even_calls = np.linspace(1, calls, min(calls, _EVEN_POINTS)).astype(int).tolist()
    points = []
    bytes_so_far = 0.0
    ms_so_far = 0.0
    for call in sorted({*added_bytes, *even_calls}):
        bytes_so_far += added_bytes[call]
        ms_so_far += added_ms[call]
        moved_bytes = round(bytes_so_far + call * bytes_per_call)
        points.append(Point(call, moved_bytes, ms_so_far + call * ms_per_call))
    return tuple(points)


def timeline(
    log: PassLog, plain: PassLog, cost_model: CostModel, computing_ms: float
) -> tuple[Stretch, ...]:
    """Lay the first events of a pass end to end. `computing_ms` is shared among the calls."""
    call_ms = _call_times(plain, computing_ms)
    stretches = []
    start_ms = 0.0
    for events in _grouped(log["events"])[:_MOST_STRETCHES]:
        kind, name, amount = events[0]
        moved_bytes = 0
        if kind in _COPY_KINDS:
            sizes = [size for _, _, size in events]
            name = _label([tensor for _, tensor, _ in events])
            moved_bytes = round(sum(sizes))
            ms = sum(cost_model.ms(kind, size) for size in sizes)
        elif kind == "model":
            ms = call_ms.get(name, 0.0)
        else:
            ms = amount
        stretches.append(Stretch(kind, name, start_ms, ms, moved_bytes))
        start_ms += ms
    return tuple(stretches)


def _call_times(plain: PassLog, computing_ms: float) -> dict[str, float]:
    """The time of one call of each model: `computing_ms`, shared as in the plain run."""
    samples: dict[str, list[float]] = defaultdict(list)
    for kind, name, ms in plain["events"]:
        if kind == "model":
            samples[name].append(ms)
    # The log holds only the first events, so it may have none of a model.
    typical_ms = {name: float(np.median(samples[name] or [1])) for name in plain["calls"]}
    plain_ms = sum(typical_ms[name] * calls for name, calls in plain["calls"].items())
    scale = computing_ms / (plain_ms or 1)
    return {name: ms * scale for name, ms in typical_ms.items()}


def _grouped(events: list[tuple[Any, str, float]]) -> list[list[tuple[Any, str, float]]]:
    """Join copies in one direction that follow one another, since they are drawn as one."""
    groups: list[list[tuple[Any, str, float]]] = []
    previous_kind = None
    for event in events:
        kind = event[0]
        if kind in _COPY_KINDS and kind == previous_kind:
            groups[-1].append(event)
        else:
            groups.append([event])
        previous_kind = kind
    return groups


def _label(tensors: list[str]) -> str:
    if len(tensors) > _MOST_NAMES:
        tensors = [*tensors[:_MOST_NAMES], "…"]
    return ", ".join(tensors)
