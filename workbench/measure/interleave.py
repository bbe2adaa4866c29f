"""Time contenders one at a time, in shuffled, interleaved rounds."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import median
from typing import Protocol

from workbench.errors import ProviderError
from workbench.measure import statistics
from workbench.measure.process import Child
from workbench.progress import advance, seconds_bar
from workbench.results.records import Rounds, Stop

TURN_SECONDS = 0.05
TIGHT = 0.025  # half an interval's width, as a share of its median
_SAMPLES_PER_TURN = 200
_ROUNDS_BEFORE_STOPPING = 20
_ROUNDS_BETWEEN_CHECKS = 5
_MOST_ROUNDS = 1000
_WARM_UP_SHARE = 0.2
_STILL_WARMING = 0.95


class Contender(Protocol):
    def time(self, seconds: float, most: int) -> list[float]: ...

    def rest(self) -> None: ...


@dataclass(frozen=True)
class InChild:
    """Plain runs in a child that holds a session."""

    child: Child

    def time(self, seconds: float, most: int) -> list[float]:
        return list(self.child.call("time", seconds=seconds, most=most))

    def rest(self) -> None:
        self.child.call("rest")


@dataclass
class Race:
    samples: dict[str, list[list[float]]] = field(default_factory=dict)
    failures: dict[str, ProviderError] = field(default_factory=dict)
    still_warming: list[str] = field(default_factory=list)
    stopped: Stop = "budget"

    def rounds(self, label: str) -> Rounds:
        return tuple(tuple(samples) for samples in self.samples.get(label, ()))

    def drop(self, label: str, error: ProviderError) -> None:
        self.failures[label] = error
        self.samples.pop(label, None)

    def is_tight(self) -> bool:
        """Every median is known well, and each stands clearly beside the fastest."""
        fastest = min(self.samples.values(), key=statistics.median)
        for rounds in self.samples.values():
            low, high = statistics.median_interval(rounds) or (0, float("inf"))
            if high - low > 2 * TIGHT * statistics.median(rounds):
                return False
            if statistics.compare(rounds, fastest).verdict == "undecided":
                return False
        return True


def race(
    contenders: Mapping[str, Contender],
    budget: float,
    *,
    most_rounds: int = _MOST_ROUNDS,
    clock: Callable[[], float] = time.monotonic,
) -> Race:
    """One that fails is dropped, and the rest go on. Slow ones may overrun the budget."""
    result, start, shuffler = Race({label: [] for label in contenders}), clock(), random.Random(0)
    alone = len(contenders) == 1
    typical_ms: dict[str, float] = {}
    with seconds_bar("Timing", budget) as bar:
        for label, contender in contenders.items():
            try:
                deadline = clock() + budget * _WARM_UP_SHARE / len(contenders)
                typical_ms[label], settled = _warm_up(contender, deadline, clock)
                result.still_warming += [] if settled else [label]
                contender.rest()
            except ProviderError as error:
                result.drop(label, error)
        for count in range(1, most_rounds + 1):
            for label in shuffler.sample(list(result.samples), len(result.samples)):
                try:
                    result.samples[label].append(_turn(contenders[label], typical_ms[label], alone))
                except ProviderError as error:
                    result.drop(label, error)
            advance(bar, spent := clock() - start)
            if not result.samples or (spent >= budget and count >= statistics.LEAST_ROUNDS):
                return result
            due = count >= _ROUNDS_BEFORE_STOPPING and count % _ROUNDS_BETWEEN_CHECKS == 0
            if due and result.is_tight():
                result.stopped = "tight"
                return result
    result.stopped = "rounds"
    return result


def _warm_up(
    contender: Contender, deadline: float, clock: Callable[[], float]
) -> tuple[float, bool]:
    """Run until two turns in a row bring no gain: the latest median, and whether that happened."""
    best = latest = median(contender.time(TURN_SECONDS, _SAMPLES_PER_TURN))
    calm_turns, gained = 0, False
    while calm_turns < 2 and clock() < deadline:
        latest = median(contender.time(TURN_SECONDS, _SAMPLES_PER_TURN))
        gained = latest < best * _STILL_WARMING
        calm_turns, best = 0 if gained else calm_turns + 1, min(best, latest)
    return latest, not gained


def _turn(contender: Contender, typical_ms: float, alone: bool) -> list[float]:
    if alone:
        return contender.time(TURN_SECONDS, _SAMPLES_PER_TURN)
    # After a rival's turn, caches are cold and threads asleep. A long call hides that by itself.
    if typical_ms < 4000 * TURN_SECONDS:
        contender.time(TURN_SECONDS / 3, _SAMPLES_PER_TURN)
    samples = contender.time(TURN_SECONDS, _SAMPLES_PER_TURN)
    contender.rest()
    return samples
