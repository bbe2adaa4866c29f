"""The answer of `read_trace`."""

import re
from collections.abc import Iterator
from statistics import fmean
from typing import NamedTuple

from workbench.commands.trace.costing import duration_us
from workbench.eps import describe_provider
from workbench.errors import WorkbenchError, choices
from workbench.results.base import Result
from workbench.results.records import Evidence
from workbench.results.tables import Table
from workbench.results.text import Row, Value, counted, plain
from workbench.traces.records import (
    Activity,
    DeviceUse,
    EventTable,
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

_ROWS_AT_A_GLANCE = 10  # of each further table on the screen. CSV has them all.
_LISTED_SHAPE = re.compile(r"[\[(]?(\d+(?:,\s*\d+)+)[\])]?")
_RECORDERS = {
    "ort": "ONNX Runtime's profiler",
    "trtexec-profile": "trtexec's layer profile",
    "trtexec-times": "trtexec's times",
    "nsys": "Nsight Systems",
}
SPREAD_COLUMNS = ("5th percentile (µs)", "median (µs)", "95th percentile (µs)")
LIMIT_COLUMNS = ("least (µs)", "could be won (µs)")
# The columns that name a row.
GROUPINGS = {
    "operator": ("operator", "provider"),
    "node": ("node", "operator", "provider"),
    "provider": ("provider",),
    "shape": (),
    "module": ("module",),
}
_ACTIVITY_TABLES = {"copy": "Copies", "kernel": "Kernels", "wait": "Waits", "call": "Driver calls"}
# The findings that the viewer shows, since its picture would mislead without them.
CAUTIONS = {
    "emulated",
    "event-cap-reached",
    "events-unreadable",
    "host-side-times",
    "model-not-matched",
    "only-first-run",
    "trace-cut-off",
}


class _Group(NamedTuple):
    """A row of `Trace.by`: the columns before those of its self time, and the columns after."""

    names: Row
    self_us: float
    details: Row


class Trace(Result, frozen=True, kw_only=True, tag="trace"):
    """Where the time of a recording went."""

    source: str
    recorder: str  # ort, trtexec-profile, trtexec-times or nsys
    evidence: Evidence = "recorded"
    events: int
    runs: int
    warm_up_runs: int
    totals: Totals
    loading_us: dict[str, Microseconds]
    run_times: tuple[RunTime, ...]  # none where the file has only sums
    nodes: tuple[NodeTime, ...]  # by `spare_us`, the largest first
    shapes: tuple[ShapeTime, ...]
    slow_runs: tuple[SlowRun, ...]
    activities: tuple[Activity, ...]
    memory: tuple[Memory, ...]
    pool: Pool | None
    overview: Timeline
    typical_timeline: Timeline | None
    first_timeline: Timeline | None
    device_use: DeviceUse | None = None  # from Nsight Systems
    event_table: EventTable | None = None  # for the viewer; of a long recording, some runs

    def viewer_html(self) -> str:
        """Return the trace viewer, as a piece of HTML that needs no kernel and no network."""
        return viewer_of(self)

    @property
    def steady_runs(self) -> tuple[RunTime, ...]:
        """The runs after warm-up."""
        return self.run_times[self.warm_up_runs :]

    @property
    def steady_count(self) -> int:
        """What sums are divided by, to be per run."""
        return max(self.runs - self.warm_up_runs, 1)

    @property
    def has_least_times(self) -> bool:
        """Whether its nodes were held against the machine's limit."""
        return any(node.least_us is not None for node in self.nodes)

    @property
    def per(self) -> str:
        """What the tables' times are for."""
        return "per run" if self.runs else "in all"

    @property
    def self_time_column(self) -> str:
        """The name of the column that holds the self time, in the tables of `by`."""
        return self._time_column("self")

    def _time_column(self, kind: str) -> str:
        if self.runs:
            return f"{kind} time per run (µs)"
        return f"total {kind} time (µs)"

    @property
    def typical_us(self) -> float:
        """The time of a run after warm-up. It is a mean, so that the tables add up to it."""
        if not self.run_times:
            return sum(node.self_us for node in self.nodes) / self.steady_count
        return fmean([run.duration_us for run in self.steady_runs])

    @property
    def unexplained_share(self) -> float:
        """The share of the runs after warm-up in which no node ran."""
        total = sum(run.duration_us for run in self.steady_runs)
        if not total:
            return 0
        return sum(run.unexplained_us for run in self.steady_runs) / total

    @property
    def headline(self) -> str:
        if self.recorder == "nsys":
            return self._on_the_gpu()
        pace = duration_us(self.typical_us)
        if self.recorder == "trtexec-profile":
            layers = counted(len(self.nodes), "layer")
            return f"{layers} take {pace} together, as a mean of {counted(self.runs, 'run')}."
        if not self.runs:
            return "The trace holds no finished run."
        if self.recorder == "trtexec-times":
            runs = counted(self.runs, "run")
            return f"An inference takes {pace} on average, including its copies ({runs})."
        runs = counted(self.steady_count, "run")
        if self.warm_up_runs:
            runs += f" after {counted(self.warm_up_runs, 'warm-up run')}"
        total_us = sum(run.duration_us for run in self.steady_runs) or 1
        in_nodes = sum(run.nodes_us for run in self.steady_runs) / total_us
        in_copies = sum(run.memcpy_us for run in self.steady_runs) / total_us
        text = f"A traced run takes {pace} on average ({runs}). "
        text += f"{in_nodes:.0%} of that time is spent in nodes"
        if in_copies:
            text += f", and {in_copies:.0%} more in Memcpy nodes"
        return f"{text}."

    def _on_the_gpu(self) -> str:
        use = self.device_use
        copies = self.totals.memcpy_events
        noun = "copy" if copies == 1 else "copies"
        work = f"{counted(self.totals.node_events, 'kernel')} and {copies:,} {noun}"
        text = f"In {duration_us(self.overview.end_us)}, {work} ran"

        def ran_for(kernels_us: float, copies_us: float) -> str:
            if copies:
                return f"ran for {duration_us(kernels_us)} and copies for {duration_us(copies_us)}"
            return f"ran for {duration_us(kernels_us)}"

        added_up = ran_for(self.totals.node_self_us, self.totals.memcpy_us)
        if use is None:
            return f"{text}. Added up over all GPUs and streams, kernels {added_up}."
        elapsed = ran_for(use.kernels_us, use.copies_us)
        text += f" on {counted(use.gpus, 'GPU')}. Kernels {elapsed}."
        if elapsed != added_up:
            text += " Streams work at the same time, so the tables add up to more."
        return text

    @property
    def context(self) -> str:
        recorder = _RECORDERS.get(self.recorder, self.recorder)
        return f"{self.source} · {recorder} · {counted(self.events, 'event')} · {self.evidence}"

    def by(self, grouping: str) -> Table:
        """Sum self time after warm-up by `operator`, `node`, `provider`, `shape` or `module`."""
        if grouping not in GROUPINGS:
            raise WorkbenchError(
                f"There is no grouping '{grouping}'.", choices(grouping, GROUPINGS)
            )
        if grouping == "shape":
            groups = self._shape_groups()
        elif grouping == "node":
            groups = self._single_nodes()
        else:
            groups = self._node_groups(grouping)
        total = sum(node.self_us for node in self.nodes) or 1
        rows = []
        for group in groups:
            times: Row = {
                self.self_time_column: group.self_us / self.steady_count,
                "% of node time": 100 * group.self_us / total,
            }
            rows.append(_printable(group.names | times | group.details))
        return Table(f"By {grouping}", rows)

    def find(self, text: str) -> Table:
        """Return the rows of `by("node")` for the nodes that have every word of `text`.

        A word may be in a node's name, operator, provider, input shapes, module or origin. Case is
        ignored, and a shape may be written as 2x128 or [2, 128].
        """
        words = _as_searched(text).split()
        rows = []
        for node, row in zip(self.nodes, self.by("node").rows, strict=True):
            about = (node.name, node.operator, node.provider, node.inputs, "/".join(node.module))
            ort_name = describe_provider(node.provider).ort_name if node.provider else ""
            searched = _as_searched(plain(" ".join([*about, ort_name, *node.made_from])))
            if all(word in searched for word in words):
                rows.append(row)
        return Table(f"Nodes that match '{plain(text)}'", rows)

    def _shape_groups(self) -> Iterator[_Group]:
        for shape in self.shapes:
            yield _Group({"operator": shape.operator, "inputs": shape.inputs}, shape.self_us, {})

    def _single_nodes(self) -> Iterator[_Group]:
        has_limit = self.has_least_times
        has_spread = len(self.steady_runs) > 1
        has_kernels = any(node.device_us for node in self.nodes)
        has_origins = any(node.made_from not in ((), (node.name,)) for node in self.nodes)
        for node in self.nodes:
            details = self._limit_columns([node]) if has_limit else {}
            if has_spread:
                details.update(zip(SPREAD_COLUMNS, node.spread_us, strict=False))
            if has_kernels:
                details |= self._device_column([node])
            if has_origins:
                details["made from"] = ", ".join(node.made_from)
            yield _Group(_naming(node, "node"), node.self_us, details)

    def _node_groups(self, grouping: str) -> Iterator[_Group]:
        """Yield the nodes summed by operator, provider or module, in the order of `nodes`."""
        has_limit = self.has_least_times
        has_kernels = any(node.device_us for node in self.nodes)
        by_name: dict[tuple[Value, ...], list[NodeTime]] = {}
        for node in self.nodes:
            by_name.setdefault(tuple(_naming(node, grouping).values()), []).append(node)
        for nodes in sorted(by_name.values(), key=_spare_time, reverse=True):
            names = _naming(nodes[0], grouping) | {"nodes": len(nodes)}
            details = self._limit_columns(nodes) if has_limit else {}
            if has_kernels:
                details |= self._device_column(nodes)
            yield _Group(names, _self_time(nodes), details)

    def _limit_columns(self, nodes: list[NodeTime]) -> Row:
        """Return what these nodes need, and the rest of their time. Both are empty if unknown."""
        if all(node.least_us is None for node in nodes):
            return dict.fromkeys(LIMIT_COLUMNS)
        least = sum(node.least_us or 0 for node in nodes) / self.steady_count
        spare = _spare_time(nodes) / self.steady_count
        return dict(zip(LIMIT_COLUMNS, (least, spare), strict=True))

    def _device_column(self, nodes: list[NodeTime]) -> Row:
        total = sum(node.device_us or 0 for node in nodes)
        return {self._time_column("device"): total / self.steady_count}

    def rows(self) -> list[Row]:
        return self.by("operator").rows

    def more_tables(self) -> dict[str, list[Row]]:
        tables = {f"By {name}": self.by(name).rows for name in GROUPINGS if name != "operator"}
        for title in ("By provider", "By module"):
            if len(tables[title]) == 1:
                tables[title] = []  # It would only repeat the total.
        tables["Slowest runs"] = [_slow_run_row(run) for run in self.slow_runs]
        tables["Peak memory"] = list(_peak_rows(self.memory))
        for kind, title in _ACTIVITY_TABLES.items():
            of_kind = [activity for activity in self.activities if activity.kind == kind]
            tables[title] = [_activity_row(activity) for activity in of_kind]
        return tables

    def shown_tables(self) -> list[Table]:
        main, *further = super().shown_tables()
        return [main, *(table.head(_ROWS_AT_A_GLANCE) for table in further)]


def viewer_of(trace: Trace, events: EventTable | None = None) -> str:
    """Return the viewer of a trace as a piece of HTML. `events` replaces the trace's own."""
    from workbench.commands.trace.viewer import older, page  # Only this needs numpy and jinja2.

    if events is None:
        events = trace.event_table
    if events is None:
        of_runs = (trace.first_timeline, trace.typical_timeline)
        events = older.from_timelines(trace.overview, of_runs, trace.run_times, trace.nodes)
    content = page.Content(
        headline=trace.headline,
        context=trace.context,
        cautions=[finding.message for finding in trace.findings if finding.id in CAUTIONS],
        recorder=trace.recorder,
        per=trace.per,
        steady_count=trace.steady_count,
        warm_up=trace.warm_up_runs,
        typical_run=trace.typical_timeline.run if trace.typical_timeline else None,
        slow_runs=trace.slow_runs,
        runs=page.pack_runs(trace.run_times, events.origin_us),
        nodes=trace.nodes,
        shapes=trace.shapes,
        events=events,
        end_us=trace.overview.end_us,
        busy=[(lane.name, lane.busy) for lane in trace.overview.lanes if lane.busy],
    )
    return page.embedded(content, fallback=trace.by("node").head(_ROWS_AT_A_GLANCE))


def _as_searched(text: str) -> str:
    """Spell shapes and event names in one way. `asSearched` in the viewer does the same."""
    text = text.lower().replace("×", "x").replace("_kernel_time", "")
    return _LISTED_SHAPE.sub(lambda shape: re.sub(r",\s*", "x", shape[1]), text)


def _printable(row: Row) -> Row:
    """Remove control characters. Names come from a file, and a data frame prints what it gets."""
    return {key: plain(value) if isinstance(value, str) else value for key, value in row.items()}


def _self_time(nodes: list[NodeTime]) -> float:
    return sum(node.self_us for node in nodes)


def _spare_time(nodes: list[NodeTime]) -> float:
    return sum(node.spare_us for node in nodes)


def _naming(node: NodeTime, grouping: str) -> Row:
    """Return the columns that name a node's row in this grouping."""
    names = {
        "node": node.name,
        "operator": node.operator,
        "provider": node.provider,
        "module": "/" + "/".join(node.module),
    }
    return {column: names[column] for column in GROUPINGS[grouping]}


def _slow_run_row(run: SlowRun) -> Row:
    causes = [f"{name} +{duration_us(time)}" for name, time in run.causes.items()]
    row: Row = {
        "run": run.run + 1,
        "µs": run.duration_us,
        "above the median (µs)": run.excess_us,
        "new shapes": run.new_shapes,
        "extra time is mostly in": "; ".join(causes),
    }
    return _printable(row)


def _peak_rows(allocators: tuple[Memory, ...]) -> Iterator[Row]:
    for allocator in allocators:
        for node, rise in allocator.peak_nodes.items():
            row: Row = {
                "provider": allocator.provider,
                "peak bytes": allocator.peak_bytes,
                "node that raised the peak": node,
                "bytes": rise,
            }
            yield _printable(row)


def _activity_row(activity: Activity) -> Row:
    row: Row = {
        activity.kind: activity.name,
        "events": activity.events,
        "total time (µs)": activity.total_us,
    }
    if activity.kind == "copy":
        row["host memory"] = activity.memory
        row["bytes"] = activity.total_bytes
    return _printable(row)
