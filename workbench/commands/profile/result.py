"""The answer of `profile`."""

from typing import ClassVar

from msgspec.structs import replace

from workbench.commands.trace.result import Trace
from workbench.results.gains import ModelCosts
from workbench.results.records import Comparison, Measurement, Rounds, round_medians
from workbench.results.text import duration


class Profile(Trace, frozen=True, kw_only=True, tag="profile"):
    """A trace that the workbench recorded, beside runs with the profiler off."""

    _plots: ClassVar[str] = "..trace.plots"
    costs_rank: ClassVar[int] = 2  # It times the model only to see what the profiler adds.

    provider: str
    unprofiled_ms: float
    distortion: Comparison  # profiled over unprofiled
    profiled_rounds: Rounds
    unprofiled_rounds: Rounds
    inputs_supplied: int | None = None
    inputs_traced: int | None = None  # the sets behind the tables
    inputs_timed: int | None = None  # the sets behind `unprofiled_ms`

    @property
    def profiled_ms(self) -> float:
        """A run with the profiler on. It and `unprofiled_ms` divide to the paired distortion."""
        return self.unprofiled_ms * self.distortion.ratio

    @property
    def headline(self) -> str:
        text = super().headline
        most = max(self.inputs_supplied or 0, self.inputs_timed or 0)
        if most > 1 and self.inputs_traced == most:
            text += f" It covers {most:,} sets of inputs."
        elif most > 1:
            text += f" It covers {self.inputs_traced} of {most:,} sets of inputs."
        return f"{text} Without the profiler, a run takes {duration(self.unprofiled_ms)}."

    @property
    def context(self) -> str:
        return f"{self._setting()} · {self.provider}, {self.evidence}"

    def unchanged_costs(self, provider: str) -> ModelCosts:
        """Return the time of a run without the profiler, if it was timed on that provider."""
        if self.provider != provider or self.evidence == "emulated":
            return ModelCosts()
        return ModelCosts.of_run(self.unprofiled_ms)

    def measurements(self) -> list[Measurement]:
        rounds = self.unprofiled_rounds
        medians = round_medians(rounds)
        spread = None
        if len(medians) > 2:  # Fewer rounds say too little about the range.
            spread = (min(medians), max(medians))
        timed = self._timed(self.provider, "latency_ms", self.unprofiled_ms, None, rounds)
        return [replace(timed, spread=spread)]
