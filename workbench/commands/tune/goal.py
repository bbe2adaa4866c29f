"""What `tune` is asked for, read and checked before any work."""

import math
import time
from dataclasses import dataclass, field
from typing import Any, Self

from workbench.arguments import as_amount, is_unset
from workbench.commands.tune.frames import FrameLoop
from workbench.commands.tune.result import OBJECTIVES
from workbench.errors import WorkbenchError, choices
from workbench.files import PathLike
from workbench.measure.candidates import Candidates
from workbench.measure.settings import Settings

_ALIASES = {"median": "latency", "start-up": "startup"}
_USUAL_PERIOD_MS = 1000 / 30  # that of a camera at 30 frames a second


@dataclass(frozen=True)
class Goal:
    """What to improve, and within which limits."""

    objective: str = "latency"
    min_cosine: float | None = None
    max_p99_ms: float | None = None
    loop: FrameLoop | None = None
    denormals_as_zero: bool = False  # is allowed in all of a program's code
    budget: float = math.inf  # seconds, for the whole wait
    began: float = field(default_factory=time.monotonic, compare=False)

    @classmethod
    def read(
        cls,
        objective: str | None,
        min_cosine: Any,
        max_p99: Any,
        loop: FrameLoop | None,
        denormals_as_zero: bool,
        budget: float,
    ) -> Self:
        """Check the user's values, which may be text, and return the goal that they describe."""
        return cls(
            objective=_read_objective(objective, loop),
            min_cosine=_read_min_cosine(min_cosine),
            max_p99_ms=_read_max_p99(max_p99),
            loop=loop,
            denormals_as_zero=denormals_as_zero,
            budget=budget,
        )

    def allows_loss(self, settings: Settings) -> bool:
        """Say whether the user gave any limit on the loss of accuracy, and so allowed one."""
        limits = (self.min_cosine, settings.max_changed, settings.tolerance, settings.metric)
        return any(limit is not None for limit in limits)

    @property
    def needs_fresh_process(self) -> bool:
        """Whether each sample of the objective needs a process of its own."""
        return self.objective in ("startup", "memory")

    @property
    def is_plain_latency(self) -> bool:
        """Whether one call follows another, as in `select`, and no limit on time is checked."""
        return self.objective == "latency" and not (self.loop or self.max_p99_ms)

    def period_ms(self, run_ms: float) -> float:
        """Return the time between paced calls: that of `--fps`, or one that leaves a pause."""
        if self.loop:
            return 1000 / self.loop.fps
        return max(_USUAL_PERIOD_MS, 2 * run_ms)


@dataclass(frozen=True)
class TuningRequest:
    """The arguments of `tune` that apply to a model, a program and a pipeline alike."""

    providers: Candidates
    out: PathLike
    goal: Goal
    names_objective: bool  # If not, a recording may suggest one.
    settings: Settings


def _read_objective(objective: str | None, loop: FrameLoop | None) -> str:
    if is_unset(objective):
        return "p99" if loop else "latency"
    name = str(objective).lower()
    name = _ALIASES.get(name, name)
    if name not in OBJECTIVES:
        raise WorkbenchError(f"There is no objective '{objective}'.", choices(name, OBJECTIVES))
    if loop and name == "throughput":
        raise WorkbenchError("A frame loop runs one input at a time.", "Leave out `--objective`.")
    return name


def _read_min_cosine(given: Any) -> float | None:
    if is_unset(given):
        return None
    cosine = as_amount(given, "The minimum cosine")
    if cosine > 1:
        remedy = "Give a value of at most 1, such as 0.99."
        raise WorkbenchError(f"A cosine cannot be {given}.", remedy)
    return cosine


def _read_max_p99(given: Any) -> float | None:
    if is_unset(given):
        return None
    return as_amount(str(given).removesuffix("ms"), "The limit on p99")
