"""Labels and indices have no "nearly": they are counted, over all sets, and ties are forgiven."""

from collections import Counter

import numpy as np

from workbench.measure.agreement.allowance import Allowance
from workbench.measure.agreement.roles import Roles
from workbench.results.records import AnswerCounts
from workbench.worker.arrays import Array
from workbench.worker.protocol import Outputs

_WANTED = 200
_MOST_CLASSES = 4096
_LEAST_OF_A_CLASS = 20
_LEAST_IN_A_SET = 8
_ONE_SET_FACTOR = 5  # One set may well be harder than the mix.


def sets_needed(outputs: Outputs, roles: Roles) -> int:
    """How many generated sets it takes to judge a lossy conversion: answers need many."""
    in_one_set = [_WANTED]
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray):
            continue
        if value.dtype.kind in "iub":
            in_one_set.append(value.size)
        elif name in roles.scores and value.size:
            in_one_set.append(value.size // value.shape[-1] if value.ndim > 1 else value.size)
        elif name in roles.embeddings:
            in_one_set.append(len(np.atleast_2d(value)))
    return max(_WANTED // max(min(in_one_set), 1), 8)


def tied(expected: Array, actual: Array, scores: Array, axis: int, tie: float) -> Array:
    """Where, by the reference's own scores, the candidate's choice is as good as its choice."""
    shape = list(scores.shape)
    length, shape[axis] = shape[axis], -1
    is_valid = (actual >= 0) & (actual < length)
    chosen = np.where(is_valid, actual, 0).reshape(shape).astype(np.int64)
    wanted = np.take_along_axis(scores, expected.reshape(shape).astype(np.int64), axis)
    got = np.take_along_axis(scores, chosen, axis).astype(np.float64)
    size = np.maximum(np.abs(wanted), np.median(np.abs(scores), axis, keepdims=True))
    is_close = (wanted == got) | (np.abs(wanted - got) <= tie * size)
    has_no_repeat = (np.diff(np.sort(chosen, axis), axis=axis) != 0).all(axis, keepdims=True)
    return np.asarray(is_valid & (is_close & has_no_repeat).reshape(expected.shape))


class LabelCount:
    """One output's labels."""

    def __init__(self, name: str, allowance: Allowance) -> None:
        self.name, self._allowance = name, allowance
        self.total = self.changed = 0
        self.worst_set: str | None = None
        self._worst = (0.0, 0, 0)  # of that set: the share, how many changed, and of how many
        self._seen, self._lost = Counter[int](), Counter[int]()

    def add(self, set_name: str, expected: Array, is_changed: Array) -> None:
        changed = int(is_changed.sum())
        self.total, self.changed = self.total + expected.size, self.changed + changed
        # Among few labels, one change is a large share by chance.
        rank = (changed >= _LEAST_IN_A_SET, changed / max(expected.size, 1))
        if changed and rank > (self._worst[1] >= _LEAST_IN_A_SET, self._worst[0]):
            self._worst, self.worst_set = (rank[1], changed, expected.size), set_name
        if expected.size and expected.min() >= 0 and expected.max() < _MOST_CLASSES:
            for counter, labels in ((self._seen, expected), (self._lost, expected[is_changed])):
                counts = np.bincount(labels.ravel().astype(np.int64))
                counter.update({int(n): int(counts[n]) for n in np.flatnonzero(counts)})

    @property
    def share(self) -> float:
        return self.changed / max(self.total, 1)

    @property
    def counts(self) -> AnswerCounts:
        """Ties are forgiven, and every other label counts as clear."""
        return AnswerCounts("labels", self.total, self.changed, self.total, self.changed)

    @property
    def problem(self) -> str | None:
        limit, (share, changed, total) = self._allowance.label_limit, self._worst
        of = f"labels of output '{self.name}'"
        if self.share > limit:
            return (
                f"{self.changed:,} of {self.total:,} {of} change ({self.share:.1%}), and the "
                f"limit is {100 * limit:g}%; the worst set is {self.worst_set}"
            )
        factor = 1 if self._allowance.is_given else _ONE_SET_FACTOR
        if changed >= _LEAST_IN_A_SET and share > factor * limit:
            return f"on {self.worst_set}, {changed:,} of {total:,} {of} change"
        for label, lost in self._lost.most_common():
            if lost >= _LEAST_OF_A_CLASS and lost > max(0.5, limit) * self._seen[label]:
                # The class is not named: it is one of the model's answers, and results are shared.
                return f"of the {self._seen[label]:,} {of} in one class, {lost:,} change"
        return None
