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
from workbench.commands.tune.subject import ConfigT, LiveT, Quality, SearchSubject, usage
from workbench.convert.child import ConversionError, NothingToConvertError
from workbench.convert.variants import ModelConverter
from workbench.errors import ProviderError
from workbench.measure import statistics
from workbench.measure.interleave import Interleaved, interleave
from workbench.progress import advance, announce, seconds_bar
from workbench.results.records import Comparison, Stop
from workbench.results.text import duration, inverse, span

EMULATED = "an emulated device cannot show the real speed"

# Each ratio is a candidate's cost divided by that of the best so far.
# Noise does not make a good candidate this much slower, so more rounds would be wasted.
_HOPELESS_RATIO = 1.5
# At twice that, even two rounds are enough to tell.
_OBVIOUS_RATIO = 2 * _HOPELESS_RATIO
_ROUNDS_IF_OBVIOUS = 2
# What looks this good goes on without proof, since the last measurement decides.
_PROMISING_RATIO = 0.8
# Two processes differ by about this much, so not even a cheap step is taken for less.
_SMALL_GAIN_RATIO = 0.985
# While the interval reaches below this, a real gain may hide in it: that is "undecided".
_WORTH_KNOWING_RATIO = 0.9
# A step that only saves a compiled model runs the same code. So it is taken if it clearly shortens
# the start, and its runs are no slower than noise explains.
_SHORTER_START_RATIO = 0.8
_SAME_CODE_RATIO = 1.1
# More rounds would settle closer calls, but leave less of the budget to later stages.
_MOST_ROUNDS = 12
_ROUNDS_TO_GIVE_UP = 4
_LONGEST_CONTEST_SECONDS = 12  # past the least rounds
# Times are planned in starts: what it took to start, check and time the defaults once.
_STARTS_TO_CONCLUDE = 5  # the last check, and four pairs of new processes
_STARTS_FOR_A_STEP = 2
_STARTS_FOR_A_SEARCH = 12
_STARTS_FOR_LOSSY_STEPS = 12
_MOST_KEPT_TO_CONCLUDE = 1 / 3  # of the budget
# A conversion that still fails after trying this long to find its harmful nodes is given up.
_LONGEST_RETRYING_SECONDS = 75


@dataclass(frozen=True)
class SearchStep(Generic[ConfigT]):
    """A candidate that a stage offers, or one that it leaves out with a reason."""

    name: str
    make: Callable[[str], ConfigT] | None = None  # from the name; lazy, as converting takes seconds
    left_out: str | None = None
    family: str | None = None  # Of one family, only one with right outputs is timed.
    needs_timing: bool = True  # It may cost speed, so a software device does not get it.
    is_lossy: bool = False
    is_cheap: bool = False  # It risks nothing, so any gain that is sure is taken.
    model: str = ""  # the one that it is for, in a program
    is_essential: bool = False  # It is tried even after the budget has run out.
    cures: tuple[str, ...] = ()  # the ids of the findings that it answers, or their `cause`


Stage = Callable[[ConfigT], Iterable[SearchStep[ConfigT]]]  # offers candidates to the best so far


@dataclass(eq=False)
class _Tried(Generic[ConfigT, LiveT]):
    """A candidate that has been started and checked."""

    configuration: ConfigT
    live: LiveT
    quality: Quality | None
    place: int  # in the log
    is_cheap: bool = False  # as for its step

    @property
    def fault(self) -> str | None:
        if self.quality is None:
            return None
        return self.quality.fault

    @property
    def error(self) -> float:
        if self.quality is None:
            return 0
        return self.quality.agreement.error or 0


