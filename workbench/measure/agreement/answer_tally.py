"""The answers of all outputs, held to the limit on how many may change."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from workbench.measure.agreement.allowance import Allowance
from workbench.measure.agreement.meanings import OutputAnswers
from workbench.measure.agreement.roles import Roles
from workbench.results.records import AnswerCounts
from workbench.results.text import counted
from workbench.worker.arrays import Array

_ROUNDING = 1e-12  # so that exactly the limit passes
_EXTREME = 1e30  # stands for infinity, such as that of a masked logit


class CountedOutput(NamedTuple):
    output: str
    counts: AnswerCounts
    worst_set: str | None


class AnswerTally:
    def __init__(self, allowance: Allowance, roles: Roles) -> None:
        self._allowance = allowance
        self._roles = roles
        self._outputs: dict[str, OutputAnswers] = {}
        # If every set made the conversion, their answers can condemn it, but cannot clear it.
        self._has_only_seen_sets = True
        self.counted: list[CountedOutput] = []  # after `finish`

    def add(self, set_name: str, output: str, expected: Array, actual: Array) -> None:
        if not expected.size:
            return
        is_seen = set_name in self._allowance.seen_sets
        if self._has_only_seen_sets and not is_seen:
            self._has_only_seen_sets = False
            self._outputs.clear()
        if output not in self._outputs:
            self._outputs[output] = OutputAnswers(output, _finite(expected), self._roles)
        answers = self._outputs[output]
        if answers.has_any and (self._has_only_seen_sets or not is_seen):
            answers.add(set_name, _finite(expected), _finite(actual))

    def covers(self, output: str) -> bool:
        """Whether its answers are all that a user takes from that output."""
        return output in self._outputs and self._outputs[output].covers_all_values

    def is_sound(self, output: str) -> bool:
        return output in self._outputs and self._outputs[output].is_sound

    def finish(self) -> None:
        for output, answers in self._outputs.items():
            for reading in answers.finish():
                self.counted.append(CountedOutput(output, reading.counts, reading.worst_set))

    def vouches_for(self, output: str) -> bool:
        """Whether enough of its answers were judged to outweigh a large error."""
        if self._has_only_seen_sets:
            return False
        clear = (tally.counts.clear for tally in self.counted if tally.output == output)
        return self.covers(output) and max(clear, default=0) >= self._allowance.answers_needed

    def most_changed(self, others: list[AnswerCounts]) -> AnswerCounts | None:
        counts = [*(tally.counts for tally in self.counted), *others]
        return max(counts, key=lambda count: (self._excess(count), count.clear), default=None)

    def _excess(self, counts: AnswerCounts) -> float:
        """The share beyond the limit. Among too few answers, one change may be chance."""
        judged = max(counts.clear, self._allowance.answers_needed)
        return counts.clear_changed / judged - self._allowance.answer_limit

    def problems(self) -> Iterator[tuple[CountedOutput, str]]:
        for tally in self.counted:
            if self._excess(tally.counts) > _ROUNDING:
                shares = f"{tally.counts.share:.1%}, and the limit is {self._limit_text}"
                yield tally, f"in output '{tally.output}', {tally.counts.text} ({shares})"

    def doubt(self, error: float) -> str | None:
        """One output with enough answers is evidence; a model's side outputs may have few."""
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
