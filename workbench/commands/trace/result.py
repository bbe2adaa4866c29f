"""The answer of `read_trace`."""

from collections.abc import Iterator
from statistics import fmean

from workbench.errors import WorkbenchError, choices
from workbench.results.base import Result
from workbench.results.records import Evidence
from workbench.results.tables import Table
from workbench.results.text import Row, Value, counted, duration, plain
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

_ROWS_AT_A_GLANCE = 10
_RECORDERS = {
    "ort": "ONNX Runtime's profiler",
    "trtexec-profile": "trtexec's layer profile",
    "trtexec-times": "trtexec's times",
    "nsys": "Nsight Systems",
}
SPREAD_COLUMNS = ("5th percentile (µs)", "median (µs)", "95th percentile (µs)")
# The columns that name a row.
GROUPINGS = {
    "operator": ("operator", "provider"),
    "node": ("node", "operator", "provider"),
    "provider": ("provider",),
    "shape": (),
    "module": ("module",),
}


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
    device_use: DeviceUse | None = None  # from Nsight Systems
    event_table: EventTable | None = None  # for the viewer; of a long recording, some runs

    def viewer_html(self) -> str:
        """The trace viewer, as a piece of HTML that needs no kernel and no network."""
        from workbench.commands.trace.viewer.page import viewer_html

        return viewer_html(self)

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
    def self_time_column(self) -> str:
        """The name of the column that holds the self time, in the tables of `by`."""
        return self._time_column("self")

    def _time_column(self, kind: str) -> str:
        if self.runs:
            return f"{kind} time per run (µs)"
        return f"total {kind} time (µs)"

    @property
    def typical_us(self) -> float:
        """A mean, as in the tables, so that they add up to it."""
        if not self.run_times:
            return sum(node.self_us for node in self.nodes) / self.steady_count
        return fmean([run.duration_us for run in self.steady_runs])

    @property
    def unexplained_share(self) -> float:
        runs = self.steady_runs
        total = sum([run.duration_us for run in runs])
        return sum([run.gaps_us + run.outside_us for run in runs]) / total if total else 0

    @property
    def headline(self) -> str:
        pace = duration(self.typical_us / 1000)
        if self.recorder == "nsys":
            return self._on_the_gpu()
        if self.recorder == "trtexec-profile":
            layers = counted(len(self.nodes), "layer")
            return f"{layers} take {pace} together, as a mean of {counted(self.runs, 'run')}."
        if not self.runs:
            return "The trace holds no finished run."
        if self.recorder == "trtexec-times":
            runs = counted(self.runs, "run")
            return f"An inference takes {pace} on average, including its copies ({runs})."
        warm_up = f" after {counted(self.warm_up_runs, 'warm-up run')}" if self.warm_up_runs else ""
        return (
            f"A traced run takes {pace} on average "
            f"({counted(self.steady_count, 'run')}{warm_up}). "
            f"{1 - self.unexplained_share:.0%} of that time is spent in nodes."
        )

    def _on_the_gpu(self) -> str:
        totals, use = self.totals, self.device_use
        count = totals.memcpy_events
        work = f"{counted(totals.node_events, 'kernel')} and {count:,} "
        work += "copy" if count == 1 else "copies"
        gpus = f" on {counted(use.gpus, 'GPU')}" if use else ""
        text = f"In {duration(self.overview.end_us / 1000)}, {work} ran{gpus}. "

        def times(kernels_us: float, copies_us: float) -> str:
            copies = f" and copies for {duration(copies_us / 1000)}" if count else ""
            return f"ran for {duration(kernels_us / 1000)}{copies}."

        sums = times(totals.node_self_us, totals.memcpy_us)
        if use is None:
            return f"{text}Added up over all GPUs and streams, kernels {sums}"
        text += f"Kernels {times(use.kernels_us, use.copies_us)}"
        if sums != times(use.kernels_us, use.copies_us):
            text += " Streams work at the same time, so the tables add up to more."
        return text

    @property
    def context(self) -> str:
        recorder = _RECORDERS.get(self.recorder, self.recorder)
        return f"{self.source} · {recorder} · {counted(self.events, 'event')} · {self.evidence}"

    def by(self, grouping: str) -> Table:
        """Self time after warm-up by `operator`, `node`, `provider`, `shape` or `module`."""
        if grouping not in GROUPINGS:
            raise WorkbenchError(
                f"There is no grouping '{grouping}'.", choices(grouping, GROUPINGS)
            )
        total = sum(node.self_us for node in self.nodes) or 1
        rows = []
        for names, self_us, more in self._groups(grouping):
            row = names | {self.self_time_column: self_us / self.steady_count}
            rows.append(row | {"% of node time": 100 * self_us / total} | more)
        return Table(f"By {grouping}", _plain(rows))

    def find(self, text: str) -> Table:
        """The rows of `by("node")` for the nodes that have every word of `text` in their name,
        operator, provider, input shapes, module or origin. Case is ignored."""
        words, rows = text.lower().split(), []
        for node, row in zip(self.nodes, self.by("node").rows, strict=True):
            about = (node.name, node.operator, node.provider, node.inputs, "/".join(node.module))
            known = plain(" ".join([*about, *node.made_from])).lower()
            if all(word in known for word in words):
                rows.append(row)
        return Table(f"Nodes that match '{plain(text)}'", rows)

    def _groups(self, grouping: str) -> Iterator[tuple[Row, float, Row]]:
        """Costliest first: the columns that name it, its self time, and further columns."""
        has_kernels = any(node.device_us for node in self.nodes)

        def on_device(nodes: list[NodeTime]) -> Row:
            each_run = sum(node.device_us or 0 for node in nodes) / self.steady_count
            return {self._time_column("device"): each_run} if has_kernels else {}

        if grouping == "shape":
            for each in self.shapes:
                yield {"operator": each.operator, "inputs": each.inputs}, each.self_us, {}
        elif grouping == "node":
            has_origins = any(node.made_from not in ((), (node.name,)) for node in self.nodes)
            spread = SPREAD_COLUMNS if len(self.steady_runs) > 1 else ()
            for node in self.nodes:
                more: Row = dict(zip(spread, node.spread_us, strict=False))
                more |= on_device([node])
                more |= {"made from": ", ".join(node.made_from)} if has_origins else {}
                yield _naming(node, grouping), node.self_us, more
        else:
            groups: dict[tuple[Value, ...], list[NodeTime]] = {}
            for node in self.nodes:
                groups.setdefault(tuple(_naming(node, grouping).values()), []).append(node)
            for own in sorted(groups.values(), key=lambda own: -sum(n.self_us for n in own)):
                names = _naming(own[0], grouping) | {"nodes": len(own)}
                yield names, sum(n.self_us for n in own), on_device(own)

    def rows(self) -> list[Row]:
        return self.by("operator").rows

    def more_tables(self) -> dict[str, list[Row]]:
        tables = {f"By {name}": self.by(name).rows for name in GROUPINGS if name != "operator"}
        for title in ("By provider", "By module"):
            tables[title] = tables[title] if len(tables[title]) > 1 else []
        tables["Slowest runs"] = [
            {
                "run": each.run + 1,
                "µs": each.duration_us,
                "above the median (µs)": each.excess_us,
                "new shapes": each.new_shapes,
                "extra time is mostly in": "; ".join(
                    f"{name} +{duration(us / 1000)}" for name, us in each.causes.items()
                ),
            }
            for each in self.slow_runs
        ]
        tables["Peak memory"] = [
            {
                "provider": each.provider,
                "peak bytes": each.peak_bytes,
                "node that raised the peak": node,
                "bytes": rise,
            }
            for each in self.memory
            for node, rise in each.peak_nodes.items()
        ]
        titles = {"copy": "Copies", "kernel": "Kernels", "wait": "Waits", "call": "Driver calls"}
        for kind, title in titles.items():
            tables[title] = [_activity(each) for each in self.activities if each.kind == kind]
        return {title: _plain(rows) for title, rows in tables.items()}

    def shown_tables(self) -> list[Table]:
        main, *further = super().shown_tables()
        return [main, *(each.head(_ROWS_AT_A_GLANCE) for each in further)]


def _plain(rows: list[Row]) -> list[Row]:
    """Names come from a file, and rows also become data frames, which print what they get."""
    return [{k: plain(v) if isinstance(v, str) else v for k, v in row.items()} for row in rows]


def _naming(node: NodeTime, grouping: str) -> Row:
    names = {"node": node.name, "operator": node.operator, "provider": node.provider}
    names["module"] = "/" + "/".join(node.module)
    return {column: names[column] for column in GROUPINGS[grouping]}


def _activity(each: Activity) -> Row:
    row: Row = {each.kind: each.name, "events": each.events, "total time (µs)": each.total_us}
    if each.kind == "copy":
        row.update({"host memory": each.memory, "bytes": each.total_bytes})
    return row
