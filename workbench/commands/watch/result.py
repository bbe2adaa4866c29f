"""The answer of `watch`."""

from pathlib import Path
from typing import ClassVar, Self

from msgspec.structs import replace

from workbench.privacy import FILE_KEYS
from workbench.results.base import Result
from workbench.results.gates import GateOutcome
from workbench.results.records import Evidence, Interval, Measurement, Record, named_options
from workbench.results.tables import Table
from workbench.results.text import Row, counted, dimensions, duration, number, size

RESULT_FILE = "watch.json"
# A closer look at a session takes time, so only a few get one, and none with a small share.
_LEAST_MAIN_SHARE = 0.1
_MOST_MAIN_SESSIONS = 3
# These keep the table of shapes short and narrow.
_MOST_SHAPES_SHOWN = 8
_SHAPES_TABLE = "Shapes"
_MOST_INPUTS_NAMED = 3
_LEAST_DRIFT = 0.15  # One run of a program says no more of the next than this.


class CallShape(Record, frozen=True, kw_only=True):
    """The calls of a session whose inputs had the same shapes."""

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
    padding_beyond_longest: float = 0  # that part of the share which no row of its batch needed


class OperatorTime(Record, frozen=True):
    """One operator's part in the profiled calls of a session."""

    operator: str
    provider: str
    share: float  # of the session's node time


class Generation(Record, frozen=True, kw_only=True):
    """The calls of a language model: those that read a prompt, and those that add a token."""

    takes_cache: bool
    prompts: int
    prompt_tokens: int
    prompt_ms: float
    steps: int
    new_tokens: int  # one for each row of each step
    steps_ms: float
    repeating_steps: int  # those that were given all earlier tokens again
    repeated_tokens: int
    repeating_ms: float

    @property
    def prompt_tokens_per_second(self) -> float | None:
        """How fast it read prompts, if it read any."""
        return 1000 * self.prompt_tokens / self.prompt_ms if self.prompt_ms else None

    @property
    def tokens_per_second(self) -> float:
        """How fast it wrote, by the time inside ONNX Runtime."""
        return 1000 * self.new_tokens / self.steps_ms


class ProcessMemory(Record, frozen=True, kw_only=True):
    """The host memory of one process, from its first session on."""

    times_ms: tuple[float, ...]
    resident_bytes: tuple[int, ...]
    growth_bytes: int  # after warm-up, if it was still growing at the end. Otherwise 0.
    growth_calls: int  # the calls during that growth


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
    median_pause_ms: float | None  # between two calls, without the recorder's own work
    shapes: tuple[CallShape, ...]  # in the order in which they first came
    inputs: str | None  # a folder that `--inputs` takes
    habits: tuple[InputHabit, ...] = ()
    operators: tuple[OperatorTime, ...] = ()
    trace: str | None = None
    denoted_dims: dict[str, int] = {}  # overrides by denotation
    disabled_optimizers: tuple[str, ...] = ()
    other_calls: tuple[str, ...] = ()  # further methods of SessionOptions that were called
    first_listed: str | None = None  # by `get_providers`, even if it runs no node
    generation: Generation | None = None  # of a language model
    without_pool_ms: float = 0  # in calls after a fork, which left its threads behind
    other_pools_cpu_ms: float = 0  # of other libraries' threads, during a sample of its calls
    object_inputs: tuple[str, ...] = ()  # given as lists, or as arrays of Python objects

    @property
    def provider(self) -> str:
        """The first provider that ran its nodes."""
        return self.providers_got[0]

    @property
    def total_ms(self) -> float:
        """The time spent creating and running it."""
        return self.create_ms + self.run_ms


class BusySpan(Record, frozen=True, array_like=True):
    """A block of the timeline. Events that are too close to tell apart are one block."""

    session: int  # its place in `sessions`, or -1
    kind: str  # import, create or run
    start_ms: float
    ms: float
    count: int


class ThreadUse(Record, frozen=True, kw_only=True):
    """How the sessions' threads used the cores."""

    cores: float
    most_threads: int  # of the sessions that ran at one time
    most_sessions: int
    crowded_ms: float  # with at least half as many again as there are cores
    spin_cpu_ms: float  # between calls, while the program was waiting; estimated from a sample
    waits: int  # in that sample


