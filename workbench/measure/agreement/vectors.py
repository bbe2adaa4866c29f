"""What an error means along an output's last axis: for scores, and for embeddings."""

import numpy as np

from workbench.measure.agreement.answers import SHORTEST_VECTOR
from workbench.worker.arrays import Array

_TOP = 5  # as in the usual top-5 accuracy
_NEGLIGIBLE = 0.01  # of the typical length; such a vector has no direction to keep


class TopClasses:
    """How often the best class changes, and how many of the five best stay. Ties are forgiven."""

    def __init__(self, tie: float) -> None:
        self._tie = tie
        self._rows = 0
        self._changed = 0
        self._top_rows = 0  # with more than five classes
        self._kept = 0.0

    def add(self, expected: Array, actual: Array) -> None:
        """Count the rows of scores of one set."""
        if not expected.ndim or not expected.size or expected.shape[-1] < 2:
            return
        classes = expected.shape[-1]
        wanted = expected.reshape(-1, classes)
        got = actual.reshape(-1, classes)
        best = wanted.max(axis=1)
        chosen = wanted[np.arange(len(got)), got.argmax(axis=1)]
        self._rows += len(wanted)
        self._changed += int((chosen < best - self._tie * np.abs(best)).sum())
        if classes > _TOP:
            least = np.partition(wanted, -_TOP, axis=1)[:, [-_TOP]]
            top = np.take_along_axis(wanted, np.argpartition(got, -_TOP, axis=1)[:, -_TOP:], 1)
            self._top_rows += len(wanted)
            self._kept += float((top >= least - self._tie * np.abs(least)).sum()) / _TOP

    @property
    def top1_changed(self) -> float | None:
        """The share of rows with another best class."""
        return self._changed / self._rows if self._rows else None

    @property
    def top5_kept(self) -> float | None:
        """The share of the five best classes that stay among them."""
        return self._kept / self._top_rows if self._top_rows else None


def least_vector_cosine(expected: Array, actual: Array) -> float | None:
    """Return the worst cosine of the vectors along the last axis, or None if it holds none."""
    if expected.ndim not in (2, 3) or not expected.size or expected.shape[-1] < SHORTEST_VECTOR:
        return None
    wanted = expected.reshape(-1, expected.shape[-1])
    got = actual.reshape(-1, expected.shape[-1])
    lengths = np.linalg.norm(wanted, axis=1)
    is_counted = lengths > _NEGLIGIBLE * lengths.mean()
    norms = np.maximum(lengths * np.linalg.norm(got, axis=1), 1e-300)
    cosines = np.einsum("ij,ij->i", wanted, got) / norms
    return float(np.nan_to_num(cosines[is_counted]).min(initial=1))
