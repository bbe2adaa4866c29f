"""The answer of `read_trace`."""

from statistics import median

from workbench.analysis.traces.records import (
    Activity,
    Memory,
    Microseconds,
    NodeTime,
    Pool,
    RunTime,
    ShapeTime,
    SlowRun,
    Timeline,
    Totals,
)
from workbench.commands.trace import tables
from workbench.errors import WorkbenchError, choices
from workbench.results.base import Result
from workbench.results.records import Evidence
from workbench.results.tables import Table
from workbench.results.text import Row, counted, duration

_ROWS_AT_A_GLANCE = 10


class Trace(Result, frozen=True, kw_only=True, tag="trace"):
    source: str
    recorder: str  # ort, trtexec-profile, trtexec-times or nsys
    evidence: Evidence = "recorded"
    events: int
    runs: int
    warm_up_runs: int
    totals: Totals
    loading_us: dict[str, Microseconds]
    run_times: tuple[RunTime, ...]  # none where the file has only sums
    nodes: tuple[NodeTime, ...]  # costliest first
    shapes: tuple[ShapeTime, ...]
    slow_runs: tuple[SlowRun, ...]
    activities: tuple[Activity, ...]
    memory: tuple[Memory, ...]
    pool: Pool | None
    overview: Timeline
    typical_timeline: Timeline | None
    first_timeline: Timeline | None

    @property
    def steady_runs(self) -> tuple[RunTime, ...]:
        return self.run_times[self.warm_up_runs :]

    @property
    def steady_count(self) -> int:
        return max(self.runs - self.warm_up_runs, 1)

    @property
    def per(self) -> str:
        """What the tables' times are for."""
        return "per run" if self.runs else "in all"

    @property
    def typical_us(self) -> float:
        if not self.run_times:
            return sum(node.self_us for node in self.nodes) / self.steady_count
        return median([run.duration_us for run in self.steady_runs])

    @property
    def unexplained_share(self) -> float:
        runs = self.steady_runs
        total = sum([run.duration_us for run in runs])
        return sum([run.gaps_us + run.outside_us for run in runs]) / total if total else 0

    @property
    def headline(self) -> str:
        totals, pace = self.totals, duration(self.typical_us / 1000)
        if self.recorder == "nsys":
            return (
                f"The GPU ran {counted(totals.node_events, 'kernel')} for "
                f"{duration(totals.node_self_us / 1000)}, and copied {totals.memcpy_events:,} "
                f"times for {duration(totals.memcpy_us / 1000)}, "
                f"in {duration(self.overview.end_us / 1000)}."
            )
        if self.recorder == "trtexec-profile":
            layers = counted(len(self.nodes), "layer")
            return f"{layers} take {pace} together, as a mean of {counted(self.runs, 'run')}."
        if not self.runs:
            return "The trace holds no finished run."
        if self.recorder == "trtexec-times":
            return f"An inference takes {pace} with its copies ({counted(self.runs, 'run')})."
        warm_up = f" after {counted(self.warm_up_runs, 'warm-up run')}" * bool(self.warm_up_runs)
        return (
            f"A traced run takes {pace} ({counted(self.steady_count, 'run')}{warm_up}); "
            f"nodes explain {1 - self.unexplained_share:.0%} of it."
        )

    @property
    def context(self) -> str:
        return (
            f"{self.source} · {self.recorder} · {counted(self.events, 'event')} · {self.evidence}"
        )

    def by(self, grouping: str) -> Table:
        """Self time after warm-up by `operator`, `node`, `provider`, `shape` or `module`."""
        if grouping not in tables.GROUPINGS:
            remedy = choices(grouping, tables.GROUPINGS)
            raise WorkbenchError(f"There is no grouping '{grouping}'.", remedy)
        return Table(f"By {grouping}", tables.GROUPINGS[grouping](self))

    def rows(self) -> list[Row]:
        return self.by("operator").rows

    def more_tables(self) -> dict[str, list[Row]]:
        return tables.further_tables(self)

    def shown_tables(self) -> list[Table]:
        main, *further = super().shown_tables()
        return [main, *(Table(each.title, each.rows, _ROWS_AT_A_GLANCE) for each in further)]
