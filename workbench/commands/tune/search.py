"""Improve one thing at a time. A candidate replaces the best only by beating it side by side."""

import contextlib
import math
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any, Generic

from msgspec.structs import replace

from workbench.commands.tune.result import Attempt
from workbench.commands.tune.subject import C, Quality, R, SearchSubject, usage
from workbench.convert.converter import ModelConverter
from workbench.errors import ProviderError
from workbench.measure import statistics
from workbench.measure.interleave import Interleaved, interleave
from workbench.progress import advance, announce, seconds_bar
from workbench.results.records import Comparison, Stop
from workbench.results.text import duration, inverse, span
from workbench.runtime.conversion import ConversionError

EMULATED = "an emulated device cannot show the real speed"
_HOPELESS, _PROMISING, _WORTH_KNOWING = 1.5, 0.8, 0.9  # times the best so far
_MOST_ROUNDS, _ROUNDS_TO_GIVE_UP = 12, 4


@dataclass(frozen=True)
class SearchStep(Generic[C]):
    """`make` is lazy, as a conversion takes seconds. Of a `family`, the first right one runs."""

    name: str
    make: Callable[[str], C] | None = None
    left_out: str | None = None
    family: str | None = None
    needs_timing: bool = True  # It may cost speed, so a software device does not get it.
    is_lossy: bool = False
    is_essential: bool = False  # It is tried even after the budget has run out.


Stage = Callable[[C], Iterable[SearchStep[C]]]  # offers candidates to the best so far


@dataclass(eq=False)
class _Tried(Generic[C, R]):
    configuration: C
    live: R
    quality: Quality | None
    place: int  # in the log

    @property
    def fault(self) -> str | None:
        return self.quality.fault if self.quality else None

    @property
    def error(self) -> float:
        return (self.quality.agreement.error or 0) if self.quality else 0


