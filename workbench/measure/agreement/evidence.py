"""Agreement proves something only if the outputs depend on the inputs."""

import math

import numpy as np

from workbench.measure.agreement.distance import dot, length
from workbench.worker.arrays import Array

# A larger tensor is sampled: a movement shows on far fewer values.
_MOST_VALUES = 100_000
# A relative movement below this may be rounding alone.
_ROUNDING = 1e-5
# A candidate follows if its movements correlate this well with the reference's. More would doubt
# a coarse candidate, and less would believe noise.
_LEAST_CORRELATION = 0.25


class Response:
    """How one output moves from set to set, in the reference and in the candidate."""

    def __init__(self) -> None:
        self.is_blank = True  # It was always 0 or empty.
        self._first: tuple[Array, Array] | None = None
        self._largest_move = 0.0  # of the reference, relative to its size
        self._must_follow = False
        # The sums that give the correlation of the two movements.
        self._reference_sum = 0.0
        self._joint_sum = 0.0
        self._candidate_sum = 0.0

    def add_probe(self, expected: Array, actual: Array) -> None:
        """Add a probe. No limit applies to it, so a stuck candidate shows only by not following."""
        was_blank = self.is_blank
        self.add(expected, actual)
        self.is_blank = was_blank
        self._must_follow = True

    def add(self, expected: Array, actual: Array) -> None:
        """Add the output for one set, and note how far it is from that for the first."""
        self.is_blank = self.is_blank and not expected.any()
        if self._first is None or self._first[0].ndim != expected.ndim or not self._first[0].size:
            self._first = (expected, actual)
            return
        first_expected, first_actual = self._first
        # A change of shape alone says nothing about the values.
        sizes = zip(first_expected.shape, expected.shape, strict=True)
        common = tuple(slice(min(pair)) for pair in sizes)
        stride = (expected[common].size // _MOST_VALUES) | 1  # odd, so never 0

        def sample(tensor: Array) -> Array:
            return np.ravel(tensor[common])[::stride].astype(np.float64)

        before = sample(first_expected)
        now = sample(expected)
        got_before = sample(first_actual)
        got_now = sample(actual)
        if expected.dtype.kind == "f":
            self._add_floats(before, now, followed=got_now - got_before)
        else:
            self._add_labels(before, now, got_before, got_now)

    def _add_floats(self, before: Array, now: Array, followed: Array) -> None:
        moved = now - before
        self._reference_sum += dot(moved, moved)
        self._joint_sum += dot(moved, followed)
        self._candidate_sum += dot(followed, followed)
        size = max(length(before), length(now))
        self._largest_move = max(self._largest_move, length(moved) / (size or 1))

    def _add_labels(self, before: Array, now: Array, got_before: Array, got_now: Array) -> None:
        is_moved = now != before
        if is_moved.any():
            self._largest_move = math.inf
        self._reference_sum += int(is_moved.sum())
        self._joint_sum += int((is_moved & (got_now == now)).sum())
        self._candidate_sum += int((got_now != got_before).sum())

    def is_evidence(self, tolerance: float) -> bool:
        """Whether the output moved enough to expose a candidate that is stuck.

        Where a stuck candidate would be within the tolerance, it must be seen to follow.
        """
        if self._largest_move > tolerance and not self._must_follow:
            return True
        norm = math.sqrt(self._reference_sum * self._candidate_sum)
        return self._largest_move > _ROUNDING and self._joint_sum > _LEAST_CORRELATION * norm
