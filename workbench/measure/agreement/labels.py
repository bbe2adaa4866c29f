"""Labels and indices have no "nearly": they are counted, over all sets, and ties are forgiven."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from workbench.measure.agreement.allowance import Allowance
from workbench.measure.agreement.roles import Roles
from workbench.results.records import AnswerCounts
from workbench.worker.arrays import Array
from workbench.worker.protocol import Outputs

# Sets are generated until they hold this many answers. More would judge better, and start later.
_ANSWERS_WANTED = 200
_LEAST_SETS = 8
# Larger labels are taken for indices or tokens, and are not counted by class.
_MOST_CLASSES = 4096
# Among few labels, a large share changes by chance. So it takes this many changes to fail for one
# class, or for one set.
_LEAST_OF_A_CLASS = 20
_LEAST_IN_A_SET = 8
_ONE_SET_FACTOR = 5  # One set may well be harder than the mix.
_LOST_CLASS_SHARE = 0.5  # A class is lost when most of its labels change.


def sets_needed(outputs: Outputs, roles: Roles) -> int:
    """Return how many generated sets it takes to judge a lossy conversion: answers need many."""
    answers_in_a_set = [_ANSWERS_WANTED]
    for name, value in outputs.items():
        if not isinstance(value, np.ndarray):
            continue
        if value.dtype.kind in "iub":
            answers_in_a_set.append(value.size)
        elif name in roles.scores and value.size:
            classes = value.shape[-1] if value.ndim > 1 else 1
            answers_in_a_set.append(value.size // classes)
        elif name in roles.embeddings:
            answers_in_a_set.append(len(np.atleast_2d(value)))
    fewest = max(min(answers_in_a_set), 1)
    return max(_ANSWERS_WANTED // fewest, _LEAST_SETS)


def tied(expected: Array, actual: Array, scores: Array, axis: int, tie: float) -> Array:
    """Mark where, by the reference's own scores, the candidate's choice is as good as its own."""
    shape = list(scores.shape)
    shape[axis] = -1
    is_valid = (actual >= 0) & (actual < scores.shape[axis])
    chosen = np.where(is_valid, actual, 0).reshape(shape).astype(np.int64)
    wanted = np.take_along_axis(scores, expected.reshape(shape).astype(np.int64), axis)
    got = np.take_along_axis(scores, chosen, axis).astype(np.float64)
    size = np.maximum(np.abs(wanted), np.median(np.abs(scores), axis, keepdims=True))
    is_close = (wanted == got) | (np.abs(wanted - got) <= tie * size)
    has_no_repeat = (np.diff(np.sort(chosen, axis), axis=axis) != 0).all(axis, keepdims=True)
    return np.asarray(is_valid & (is_close & has_no_repeat).reshape(expected.shape))


@dataclass(frozen=True)
class _SetCount:
    """The labels of one set."""

    changed: int = 0
    total: int = 0

    @property
    def share(self) -> float:
        return self.changed / max(self.total, 1)

    @property
    def is_telling(self) -> bool:
        return self.changed >= _LEAST_IN_A_SET

    def is_worse_than(self, other: "_SetCount") -> bool:
        return (self.is_telling, self.share) > (other.is_telling, other.share)


class LabelCount:
    """How many labels of one output change: over all sets, in the worst set, and by class."""

    def __init__(self, name: str, allowance: Allowance) -> None:
        self.name = name
        self.total = 0
        self.changed = 0
        self.worst_set: str | None = None
        self._allowance = allowance
        self._worst = _SetCount()
        self._seen_by_class: Counter[int] = Counter()
        self._lost_by_class: Counter[int] = Counter()

    def add(self, set_name: str, expected: Array, is_changed: Array) -> None:
        """Count the labels of one set."""
        in_set = _SetCount(changed=int(is_changed.sum()), total=expected.size)
        self.total += in_set.total
        self.changed += in_set.changed
        if in_set.is_worse_than(self._worst):
            self._worst = in_set
            self.worst_set = set_name
        if expected.size and expected.min() >= 0 and expected.max() < _MOST_CLASSES:
            self._seen_by_class.update(_count_classes(expected))
            self._lost_by_class.update(_count_classes(expected[is_changed]))

    @property
    def share(self) -> float:
        """The share of all labels that changed."""
        return self.changed / max(self.total, 1)

    @property
    def counts(self) -> AnswerCounts:
        """The labels as answers. Ties are forgiven, and every other label counts as clear."""
        return AnswerCounts("labels", self.total, self.changed, self.total, self.changed)

    @property
    def problem(self) -> str | None:
        """Why the labels fail, as a clause; None if they pass."""
        limit = self._allowance.label_limit
        labels = f"labels of output '{self.name}'"
        if self.share > limit:
            return (
                f"{self.changed:,} of {self.total:,} {labels} change ({self.share:.1%}), and the "
                f"limit is {100 * limit:g}%; the worst set is {self.worst_set}"
            )
        worst = self._worst
        factor = 1 if self._allowance.is_given else _ONE_SET_FACTOR
        if worst.is_telling and worst.share > factor * limit:
            return f"on {self.worst_set}, {worst.changed:,} of {worst.total:,} {labels} change"
        for label, lost in self._lost_by_class.most_common():
            seen = self._seen_by_class[label]
            if lost >= _LEAST_OF_A_CLASS and lost > max(_LOST_CLASS_SHARE, limit) * seen:
                # The class is not named: it is one of the model's answers, and results are shared.
                return f"of the {seen:,} {labels} in one class, {lost:,} change"
        return None


def _count_classes(labels: Array) -> dict[int, int]:
    counts = np.bincount(labels.ravel().astype(np.int64))
    return {int(label): int(counts[label]) for label in np.flatnonzero(counts)}
