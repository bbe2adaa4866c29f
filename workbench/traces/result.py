"""The answers of `read_trace` and `profile`."""

from collections.abc import Callable
from statistics import median
from typing import TYPE_CHECKING, Any

from workbench.results.base import Result
from workbench.results.records import Comparison, Evidence, Record, Rounds
from workbench.results.text import Row, counted, duration

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

Microseconds = int | float


class Totals(Record, frozen=True):
    """Over the whole file, warm-up included."""

    run_us: Microseconds
    node_events: int
    node_self_us: Microseconds
    memcpy_events: int
    memcpy_us: Microseconds


class Run(Record, frozen=True, gc=False):
    """One run. Its last four parts add up to its duration."""

    start_us: Microseconds
    duration_us: Microseconds
    nodes_us: Microseconds
    memcpy_us: Microseconds
    gaps_us: Microseconds  # in the executor, between nodes
    outside_us: Microseconds  # outside the executor: boundary copies, and waiting for a device

    @property
    def unexplained_us(self) -> Microseconds:
        return self.gaps_us + self.outside_us


class Node(Record, frozen=True):
    """`events` and `self_us` cover the runs after warm-up."""

    name: str
    operator: str
    provider: str
    events: int
    self_us: Microseconds
    warm_up_us: Microseconds


class Span(Record, frozen=True, array_like=True, gc=False):
    node: int  # index into `Trace.nodes`
    start_us: Microseconds  # from the start of the run
    duration_us: Microseconds
    depth: int
    thread: int


class Timeline(Record, frozen=True):
    run: int
    spans: tuple[Span, ...]
    left_out: int  # the shortest, where a run has very many


class Trace(Result, frozen=True, kw_only=True, tag="trace"):
    source: str
    evidence: Evidence = "recorded"
    events: int
    runs: int
    warm_up_runs: int
    totals: Totals
    loading_us: dict[str, Microseconds]
    run_times: tuple[Run, ...]
    nodes: tuple[Node, ...]  # costliest first
    typical_timeline: Timeline | None
    first_timeline: Timeline | None

    @property
    def steady_runs(self) -> tuple[Run, ...]:
        return self.run_times[self.warm_up_runs :]

    @property
    def typical_us(self) -> float:
        return median(run.duration_us for run in self.steady_runs) if self.runs else 0

    @property
    def unexplained_share(self) -> float:
        total = sum(run.duration_us for run in self.steady_runs)
        return sum(run.unexplained_us for run in self.steady_runs) / total if total else 0

    @property
    def headline(self) -> str:
        if not self.runs:
            return "The trace holds no finished run."
        warm_up = f" after {counted(self.warm_up_runs, 'warm-up run')}" * bool(self.warm_up_runs)
        return (
            f"A traced run takes {duration(self.typical_us / 1000)} "
            f"({counted(len(self.steady_runs), 'run')}{warm_up}); "
            f"nodes explain {1 - self.unexplained_share:.0%} of it."
        )

    @property
    def context(self) -> str:
        return f"{self.source} · {counted(self.events, 'event')} · {self.evidence}"

    def grouped(self, key: Callable[[Node], Row]) -> list[Row]:
        """Self time per run after warm-up, summed over the nodes that `key` gives equal columns."""
        groups: dict[tuple[Any, ...], list[Node]] = {}
        for node in self.nodes:
            groups.setdefault(tuple(key(node).items()), []).append(node)
        runs, total = len(self.steady_runs) or 1, sum(node.self_us for node in self.nodes) or 1
        spent = {columns: sum(n.self_us for n in nodes) for columns, nodes in groups.items()}
        return [
            {
                **dict(columns),
                "nodes": len(groups[columns]),
                "self µs per run": spent[columns] / runs,
                "% of node time": 100 * spent[columns] / total,
            }
            for columns in sorted(spent, key=lambda columns: -spent[columns])
        ]

    def rows(self) -> list[Row]:
        return self.grouped(lambda node: {"operator": node.operator, "provider": node.provider})

    def node_rows(self) -> list[Row]:
        return self.grouped(
            lambda node: {"node": node.name, "operator": node.operator, "provider": node.provider}
        )

    @property
    def node_table(self) -> "pd.DataFrame":
        """Like `table`, with one row per node."""
        import pandas as pd

        return pd.DataFrame(self.node_rows()).drop(columns="nodes", errors="ignore")

    def _drawings(self) -> dict[str, Callable[[Any], "Figure"]]:
        from workbench.traces import figures

        return {
            "timeline": figures.timeline,
            "operators": figures.operators,
            "nodes": figures.nodes,
            "runs": figures.runs,
            "accounting": figures.accounting,
            "first-run": figures.first_run,
        }


class Profile(Trace, frozen=True, kw_only=True, tag="profile"):
    """A trace that the workbench recorded, beside runs with the profiler off."""

    provider: str
    unprofiled_ms: float
    distortion: Comparison  # profiled over unprofiled
    profiled_rounds: Rounds
    unprofiled_rounds: Rounds

    @property
    def context(self) -> str:
        return f"{self._setting()} · {self.provider}, {self.evidence}"
