"""Measure candidates one at a time, in shuffled rounds, so that drift reaches them all alike."""

import random
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from workbench.errors import ProviderError
from workbench.measure.statistics import LEAST_ROUNDS
from workbench.results.records import Stop

T = TypeVar("T")
Clock = Callable[[], float]


@dataclass
class Interleaved(Generic[T]):
    samples: dict[str, list[T]] = field(default_factory=dict)  # one for each round
    active: list[str] = field(default_factory=list)  # a stop rule may take some out
    failures: dict[str, ProviderError] = field(default_factory=dict)
    rounds: int = 0
    seconds: float = 0
    stopped: Stop = "budget"

    def raise_failure(self) -> None:
        for error in self.failures.values():
            raise error

    def limit(self, budget: float, most: int, least: int = LEAST_ROUNDS) -> Stop | None:
        """The plainest stop rule. Slow candidates may overrun the budget."""
        if self.seconds >= budget and self.rounds >= least:
            return "budget"
        return "rounds" if self.rounds >= most else None


def interleave(
    turns: Mapping[str, Callable[[], T]],
    stop: Callable[[Interleaved[T]], Stop | None],
    clock: Clock = time.monotonic,
) -> Interleaved[T]:
    """`stop` is asked after each round. A candidate that fails is dropped, and the rest go on."""
    result: Interleaved[T] = Interleaved({label: [] for label in turns}, list(turns))
    start, shuffler = clock(), random.Random(0)
    while result.active:
        for label in shuffler.sample(result.active, len(result.active)):
            try:
                result.samples[label].append(turns[label]())
            except ProviderError as error:
                result.failures[label] = error
                result.active.remove(label)
                del result.samples[label]
        result.rounds, result.seconds = result.rounds + 1, clock() - start
        if result.active and (stopped := stop(result)):
            result.stopped = stopped
            break
    return result
