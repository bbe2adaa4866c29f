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
# The causes of a transfer that code tells apart.
HOST_STEP = "host step"
MEMCPY_NODE = "Memcpy node"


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
    """The bytes copied and the copy time so far, after a number of model calls."""

    calls: int
    moved_bytes: int
    copy_ms: float


class Stretch(Record, frozen=True, array_like=True):
    """One block of a timeline: copies, a model call, or a step on the host."""

    kind: Literal["h2d", "d2h", "model", "host"]
    name: str
    start_ms: float
    ms: float
    moved_bytes: int


class Strategy(Record, frozen=True, kw_only=True):
    """One way to run the pipeline, with what it copies and how long it takes."""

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
        """The bytes copied in both directions."""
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
    """The times of an operator that only changes a shape, at several sizes."""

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
        """Whether the estimate lies in the measured interval. None if there is no interval."""
        if self.ci_ms is None:
            return None
        low_ms, high_ms = self.ci_ms
        return low_ms <= self.estimated_ms <= high_ms


class Copies(Result, frozen=True, kw_only=True, tag="copies"):
    """The host-device copies and the time of a model or a pipeline, under each strategy."""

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
        """Return the strategy of that name, or raise an error that says why there is none."""
        by_name = {strategy.name: strategy for strategy in self.strategies}
        if name in by_name:
            return by_name[name]
        reason = self.not_applicable.get(name)
        if reason:
            raise WorkbenchError(f"{name} does not apply: {reason}.", choices(name, by_name))
        raise WorkbenchError(f"There is no strategy '{name}'.", choices(name, by_name))

    @property
    def leanest(self) -> Strategy:
        """The right strategy that moves the fewest bytes; of equals, the simplest."""
        right = [strategy for strategy in self.strategies if strategy.matches_reference]
        return min(right or self.strategies, key=lambda strategy: strategy.total_bytes)

    @property
    def least_bytes(self) -> int:
        """The bytes that must be copied under any strategy."""
        return self.least_h2d_bytes + self.least_d2h_bytes

    @property
    def extent(self) -> str:
        """What one pass is, in words: "30 steps" or "one run"."""
        if self.feed or self.steps > 1:
            return counted(self.steps, "step")
        return "one run"

    def saving(self, name: str) -> Saving:
        """Return the time that a strategy saves against plain run, estimated and measured."""
        plain = self.strategy("run")
        other = self.strategy(name)
        ci_ms = None
        if other.against_run.ci:
            low_ratio, high_ratio = other.against_run.ci
            ci_ms = (plain.total_ms * (1 - high_ratio), plain.total_ms * (1 - low_ratio))
        return Saving(
            estimated_ms=plain.copy_ms - other.copy_ms,
            measured_ms=plain.total_ms * (1 - other.against_run.ratio),
            ci_ms=ci_ms,
        )

    def copy_ms_at(self, gb_per_s: float, latency_us: float | None = None) -> dict[str, float]:
        """Return each strategy's estimated copy time on another link. See `on_link`."""
        if latency_us is None:
            pageable = [link for link in self.links if link.memory == "pageable"]
            latencies = {link.direction: link.latency_us for link in pageable}
        else:
            latencies = dict.fromkeys(WAYS, latency_us)
        times = {}
        for strategy in self.strategies:
            moving_ms = strategy.total_bytes / gb_per_s / 1e6
            rows = strategy.transfers
            waiting_us = sum(row.count * latencies.get(row.direction, 0) for row in rows)
            times[strategy.name] = moving_ms + waiting_us / 1000
        return times

    def on_link(self, gb_per_s: float | str, latency_us: float | None = None) -> Table:
        """Estimated copy time on another link: a bandwidth, or a name such as "PCIe 4".

        Each transfer costs `latency_us` (by default what was fitted here) plus bytes / bandwidth.
        """
        rate = LINKS.get(str(gb_per_s)) or as_amount(gb_per_s, "The bandwidth")
        if latency_us is not None:
            latency_us = as_amount(latency_us, "The latency", zero_allowed=True)
        times = self.copy_ms_at(rate, latency_us)
        rows: list[Row] = []
        for name, ms in times.items():
            saved_ms = times["run"] - ms
            rows.append(
                {"strategy": name, "copy (ms, estimated)": ms, "saved (ms, estimated)": saved_ms}
            )
        return Table("Estimated: transfers × latency + bytes ÷ bandwidth", rows)

    @property
    def headline(self) -> str:
        """What plain run copies, and what the leanest strategy does."""
        if not self.has_device_memory:
            return f"On {self.provider} there are no device copies to remove."
        plain = self.strategy("run")
        best = self.leanest
        start = (
            f"In {self.extent} on {self.provider}, plain run copies {size(plain.total_bytes)} "
            "between host and device"
        )
        if best is plain:
            return f"{start}. IO binding cannot reduce that."
        return f"{start}. The {best.name} strategy copies {size(best.total_bytes)}."

    def rows(self) -> list[Row]:
        """Return one row for each strategy."""
        return [self._row(strategy) for strategy in self.strategies]

    def _row(self, strategy: Strategy) -> Row:
        return {
            "strategy": strategy.name,
            "host to device bytes": strategy.h2d_bytes,
            "device to host bytes": strategy.d2h_bytes,
            "copy (ms, estimated)": strategy.copy_ms,
            f"total (ms, {self.evidence})": strategy.total_ms,
            "95% interval": span(strategy.ci_ms),
            "host CPU (ms)": strategy.host_cpu_ms,
            "outputs match": strategy.matches_reference,
        }

    def measurements(self) -> list[Measurement]:
        """Return the time of a pass and the bytes moved, for each strategy."""
        measurements = []
        for strategy in self.strategies:
            name = strategy.name
            status = "ok" if strategy.matches_reference else "wrong"
            time = self._timed(
                name, "pass_ms", strategy.total_ms, strategy.ci_ms, strategy.rounds, status=status
            )
            # The bytes are real even on a software device.
            moved = self._measured(
                name, "moved_bytes", strategy.total_bytes, evidence="measured", nodes=self.nodes
            )
            measurements += [time, moved]
        return measurements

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
        """Return the tables of tokens, transfers, savings and operators."""
        transfer_log = []
        leanest = self.leanest
        for strategy in sorted(self.strategies, key=lambda strategy: strategy is not leanest):
            transfer_log += [_transfer_row(strategy, row) for row in strategy.transfers]
        set_apart = []
        for strategy in self.strategies:
            set_apart += [_transfer_row(strategy, row) for row in strategy.set_apart]
        savings = []
        if self.has_device_memory:
            savings = [self._saving_row(strategy) for strategy in self.strategies[1:]]
        tokens = [self._token_row(strategy) for strategy in self.strategies if strategy.tokens]
        return {
            "Tokens": tokens,
            "Transfer log": transfer_log,
            "Transfers that the totals do not include": set_apart,
            "Time saved, compared with plain run": savings,
            "Operators that change a shape": [_aliasing_row(timed) for timed in self.aliasing],
        }

    def _token_row(self, strategy: Strategy) -> Row:
        return {
            "strategy": strategy.name,
            "tokens": strategy.tokens,
            f"first token (ms, {self.evidence})": strategy.first_token_ms,
            f"tokens per second ({self.evidence})": strategy.tokens_per_second,
        }

    def _saving_row(self, strategy: Strategy) -> Row:
        saving = self.saving(strategy.name)
        return {
            "strategy": strategy.name,
            "bytes above the minimum": strategy.total_bytes - self.least_bytes,
            "time saved (ms, estimated)": saving.estimated_ms,
            f"time saved (ms, {self.evidence})": saving.measured_ms,
            "95% interval": span(saving.ci_ms),
            "estimate is in the interval": saving.agrees,
        }


def _transfer_row(strategy: Strategy, transfer: Transfer) -> Row:
    cause = transfer.cause
    if transfer.node:
        cause += f" for {transfer.node}"
    return {
        "strategy": strategy.name,
        "tensor": transfer.tensor,
        "way": WAYS[transfer.direction],
        "cause": cause,
        "count": transfer.count,
        "bytes": transfer.total_bytes,
        "time (ms, estimated)": transfer.ms,
    }


def _aliasing_row(timed: Aliasing) -> Row:
    return {
        "operator": timed.operator,
        "writes": "a graph output" if timed.writes_output else "an inner tensor",
        "smallest tensor (ms)": timed.ms[0],
        "largest tensor (ms)": timed.ms[-1],
        "verdict": timed.verdict,
    }
