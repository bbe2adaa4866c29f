"""The before-and-after table of a report's first screen."""

from collections.abc import Callable

from workbench.batch.report.result import NOT_MEASURED, MetricChange
from workbench.commands.tune.result import TunedProgram
from workbench.results.gains import ModelCosts
from workbench.results.text import duration, number, size

_SAME = 0.05  # Two sessions of one model differ by this much.
_SAME_START = 0.1  # A start is timed only a few times, and so differs by more.
_WHOLE = {"run": "The whole program", "call": "A call", "pass": "A pass"}


def of_model(before: ModelCosts, after: ModelCosts, quality: str, name: str) -> list[MetricChange]:
    """Return the rows for a model. `name` is empty where the report has only one."""
    latency = f"Latency of {name}" if name else "Latency"
    return [
        _change(latency, before.latency_ms, after.latency_ms, duration, _as_fast),
        _change("Throughput", before.input_ms, after.input_ms, _per_second, _as_fast),
        _change("Start-up", before.start_ms, after.start_ms, duration, _as_fast, _SAME_START),
        _change("Peak memory", before.peak_bytes, after.peak_bytes, size, _less_or_more),
        _change("Model size", before.file_bytes, after.file_bytes, size, _less_or_more),
        MetricChange("Quality", "the reference", quality),
    ]


def of_tuned_program(program: TunedProgram, quality: str) -> list[MetricChange]:
    """Return the rows for a program, whose times after tuning are estimated."""
    before = program.before
    after = program.after
    rows = [
        _change(_WHOLE[program.per], before.wall_ms, after.wall_ms, duration, _as_fast, same=0),
        _change("Its calls", before.calls_ms, after.calls_ms, duration, _as_fast),
        _change("Making its sessions", before.sessions_ms, after.sessions_ms, duration, _as_fast),
        _change("CPU time", before.cpu_ms, after.cpu_ms, duration, _less_or_more),
    ]
    measured = [row for row in rows if row.before != NOT_MEASURED]
    return [*measured, MetricChange("Quality", "the reference", quality)]


def of_whole_program(wall_ms: float, speedup: float = 1) -> MetricChange:
    """Return the row for a program's time, which a gain in one of its parts would shorten."""
    if speedup <= 1:
        return MetricChange(_WHOLE["run"], duration(wall_ms))
    after = f"{duration(wall_ms / speedup)} (estimated)"
    return MetricChange(_WHOLE["run"], duration(wall_ms), after, _as_fast(speedup))


def _change(
    what: str,
    before: float | None,
    after: float | None,
    cost_text: Callable[[float], str],
    ratio_text: Callable[[float], str],
    same: float = _SAME,
) -> MetricChange:
    if not (before and after):
        change = ""
    elif abs(before / after - 1) < same:
        change = "about the same"
    else:
        change = ratio_text(before / after)
    return MetricChange(
        what=what,
        before=cost_text(before) if before else NOT_MEASURED,
        after=cost_text(after) if after else NOT_MEASURED,
        change=change,
    )


def _per_second(input_ms: float) -> str:
    return f"{number(1000 / input_ms)} inputs/s"


def _as_fast(ratio: float) -> str:
    return f"{number(ratio)}× as fast"


def _less_or_more(ratio: float) -> str:
    direction = "less" if ratio > 1 else "more"
    return f"{abs(1 / ratio - 1):.0%} {direction}"
