"""The answer of `profile`."""

from typing import ClassVar

from workbench.commands.trace.result import Trace
from workbench.results.records import Comparison, Measurement, Rounds, round_medians


class Profile(Trace, frozen=True, kw_only=True, tag="profile"):
    """A trace that the workbench recorded, beside runs with the profiler off."""

    _plots: ClassVar[str] = "..trace.plots"

    provider: str
    unprofiled_ms: float
    distortion: Comparison  # profiled over unprofiled
    profiled_rounds: Rounds
    unprofiled_rounds: Rounds

    @property
    def context(self) -> str:
        return f"{self._setting()} · {self.provider}, {self.evidence}"

    def measurements(self) -> list[Measurement]:
        medians = round_medians(self.unprofiled_rounds)
        spread = (min(medians), max(medians)) if len(medians) > 2 else None
        return [self._measured(self.provider, "latency_ms", self.unprofiled_ms, spread=spread)]
