"""What a transfer costs. ONNX Runtime records no event for boundary copies, so they are timed."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from workbench.commands.copies.result import Link

if TYPE_CHECKING:  # Only the child process imports it.
    from workbench.worker.pipelines import OpenPipeline

_MOST_SIZES = 10  # More would make the estimate finer, and take longer to time.
# From 256 bytes, where latency decides, to 17 MB, where bandwidth does.
_LINK_SIZES = [2**power for power in (8, 12, 16, 18, 20, 22, 24)]
LEAST_MS = 1e-6  # Takes the place of a time of zero, which cannot be divided by.


class CostModel:
    """The time of each size of transfer. A growing cache has many; those are interpolated."""

    def __init__(
        self, pipeline: "OpenPipeline", memory: str, crossings: Iterable[tuple[str, int]]
    ) -> None:
        """Time transfers from and to this memory. `crossings` has their directions and bytes."""
        by_direction: dict[str, set[int]] = {}
        for direction, size in crossings:
            by_direction.setdefault(direction, set()).add(size)
        self._sizes: dict[str, list[int]] = {}
        self._times_ms: dict[str, list[float]] = {}
        for direction, sizes in by_direction.items():
            timed = _evenly_chosen(sorted(sizes))
            self._sizes[direction] = timed
            self._times_ms[direction] = pipeline.transfer_ms(memory, direction, timed)

    def ms(self, direction: str, size: float) -> float:
        """Return the time of one transfer of that many bytes."""
        return float(np.interp(size, self._sizes[direction], self._times_ms[direction]))


def _evenly_chosen(sizes: list[int]) -> list[int]:
    places = np.linspace(0, len(sizes) - 1, min(len(sizes), _MOST_SIZES)).round()
    return [sizes[int(place)] for place in places]


def measure_links(pipeline: "OpenPipeline", memories: Iterable[str]) -> tuple[Link, ...]:
    """Measure latency and bandwidth in both directions, for each kind of host memory."""
    links = []
    for memory in memories:
        for direction in ("h2d", "d2h"):
            times = pipeline.transfer_ms(memory, direction, _LINK_SIZES)
            links.append(fitted(memory, direction, _LINK_SIZES, times))
    return tuple(links)


def fitted(memory: str, direction: str, sizes: list[int], times: list[float]) -> Link:
    """Fit time = latency + bytes / bandwidth to transfers that were timed."""
    ones = np.ones(len(sizes))
    megabytes = np.array(sizes) / 1e6
    # The sizes span five decades, so each equation is divided by its time: errors are relative.
    ms = np.maximum(times, LEAST_MS)
    terms = np.column_stack([ones, megabytes]) / ms[:, None]
    latency_ms, ms_per_mb = np.linalg.lstsq(terms, ones, rcond=None)[0]
    return Link(
        memory=memory,
        direction=direction,
        sizes=tuple(sizes),
        ms=tuple(times),
        latency_us=max(float(latency_ms), 0) * 1000,
        gb_per_s=1 / max(float(ms_per_mb), LEAST_MS),
    )
