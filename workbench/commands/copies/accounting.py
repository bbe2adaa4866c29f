"""From a transfer log and a cost model to a strategy's totals, curve and timeline."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from workbench.commands.copies.inside import Memcpy
from workbench.commands.copies.link import CostModel
from workbench.commands.copies.result import Point, Stretch, Transfer
from workbench.worker.protocol import Outputs, PassLog

_MOST_STRETCHES = 400
_MOST_IMAGES, _LARGEST_SIDE = 10, 32


def crossings(log: PassLog, inside: list[Memcpy]) -> Iterator[tuple[str, int]]:
    for _, direction, _, sizes in log["transfers"]:
        yield from ((direction, size) for size, _ in sizes)
    yield from ((copy.direction, size) for copy in inside for size, _ in copy.sizes)


def transfers(log: PassLog, inside: list[Memcpy], cost_model: CostModel) -> tuple[Transfer, ...]:
    def priced(tensor: str, direction: Any, sizes: Any, **more: Any) -> Transfer:
        return Transfer(
            tensor=tensor,
            direction=direction,
            count=sum(count for _, count in sizes),
            total_bytes=sum(size * count for size, count in sizes),
            ms=sum(cost_model.ms(direction, size) * count for size, count in sizes),
            **more,
        )

    rows = [
        priced(tensor, way, sizes, cause=cause, unchanged=repeats.get(tensor, 0))
        for tensor, way, cause, sizes in log["transfers"]
        for repeats in [log["repeats"] if (way, cause) == ("h2d", "host step") else {}]
    ]
    rows += [
        priced(each.tensor, each.direction, each.sizes, cause="Memcpy node", node=each.cpu_node)
        for each in inside
    ]
    return tuple(sorted(rows, key=lambda row: -row.total_bytes))


def progress(log: PassLog, rows: tuple[Transfer, ...], cost_model: CostModel) -> tuple[Point, ...]:
    """Bytes and copy time so far, by model call. Memcpy nodes are spread evenly over the calls."""
    added: dict[int, list[float]] = defaultdict(lambda: [0, 0])
    for call, direction, size, count in log["progress"]:
        added[call][0] += size * count
        added[call][1] += cost_model.ms(direction, size) * count
    calls = sum(log["calls"].values())
    marks = sorted({*added, *np.linspace(1, calls, min(calls, 100)).astype(int).tolist()})
    inside = [(row.total_bytes, row.ms) for row in rows if row.cause == "Memcpy node"]
    each_call = np.sum(inside or [(0, 0)], axis=0) / calls
    sums = np.cumsum([added[call] for call in marks], axis=0) + np.outer(marks, each_call)
    return tuple(
        Point(call, round(n), ms) for call, (n, ms) in zip(marks, sums.tolist(), strict=True)
    )


def timeline(
    log: PassLog, plain: PassLog, cost_model: CostModel, computing_ms: float
) -> tuple[Stretch, ...]:
    """The first calls end to end. `computing_ms` is shared out as the plain run's calls took."""
    took: dict[str, list[float]] = defaultdict(list)
    for kind, name, ms in plain["events"]:
        took[name] += [ms] if kind == "model" else []
    typical = {name: float(np.median(took[name] or [1])) for name in plain["calls"]}
    scale = computing_ms / (sum(typical[name] * n for name, n in plain["calls"].items()) or 1)
    stretches, now = [], 0.0
    # Copies that follow one another are drawn as one.
    for (kind, _), group in itertools.groupby(enumerate(log["events"]), _joins):
        events = [event for _, event in group]
        name, moved = ", ".join(name for _, name, _ in events[:4]), 0
        if kind in ("h2d", "d2h"):
            moved = round(sum(size for _, _, size in events))
            ms = sum(cost_model.ms(kind, size) for _, _, size in events)
        else:
            ms = typical.get(name, 0) * scale if kind == "model" else events[0][2]
        stretches.append(Stretch(kind, f"{name}, …" if len(events) > 4 else name, now, ms, moved))
        now += ms
    return tuple(stretches[:_MOST_STRETCHES])


def _joins(numbered: tuple[int, Any]) -> tuple[Any, int]:
    place, (kind, _, _) = numbered
    return kind, -1 if kind in ("h2d", "d2h") else place


def preview(results: Outputs) -> tuple[tuple[float, ...], ...]:
    """The first result that looks like small square grey images, side by side."""
    for value in results.values():
        shape = np.shape(value) if isinstance(value, np.ndarray) and value.dtype.kind == "f" else ()
        if len(shape) == 4 and shape[0] and shape[1] == 1 < shape[2] == shape[3] <= _LARGEST_SIDE:
            row = np.hstack(np.nan_to_num(value[:_MOST_IMAGES, 0].astype(float)))
            return tuple(map(tuple, row.round(3).tolist()))
    return ()
