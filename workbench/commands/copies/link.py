"""What a transfer costs. ONNX Runtime records no event for boundary copies, so they are timed."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from workbench.commands.copies.result import Link

if TYPE_CHECKING:
    from workbench.worker.pipelines import OpenPipeline

_MOST_SIZES = 10
_LINK_SIZES = [2**power for power in (8, 12, 16, 18, 20, 22, 24)]


class CostModel:
    """The time of each size of transfer. A growing cache has many; those are interpolated."""

    def __init__(
        self, pipeline: "OpenPipeline", memory: str, crossings: Iterable[tuple[str, int]]
    ) -> None:
        self._timed: dict[str, tuple[list[int], list[float]]] = {}
        distinct = set(crossings)
        for direction in {direction for direction, _ in distinct}:
            sizes = sorted(size for way, size in distinct if way == direction)
            places = np.linspace(0, len(sizes) - 1, min(len(sizes), _MOST_SIZES)).round()
            timed = [sizes[int(place)] for place in places]
            self._timed[direction] = timed, pipeline.transfer_ms(memory, direction, timed)

    def ms(self, direction: str, size: float) -> float:
        return float(np.interp(size, *self._timed[direction]))


def measure_links(pipeline: "OpenPipeline", memories: Iterable[str]) -> tuple[Link, ...]:
    return tuple(
        fitted(memory, direction, _LINK_SIZES, pipeline.transfer_ms(memory, direction, _LINK_SIZES))
        for memory in memories
        for direction in ("h2d", "d2h")
    )


def fitted(memory: str, direction: str, sizes: list[int], times: list[float]) -> Link:
    """time = latency + bytes / bandwidth, by relative error: the sizes span five decades."""
    ms = np.maximum(times, 1e-6)
    terms = np.column_stack([np.ones(len(sizes)), np.array(sizes) / 1e6]) / ms[:, None]
    latency, ms_per_mb = np.linalg.lstsq(terms, np.ones(len(sizes)), rcond=None)[0]
    return Link(
        memory=memory,
        direction=direction,
        sizes=tuple(sizes),
        ms=tuple(times),
        latency_us=max(float(latency), 0) * 1000,
        gb_per_s=1 / max(float(ms_per_mb), 1e-6),
    )
