"""Confirm the search's choice. The best of many noisy trials is partly luck, so time it afresh."""

import contextlib
import itertools
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic

from workbench.commands.tune.result import TuningVerdict, Usage
from workbench.commands.tune.search import Search
from workbench.commands.tune.subject import (
    LARGE_GAIN_RATIO,
    ConfigT,
    Costs,
    LiveT,
    SearchSubject,
    Shipped,
    usage,
)
from workbench.errors import WorkbenchError
from workbench.measure import statistics
from workbench.measure.interleave import Interleaved, interleave
from workbench.results.records import Comparison, Finding, Interval, Stop
from workbench.results.text import duration

# More pairs narrow the interval, and each costs two new processes.
_LEAST_PAIRS = 4
_MOST_PAIRS = 25
_MOST_SLOW_PAIRS = 8  # where every start builds an engine
# Past the least pairs, it goes on for this long to make the gain precise. It goes on for longer
# while a likely gain is unproven, since the whole search would otherwise be lost.
_LONGEST_SECONDS = 15
_LONGEST_SECONDS_AT_STAKE = 60
_LONGEST_SECONDS_IF_LARGE = 4  # Its exact size would change no decision.
_LIKELY_GAIN_RATIO = 0.93
_PRECISE_SHARE = 0.1  # how far the interval may reach from the ratio, for a gain to plan with
NO_CHANGE = Comparison(1.0, (1.0, 1.0), "same")


@dataclass(frozen=True)
class Confirmed:
    """The chosen configuration against the defaults, in pairs of fresh processes."""

    versus: Comparison
    pairs: list[Costs]
    before: Usage
    after: Usage


@dataclass(frozen=True)
class Outcome(Generic[ConfigT]):
    """What the user gets, and what was measured of it."""

    shipped: Shipped[ConfigT]
    confirmed: Confirmed | None  # None: nothing is changed, or nothing can be timed
    verdict: TuningVerdict
    findings: list[Finding] = field(default_factory=list)

    @property
    def versus(self) -> Comparison:
        """Its cost against that of the defaults."""
        if self.confirmed is None:
            return NO_CHANGE
        return self.confirmed.versus

    @property
    def pairs(self) -> tuple[Costs, ...]:
        """The costs behind `versus`."""
        if self.confirmed is None:
            return ()
        return tuple(self.confirmed.pairs)


def conclude(search: Search[ConfigT, LiveT]) -> Outcome[ConfigT]:
    """Ship the best configuration that is right on every set, and gains when measured afresh.

    If the last one that the search adopted fails, the one before it is tried, back to the defaults.
    """
    subject = search.subject
    subject.stack.close()
    limit_ms = subject.goal.max_p99_ms
    findings = []
    is_hopeless = False  # If all steps together gain nothing, fewer of them will not.
    for configuration, place in reversed(list(zip(search.adopted, search.places, strict=True))):
        if is_hopeless and configuration is not search.defaults:
            continue
        shipped = subject.ship(configuration)
        if isinstance(shipped, str):
            findings.append(_dropped(search.log[place].name, shipped))
            search.note(place, outcome="wrong", reason=shipped)
            continue
        if shipped.quality:
            agreement = shipped.quality.agreement
            search.note(place, error=agreement.error, cosine=agreement.cosine)
        if configuration is search.defaults or not search.is_timed:
            return Outcome(shipped, None, _verdict_without_gain(search), findings)

        confirmed = confirm(subject, shipped, search.defaults, subject.seconds_left)
        p99_ms = confirmed.after.p99_ms
        only_it_meets_limit = p99_ms <= (limit_ms or 0) < confirmed.before.p99_ms
        only_saves = [step.kind for step in configuration.steps] == ["saved"]
        if limit_ms and p99_ms > max(limit_ms, confirmed.before.p99_ms):
            reason = f"when measured again, its p99 is {duration(p99_ms)}, which is over the limit"
            search.note(place, outcome="worse", reason=reason)
        elif confirmed.versus.verdict == "faster" or only_it_meets_limit:
            return Outcome(shipped, confirmed, "faster", findings)
        elif only_saves and not subject.counts_start and confirmed.versus.verdict != "slower":
            return Outcome(shipped, confirmed, _verdict_without_gain(search), findings)
        else:
            is_hopeless = True
            search.not_confirmed(confirmed.versus)

    remedy = "`workbench select` shows which providers run this model correctly."
    raise WorkbenchError(findings[-1].message, remedy)


