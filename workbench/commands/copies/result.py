"""The answer of `copies`."""

from typing import Literal

from workbench.arguments import as_amount
from workbench.errors import WorkbenchError, choices
from workbench.results.base import Result
from workbench.results.gains import (
    Gain,
    GainContext,
    ModelCosts,
    as_fast,
    proven_speedup,
    quality_text,
)
from workbench.results.records import (
    Agreement,
    Comparison,
    Evidence,
    Interval,
    Measurement,
    Record,
    Rounds,
    Stop,
)
from workbench.results.tables import Table
from workbench.results.text import Row, counted, size, span

WAYS = {"h2d": "host to device", "d2h": "device to host", "d2d": "on the device"}
# Peak GB/s in one direction, with 16 lanes. With unified memory no byte moves.
LINKS = {"PCIe 3": 15.75, "PCIe 4": 31.5, "PCIe 5": 63.0, "unified memory": float("inf")}


class Transfer(Record, frozen=True, kw_only=True):
    """One tensor moving in one direction for one cause, over a whole pass."""

    tensor: str
    direction: Literal["h2d", "d2h", "d2d"]
    cause: str  # graph input, graph output, host step, Memcpy node, wait or capture slot
    node: str | None = None  # the CPU node behind a Memcpy node
    count: int
    total_bytes: int
    ms: float  # estimated: transfers of those sizes, each timed on its own
    unchanged: int = 0  # uploads of the very values that went up last time


class Point(Record, frozen=True, array_like=True):
    calls: int
    moved_bytes: int
    copy_ms: float


class Stretch(Record, frozen=True, array_like=True):
    kind: Literal["h2d", "d2h", "model", "host"]
    name: str
    start_ms: float
    ms: float
    moved_bytes: int


class Strategy(Record, frozen=True, kw_only=True):
    name: str
    h2d_bytes: int
    d2h_bytes: int
    copy_ms: float  # estimated: the sum over `transfers`
    total_ms: float
    ci_ms: Interval | None
    host_cpu_ms: float  # of all the process's threads, in one pass
    tokens: int
    first_token_ms: float | None
    tokens_per_second: float | None  # after the first
    matches_reference: bool
    agreement: Agreement  # with plain run
    against_run: Comparison
    transfers: tuple[Transfer, ...]
    set_apart: tuple[Transfer, ...]  # waits and copies within the device: in no total
    progress: tuple[Point, ...]
    timeline: tuple[Stretch, ...]
    preview: tuple[tuple[float, ...], ...]
    rounds: Rounds

    @property
    def total_bytes(self) -> int:
        return self.h2d_bytes + self.d2h_bytes


class Link(Record, frozen=True, kw_only=True):
    """Single transfers of several sizes, and the fit `time = latency + bytes / bandwidth`."""

    memory: str  # pageable or pinned
    direction: str
    sizes: tuple[int, ...]
    ms: tuple[float, ...]
    latency_us: float
    gb_per_s: float


class Aliasing(Record, frozen=True, kw_only=True):
    operator: str
    writes_output: bool
    sizes: tuple[int, ...]
    ms: tuple[float, ...]
    verdict: str  # aliases, copies or unclear


class Reshaping(Record, frozen=True):
    """A node of the user's model that only changes a shape."""

    node: str
    operator: str
    writes_output: bool


class Saving(Record, frozen=True):
    """What a strategy saves against plain run: by the transfer log, and by the clock."""

    estimated_ms: float
    measured_ms: float
    ci_ms: Interval | None

    @property
    def agrees(self) -> bool | None:
        return self.ci_ms and self.ci_ms[0] <= self.estimated_ms <= self.ci_ms[1]


