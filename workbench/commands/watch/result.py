"""The answer of `watch`."""

from pathlib import Path
from typing import ClassVar, Self

from msgspec.structs import replace

from workbench.privacy import FILE_KEYS
from workbench.results.base import Result
from workbench.results.gates import GateOutcome
from workbench.results.records import Evidence, Interval, Measurement, Record, named_options
from workbench.results.tables import Table
from workbench.results.text import Row, counted, dimensions, duration

RESULT_FILE = "watch.json"
_MATTERS, _MOST_MODELS = 0.1, 3
_LEAST_DRIFT = 0.15  # One run of a program says no more of the next than this.


class CallShape(Record, frozen=True, kw_only=True):
    inputs: dict[str, tuple[int, ...]]
    runs: int
    share: float  # of its session's calls
    input_bytes: int  # of one call
    run_ms: float  # of all of them
    median_ms: float
    first_ms: float


class InputHabit(Record, frozen=True, kw_only=True):
    """What the calls that were looked at show of one input."""

    name: str
    total_bytes: int  # over all calls
    looked_at: int  # calls that could be compared with the one before
    unchanged: float  # a share of those
    fed_back: float
    source: str | None  # the output that it came from
    source_session: str | None  # if that is another's
    padding: float | None  # a share of its positions


class OperatorTime(Record, frozen=True):
    operator: str
    provider: str
    share: float  # of the session's node time


class WatchedSession(Record, frozen=True, kw_only=True):
    """One model in one configuration, over all processes."""

    name: str
    model: str  # empty if it came from memory, and no copy was saved
    digest: str  # of its content; empty if there is no such file, or it changed
    python: str
    made_at: tuple[str, ...]  # the line that made it, and the program's own line above that
    instances: int
    recreated: int  # how many of them only replaced an earlier one
    processes: int
    providers_asked: tuple[str, ...]
    providers_got: tuple[str, ...]
    nodes: dict[str, int] | None  # by provider, where ONNX Runtime says
    evidence: Evidence
    options: dict[str, str]  # PROVIDER.KEY
    session_options: dict[str, str | int | bool]
    fixed_dims: dict[str, int]
    custom_ops: tuple[str, ...]
    has_own_weights: bool  # given in memory
    threads: int
    create_ms: float  # of all instances
    first_create_ms: float
    runs: int
    failed_runs: int
    run_ms: float  # of all calls, added up
    median_ms: float | None
    spread: Interval | None  # how a stretch of calls compares with the whole, from low to high
    calls_by: dict[str, int]  # method
    callers: int  # the most calls at one time
    input_bytes: int
    output_bytes: int  # without those of bound calls
    batch_is_open: bool
    median_pause_ms: float | None
    shapes: tuple[CallShape, ...]  # in the order in which they first came
    inputs: str | None  # a folder that `--inputs` takes
    habits: tuple[InputHabit, ...] = ()
    operators: tuple[OperatorTime, ...] = ()
    trace: str | None = None
    denoted_dims: dict[str, int] = {}  # overrides by denotation
    disabled_optimizers: tuple[str, ...] = ()
    other_calls: tuple[str, ...] = ()  # further methods of SessionOptions that were called
    first_listed: str | None = None  # by `get_providers`, even if it runs no node

    @property
    def provider(self) -> str:
        return self.providers_got[0]

    @property
    def total_ms(self) -> float:
        return self.create_ms + self.run_ms


class BusySpan(Record, frozen=True, array_like=True):
    """Of the timeline. Neighbours that are too close to tell apart are one."""

    session: int  # its place in `sessions`, or -1
    kind: str  # import, create or run
    start_ms: float
    ms: float
    count: int


class ThreadUse(Record, frozen=True, kw_only=True):
    cores: float
    most_threads: int  # of the sessions that ran at one time
    most_sessions: int
    crowded_ms: float  # with at least half as many again as there are cores
    spin_cpu_ms: float  # between calls, while the program was waiting; estimated from a sample
    waits: int  # in that sample