class Search(Generic[ConfigT, LiveT]):
    """Goes through stages of candidates, keeps the best, and logs what became of each.

    Making it starts the defaults. On a software device nothing can be timed: `is_timed` is false.
    """

    def __init__(
        self,
        subject: SearchSubject[ConfigT, LiveT],
        defaults: ConfigT,
        *,
        is_timed: bool,
        name: str = "defaults",
    ) -> None:
        self.subject = subject
        self.goal = subject.goal
        self.defaults = defaults
        self.is_timed = is_timed
        self.log: list[Attempt] = []
        self.adopted = [defaults]  # each one better than the one before
        self.places = [0]  # of those, in the log
        self.started: dict[int, tuple[ConfigT, Quality | None]] = {}  # by their places in the log
        self.untried: list[str] = []
        self.lacks_evidence = ""  # why no lossy step can be shown to be right
        self.interrupted = False
        self._expected_seconds = 1.0
        self._unproven_models: set[str] = set()
        self._clock = subject.builds.clock
        self._began = self._clock()
        self._best = self._enter(name, defaults)
        self._start_seconds = self._clock() - self._began
        self.note(self._best.place, outcome="start", reason=self._best.fault or "")

    @property
    def seconds_left(self) -> float:
        """What is left of the budget, beside the time that the last checks will need."""
        concluding = _STARTS_TO_CONCLUDE * self._start_seconds
        kept = min(concluding, _MOST_KEPT_TO_CONCLUDE * self.subject.budget)
        return self.subject.seconds_left - kept

    def announce_wait(self, allows_loss: bool) -> None:
        """Say how long the rest is expected to take."""
        starts = _STARTS_FOR_A_SEARCH + _STARTS_TO_CONCLUDE
        if allows_loss:
            starts += _STARTS_FOR_LOSSY_STEPS
        self._expected_seconds = min(starts * self._start_seconds, self.subject.budget)
        if math.isinf(self.subject.budget):
            wait = duration(1000 * round(self._expected_seconds + 5, -1))
            announce(f"Tuning should take about {wait}. `--budget SECONDS` limits the wait.")

    @property
    def has_ended(self) -> bool:
        """Whether stages only list what they leave out from now on, unless that is essential."""
        return self.interrupted or (self.is_timed and self.seconds_left < 0)

    @property
    def best(self) -> ConfigT:
        """The best configuration so far."""
        return self.adopted[-1]

    def run(self, stages: Iterable[Stage[ConfigT]], converters: Sequence[ModelConverter]) -> None:
        """Go through the stages. The `converters` are told when the budget ends."""
        with seconds_bar("Searching", self._expected_seconds) as bar:
            for stage in stages:
                try:
                    with self._within_budget(converters):
                        self._run_stage(stage(self.best))
                except KeyboardInterrupt:
                    announce(
                        "Interrupted. Checking the best result so far. Interrupt again to stop at "
                        "once."
                    )
                    self.interrupted = True
                advance(bar, min(self._clock() - self._began, self._expected_seconds))

    def note(self, place: int, **changes: Any) -> None:
        """Change these fields of an attempt in the log."""
        self.log[place] = replace(self.log[place], **changes)

    def not_confirmed(self, versus: Comparison) -> None:
        """Take back the adopted steps, since together they gained nothing when measured again."""
        lowest_ratio = versus.ci[0] if versus.ci else 0
        outcome = "no better"
        if versus.verdict == "undecided" and lowest_ratio <= _WORTH_KNOWING_RATIO:
            outcome = "undecided"
        reason = (
            f"when measured again, all steps together are {span(inverse(versus.ci))}× as fast as "
            "the defaults"
        )
        for place in self.places:
            if self.log[place].outcome == "adopted":
                self.note(place, outcome=outcome, reason=reason)

    def _within_budget(self, converters: Sequence[ModelConverter]) -> contextlib.ExitStack:
        """Return a context in which the converters start no further try after the budget's end."""
        limits = contextlib.ExitStack()
        if self.is_timed:
            seconds = min(self.seconds_left, _LONGEST_RETRYING_SECONDS)
            for converter in converters:
                limits.enter_context(converter.until(time.monotonic() + seconds))
        return limits

    def _run_stage(self, steps: Iterable[SearchStep[ConfigT]]) -> None:
        candidates = self._start_candidates(steps)
        winner = None
        if self.is_timed:
            winner = self._contest(candidates)
        elif candidates:
            winner = candidates[-1]  # With no timing, the last step that is right is taken.

        kept = winner or self._best
        for tried in (self._best, *candidates):
            if tried is not kept:
                tried.live.deactivate()
        if winner:
            self._best = winner
            seconds = self._clock() - self._began
            self.note(winner.place, outcome="adopted", reason="", seconds=seconds)
            self.adopted.append(winner.configuration)
            self.places.append(winner.place)

    def _start_candidates(
        self, steps: Iterable[SearchStep[ConfigT]]
    ) -> list[_Tried[ConfigT, LiveT]]:
        """Start the steps, and return those whose outputs are right: at most one of a family."""
        candidates = []
        by_family: dict[str, _Tried[ConfigT, LiveT]] = {}
        for step in steps:
            sibling = by_family.get(step.family or "")
            if reason := self._why_not(step, sibling):
                self.log.append(Attempt(name=step.name, outcome="left out", reason=reason))
                continue
            tried = self._try(step)
            if tried is None:
                continue
            candidates.append(tried)
            if sibling:
                tried, loser = sorted((sibling, tried), key=lambda candidate: candidate.error)
                reason = "a similar conversion is more accurate"
                self.note(loser.place, outcome="left out", reason=reason)
                candidates.remove(loser)
                loser.live.deactivate()
            if step.family:
                by_family[step.family] = tried
        return candidates

    def _why_not(
        self, step: SearchStep[ConfigT], sibling: _Tried[ConfigT, LiveT] | None
    ) -> str | None:
        """Say why a step is left out. One that only lacks time is added to `untried`."""
        if step.left_out:
            return step.left_out
        if step.needs_timing and not self.is_timed:
            return EMULATED
        if step.is_lossy and step.model in self._unproven_models:
            return "it is lossy, and these inputs could not show a loss of accuracy"
        # With no room, the last check may well fail the sibling.
        if sibling and (sibling.quality is None or sibling.quality.has_room):
            return f"it is needed only if '{self.log[sibling.place].name}' gives wrong outputs"
        if self.interrupted:
            self.untried.append(step.name)
            return "the search was interrupted"
        needed_seconds = _STARTS_FOR_A_STEP * self._start_seconds
        lacks_time = self.is_timed and self.seconds_left < needed_seconds
        if lacks_time and not step.is_essential:
            self.untried.append(step.name)
            return "the time budget ran out"
        return None

    def _try(self, step: SearchStep[ConfigT]) -> _Tried[ConfigT, LiveT] | None:
        """Make and start a candidate. If it fails or is wrong, log that and return None."""
        assert step.make is not None
        try:
            tried = self._enter(step.name, step.make(step.name))
        except NothingToConvertError as error:
            self.log.append(Attempt(name=step.name, outcome="left out", reason=error.reason))
            return None
        except (ConversionError, ProviderError) as error:
            self.log.append(Attempt(name=step.name, outcome="failed", reason=error.reason))
            return None
        tried.is_cheap = step.is_cheap
        self.note(tried.place, cures=step.cures, model=step.model)
        if tried.quality is None or not tried.fault:
            return tried
        if tried.quality.lacks_evidence:
            self.lacks_evidence = tried.quality.agreement.detail
            self._unproven_models.add(step.model)
            self.note(tried.place, outcome="left out")
        elif tried.quality.lacks_permission:
            self.note(tried.place, outcome="left out")
        else:
            self.note(tried.place, outcome="wrong")
        tried.live.deactivate()
        return None

    def _enter(self, name: str, configuration: ConfigT) -> _Tried[ConfigT, LiveT]:
        """Start and check a configuration, and add it to the log."""
        live, quality = self.subject.enter(configuration)
        tried = _Tried(configuration, live, quality, place=len(self.log))
        self.started[tried.place] = (configuration, quality)
        latency_ms = None
        if self.is_timed and not tried.fault:
            latency_ms = live.read()["input_ms"]
        attempt = Attempt(
            name=name,
            outcome="undecided" if self.is_timed else "no better",
            reason=tried.fault or "it was not timed",
            latency_ms=latency_ms,
            start_ms=live.start_ms,
            peak_bytes=live.peak_bytes,
        )
        if quality:
            agreement = quality.agreement
            attempt = replace(
                attempt, error=agreement.error, cosine=agreement.cosine, metric=agreement.metric
            )
        self.log.append(attempt)
        return tried

    def _contest(self, candidates: list[_Tried[ConfigT, LiveT]]) -> _Tried[ConfigT, LiveT] | None:
        """Return the candidate that beats the best so far by the most, if any does."""
        if not candidates:
            return None
        contestants = [self._best, *candidates]
        self.subject.narrow_to([(tried.configuration, tried.live) for tried in contestants])
        return _Contest(self, self._best, candidates).run()


