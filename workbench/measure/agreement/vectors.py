"""What an error means along an output's last axis: for scores, and for embeddings."""

import numpy as np

from workbench.worker.arrays import Array

_TOP = 5
_SHORTEST_VECTOR = 16
_NEGLIGIBLE = 0.01  # of the typical length; such a vector has no direction to keep


class TopClasses:
    def __init__(self, tie: float) -> None:
        self._tie, self._rows, self._changed, self._top_rows, self._kept = tie, 0, 0, 0, 0.0

    def add(self, expected: Array, actual: Array) -> None:
        if not expected.ndim or not expected.size or (classes := expected.shape[-1]) < 2:
            return
        wanted, got = expected.reshape(-1, classes), actual.reshape(-1, classes)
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
        return self._changed / self._rows if self._rows else None

    @property
    def top5_kept(self) -> float | None:
        return self._kept / self._top_rows if self._top_rows else None


def least_vector_cosine(expected: Array, actual: Array) -> float | None:
    if expected.ndim not in (2, 3) or not expected.size or expected.shape[-1] < _SHORTEST_VECTOR:
        return None
    wanted, got = (each.reshape(-1, expected.shape[-1]) for each in (expected, actual))
    lengths = np.linalg.norm(wanted, axis=1)
    counted = lengths > _NEGLIGIBLE * lengths.mean()
    norms = np.maximum(lengths * np.linalg.norm(got, axis=1), 1e-300)
    cosines = np.einsum("ij,ij->i", wanted, got) / norms
    return float(np.nan_to_num(cosines[counted]).min(initial=1))