class Search(Generic[C, R]):
    def __init__(
        self, subject: SearchSubject[C, R], defaults: C, *, is_timed: bool, name: str = "defaults"
    ) -> None:
        self.subject = subject
        self.goal = subject.goal
        self.is_timed = is_timed
        self.log: list[Attempt] = []
        self.adopted = [defaults]  # each one better than the one before
        self.places = [0]  # of those, in the log
        self.untried: list[str] = []
        self.lacks_evidence = ""  # why no lossy step can be shown to be right
        self.interrupted = False
        self._best = self._enter(name, defaults)
        self._note(self._best, outcome="start", reason=self._best.fault or "")
        self._clock = subject.builds.clock
        self._began = self._clock()

    @property
    def seconds_left(self) -> float:
        """Of the budget, to which no build is charged."""
        return self._began + self.subject.budget - self._clock()

    @property
    def has_ended(self) -> bool:
        """From now on, a stage only lists what it leaves out, unless that is essential."""
        return self.interrupted or (self.is_timed and self.seconds_left < 0)

    @property
    def best(self) -> C:
        return self.adopted[-1]

    def run(self, stages: Iterable[Stage[C]], converters: Sequence[ModelConverter]) -> None:
        """The `converters` are told when the budget ends."""
        with seconds_bar("Searching", self.subject.budget) as bar:
            for stage in stages:
                try:
                    with self._within_budget(converters):
                        self.stage(stage(self.best))
                except KeyboardInterrupt:
                    announce(
                        "Interrupted. Checking the best result so far. Interrupt again to stop at "
                        "once."
                    )
                    self.interrupted = True
                advance(bar, self.subject.budget - self.seconds_left)

    def _within_budget(self, converters: Sequence[ModelConverter]) -> contextlib.ExitStack:
        """A context in which the converters start no further try after the budget's end."""
        limits = contextlib.ExitStack()
        if self.is_timed:
            for converter in converters:
                limits.enter_context(converter.until(time.monotonic() + self.seconds_left))
        return limits

    def stage(self, steps: Iterable[SearchStep[C]]) -> None:
        """On a software device nothing is timed, and the last step that is right is taken."""
        candidates: list[_Tried[C, R]] = []
        by_family: dict[str, _Tried[C, R]] = {}
        for step in steps:
            sibling = by_family.get(step.family or "")
            if why := self._why_not(step, sibling):
                self.log.append(Attempt(name=step.name, outcome="left out", reason=why))
            elif tried := self._try(step):
                candidates.append(tried)
                if sibling:
                    tried, loser = sorted((sibling, tried), key=lambda one: one.error)
                    reason = "a similar conversion is more accurate"
                    self._note(loser, outcome="left out", reason=reason)
                    candidates.remove(loser)
                    loser.live.deactivate()
                if step.family:
                    by_family[step.family] = tried
        winner = self._contest(candidates) if self.is_timed else next(reversed(candidates), None)
        for loser in {self._best, *candidates} - {winner or self._best}:
            loser.live.deactivate()
        if winner:
            self._best = winner
            self._note(winner, outcome="adopted", reason="", seconds=self._clock() - self._began)
            self.adopted.append(winner.configuration)
            self.places.append(winner.place)

    def note(self, place: int, **changes: Any) -> None:
        self.log[place] = replace(self.log[place], **changes)

    def attempts(self, default_cost: float | None) -> tuple[Attempt, ...]:
        """With costs on the scale of the last measurement of the defaults."""
        scale = (default_cost or 0) / (self.log[0].cost or math.inf)
        return tuple(replace(e, cost=e.cost * scale) if e.cost and scale else e for e in self.log)

    def not_confirmed(self, versus: Comparison) -> None:
        is_open = versus.verdict == "undecided" and (versus.ci or (0,))[0] <= _WORTH_KNOWING
        reason = (
            f"when measured again, all steps together are {span(inverse(versus.ci))}× as fast as "
            "the defaults"
        )
        for place in (each for each in self.places if self.log[each].outcome == "adopted"):
            outcome = "undecided" if is_open else "no better"
            self.note(place, outcome=outcome, reason=reason)

    def _why_not(self, step: SearchStep[C], sibling: _Tried[C, R] | None) -> str | None:
        if step.left_out:
            return step.left_out
        if step.needs_timing and not self.is_timed:
            return EMULATED
        if step.is_lossy and self.lacks_evidence:
            return "it is lossy, and these inputs could not show a loss of accuracy"
        # With no room, the last check may well fail the sibling.
        if sibling and (sibling.quality is None or sibling.quality.has_room):
            return f"it is needed only if '{self.log[sibling.place].name}' gives wrong outputs"
        if self.interrupted or (self.has_ended and not step.is_essential):
            self.untried.append(step.name)
            return "the search was interrupted" if self.interrupted else "the time budget ran out"
        return None

    def _try(self, step: SearchStep[C]) -> _Tried[C, R] | None:
        assert step.make is not None
        try:
            tried = self._enter(step.name, step.make(step.name))
        except (ConversionError, ProviderError) as error:
            self.log.append(Attempt(name=step.name, outcome="failed", reason=error.reason))
            return None
        if not (tried.quality and tried.quality.fault):
            return tried
        if tried.quality.lacks_evidence:
            self.lacks_evidence = tried.quality.agreement.detail
        self._note(tried, outcome="left out" if tried.quality.lacks_evidence else "wrong")
        tried.live.deactivate()
        return None

    def _enter(self, name: str, configuration: C) -> _Tried[C, R]:
        live, quality = self.subject.enter(configuration)
        tried = _Tried(configuration, live, quality, len(self.log))
        is_read = self.is_timed and not tried.fault
        attempt = Attempt(
            name=name,
            outcome="undecided" if self.is_timed else "no better",
            reason=tried.fault or "it was not timed",
            latency_ms=live.read()["input_ms"] if is_read else None,
            start_ms=live.start_ms,
            peak_bytes=live.peak_bytes,
        )
        if quality:
            found = quality.agreement
            attempt = replace(attempt, error=found.error, cosine=found.cosine, metric=found.metric)
        self.log.append(attempt)
        return tried

    def _note(self, tried: _Tried[C, R], **changes: Any) -> None:
        self.note(tried.place, **changes)

    def _contest(self, candidates: list[_Tried[C, R]]) -> _Tried[C, R] | None:
        field = {str(each.place): each for each in (self._best, *candidates)}
        best, winners = str(self._best.place), dict[_Tried[C, R], float]()

        def stop(costs: Interleaved[float]) -> Stop | None:
            if best in costs.failures:
                raise costs.failures[best]
            is_last = costs.limit(seconds, _MOST_ROUNDS) is not None
            if is_first:
                self._note(self._best, cost=median(costs.samples[best]))
            for key in [key for key in costs.active if key != best]:
                versus = statistics.compare(costs.samples[key], costs.samples[best])
                # From the ratio, so that the costs of different stages can be held side by side.
                cost = (self.log[self._best.place].cost or 0) * versus.ratio
                self._note(field[key], against_best=versus, cost=cost)
                if (wins := self._decide(field[key], versus, costs.rounds, is_last)) is not None:
                    costs.active.remove(key)
                    winners.update({field[key]: versus.ratio} if wins else {})
            for key in [key for key in costs.active if key != best and winners]:
                versus = statistics.compare(costs.samples[key], costs.samples[best])
                if versus.ci and versus.ci[0] > min(winners.values()):
                    self._note(field[key], outcome="no better", reason="another step helped more")
                    costs.active.remove(key)
            return "tight" if costs.active == [best] else None

        seconds, is_first = self.seconds_left, self.log[self._best.place].cost is None
        turns = {key: each.live.cost for key, each in field.items() if candidates}
        for key, error in interleave(turns, stop).failures.items():
            self._note(field[key], outcome="failed", reason=error.reason)
        for each in winners:
            self._note(each, outcome="no better", reason="it helped, but another step helped more")
        return min(winners, key=winners.__getitem__, default=None)

    def _decide(
        self, tried: _Tried[C, R], versus: Comparison, rounds: int, is_last: bool
    ) -> bool | None:
        """Whether it beats the best; None while more rounds are needed. A loss is noted."""
        if rounds < (2 if versus.ratio > 2 * _HOPELESS else statistics.LEAST_ROUNDS):
            return None
        if limit := self.goal.max_p99_ms:
            own, best = (usage([each.live]).p99_ms for each in (tried, self._best))
            if own > limit and own > best:
                reason = f"its p99 is {duration(own)}, over the limit of {duration(limit)}"
                self._note(tried, outcome="worse", reason=reason)
                return False
            if own <= limit < best:
                return True
        if objection := self.subject.objection(tried.live, self._best.live):
            self._note(tried, outcome="worse", reason=objection)
            return False
        only_saves = tried.configuration.steps[-1].kind == "saved" and not self.subject.counts_start
        if (
            only_saves
            and tried.live.start_ms < 0.8 * self._best.live.start_ms
            and versus.ratio < 1.1
        ):
            return True  # It runs the same code, so the shorter start is had for nothing.
        low, high = versus.ci or (0, math.inf)
        # What looks much better goes on, since the last measurement decides.
        is_promising = versus.ratio < _PROMISING or (
            high < 1 and versus.ratio < 1 - statistics.MARGIN
        )
        if versus.verdict == "faster" or (is_last and is_promising):
            return True
        is_behind = rounds >= _ROUNDS_TO_GIVE_UP and (versus.ratio > 1 or low > _WORTH_KNOWING)
        is_behind &= versus.ratio > 1 - statistics.MARGIN
        if versus.verdict == "slower" or versus.ratio > _HOPELESS:
            self._note(tried, outcome="worse", reason="")
        elif versus.verdict == "same" or is_behind or (is_last and low > _WORTH_KNOWING):
            self._note(tried, outcome="no better", reason="")
        elif is_last:
            reason = (
                f"after {rounds} rounds, it may be {span(inverse(versus.ci))}× as fast as the "
                "previous best"
            )
            self._note(tried, outcome="undecided", reason=reason)
        else:
            return None
        return False