class _Contest(Generic[ConfigT, LiveT]):
    """Times one stage's candidates in rounds beside the best, and drops each once it is decided."""

    def __init__(
        self,
        search: Search[ConfigT, LiveT],
        best: _Tried[ConfigT, LiveT],
        candidates: list[_Tried[ConfigT, LiveT]],
    ) -> None:
        self._search = search
        self._best = best
        self._best_key = str(best.place)
        self._by_key = {str(tried.place): tried for tried in (best, *candidates)}
        self._winners: dict[_Tried[ConfigT, LiveT], float] = {}  # with their ratios
        self._seconds = min(search.seconds_left, _LONGEST_CONTEST_SECONDS)
        self._is_first = search.log[best.place].cost is None

    def run(self) -> _Tried[ConfigT, LiveT] | None:
        """Return the winner, and note the outcome of all others."""
        turns = {key: tried.live.cost for key, tried in self._by_key.items()}
        costs = interleave(turns, self._after_round)
        for key, error in costs.failures.items():
            self._note(self._by_key[key], outcome="failed", reason=error.reason)
        for tried in self._winners:  # The search corrects this for the one that it adopts.
            self._note(tried, outcome="no better", reason="it helped, but another step helped more")
        return min(self._winners, key=self._winners.__getitem__, default=None)

    def _after_round(self, costs: Interleaved[float]) -> Stop | None:
        if self._best_key in costs.failures:
            raise costs.failures[self._best_key]
        is_last = costs.limit(self._seconds, _MOST_ROUNDS) is not None
        best_costs = costs.samples[self._best_key]
        if self._is_first:
            self._note(self._best, cost=median(best_costs))

        for key in self._open_keys(costs):
            tried = self._by_key[key]
            versus = statistics.compare(costs.samples[key], best_costs)
            # From the ratio, so that the costs of different stages can be held side by side.
            cost = (self._search.log[self._best.place].cost or 0) * versus.ratio
            self._note(tried, against_best=versus, cost=cost)
            wins = self._decide(tried, versus, costs.rounds, is_last=is_last)
            if wins is not None:
                costs.active.remove(key)
            if wins:
                self._winners[tried] = versus.ratio

        if self._winners:
            self._drop_those_behind_a_winner(costs)
        if costs.active == [self._best_key]:
            return "tight"
        return None

    def _open_keys(self, costs: Interleaved[float]) -> list[str]:
        return [key for key in costs.active if key != self._best_key]

    def _drop_those_behind_a_winner(self, costs: Interleaved[float]) -> None:
        for key in self._open_keys(costs):
            versus = statistics.compare(costs.samples[key], costs.samples[self._best_key])
            if versus.ci and versus.ci[0] > min(self._winners.values()):
                reason = "another step helped more"
                self._note(self._by_key[key], outcome="no better", reason=reason)
                costs.active.remove(key)

    def _decide(
        self, tried: _Tried[ConfigT, LiveT], versus: Comparison, rounds: int, *, is_last: bool
    ) -> bool | None:
        """Say whether it beats the best, or None while more rounds are needed. A loss is noted."""
        least_rounds = statistics.LEAST_ROUNDS
        if versus.ratio > _OBVIOUS_RATIO:
            least_rounds = _ROUNDS_IF_OBVIOUS
        if rounds < least_rounds:
            return None

        if limit_ms := self._search.goal.max_p99_ms:
            p99_ms = usage([tried.live]).p99_ms
            best_p99_ms = usage([self._best.live]).p99_ms
            if p99_ms > limit_ms and p99_ms > best_p99_ms:
                reason = f"its p99 is {duration(p99_ms)}, over the limit of {duration(limit_ms)}"
                self._note(tried, outcome="worse", reason=reason)
                return False
            if p99_ms <= limit_ms < best_p99_ms:
                return True
        if objection := self._search.subject.objection(tried.live, self._best.live):
            self._note(tried, outcome="worse", reason=objection)
            return False
        if self._starts_sooner_for_nothing(tried, versus):
            return True
        return self._decide_by_cost(tried, versus, rounds, is_last=is_last)

    def _starts_sooner_for_nothing(self, tried: _Tried[ConfigT, LiveT], versus: Comparison) -> bool:
        if tried.configuration.steps[-1].kind != "saved" or self._search.subject.counts_start:
            return False
        starts_sooner = tried.live.start_ms < _SHORTER_START_RATIO * self._best.live.start_ms
        return starts_sooner and versus.ratio < _SAME_CODE_RATIO

    def _decide_by_cost(
        self, tried: _Tried[ConfigT, LiveT], versus: Comparison, rounds: int, *, is_last: bool
    ) -> bool | None:
        low, high = versus.ci or (0, math.inf)
        least_gain = 1 - statistics.MARGIN
        is_promising = versus.ratio < _PROMISING_RATIO or (high < 1 and versus.ratio < least_gain)
        is_sure = tried.is_cheap and high < 1 and versus.ratio < _SMALL_GAIN_RATIO
        if versus.verdict == "faster" or is_sure or (is_last and is_promising):
            return True
        if versus.verdict == "slower" or versus.ratio > _HOPELESS_RATIO:
            self._note(tried, outcome="worse", reason="the previous best is better")
            return False

        hides_no_gain = low > _WORTH_KNOWING_RATIO
        is_behind = versus.ratio > 1 or (hides_no_gain and versus.ratio > least_gain)
        gives_up = is_behind and rounds >= _ROUNDS_TO_GIVE_UP
        if versus.verdict == "same" or gives_up or (is_last and hides_no_gain):
            self._note(tried, outcome="no better", reason="it showed no gain beyond the noise")
            return False
        if is_last:
            reason = (
                f"after {rounds} rounds, it may be {span(inverse(versus.ci))}× as fast as the "
                "previous best"
            )
            self._note(tried, outcome="undecided", reason=reason)
            return False
        return None

    def _note(self, tried: _Tried[ConfigT, LiveT], **changes: Any) -> None:
        self._search.note(tried.place, **changes)
