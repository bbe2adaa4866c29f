"""Choose which kind of answer each output holds, and hold them to the limit on changes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.measure.agreement import answers
from workbench.measure.agreement.allowance import Allowance
from workbench.measure.agreement.answers import Answers
from workbench.measure.agreement.roles import Roles
from workbench.results.records import AnswerCounts
from workbench.results.text import counted
from workbench.worker.arrays import Array

_ROUNDING = 1e-12  # so that exactly the limit passes
_EXTREME = 1e30  # stands for infinity, such as that of a masked logit
# A classifier is clear on far more of its inputs than this. A last dense layer that is not may
# as well give an embedding or a prediction of amounts.
_LEAST_CLEAR_SHARE = 0.1
_CLEAR_SHARE_OF_A_CLASSIFIER = 0.25  # From here on, it is surely one.
_SUM_ROUNDING = 1e-3  # Scores that add up to 1 this closely are one row of probabilities.


class CountedOutput(NamedTuple):
    """The counts of one reading of one output."""

    output: str
    counts: AnswerCounts
    worst_set: str | None


class AnswerTally:
    """Counts the answers of every output, and holds them to the allowance."""

    def __init__(self, allowance: Allowance, roles: Roles) -> None:
        self._allowance = allowance
        self._roles = roles
        self._outputs: dict[str, _OutputAnswers] = {}
        # If every set made the conversion, their answers can condemn it, but cannot clear it.
        self._has_only_seen_sets = True
        self.counted: list[CountedOutput] = []  # after `finish`

    def add(self, set_name: str, output: str, expected: Array, actual: Array) -> None:
        """Add one output for one set."""
        if not expected.size:
            return
        is_seen = set_name in self._allowance.seen_sets
        if self._has_only_seen_sets and not is_seen:
            self._has_only_seen_sets = False
            self._outputs.clear()
        if output not in self._outputs:
            self._outputs[output] = _OutputAnswers(output, _finite(expected), self._roles)
        readings = self._outputs[output]
        if readings.has_any and (self._has_only_seen_sets or not is_seen):
            readings.add(set_name, _finite(expected), _finite(actual))

    def covers(self, output: str) -> bool:
        """Whether its answers are all that a user takes from that output."""
        return output in self._outputs and self._outputs[output].covers_all_values

    def is_sound(self, output: str) -> bool:
        """Whether that output is a waveform."""
        return output in self._outputs and self._outputs[output].is_sound

    def finish(self) -> None:
        """Fill `counted`, once all sets are in."""
        for output, readings in self._outputs.items():
            for reading in readings.finish():
                self.counted.append(CountedOutput(output, reading.counts, reading.worst_set))

    def vouches_for(self, output: str) -> bool:
        """Whether enough of its answers were judged to outweigh a large error."""
        if self._has_only_seen_sets:
            return False
        clear = (tally.counts.clear for tally in self.counted if tally.output == output)
        return self.covers(output) and max(clear, default=0) >= self._allowance.answers_needed

    def most_changed(self, others: list[AnswerCounts]) -> AnswerCounts | None:
        """Return the counts that are furthest beyond the limit, among these and the others."""
        counts = [*(tally.counts for tally in self.counted), *others]
        return max(counts, key=lambda count: (self._excess(count), count.clear), default=None)

    def _excess(self, counts: AnswerCounts) -> float:
        """The share beyond the limit. Among too few answers, one change may be chance."""
        judged = max(counts.clear, self._allowance.answers_needed)
        return counts.clear_changed / judged - self._allowance.answer_limit

    def problems(self) -> Iterator[tuple[CountedOutput, str]]:
        """Yield each output of which too many answers changed, with a clause that says so."""
        for tally in self.counted:
            if self._excess(tally.counts) > _ROUNDING:
                shares = f"{tally.counts.share:.1%}, and the limit is {self._limit_text}"
                yield tally, f"in output '{tally.output}', {tally.counts.text} ({shares})"

    def doubt(self, error: float) -> str | None:
        """Say why there are too few answers to clear a candidate with that error, if there are.

        One output with enough answers is evidence; a model's side outputs may have few.
        """
        allowance = self._allowance
        certain = [tally.counts for tally in self.counted if self._outputs[tally.output].is_certain]
        most = max(certain, key=lambda counts: counts.clear, default=None)
        if most is None or not allowance.needs_answers(error):
            return None
        if self._has_only_seen_sets:
            return (
                "every set of inputs helped to make the conversion, and at least "
                f"{allowance.answers_needed:,} clear answers ({most.name}) from other sets are "
                f"needed to show a limit of {self._limit_text}"
            )
        if most.clear >= allowance.answers_needed:
            return None
        beside = ""
        if allowance.seen_sets:
            beside = f", beside {counted(len(allowance.seen_sets), 'set')} that made the conversion"
        return (
            f"there are {most.clear:,} clear answers ({most.name}){beside}, and at least "
            f"{allowance.answers_needed:,} are needed to show a limit of {self._limit_text}"
        )

    @property
    def _limit_text(self) -> str:
        return f"{100 * self._allowance.answer_limit:g}%"


def _finite(values: Array) -> Array:
    finite: Array = np.nan_to_num(values.astype(np.float64), posinf=_EXTREME, neginf=-_EXTREME)
    return finite


class _OutputAnswers:
    """The answers of one output. Where its meaning is not sure, several readings are followed.

    `first` is the output for the first set.
    """

    def __init__(self, name: str, first: Array, roles: Roles) -> None:
        self._readings = _readings(name, first, roles)
        self._is_sure = name not in roles.may_be_scores or name in roles.sigmoids
        self._rank = first.ndim

    @property
    def has_any(self) -> bool:
        """Whether the output can be read as answers at all."""
        return bool(self._readings)

    @property
    def covers_all_values(self) -> bool:
        """Whether the answers are all that matters in it. A detector's boxes matter too."""
        return self.has_any and self._readings[0].kind != "detections"

    @property
    def is_certain(self) -> bool:
        """Whether the output holds answers for sure, so that too few of them leave a doubt."""
        if self._is_sure or not self.has_any:
            return self.has_any
        classes = self._readings[0]
        return classes.clear >= _CLEAR_SHARE_OF_A_CLASSIFIER * classes.total

    @property
    def is_sound(self) -> bool:
        """Whether the output is a waveform."""
        return self.has_any and self._readings[0].kind == "frames"

    def add(self, set_name: str, expected: Array, actual: Array) -> None:
        """Add the output for one set to each reading that fits its shape."""
        if expected.ndim != self._rank:
            return
        has_choice = expected.ndim and expected.shape[answers.class_axis(expected)] > 1
        for reading in self._readings:
            if has_choice or reading.kind not in ("classes", "lines"):
                reading.add(set_name, expected, actual)

    def finish(self) -> list[Answers]:
        """Return the readings that fit what the output turned out to hold."""
        for reading in self._readings:
            reading.finish()
        if not self._readings or self._readings[0].kind != "classes":
            return self._readings
        classes, *others = self._readings
        if not self._is_sure and classes.clear < _LEAST_CLEAR_SHARE * classes.total:
            return [other for other in others if other.kind == "neighbours"]
        lines = [other for other in others if isinstance(other, answers.Lines) and other.is_ctc]
        return [classes, *lines]