class Watch(Result, frozen=True, kw_only=True, tag="watch"):
    """What ONNX Runtime did inside a program: its sessions, their calls, and their cost."""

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
    peak_bytes: int | None = None  # resident, in the process that had most
    memory: tuple[ProcessMemory, ...] = ()  # of the largest processes
    # Only where it is Python and a script, since arguments may be private.
    bare_command: tuple[str, ...] = ()

    @property
    def main_sessions(self) -> list[WatchedSession]:
        """The sessions that take enough of the time to be worth a closer look, largest first."""
        least_ms = _LEAST_MAIN_SHARE * sum(session.total_ms for session in self.sessions)
        called = [session for session in self.sessions if session.runs]
        large = [session for session in called if session.total_ms >= least_ms]
        return sorted(large, key=lambda session: -session.total_ms)[:_MOST_MAIN_SESSIONS]

    def share_of(self, session: WatchedSession) -> float:
        """Return a session's share of the wall time. Calls that overlap share it in proportion."""
        all_sessions_ms = sum(other.total_ms for other in self.sessions) or 1
        return session.total_ms / all_sessions_ms * self.inside_ms / self.wall_ms

    @property
    def headline(self) -> str:
        """How long the program ran, and how much of that was inside ONNX Runtime."""
        if self.exit_status is None:
            ran = f"{self.program} was recorded for {duration(self.wall_ms)}"
        else:
            ran = f"{self.program} ran for {duration(self.wall_ms)}"
        if not self.sessions:
            return f"{ran}, and no ONNX Runtime session was seen."
        calls = counted(sum(session.runs for session in self.sessions), "call")
        models = counted(len({session.model or session.name for session in self.sessions}), "model")
        providers = dict.fromkeys(_provider_words(session) for session in self.sessions)
        text = (
            f"{ran}, {self.inside_ms / self.wall_ms:.0%} of it inside ONNX Runtime: "
            f"{calls} to {models} on {' and '.join(providers)}."
        )
        if len(self.sessions) > 1:
            largest = max(self.sessions, key=lambda session: session.total_ms)
            text += f" {largest.name} takes the most time, {self.share_of(largest):.0%}."
        for session in self.main_sessions:
            if session.generation:
                text += f" {session.name} {_pace_of_writing(session.generation)}."
        if self.peak_bytes:
            text += f" Memory peaked at {size(self.peak_bytes)}."
        return text

    def rows(self) -> list[Row]:
        """Return a row for each session, and one for the time outside ONNX Runtime."""
        rows = [self._row_of(session) for session in self.sessions]
        outside: Row = {}
        if rows:
            outside = dict.fromkeys(rows[0])  # the same columns, empty
        outside["model"] = "outside ONNX Runtime"
        outside["% of the time"] = 100 * (1 - self.inside_ms / self.wall_ms)
        return [*rows, outside]

    def _row_of(self, session: WatchedSession) -> Row:
        return {
            "model": session.name,
            "asked for": ", ".join(session.providers_asked) or None,
            "ran on": ", ".join(session.providers_got),
            "sessions": session.instances,
            "session creation (ms)": session.create_ms,
            "calls": session.runs,
            "time in calls (ms)": session.run_ms,
            "median (ms)": session.median_ms,
            "shapes": len(session.shapes),
            "% of the time": 100 * self.share_of(session),
        }

    def more_tables(self) -> dict[str, list[Row]]:
        """Return how each session was made, its shapes, and its operators if it was profiled."""
        shapes = []
        generation_rows = []
        operator_rows = []
        for session in self.sessions:
            if session.generation:  # Each of its calls has a shape of its own.
                generation_rows.append(_generation_row(session.name, session.generation))
            else:
                shapes += [(session, shape) for shape in session.shapes]
            operator_rows += [_operator_row(session, time) for time in session.operators]
        shapes.sort(key=lambda pair: -pair[1].run_ms)
        return {
            "Sessions": [_creation_row(session) for session in self.sessions],
            "Text generation": generation_rows,
            _SHAPES_TABLE: [_shape_row(session, shape) for session, shape in shapes],
            "Operators": operator_rows,
        }

    def shown_tables(self) -> list[Table]:
        """Return the tables for the screen, with only the shapes that took the most time."""
        tables = []
        for table in super().shown_tables():
            if table.title == _SHAPES_TABLE:
                table = table.head(_MOST_SHAPES_SHOWN)
            tables.append(table)
        return tables

    def measurements(self) -> list[Measurement]:
        """Return the counts and times of the program and of each session, for `compare`."""
        measurements = self._program_measurements()
        for session in self.sessions:
            measurements += self._session_measurements(session)
        return measurements

    def _program_measurements(self) -> list[Measurement]:
        instances = sum(session.instances for session in self.sessions)
        count = self._measured("program", "sessions", instances)
        if self.exit_status:
            count = replace(count, status=f"ended with status {self.exit_status}")
        measurements = [count]
        if self.main_sessions:
            busiest = self.main_sessions[0]
            times = {"wall_ms": self.wall_ms, "inside_ms": self.inside_ms, "cpu_ms": self.cpu_ms}
            for metric, ms in times.items():
                if ms:
                    measurements.append(self._drifting_time("program", metric, ms, busiest))
        return measurements

    def _session_measurements(self, session: WatchedSession) -> list[Measurement]:
        measurements = [
            self._measured(session.name, "calls", session.runs),
            self._measured(session.name, "shapes", len(session.shapes)),
            self._measured(session.name, "input_bytes", session.input_bytes),
        ]
        if session.runs:
            mean_call = self._drifting_time(
                session.name,
                "call_ms",
                session.run_ms / session.runs,
                session,
                nodes=session.nodes or {},
                provider=session.provider,
                options=_all_options(session),
            )
            measurements.append(mean_call)
        return measurements

    def _drifting_time(
        self, subject: str, metric: str, ms: float, session: WatchedSession, **fields: object
    ) -> Measurement:
        """Return a time that may vary in another run as this session's calls did in this one."""
        low, high = session.spread or (1, 1)
        spread = (ms * min(low, 1 - _LEAST_DRIFT), ms * max(high, 1 + _LEAST_DRIFT))
        return self._measured(
            subject, metric, ms, spread=spread, evidence=session.evidence, **fields
        )

    def placed_in(self, folder: Path) -> Self:
        """Return the recording with the full paths that its files have in that folder.

        A saved recording names its own files from its folder, so that it can be moved.
        """
        if self.path != ".":
            return self
        sessions = tuple(_session_in(folder, session) for session in self.sessions)
        return replace(self, path=str(folder), sessions=sessions)


