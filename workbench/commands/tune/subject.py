"""What a search improves: one model through its recipes, or a recorded program through a replay."""

import contextlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Generic, Protocol, TypeVar

from workbench.commands.tune.configuration import TuningStep
from workbench.commands.tune.goal import Goal
from workbench.commands.tune.result import Usage
from workbench.measure import statistics
from workbench.measure.builds import Builds
from workbench.results.records import Agreement
from workbench.worker.protocol import Reading

Costs = tuple[float, float]  # when tuned, and at the start
# Noise does not make a cost this much lower, so fewer measurements show such a gain.
LARGE_GAIN_RATIO = 2 / 3


class Tunable(Protocol):
    """One way to run the subject."""

    @property
    def steps(self) -> tuple[TuningStep, ...]:
        """The ways in which it differs from the defaults."""


class Running(Protocol):
    """A configuration at work, in processes of its own."""

    readings: list[Reading]
    start_ms: float
    peak_bytes: int
    held_bytes: int

    @property
    def shares_runs(self) -> bool:
        """Whether several requests are in a run, or several runs at once."""

    def read(self) -> Reading:
        """Run one turn under the objective's own load, and return its times."""

    def cost(self) -> float:
        """Return one sample of the objective, and leave the processes at rest."""

    def deactivate(self) -> None:
        """End its processes."""


ConfigT = TypeVar("ConfigT", bound=Tunable)
LiveT = TypeVar("LiveT", bound=Running)


@dataclass(frozen=True)
class Quality:
    """How close a configuration's outputs are to the reference, and whether that will do."""

    agreement: Agreement
    fault: str | None = None  # why it is not good enough
    lacks_evidence: bool = False  # It is lossy, and these inputs could not show a loss.
    has_room: bool = True  # Its loss is well inside what is allowed.
    is_lossy: bool = False  # by design, or because its outputs were seen to move
    lacks_permission: bool = False  # It is lossy, and the user allowed no loss.


@dataclass(frozen=True)
class Shipped(Generic[ConfigT]):
    """A folder that stands alone, and has been checked after a move."""

    configuration: ConfigT
    script: Path
    quality: Quality | None  # None: no step can change an output
    usage: Usage | None = None  # None on a software device, and for a program
    paced_cpu_ms: float | None = None


class SearchSubject(ABC, Generic[ConfigT, LiveT]):
    """Starts, checks and ships configurations. Every process that it starts ends with `stack`."""

    def __init__(self, goal: Goal, builds: Builds) -> None:
        self.goal = goal
        self.budget = goal.budget
        self.builds = builds
        self.stack = contextlib.ExitStack()

    @property
    def seconds_left(self) -> float:
        """What is left of the budget, to which no build is charged."""
        return self.goal.began + self.budget - self.builds.clock()

    @property
    @abstractmethod
    def counts_start(self) -> bool:
        """Whether the time to make a session is part of the cost."""

    @abstractmethod
    def enter(self, configuration: ConfigT) -> tuple[LiveT, Quality | None]:
        """Start it, and check its outputs on a sample. A failure is a ProviderError."""

    @abstractmethod
    def ship(self, configuration: ConfigT) -> Shipped[ConfigT] | str:
        """Write it as the user gets it, and check that on every input; or say what is wrong."""

    @abstractmethod
    def start(self, configuration: ConfigT, script: Path | None) -> LiveT:
        """Start it in new processes, with no check, from a shipped `script` if there is one."""

    @abstractmethod
    def measure_pair(self, tuned: LiveT, plain: LiveT) -> Costs:
        """Return the costs of two that have just started, measured side by side."""

    @abstractmethod
    def builds_slowly(self, configuration: ConfigT) -> bool:
        """Say whether its start has to wait for an engine to be built."""

    def narrow_to(self, contestants: list[tuple[ConfigT, LiveT]]) -> None:
        """Let their next turns time only that in which they differ. The first is the best."""
        return None

    def objection(self, tried: LiveT, best: LiveT) -> str | None:
        """Say why it may not replace the best, whatever it costs."""
        return None


def usage(lives: list[LiveT]) -> Usage:
    """Return what one configuration typically takes, over these processes."""
    readings = []
    for live in lives:
        if not live.readings:
            readings.append(live.read())
        else:
            readings += live.readings
    calls_ms = []
    for reading in readings:
        calls_ms += reading["calls_ms"]

    input_ms = median(reading["input_ms"] for reading in readings)
    latency_ms = input_ms
    if lives[0].shares_runs:
        latency_ms = sum(calls_ms) / len(calls_ms)
    return Usage(
        input_ms=input_ms,
        latency_ms=latency_ms,
        p99_ms=statistics.p99(calls_ms),
        calls=len(calls_ms),
        cpu_ms=median(reading["cpu_ms"] for reading in readings),
        start_ms=median(live.start_ms for live in lives),
        peak_bytes=round(median(live.peak_bytes for live in lives)),
        held_bytes=round(median(live.held_bytes for live in lives)),
    )
