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

_SIDE = 384  # Several time slices long, or it would slip in ahead of a busy neighbour.
_PIECES, _PIECES_TIMED = 64, 10  # A piece is so short that some run without interruption.
_MOST_THREADS = 16
_SHARE = 0.06  # of the time, resting and warming up included
_LEAST_READINGS = 2
# Under load, two readings can differ threefold. So the first ones then get more of the time.
_READINGS_UNDER_LOAD = 8
_SHARE_UNDER_LOAD = 0.25


def reading() -> tuple[float, float]:
    """Milliseconds for a matrix product: on one undisturbed core, and on every core at once."""
    matrix, threads = np.ones((_SIDE, _SIDE), np.float32), min(usable_cores(), _MOST_THREADS)

    def multiply(rows: int) -> None:
        np.einsum("ij,jk->ik", matrix[:rows], matrix)

    with ThreadPoolExecutor(threads) as pool:
        [on_all] = time_calls(lambda: [*pool.map(multiply, [_SIDE] * threads)], 0)
    pieces = time_calls(lambda: multiply(_SIDE // _PIECES), 1, _PIECES_TIMED)
    return min(pieces) * _PIECES, on_all


class Yardstick:
    def __init__(self) -> None:
        self._readings: list[tuple[float, float]] = []
        self._due = 0.0

    def read(
        self, rest: Callable[[], object] = tuple, resume: Callable[[], object] = tuple
    ) -> None:
        """If it is due. `rest` quiets a candidate's threads, and `resume` warms it up again."""
        if (start := time.monotonic()) < self._due:
            return
        rest()
        self._readings += [reading() for _ in range(1 if self._readings else _LEAST_READINGS)]
        resume()
        self._due = start + (time.monotonic() - start) / self._share

    @property
    def is_busy(self) -> bool:
        speed = self.speed
        return speed is not None and speed.was_ever_busy

    @property
    def _share(self) -> float:
        if self.is_busy and len(self._readings) < _READINGS_UNDER_LOAD:
            return _SHARE_UNDER_LOAD
        return _SHARE

    @property
    def speed(self) -> MachineSpeed | None:
        if not self._readings:
            return None
        one_core, all_cores = np.median(self._readings, axis=0).tolist()
        return MachineSpeed(one_core, all_cores, tuple(self._readings))
