"""Latency: warm each runner up, then interleave short turns until the answer is precise."""

import contextlib
import functools
import time
from collections.abc import Callable, Mapping
from statistics import median
from typing import Protocol

from workbench.errors import ProviderError
from workbench.measure import statistics
from workbench.measure.interleave import Clock, Interleaved, interleave
from workbench.measure.yardstick import Yardstick
from workbench.progress import advance, seconds_bar
from workbench.results.records import Stop

TURN_SECONDS = 0.05
TIGHT = 0.025  # half an interval's width, as a share of its median
_SAMPLES_PER_TURN = 200
_ROUNDS_BEFORE_STOPPING = 20
_ROUNDS_BETWEEN_CHECKS = 5
_WARM_UP_SHARE = 0.2
_PRECISION_SHARE = 0.05
_STILL_WARMING = 0.95

Timing = Interleaved[tuple[float, ...]]


class Timeable(Protocol):
    def time(self, seconds: float, most: int) -> list[float]: ...

    def run_for(self, seconds: float, most: int) -> object: ...

    def rest(self) -> None: ...


def benchmark(
    runners: Mapping[str, Timeable],
    budget: float,
    *,
    most_rounds: int = 1000,
    clock: Clock = time.monotonic,
    yardstick: Yardstick | None = None,
) -> tuple[Timing, list[str]]:
    """The samples, and the runners that were still getting faster when warm-up ended."""
    turns: dict[str, Callable[[], tuple[float, ...]]] = {}
    start, failures, still_warming = clock(), {}, list[str]()

    def stop(timing: Timing) -> Stop | None:
        advance(bar, clock() - start)
        if yardstick and len(runners) > 1:  # Each has come to rest after its turn.
            yardstick.read()
        elif yardstick:
            with contextlib.suppress(ProviderError):  # Its next turn reports that.
                [only] = runners.values()
                yardstick.read(only.rest, lambda: only.run_for(TURN_SECONDS / 3, _SAMPLES_PER_TURN))
        due = (
            timing.rounds >= _ROUNDS_BEFORE_STOPPING and timing.rounds % _ROUNDS_BETWEEN_CHECKS == 0
        )
        if due and _is_decided(timing):
            if _is_precise(timing):
                return "tight"
            # What is left is the machine's drift, which more rounds hardly narrow.
            return timing.limit(budget * _PRECISION_SHARE, most_rounds)
        return timing.limit(left, most_rounds)

    with seconds_bar("Timing", budget) as bar:
        for label, runner in runners.items():
            try:
                deadline = clock() + budget * _WARM_UP_SHARE / len(runners)
                typical_ms, settled = _warm_up(runner, deadline, clock)
                runner.rest()
            except ProviderError as error:
                failures[label] = error
                continue
            still_warming += [] if settled else [label]
            turns[label] = functools.partial(turn, runner, typical_ms, len(runners) == 1)
        if yardstick:  # All are at rest, so this one costs least.
            yardstick.read()
        left = budget - (clock() - start)
        timing = interleave(turns, stop, clock)
    timing.failures.update(failures)
    return timing, still_warming


def _is_decided(timing: Timing) -> bool:
    """Each stands clearly beside the fastest."""
    fastest = min(timing.samples.values(), key=statistics.median)
    verdicts = (statistics.compare(each, fastest).verdict for each in timing.samples.values())
    return "undecided" not in verdicts


def _is_precise(timing: Timing) -> bool:
    for rounds in timing.samples.values():
        low, high = statistics.median_interval(rounds) or (0, float("inf"))
        if high - low > 2 * TIGHT * statistics.median(rounds):
            return False
    return True


def _warm_up(runner: Timeable, deadline: float, clock: Clock) -> tuple[float, bool]:
    """Run until two turns in a row bring no gain: the latest median, and whether that happened."""
    best = latest = median(runner.time(TURN_SECONDS, _SAMPLES_PER_TURN))
    calm_turns, gained = 0, False
    while calm_turns < 2 and clock() < deadline:
        latest = median(runner.time(TURN_SECONDS, _SAMPLES_PER_TURN))
        gained = latest < best * _STILL_WARMING
        calm_turns, best = 0 if gained else calm_turns + 1, min(best, latest)
    return latest, not gained


def turn(runner: Timeable, typical_ms: float, alone: bool = False) -> tuple[float, ...]:
    # After another's turn, caches are cold and threads asleep. A long call hides that by itself.
    if not alone and typical_ms < 4000 * TURN_SECONDS:
        runner.run_for(TURN_SECONDS / 3, _SAMPLES_PER_TURN)
    samples = runner.time(TURN_SECONDS, _SAMPLES_PER_TURN)
    if not alone:
        runner.rest()
    return tuple(samples)
