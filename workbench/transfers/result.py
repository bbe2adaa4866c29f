"""The answer of `copies`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from workbench.results.base import Result
from workbench.results.records import Comparison, Evidence, Interval, Record, Rounds, Stop
from workbench.results.text import Row, counted, size, span

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Transfer(Record, frozen=True, kw_only=True):
    """One tensor crossing in one direction, `count` times over the whole loop."""

    tensor: str
    direction: Literal["h2d", "d2h"]
    cause: str
    bytes_each: int
    count: int
    ms_each: float  # a transfer of that size, timed on its own

    @property
    def total_bytes(self) -> int:
        return self.bytes_each * self.count


class Strategy(Record, frozen=True, kw_only=True):
    name: str
    h2d_bytes: int
    d2h_bytes: int
    copy_ms: float  # estimated: count times ms_each, summed over the transfers
    total_ms: float
    ci_ms: Interval | None
    matches_reference: bool
    against_run: Comparison
    transfers: tuple[Transfer, ...]
    rounds: Rounds

    @property
    def total_bytes(self) -> int:
        return self.h2d_bytes + self.d2h_bytes


class Copies(Result, frozen=True, kw_only=True, tag="copies"):
    provider: str
    evidence: Evidence
    has_device_memory: bool
    steps: int
    feed: dict[str, str]
    strategies: tuple[Strategy, ...]
    not_applicable: dict[str, str]  # strategy -> why
    nodes: dict[str, int]
    stopped: Stop

    def strategy(self, name: str) -> Strategy:
        return {each.name: each for each in self.strategies}[name]

    @property
    def leanest(self) -> Strategy:
        """The right strategy that moves the fewest bytes; of equals, the simplest."""
        return min(self.strategies, key=lambda each: (not each.matches_reference, each.total_bytes))

    @property
    def extent(self) -> str:
        return counted(self.steps, "step") if self.feed else "one run"

    @property
    def headline(self) -> str:
        if not self.has_device_memory:
            return f"On {self.provider} there are no device copies to remove."
        plain, best = self.strategy("run"), self.leanest
        start = f"In {self.extent} on {self.provider}, plain run moves {size(plain.total_bytes)}"
        if best is plain:
            return f"{start}, and no binding moves less."
        return f"{start}; {best.name} tensors move {size(best.total_bytes)}."

    def rows(self) -> list[Row]:
        return [
            {
                "strategy": each.name,
                "bytes up": each.h2d_bytes,
                "bytes down": each.d2h_bytes,
                "copy ms (estimated)": each.copy_ms,
                f"total ms ({self.evidence})": each.total_ms,
                "95% interval": span(each.ci_ms),
                "outputs match": each.matches_reference,
            }
            for each in self.strategies
        ]

    def _drawings(self) -> dict[str, Callable[[Any], "Figure"]]:
        from workbench.transfers import figures

        return {"bytes": figures.moved, "time": figures.time, "tensors": figures.tensors}
