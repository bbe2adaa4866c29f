"""Latency: warm each runner up, then interleave short turns until the answer is precise."""

import contextlib
import functools
import math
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

# Shorter turns share the machine's drift more evenly, and spend more on warming up again.
TURN_SECONDS = 0.05
# Timing may stop when half of each interval's width is within this share of its median.
TIGHT = 0.025
# Every sample is kept, so a very fast model's turn ends early.
_SAMPLES_PER_TURN = 200
# A few rounds can look precise by chance.
_ROUNDS_BEFORE_STOPPING = 20
# Each check of the stop rule computes intervals, which takes time.
_ROUNDS_BETWEEN_CHECKS = 5
# Shares of the budget: for warming up, and for narrowing intervals once the order is decided.
_WARM_UP_SHARE = 0.2
_PRECISION_SHARE = 0.05
# A turn below this share of the best time so far shows that the runner is still warming up.
_STILL_WARMING = 0.95
_CALM_TURNS = 2
# A call of this many turns' length hides cold caches and sleeping threads by itself.
_LONG_CALL_TURNS = 4

Timing = Interleaved[tuple[float, ...]]


class Timeable(Protocol):
    """What `benchmark` needs of a runner."""

    def time(self, seconds: float, most: int) -> list[float]:
        """Run for that long, or for that many calls. Return the milliseconds of each."""

    def run_for(self, seconds: float, most: int) -> object:
        """Run in the same way, without timing."""

    def rest(self) -> None:
        """Wait until its threads have stopped spinning."""


def benchmark(
    runners: Mapping[str, Timeable],
    budget: float,
    *,
    most_rounds: int = 1000,
    clock: Clock = time.monotonic,
    yardstick: Yardstick | None = None,
) -> tuple[Timing, list[str]]:
    """Return the samples, and the runners that were still getting faster when warm-up ended."""
    start = clock()
    turns: dict[str, Callable[[], tuple[float, ...]]] = {}
    failures = {}
    still_warming = []
    with seconds_bar("Timing", budget) as bar:
        for label, runner in runners.items():
            try:
                deadline = clock() + budget * _WARM_UP_SHARE / len(runners)
                typical_ms, is_settled = _warm_up(runner, deadline, clock)
                runner.rest()
            except ProviderError as error:
                failures[label] = error
                continue
            if not is_settled:
                still_warming.append(label)
            turns[label] = functools.partial(turn, runner, typical_ms, alone=len(runners) == 1)
        if yardstick:  # All are at rest, so this reading costs least.
            yardstick.read()
        seconds_left = budget - (clock() - start)

        def stop(timing: Timing) -> Stop | None:
            advance(bar, clock() - start)
            if yardstick:
                _read_between_rounds(yardstick, runners)
            if not (_is_due_for_check(timing) and _is_decided(timing)):
                return timing.limit(seconds_left, most_rounds)
            if _is_precise(timing):
                return "tight"
            # What is left is the machine's drift, which more rounds hardly narrow.
            return timing.limit(budget * _PRECISION_SHARE, most_rounds)

        timing = interleave(turns, stop, clock)
    timing.failures.update(failures)
    return timing, still_warming


def turn(runner: Timeable, typical_ms: float, alone: bool = False) -> tuple[float, ...]:
    """Time one turn of a runner. Unless it is `alone`, it warms up before and rests after."""
    is_long_call = typical_ms >= _LONG_CALL_TURNS * 1000 * TURN_SECONDS
    if not alone and not is_long_call:
        _warm_up_again(runner)
    samples = runner.time(TURN_SECONDS, _SAMPLES_PER_TURN)
    if not alone:
        runner.rest()
    return tuple(samples)


def _warm_up(runner: Timeable, deadline: float, clock: Clock) -> tuple[float, bool]:
    """Run until turns bring no more gain. Return the latest median, and whether that happened."""
    latest_ms = median(runner.time(TURN_SECONDS, _SAMPLES_PER_TURN))
    best_ms = latest_ms
    calm_turns = 0
    has_gained = False
    while calm_turns < _CALM_TURNS and clock() < deadline:
        latest_ms = median(runner.time(TURN_SECONDS, _SAMPLES_PER_TURN))
        has_gained = latest_ms < best_ms * _STILL_WARMING
        if has_gained:
            calm_turns = 0
        else:
            calm_turns += 1
        best_ms = min(best_ms, latest_ms)
    return latest_ms, not has_gained


def _warm_up_again(runner: Timeable) -> None:
    """After other work, its caches are cold and its threads asleep."""
    runner.run_for(TURN_SECONDS / 3, _SAMPLES_PER_TURN)


def _read_between_rounds(yardstick: Yardstick, runners: Mapping[str, Timeable]) -> None:
    if len(runners) > 1:  # Each has come to rest after its turn.
        yardstick.read()
        return
    [only] = runners.values()
    with contextlib.suppress(ProviderError):  # Its next turn reports that.
        yardstick.read(rest=only.rest, resume=lambda: _warm_up_again(only))


def _is_due_for_check(timing: Timing) -> bool:
    return timing.rounds >= _ROUNDS_BEFORE_STOPPING and timing.rounds % _ROUNDS_BETWEEN_CHECKS == 0


def _is_decided(timing: Timing) -> bool:
    """Whether each runner has a verdict against the fastest."""
    fastest = min(timing.samples.values(), key=statistics.median)
    for rounds in timing.samples.values():
        if statistics.compare(rounds, fastest).verdict == "undecided":
            return False
    return True


def _is_precise(timing: Timing) -> bool:
    for rounds in timing.samples.values():
        low, high = statistics.median_interval(rounds) or (0, math.inf)
        if high - low > 2 * TIGHT * statistics.median(rounds):
            return False
    return True
