"""What `tune` is asked for, read and checked before any work."""

from dataclasses import dataclass
from typing import Any, Self

from workbench.arguments import as_amount, is_unset
from workbench.commands.tune.frames import FrameLoop
from workbench.commands.tune.result import OBJECTIVES
from workbench.errors import WorkbenchError, choices
from workbench.measure.settings import Settings

_ALIASES = {"median": "latency", "start-up": "startup"}
_USUAL_PERIOD_MS = 1000 / 30


@dataclass(frozen=True)
class Goal:
    objective: str = "latency"
    min_cosine: float | None = None
    max_p99_ms: float | None = None
    loop: FrameLoop | None = None
    denormals_as_zero: bool = False  # is allowed in all of a program's code

    @classmethod
    def read(
        cls, objective: str | None, min_cosine: Any, max_p99: Any, loop: FrameLoop | None
    ) -> Self:
        name = ("p99" if loop else "latency") if is_unset(objective) else str(objective).lower()
        if (name := _ALIASES.get(name, name)) not in OBJECTIVES:
            raise WorkbenchError(f"There is no objective '{objective}'.", choices(name, OBJECTIVES))
        if loop and name == "throughput":
            raise WorkbenchError(
                "A frame loop runs one input at a time.", "Leave out `--objective`."
            )
        least = None if is_unset(min_cosine) else as_amount(min_cosine, "The minimum cosine")
        if least is not None and least > 1:
            raise WorkbenchError(
                f"A cosine cannot be {min_cosine}.", "Give a value of at most 1, such as 0.99."
            )
        limit = (
            None
            if is_unset(max_p99)
            else as_amount(str(max_p99).removesuffix("ms"), "The limit on p99")
        )
        return cls(name, least, limit, loop)

    def allows_loss(self, settings: Settings) -> bool:
        limits = (self.min_cosine, settings.max_changed, settings.tolerance, settings.metric)
        return any(limit is not None for limit in limits)

    @property
    def needs_fresh_process(self) -> bool:
        return self.objective in ("startup", "memory")

    def period_ms(self, run_ms: float) -> float:
        """Between paced calls: that of `--fps`, or else one that leaves the model idle."""
        return 1000 / self.loop.fps if self.loop else max(_USUAL_PERIOD_MS, 2 * run_ms)
