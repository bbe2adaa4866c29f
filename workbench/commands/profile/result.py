"""The answer of `profile`."""

from statistics import median
from typing import ClassVar

from msgspec.structs import replace

from workbench.commands.trace.result import Trace
from workbench.measure.limit.records import WORTH_TRYING, Limit
from workbench.results.gains import ModelCosts
from workbench.results.records import Comparison, Measurement, Rounds, round_medians
from workbench.results.text import duration, number

_BOUNDS = {
    "arithmetic": "Arithmetic bounds it.",
    "memory": "Memory bounds it.",
    "overhead": "The overhead of small nodes bounds it.",
}
# From here on, what was not counted is too little to mention.
_ALL_COUNTED = 0.95


class Profile(Trace, frozen=True, kw_only=True, tag="profile"):
    """A trace that the workbench recorded, beside runs with the profiler off."""

    costs_rank: ClassVar[int] = 2  # It times the model only to see what the profiler adds.

    provider: str
    unprofiled_ms: float
    distortion: Comparison  # profiled over unprofiled
    profiled_rounds: Rounds
    unprofiled_rounds: Rounds
    inputs_supplied: int | None = None
    inputs_traced: int | None = None  # the sets behind the tables
    inputs_timed: int | None = None  # the sets behind `unprofiled_ms`
    limit: Limit | None = None  # None on an emulator, and if most of the work cannot be counted

    @property
    def profiled_ms(self) -> float:
        """A run with the profiler on, as the trace has it."""
        return self.typical_us / 1000

    @property
    def headline(self) -> str:
        text = super().headline
        most = max(self.inputs_supplied or 0, self.inputs_timed or 0)
        if most > 1 and self.inputs_traced == most:
            text += f" It covers {most:,} sets of inputs."
        elif most > 1:
            text += f" It covers {self.inputs_traced} of {most:,} sets of inputs."
        if self.limit:
            return f"{_against_limit(self.unprofiled_ms, self.limit)} {text}"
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
            scale = self.unprofiled_ms / median(medians)  # In a report, it is the shared baseline.
            spread = (scale * min(medians), scale * max(medians))
        timed = self._timed(self.provider, "latency_ms", self.unprofiled_ms, None, rounds)
        return [replace(timed, spread=spread)]


def _against_limit(run_ms: float, limit: Limit) -> str:
    """Say how near a run is to the limit, what bounds it, and what could still be gained."""
    sentences = [
        f"A run takes {duration(run_ms)}, and its work needs an estimated "
        f"{duration(limit.least_ms)}: it is at {limit.share_text} of this machine's limit.",
        _BOUNDS[limit.bound],
    ]
    ceilings = {
        "int8": limit.most_from_int8,
        "a larger batch": limit.most_from_batch,
        "fusion": limit.most_from_fusion,
    }
    gains = []
    for change, most in ceilings.items():
        if most and most >= WORTH_TRYING:
            gains.append(f"{number(most)}× from {change}")
    if gains:
        sentences.append(f"The most to gain is {', '.join(gains)}.")
    if limit.counted_share < _ALL_COUNTED:
        sentences.append(f"The work of {limit.counted_share:.0%} of the node time was counted.")
    return " ".join(sentences)