class Copies(Result, frozen=True, kw_only=True, tag="copies"):
    provider: str
    evidence: Evidence
    has_device_memory: bool
    steps: int  # calls of the model that is called most
    feed: dict[str, str]
    calls: dict[str, int]
    strategies: tuple[Strategy, ...]
    not_applicable: dict[str, str]  # strategy -> why
    least_h2d_bytes: int
    least_d2h_bytes: int
    against_cpu: Agreement
    also_checked_at_batch: int | None = None
    links: tuple[Link, ...]
    aliasing: tuple[Aliasing, ...] = ()
    reshaping: tuple[Reshaping, ...]
    nodes: dict[str, int]
    stopped: Stop

    def strategy(self, name: str) -> Strategy:
        by_name = {each.name: each for each in self.strategies}
        if name not in by_name:
            why = self.not_applicable.get(name)
            cause = f"{name} does not apply: {why}." if why else f"There is no strategy '{name}'."
            raise WorkbenchError(cause, choices(name, by_name))
        return by_name[name]

    @property
    def leanest(self) -> Strategy:
        """The right strategy that moves the fewest bytes; of equals, the simplest."""
        return min(self.strategies, key=lambda each: (not each.matches_reference, each.total_bytes))

    @property
    def least_bytes(self) -> int:
        return self.least_h2d_bytes + self.least_d2h_bytes

    @property
    def extent(self) -> str:
        return counted(self.steps, "step") if self.feed or self.steps > 1 else "one run"

    def saving(self, name: str) -> Saving:
        plain, other = self.strategy("run"), self.strategy(name)
        whole, ratio = plain.total_ms, other.against_run
        bounds = ratio.ci and (whole * (1 - ratio.ci[1]), whole * (1 - ratio.ci[0]))
        return Saving(plain.copy_ms - other.copy_ms, whole * (1 - ratio.ratio), bounds)

    def copy_ms_at(self, gb_per_s: float, latency_us: float | None = None) -> dict[str, float]:
        fitted = {e.direction: e.latency_us for e in self.links if e.memory == "pageable"}
        latencies = fitted if latency_us is None else dict.fromkeys(WAYS, latency_us)
        return {
            each.name: each.total_bytes / gb_per_s / 1e6
            + sum(row.count * latencies.get(row.direction, 0) for row in each.transfers) / 1000
            for each in self.strategies
        }

    def on_link(self, gb_per_s: float | str, latency_us: float | None = None) -> Table:
        """Estimated copy time on another link: a bandwidth, or a name such as "PCIe 4".

        Each transfer costs `latency_us` (by default what was fitted here) plus bytes / bandwidth.
        """
        rate = LINKS.get(str(gb_per_s)) or as_amount(gb_per_s, "The bandwidth")
        if latency_us is not None:
            latency_us = as_amount(latency_us, "The latency", zero_allowed=True)
        times = self.copy_ms_at(rate, latency_us)
        rows: list[Row] = [
            {
                "strategy": name,
                "copy (ms, estimated)": ms,
                "saved (ms, estimated)": times["run"] - ms,
            }
            for name, ms in times.items()
        ]
        return Table("Estimated: transfers × latency + bytes ÷ bandwidth", rows)

    @property
    def headline(self) -> str:
        if not self.has_device_memory:
            return f"On {self.provider} there are no device copies to remove."
        plain, best = self.strategy("run"), self.leanest
        start = (
            f"In {self.extent} on {self.provider}, plain run copies {size(plain.total_bytes)} "
            "between host and device"
        )
        if best is plain:
            return f"{start}. IO binding cannot reduce that."
        return f"{start}. The {best.name} strategy copies {size(best.total_bytes)}."

    def rows(self) -> list[Row]:
        return [
            {
                "strategy": each.name,
                "host to device bytes": each.h2d_bytes,
                "device to host bytes": each.d2h_bytes,
                "copy (ms, estimated)": each.copy_ms,
                f"total (ms, {self.evidence})": each.total_ms,
                "95% interval": span(each.ci_ms),
                "host CPU (ms)": each.host_cpu_ms,
                "outputs match": each.matches_reference,
            }
            for each in self.strategies
        ]

    def measurements(self) -> list[Measurement]:
        found, real = [], {"evidence": "measured", "nodes": self.nodes}  # even on a software device
        for s in self.strategies:
            own = {"status": "ok" if s.matches_reference else "wrong"}
            found.append(self._timed(s.name, "pass_ms", s.total_ms, s.ci_ms, s.rounds, **own))
            found.append(self._measured(s.name, "moved_bytes", s.total_bytes, **real))
        return found

    def measured_gain(self, context: GainContext) -> Gain | None:
        """Return the gain of the fastest strategy that is right, if it beats plain run."""
        if self.evidence != "measured" or not self.has_device_memory:
            return None
        right = [strategy for strategy in self.strategies if strategy.matches_reference]
        if not right:
            return None
        best = min(right, key=lambda strategy: strategy.against_run.ratio)
        speedup = proven_speedup(best.against_run)
        if not speedup:
            return None
        before_ms = self.strategy("run").total_ms / self.steps
        after_ms = before_ms / speedup
        return Gain(
            advice=f"Use IO binding on {self.provider}, with the “{best.name}” strategy.",
            text=as_fast("A step" if self.steps > 1 else "A run", before_ms, after_ms),
            speedup=speedup,
            changes="calls",
            shortens="runs",
            section=context.section,
            provider=self.provider,
            before=ModelCosts.of_run(before_ms, context.file_bytes),
            after=ModelCosts.of_run(after_ms, context.file_bytes),
            quality=quality_text(best.agreement),
            caveat="The calls in your code have to change.",
        )

    def more_tables(self) -> dict[str, list[Row]]:
        shown = self.strategies
        leanest_first = sorted(shown, key=lambda each: each is not self.leanest)
        tokens: list[Row] = [
            {
                "strategy": each.name,
                "tokens": each.tokens,
                f"first token (ms, {self.evidence})": each.first_token_ms,
                f"tokens per second ({self.evidence})": each.tokens_per_second,
            }
            for each in shown
            if each.tokens
        ]
        return {
            "Tokens": tokens,
            "Transfer log": [
                _entry(each.name, row) for each in leanest_first for row in each.transfers
            ],
            "Transfers that the totals do not include": [
                _entry(each.name, row) for each in shown for row in each.set_apart
            ],
            "Time saved, compared with plain run": self._savings()
            if self.has_device_memory
            else [],
            "Operators that change a shape": [
                {
                    "operator": each.operator,
                    "writes": "a graph output" if each.writes_output else "an inner tensor",
                    "smallest tensor (ms)": each.ms[0],
                    "largest tensor (ms)": each.ms[-1],
                    "verdict": each.verdict,
                }
                for each in self.aliasing
            ],
        }

    def _savings(self) -> list[Row]:
        return [
            {
                "strategy": each.name,
                "bytes above the minimum": each.total_bytes - self.least_bytes,
                "time saved (ms, estimated)": saving.estimated_ms,
                f"time saved (ms, {self.evidence})": saving.measured_ms,
                "95% interval": span(saving.ci_ms),
                "estimate is in the interval": saving.agrees,
            }
            for each in self.strategies[1:]
            for saving in [self.saving(each.name)]
        ]


def _entry(strategy: str, row: Transfer) -> Row:
    return {
        "strategy": strategy,
        "tensor": row.tensor,
        "way": WAYS[row.direction],
        "cause": f"{row.cause} for {row.node}" if row.node else row.cause,
        "count": row.count,
        "bytes": row.total_bytes,
        "time (ms, estimated)": row.ms,
    }