def _dropped(name: str, reason: str) -> Finding:
    message = (
        f"'{name}' was removed after the final check, which runs a copy of the recipe on every "
        f"input: {reason}."
    )
    remedy = "Use the recipe as it is. It does not include that step."
    data = {"reason": reason}
    return Finding("dropped-at-last-check", "warning", message, remedy, subject=name, data=data)


def _verdict_without_gain(search: Search[Any, Any]) -> TuningVerdict:
    """Say "keep the defaults" only if every candidate was tried, timed and decided."""
    if not search.is_timed or search.lacks_evidence or search.untried or search.interrupted:
        return "inconclusive"
    if any(attempt.outcome == "undecided" for attempt in search.log):
        return "inconclusive"
    return "keep-defaults"


def confirm(
    subject: SearchSubject[ConfigT, LiveT],
    chosen: Shipped[ConfigT],
    defaults: ConfigT,
    seconds: float,
) -> Confirmed:
    """Measure what ships against the defaults.

    The unit is a pair of fresh processes: two of one kind differ more than two rounds do.
    """
    tuned: list[LiveT] = []
    plain: list[LiveT] = []
    sides = [(tuned, chosen.configuration, chosen.script), (plain, defaults, None)]
    start_orders = itertools.cycle((sides, sides[::-1]))
    most_pairs = _MOST_PAIRS
    if subject.builds_slowly(chosen.configuration) or subject.builds_slowly(defaults):
        most_pairs = _MOST_SLOW_PAIRS

    def measure_pair() -> Costs:
        with contextlib.ExitStack() as stack:
            for lives, configuration, script in next(start_orders):
                live = subject.start(configuration, script)
                stack.callback(live.deactivate)
                lives.append(live)
            return subject.measure_pair(tuned[-1], plain[-1])

    def stop(so_far: Interleaved[Costs]) -> Stop | None:
        versus = compare_pairs(so_far.samples["pair"])
        if is_settled(versus) and so_far.rounds > _LEAST_PAIRS:
            return "tight"
        return so_far.limit(min(seconds, _longest_seconds(versus)), most_pairs, _LEAST_PAIRS)

    clock = subject.builds.clock
    if subject.counts_start:
        clock = time.monotonic  # Starts are what is measured, so their time is charged.
    rounds = interleave({"pair": measure_pair}, stop, clock)
    rounds.raise_failure()
    pairs = rounds.samples["pair"]
    versus = compare_pairs(pairs)
    objective = subject.goal.objective
    before = usage(plain)
    after = usage(tuned).costing(objective, before.cost(objective) * versus.ratio)
    return Confirmed(versus, pairs, before, after)


def _longest_seconds(versus: Comparison) -> float:
    if versus.verdict == "undecided" and versus.ratio < _LIKELY_GAIN_RATIO:
        return _LONGEST_SECONDS_AT_STAKE
    if versus.ci and versus.ci[1] < LARGE_GAIN_RATIO:
        return _LONGEST_SECONDS_IF_LARGE
    return _LONGEST_SECONDS


def compare_pairs(pairs: Sequence[Costs]) -> Comparison:
    """Compare the tuned cost of each pair with its plain one."""
    tuned_costs = [tuned for tuned, _ in pairs]
    plain_costs = [plain for _, plain in pairs]
    return statistics.compare(tuned_costs, plain_costs)


def is_settled(versus: Comparison) -> bool:
    """Say whether enough is known. The user plans with a gain, so its size must be known too."""
    if versus.verdict == "faster":
        return is_within(versus.ratio, versus.ci, _PRECISE_SHARE)
    return versus.verdict != "undecided"


def is_within(value: float, bounds: Interval | None, share: float) -> bool:
    """Say whether both bounds differ from the value by at most that share of it."""
    if bounds is None:
        return False
    return all(abs(bound / value - 1) <= share for bound in bounds)