def _session_in(folder: Path, session: WatchedSession) -> WatchedSession:
    paths = {"model": session.model, "inputs": session.inputs, "trace": session.trace}
    full_paths = {field: str(folder / path) for field, path in paths.items() if path}
    return replace(session, **full_paths)


def _provider_words(session: WatchedSession) -> str:
    if session.evidence == "emulated":
        return f"{session.provider} (emulated)"
    return session.provider


def _all_options(session: WatchedSession) -> dict[str, str]:
    """Return all that configures a session, by the names that the command line gives it."""
    has_overrides = bool(session.fixed_dims or session.denoted_dims)
    named = named_options("", {}, session.session_options, has_overrides)
    if session.disabled_optimizers:
        named["disabled_optimizers"] = " ".join(session.disabled_optimizers)
    return named | session.options


def _creation_row(session: WatchedSession) -> Row:
    options = [f"{key}={value}" for key, value in _all_options(session).items()]
    return {
        "model": session.name,
        "created at": " from ".join(Path(line).name for line in session.made_at),
        "threads": session.threads,
        "options": ", ".join(options) or None,
    }


def _pace_of_writing(generation: Generation) -> str:
    text = f"writes {number(generation.tokens_per_second)} tokens a second"
    if reading := generation.prompt_tokens_per_second:
        text += f", and reads prompts at {number(reading)}"
    return text


def _generation_row(name: str, generation: Generation) -> Row:
    return {
        "model": name,
        "prompts": generation.prompts,
        "prompt tokens": generation.prompt_tokens,
        "read a second": generation.prompt_tokens_per_second,
        "new tokens": generation.new_tokens,
        "written a second": generation.tokens_per_second,
    }


def _shape_row(session: WatchedSession, shape: CallShape) -> Row:
    inputs = list(shape.inputs.items())[:_MOST_INPUTS_NAMED]
    return {
        "model": session.name,
        "inputs": ", ".join(f"{name} {dimensions(sides)}" for name, sides in inputs),
        "calls": shape.runs,
        "% of its calls": 100 * shape.share,
        "median (ms)": shape.median_ms,
        "total time (ms)": shape.run_ms,
    }


def _operator_row(session: WatchedSession, time: OperatorTime) -> Row:
    return {
        "model": session.name,
        "operator": time.operator,
        "provider": time.provider,
        "% of its node time": 100 * time.share,
    }