class Watch(Result, frozen=True, kw_only=True, tag="watch"):
    _file_keys: ClassVar[tuple[str, ...]] = (*FILE_KEYS, "model", "inputs", "python", "trace")

    program: str
    path: str  # the recording's folder
    exit_status: int | None  # negative for a signal; None if it was still running
    wall_ms: float
    inside_ms: float  # in which a session was being made or run
    calls_ms: float  # in which a call was running
    cpu_ms: float | None
    processes: int
    sessions: tuple[WatchedSession, ...]  # in the order of their first use
    stretches: tuple[BusySpan, ...]
    threads: ThreadUse
    log: str = ""  # ONNX Runtime's warnings and errors
    passed: bool | None = None  # whether `require` was shown to be met; None without it
    gate: GateOutcome | None = None

    @property
    def main_sessions(self) -> list[WatchedSession]:
        """Those that take enough of the time to be worth a closer look, the largest first."""
        whole = sum(each.total_ms for each in self.sessions)
        ran = (each for each in self.sessions if each.runs and each.total_ms >= _MATTERS * whole)
        return sorted(ran, key=lambda each: -each.total_ms)[:_MOST_MODELS]

    def share_of(self, session: WatchedSession) -> float:
        """Of the wall time. Calls that overlap share it in proportion."""
        whole = sum(each.total_ms for each in self.sessions) or 1
        return session.total_ms / whole * self.inside_ms / self.wall_ms

    @property
    def headline(self) -> str:
        ran = f"{self.program} ran for {duration(self.wall_ms)}"
        if self.exit_status is None:
            ran = f"{self.program} was recorded for {duration(self.wall_ms)}"
        if not self.sessions:
            return f"{ran}, and no ONNX Runtime session was seen."
        calls = counted(sum(each.runs for each in self.sessions), "call")
        models = counted(len({each.model or each.name for each in self.sessions}), "model")
        where = dict.fromkeys(
            each.provider + (" (emulated)" if each.evidence == "emulated" else "")
            for each in self.sessions
        )
        text = (
            f"{ran}, {self.inside_ms / self.wall_ms:.0%} of it inside ONNX Runtime: "
            f"{calls} to {models} on {' and '.join(where)}."
        )
        if len(self.sessions) > 1:
            top = max(self.sessions, key=lambda each: each.total_ms)
            text += f" {top.name} takes the most time, {self.share_of(top):.0%}."
        return text

    def rows(self) -> list[Row]:
        rows: list[Row] = [
            {
                "model": each.name,
                "asked for": ", ".join(each.providers_asked) or None,
                "ran on": ", ".join(each.providers_got),
                "sessions": each.instances,
                "session creation (ms)": each.create_ms,
                "calls": each.runs,
                "time in calls (ms)": each.run_ms,
                "median (ms)": each.median_ms,
                "shapes": len(each.shapes),
                "% of the time": 100 * self.share_of(each),
            }
            for each in self.sessions
        ]
        outside: Row = {"model": "outside ONNX Runtime"}
        outside["% of the time"] = 100 * (1 - self.inside_ms / self.wall_ms)
        return [*rows, dict.fromkeys(rows[0] if rows else ()) | outside]

    def more_tables(self) -> dict[str, list[Row]]:
        made: list[Row] = [
            {
                "model": each.name,
                "created at": " from ".join(Path(line).name for line in each.made_at),
                "threads": each.threads,
                "options": ", ".join(f"{k}={v}" for k, v in self._options(each).items()) or None,
            }
            for each in self.sessions
        ]
        shapes: list[Row] = [
            {
                "model": each.name,
                "inputs": ", ".join(f"{k} {dimensions(v)}" for k, v in [*shape.inputs.items()][:3]),
                "calls": shape.runs,
                "% of its calls": 100 * shape.share,
                "median (ms)": shape.median_ms,
                "total time (ms)": shape.run_ms,
            }
            for each, shape in sorted(
                ((each, shape) for each in self.sessions for shape in each.shapes),
                key=lambda pair: -pair[1].run_ms,
            )
        ]
        operators: list[Row] = [
            {
                "model": each.name,
                "operator": one.operator,
                "provider": one.provider,
                "% of its node time": 100 * one.share,
            }
            for each in self.sessions
            for one in each.operators
        ]
        return {"Sessions": made, "Shapes": shapes, "Operators": operators}

    def shown_tables(self) -> list[Table]:
        return [each.head(8) if each.title == "Shapes" else each for each in super().shown_tables()]

    @staticmethod
    def _options(session: WatchedSession) -> dict[str, str]:
        has_overrides = bool(session.fixed_dims or session.denoted_dims)
        named = named_options("", {}, session.session_options, has_overrides)
        if session.disabled_optimizers:
            named["disabled_optimizers"] = " ".join(session.disabled_optimizers)
        return named | session.options

    def measurements(self) -> list[Measurement]:
        def timed(
            subject: str, metric: str, ms: float, of: WatchedSession, **own: object
        ) -> Measurement:
            low, high = of.spread or (1, 1)
            spread = ms * min(low, 1 - _LEAST_DRIFT), ms * max(high, 1 + _LEAST_DRIFT)
            return self._measured(subject, metric, ms, spread=spread, evidence=of.evidence, **own)

        found = [self._measured("program", "sessions", sum(s.instances for s in self.sessions))]
        if self.exit_status:
            found = [replace(found[0], status=f"ended with status {self.exit_status}")]
        for busiest in self.main_sessions[:1]:
            times = {"wall_ms": self.wall_ms, "inside_ms": self.inside_ms, "cpu_ms": self.cpu_ms}
            found += [timed("program", key, ms, busiest) for key, ms in times.items() if ms]
        for each in self.sessions:
            own = {"provider": each.provider, "options": self._options(each)}
            counts = {
                "calls": each.runs,
                "shapes": len(each.shapes),
                "input_bytes": each.input_bytes,
            }
            found += [self._measured(each.name, key, count) for key, count in counts.items()]
            if each.runs:
                mean_ms = each.run_ms / each.runs
                found.append(
                    timed(each.name, "call_ms", mean_ms, each, nodes=each.nodes or {}, **own)
                )
        return found

    def placed_in(self, folder: Path) -> Self:
        """A recording names its own files from its folder, so that it can be moved."""

        def whole(path: str | None) -> str | None:
            return path and str(folder / path)

        sessions = tuple(
            replace(s, model=whole(s.model), inputs=whole(s.inputs), trace=whole(s.trace))
            for s in self.sessions
        )
        return replace(self, path=str(folder), sessions=sessions) if self.path == "." else self
