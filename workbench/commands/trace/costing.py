"""What a time amounts to, as a part of a run or of the whole recording."""

from dataclasses import dataclass

from workbench.results.records import Severity
from workbench.results.text import duration

# A cost of this share is a warning. A lower one would warn of more that is not worth changing.
MUCH = 0.1


def duration_us(microseconds: float) -> str:
    """Word a time that is given in microseconds."""
    return duration(microseconds / 1000)


@dataclass(frozen=True)
class Costing:
    """The whole that times are held against, and what to call it."""

    whole_us: float
    whole: str

    def share(self, microseconds: float) -> float:
        """Return a time's share of the whole."""
        if not self.whole_us:
            return 0
        return microseconds / self.whole_us

    def severity(self, microseconds: float) -> Severity:
        """Return how much a finding of this cost matters."""
        return "warning" if self.share(microseconds) >= MUCH else "info"

    def text(self, microseconds: float) -> str:
        """Word a time with its share, as in "70.0 µs (7% of a run)"."""
        share = self.share(microseconds)
        part = f"{share:.0%}" if share >= 0.01 else "under 1%"
        return f"{duration_us(microseconds)} ({part} of {self.whole})"

    def data(self, microseconds: float) -> dict[str, float]:
        """Return, for a finding's data, the numbers that `text` states."""
        return {"time_us": microseconds, "share": self.share(microseconds)}
