"""The last word. The best of many noisy trials is partly luck, so it is measured afresh."""

import contextlib
import itertools
import time
from dataclasses import dataclass, field
from typing import Any, Generic

from workbench.commands.tune.result import TuningVerdict, Usage
from workbench.commands.tune.search import Search
from workbench.commands.tune.subject import C, Costs, R, SearchSubject, Shipped, usage
from workbench.errors import WorkbenchError
from workbench.measure import statistics
from workbench.measure.interleave import Interleaved, interleave
from workbench.results.records import Comparison, Finding, Interval, Stop
from workbench.results.text import duration

_LEAST_PAIRS = 4
_MOST_PAIRS = 25
_MOST_SLOW_PAIRS = 8  # where every start builds an engine
_LEAST_SECONDS = 5
_PRECISE = 0.1  # how far the interval may reach from the ratio
NO_CHANGE = Comparison(1.0, (1.0, 1.0), "same")


@dataclass(frozen=True)
class Confirmed:
    versus: Comparison
    pairs: list[Costs]
    before: Usage
    after: Usage


@dataclass(frozen=True)
class Outcome(Generic[C]):
    shipped: Shipped[C]
    confirmed: Confirmed | None  # None: nothing is changed, or nothing can be timed
    verdict: TuningVerdict
    findings: list[Finding] = field(default_factory=list)

    @property
    def versus(self) -> Comparison:
        return self.confirmed.versus if self.confirmed else NO_CHANGE


def is_within(value: float, bounds: Interval | None, share: float) -> bool:
    return bounds is not None and all(abs(each / value - 1) <= share for each in bounds)


def is_settled(versus: Comparison) -> bool:
    """A gain is a figure that the user plans with, so its size must be known too."""
    if versus.verdict == "faster":
        return is_within(versus.ratio, versus.ci, _PRECISE)
    return versus.verdict != "undecided"


def conclude(search: Search[C, R]) -> Outcome[C]:
    """The best configuration that is right on every set, and gains when it is measured afresh."""
    subject = search.subject
    subject.stack.close()
    defaults = search.adopted[0]
    limit = subject.goal.max_p99_ms
    findings = []
    is_hopeless = False
    for configuration, place in reversed(list(zip(search.adopted, search.places, strict=True))):
        if is_hopeless and configuration is not defaults:
            continue
        shipped = subject.ship(configuration)
        if isinstance(shipped, str):
            findings.append(_dropped(search.log[place].name, shipped))
            search.note(place, outcome="wrong", reason=shipped)
            continue
        if shipped.quality:
            agreement = shipped.quality.agreement
            search.note(place, error=agreement.error, cosine=agreement.cosine)
        if configuration is defaults or not search.is_timed:
            return Outcome(shipped, None, _verdict_without_gain(search), findings)

        confirmed = confirm(subject, shipped, defaults, max(subject.budget / 2, _LEAST_SECONDS))
        p99_ms = confirmed.after.p99_ms
        only_it_meets_limit = p99_ms <= (limit or 0) < confirmed.before.p99_ms
        only_saves = [step.kind for step in configuration.steps] == ["saved"]
        if limit and p99_ms > max(limit, confirmed.before.p99_ms):
            reason = f"when measured again, its p99 is {duration(p99_ms)}, which is over the limit"
            search.note(place, outcome="worse", reason=reason)
        elif confirmed.versus.verdict == "faster" or only_it_meets_limit:
            return Outcome(shipped, confirmed, "faster", findings)
        elif only_saves and not subject.counts_start and confirmed.versus.verdict != "slower":
            return Outcome(shipped, confirmed, _verdict_without_gain(search), findings)
        else:
            is_hopeless = True
            search.not_confirmed(confirmed.versus)
    raise WorkbenchError(
        findings[-1].message, "`workbench select` shows which providers run this model correctly."
    )


def _dropped(name: str, why: str) -> Finding:
    message = (
        f"'{name}' was removed after the final check, which runs a copy of the recipe on every "
        f"input: {why}."
    )
    remedy = "Use the recipe as it is. It does not include that step."
    return Finding("dropped-at-last-check", "warning", message, remedy)


def _verdict_without_gain(search: Search[Any, Any]) -> TuningVerdict:
    is_undecided = any(attempt.outcome == "undecided" for attempt in search.log)
    is_open = is_undecided or search.lacks_evidence or search.untried or search.interrupted
    return "keep-defaults" if search.is_timed and not is_open else "inconclusive"


def confirm(
    subject: SearchSubject[C, R], chosen: Shipped[C], defaults: C, seconds: float
) -> Confirmed:
    """The unit is a pair of fresh processes: two of one kind differ more than two rounds do."""
    tuned: list[R] = []
    plain: list[R] = []
    sides = [(tuned, chosen.configuration, chosen.script), (plain, defaults, None)]
    orders = itertools.cycle((sides, sides[::-1]))

    def measure_pair() -> Costs:
        with contextlib.ExitStack() as stack:
            for lives, configuration, script in next(orders):
                lives.append(subject.start(configuration, script))
                stack.callback(lives[-1].deactivate)
            return subject.measure_pair(tuned[-1], plain[-1])

    def compared(pairs: Interleaved[Costs]) -> Comparison:
        return statistics.compare(*zip(*pairs.samples["pair"], strict=True))

    def stop(pairs: Interleaved[Costs]) -> Stop | None:
        if is_settled(compared(pairs)) and pairs.rounds > _LEAST_PAIRS:
            return "tight"
        return pairs.limit(seconds, most, _LEAST_PAIRS)

    is_slow = subject.builds_slowly(chosen.configuration) or subject.builds_slowly(defaults)
    most = _MOST_SLOW_PAIRS if is_slow else _MOST_PAIRS
    # Where starts are what is measured, their time is the measurement's.
    clock = time.monotonic if subject.counts_start else subject.builds.clock
    pairs = interleave({"pair": measure_pair}, stop, clock)
    pairs.raise_failure()
    versus = compared(pairs)
    objective = subject.goal.objective
    before = usage(plain)
    after = usage(tuned).costing(objective, before.cost(objective) * versus.ratio)
    return Confirmed(versus, pairs.samples["pair"], before, after)