def _readings(name: str, first: Array, roles: Roles) -> list[Answers]:
    if name in roles.sigmoids:
        return [answers.Sides(are_logits=False)]
    is_vector = first.ndim in (1, 2, 3) and first.shape[-1] >= answers.SHORTEST_VECTOR
    if name in roles.scores:
        return _of_scores(first, is_sure=name not in roles.may_be_scores, is_vector=is_vector)
    if name in roles.masks:
        if first.ndim >= 4 and first.shape[answers.class_axis(first)] > 1:
            return [answers.BestClasses()]
        return [answers.Sides(are_logits=_are_logits(first))]
    if name in roles.embeddings and is_vector:
        return [answers.Neighbours()]
    if answers.is_waveform(first):
        return [answers.Spectra()]
    return []


def _of_scores(first: Array, *, is_sure: bool, is_vector: bool) -> list[Answers]:
    if first.ndim >= 2 and first.shape[answers.class_axis(first)] > 1:
        readings: list[Answers] = [answers.BestClasses()]
        if is_vector and not is_sure:
            readings.append(answers.Neighbours())
        if is_vector and first.ndim == 3 and answers.class_axis(first) == 2:
            readings.append(answers.Lines())
        return readings
    if first.ndim >= 3:  # one channel of a map
        return [answers.Sides(are_logits=_are_logits(first))]
    if first.ndim == 1 and first.size > 1 and abs(first.sum() - 1) < _SUM_ROUNDING:
        return [answers.BestClasses()]
    if is_sure:
        return [answers.Order()]
    return []


def _are_logits(values: Array) -> bool:
    return bool(values.min() < 0 or values.max() > 1)
