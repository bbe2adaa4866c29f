"""A fixed workload, timed between rounds, that tells a slower machine from a slower model.

It is numpy's own loop in this process, so no ONNX Runtime and no BLAS can change it.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from workbench.results.records import MachineSpeed
from workbench.worker.processes import usable_cores
from workbench.worker.timing import time_calls

# Of the matrix. A product is several time slices long, or it would slip in ahead of a busy
# neighbour.
_SIDE = 384
# On one core, the product is timed in pieces so short that some run without interruption.
_PIECES = 64
_PIECES_TIMED = 10
# More threads would see a load on a larger machine, and make each reading cost more.
_MOST_THREADS = 16
# The share of the time that readings take, resting and warming up included.
_SHARE = 0.06
# The first call takes this many, so that even a short benchmark does not rest on one.
_LEAST_READINGS = 2
# Under load, two readings can differ threefold. So the first ones then get more of the time.
_READINGS_UNDER_LOAD = 8
_SHARE_UNDER_LOAD = 0.25


def reading() -> tuple[float, float]:
    """Return the milliseconds of a matrix product: on one undisturbed core, and on all at once."""
    matrix = np.ones((_SIDE, _SIDE), np.float32)
    threads = min(usable_cores(), _MOST_THREADS)

    def multiply(rows: int) -> None:
        np.einsum("ij,jk->ik", matrix[:rows], matrix)

    with ThreadPoolExecutor(threads) as pool:
        [all_cores_ms] = time_calls(lambda: list(pool.map(multiply, [_SIDE] * threads)), 0)
    pieces_ms = time_calls(lambda: multiply(_SIDE // _PIECES), 1, _PIECES_TIMED)
    return min(pieces_ms) * _PIECES, all_cores_ms


class Yardstick:
    """The readings of the machine's speed during one measurement."""

    def __init__(self) -> None:
        self._readings: list[tuple[float, float]] = []
        self._due = 0.0

    def read(
        self,
        rest: Callable[[], object] = lambda: None,
        resume: Callable[[], object] = lambda: None,
    ) -> None:
        """Take a reading, if one is due.

        `rest` quiets a candidate's threads before it, and `resume` warms the candidate up after.
        """
        start = time.monotonic()
        if start < self._due:
            return
        rest()
        self._readings.append(reading())
        while len(self._readings) < _LEAST_READINGS:
            self._readings.append(reading())
        resume()
        self._due = start + (time.monotonic() - start) / self._share

    @property
    def is_busy(self) -> bool:
        """Whether the readings so far show other work on the machine."""
        speed = self.speed
        return speed is not None and speed.was_ever_busy

    @property
    def _share(self) -> float:
        if self.is_busy and len(self._readings) < _READINGS_UNDER_LOAD:
            return _SHARE_UNDER_LOAD
        return _SHARE

    @property
    def speed(self) -> MachineSpeed | None:
        """The readings with their medians, or None before the first."""
        if not self._readings:
            return None
        one_core, all_cores = np.median(self._readings, axis=0).tolist()
        return MachineSpeed(one_core, all_cores, tuple(self._readings))
