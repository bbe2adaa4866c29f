"""Plots of a search."""

import math
from typing import NamedTuple

from workbench.commands.tune.result import Attempt, Tuning
from workbench.results import theme
from workbench.results.records import Interval
from workbench.results.text import number
from workbench.results.theme import Plot

_OUTCOME_COLOURS = {"start": theme.INK, "adopted": theme.GREEN, "wrong": theme.VERMILION}
_PART_COLOURS = (theme.GREY, theme.SKY, theme.BLUE, theme.ORANGE)  # of a frame
_HEADROOM = 1.1  # above the slowest frame, so that its mark is whole


class _Bar(NamedTuple):
    name: str
    percent: float  # of the cost before tuning
    colour: str
    interval: Interval | None = None


def steps(result: Tuning) -> Plot:
    """Draw the cost after each adopted step, and as it was measured again."""
    bars = [_Bar(result.attempts[0].name, 100, theme.GREY)]
    for attempt in result.attempts:
        if attempt.outcome == "adopted" and attempt.against_best:
            percent = bars[-1].percent * attempt.against_best.ratio
            bars.append(_Bar(f"+ {attempt.name}", percent, theme.SKY))

    note = result.gain
    if result.pairs and result.speedup and result.speedup_ci:
        percent = 100 / result.speedup
        name = _last_bar_name(result)
        if len(bars) > 1 and math.isclose(bars[-1].percent, percent):
            name = bars.pop().name
        colour = theme.GREEN if result.steps else theme.ORANGE
        low, high = result.speedup_ci
        bars.append(_Bar(name, percent, colour, (100 / high, 100 / low)))
        note = "Shorter is better. The last bar was measured again, and has its 95% interval."

    cost_name = result.unit.partition(" (")[0]
    axis = f"{cost_name}, as % of the value before tuning"
    names, percents, colours, intervals = zip(*bars, strict=True)
    chart = theme.bar_plot("What each step contributed", note, axis, names)
    chart = chart.bars(percents, colours, "", intervals)
    return chart.label_ends(f"{number(percent)}%" for percent in percents)


def _last_bar_name(result: Tuning) -> str:
    if result.program is None:
        return "all steps together"
    if result.program.evidence == "estimated":
        return "+ starting workbench run"
    return "the whole program, run again"


def trade_offs(result: Tuning) -> Plot:
    """Draw each candidate's time, start-up, memory and error side by side."""
    tried = [attempt for attempt in result.attempts if attempt.start_ms is not None]
    if not tried:
        return theme.empty_plot("Trade-offs", "This result does not have them for each candidate.")
    note = f"{result.evidence.capitalize()}. Start-up and memory were read once for most steps."
    names = [_label(attempt) for attempt in tried]
    columns: dict[str, theme.Values] = {
        "ms per run": [attempt.latency_ms for attempt in tried],
        "ms to the first result": [attempt.start_ms for attempt in tried],
        "peak MB": [(attempt.peak_bytes or 0) / 1e6 for attempt in tried],
        "relative L2 error": [attempt.error for attempt in tried],
    }
    colours = [_OUTCOME_COLOURS.get(attempt.outcome, theme.SKY) for attempt in tried]
    return theme.bar_plot("Trade-offs", note, "", names, 27).columns(columns, colours)


def _label(attempt: Attempt) -> str:
    if attempt.outcome in ("adopted", "wrong"):
        return f"{attempt.name} ({attempt.outcome})"
    return attempt.name


def frames(result: Tuning) -> Plot:
    """Draw the parts of each frame, and mark those that missed the deadline."""
    title = "Frame by frame"
    if result.frames is None:
        return theme.empty_plot(title, "Not measured. Give a frame rate with `--fps`.")
    note = f"Measured at {result.frames.fps:g} frames a second. The dotted line is the deadline."
    chart = theme.plot(title, note, "frame", "milliseconds")
    for (name, spans_ms), colour in zip(result.frames.spans_ms.items(), _PART_COLOURS, strict=True):
        chart.curve(None, spans_ms, colour, name, stackgroup="frame", line={"width": 0})

    period_ms = 1000 / result.frames.fps
    totals_ms = [ends[-1] for ends in result.frames.ends_ms]
    late = {frame: total_ms for frame, total_ms in enumerate(totals_ms) if total_ms > period_ms}
    cross = {"symbol": "x", "size": 7}
    chart.dots([*late], [*late.values()], theme.VERMILION, f"missed: {len(late)}", marker=cross)
    top_ms = _HEADROOM * max(period_ms, *totals_ms)
    return chart.rule("y", period_ms).styled(yaxis={"range": [0, top_ms]})


VIEWS = {"steps": steps, "trade-offs": trade_offs, "frames": frames}
MAIN_VIEWS = ("steps", "frames")
