"""Agreement proves something only if the outputs depend on the inputs."""

import math

import numpy as np

from workbench.measure.agreement.distance import dot, length
from workbench.worker.arrays import Array

_MOST_VALUES = 100_000
_ROUNDING = 1e-5
_LEAST_CORRELATION = 0.25


class Response:
    """How one output moves from set to set, in the reference and in the candidate."""

    def __init__(self) -> None:
        self._first: tuple[Array, Array] | None = None
        self._largest, self._sums = 0.0, np.zeros(3)
        self.is_blank = True  # it was always 0 or empty
        self._must_follow = False

    def add_probe(self, expected: Array, actual: Array) -> None:
        """No limit applies to a probe, so a stuck candidate shows only by not following."""
        was_blank = self.is_blank
        self.add(expected, actual)
        self.is_blank = was_blank
        self._must_follow = True

    def add(self, expected: Array, actual: Array) -> None:
        self.is_blank = self.is_blank and not expected.any()
        if self._first is None or self._first[0].ndim != expected.ndim or not self._first[0].size:
            self._first = expected, actual
            return
        # A change of shape alone says nothing about the values.
        common = tuple(
            slice(min(pair)) for pair in zip(self._first[0].shape, expected.shape, strict=True)
        )
        stride = expected[common].size // _MOST_VALUES | 1
        before, got_before, now, got = (
            np.ravel(each[common])[::stride].astype(np.float64)
            for each in (*self._first, expected, actual)
        )
        if expected.dtype.kind != "f":
            is_moved = now != before
            self._largest = math.inf if is_moved.any() else self._largest
            is_followed = is_moved & (got == now)
            self._sums += (is_moved.sum(), is_followed.sum(), (got != got_before).sum())
            return
        moved, followed = now - before, got - got_before
        self._sums += (dot(moved, moved), dot(moved, followed), dot(followed, followed))
        size = max(length(before), length(now))
        self._largest = max(self._largest, length(moved) / (size or 1))

    def is_evidence(self, tolerance: float) -> bool:
        """Where a stuck candidate would be within the tolerance, it must be seen to follow."""
        moved, both, followed = self._sums
        follows = both > _LEAST_CORRELATION * math.sqrt(moved * followed)
        if self._largest > tolerance and not self._must_follow:
            return True
        return self._largest > _ROUNDING and bool(follows)
