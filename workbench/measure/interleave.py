"""Measure candidates one at a time, in shuffled rounds, so that drift reaches them all alike."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from workbench.errors import ProviderError
from workbench.measure.statistics import LEAST_ROUNDS
from workbench.results.records import Stop

Sample = TypeVar("Sample")
Clock = Callable[[], float]


@dataclass
class Interleaved(Generic[Sample]):
    """What the rounds have given so far, by the candidates' labels."""

    samples: dict[str, list[Sample]] = field(default_factory=dict)  # one for each round
    active: list[str] = field(default_factory=list)  # a stop rule may take some out
    failures: dict[str, ProviderError] = field(default_factory=dict)
    rounds: int = 0
    seconds: float = 0
    stopped: Stop = "budget"

    def raise_failure(self) -> None:
        """Raise the first failure, if there was one."""
        if self.failures:
            raise next(iter(self.failures.values()))

    def limit(self, budget: float, most: int, least: int = LEAST_ROUNDS) -> Stop | None:
        """Apply the plainest stop rule. Slow candidates overrun the budget for `least` rounds."""
        if self.seconds >= budget and self.rounds >= least:
            return "budget"
        if self.rounds >= most:
            return "rounds"
        return None


def interleave(
    turns: Mapping[str, Callable[[], Sample]],
    stop: Callable[[Interleaved[Sample]], Stop | None],
    clock: Clock = time.monotonic,
) -> Interleaved[Sample]:
    """Give each candidate one turn a round, until `stop` gives a reason after a round.

    A candidate that fails is dropped, and the rest go on.
    """
    result = Interleaved[Sample](samples={label: [] for label in turns}, active=list(turns))
    start = clock()
    shuffler = random.Random(0)
    while result.active:
        for label in shuffler.sample(result.active, len(result.active)):
            try:
                result.samples[label].append(turns[label]())
            except ProviderError as error:
                result.failures[label] = error
                result.active.remove(label)
                del result.samples[label]
        result.rounds += 1
        result.seconds = clock() - start
        if not result.active:
            break
        if reason := stop(result):
            result.stopped = reason
            break
    return result
