"""Plots of a search."""

from workbench.commands.tune.result import Tuning
from workbench.results import theme
from workbench.results.records import Interval
from workbench.results.text import number
from workbench.results.theme import Plot

_OUTCOME_COLOURS = {"start": theme.INK, "adopted": theme.GREEN, "wrong": theme.VERMILION}


def steps(result: Tuning) -> Plot:
    bars: list[tuple[str, float, str, Interval | None]] = [
        (result.attempts[0].name, 100, theme.GREY, None)
    ]
    for each in result.attempts:
        if each.outcome == "adopted" and each.against_best:
            bars.append((f"+ {each.name}", bars[-1][1] * each.against_best.ratio, theme.SKY, None))
    note, axis = result.gain, f"{result.unit.partition(' (')[0]}, as % of the value before tuning"
    if result.pairs and result.speedup and (ci := result.speedup_ci):
        colour = theme.GREEN if result.steps else theme.ORANGE
        is_estimate = result.program and result.program.evidence == "estimated"
        name = "replayed again" if is_estimate else "measured again"
        bars.append((name, 100 / result.speedup, colour, (100 / ci[1], 100 / ci[0])))
        note = "Shorter is better. Times from the search are optimistic, so trust the last bar."
    names, shares, colours, intervals = zip(*bars, strict=True)
    chart = theme.bar_plot("What each step contributed", note, axis, names)
    return chart.bars(shares, colours, "", intervals).label_ends(f"{number(s)}%" for s in shares)


def trade_offs(result: Tuning) -> Plot:
    tried = [each for each in result.attempts if each.start_ms is not None]
    if not tried:
        return theme.empty_plot("Trade-offs", "This result does not have them for each candidate.")
    note = f"{result.evidence.capitalize()}, one measurement each."
    names = [
        f"{e.name} ({e.outcome})" if e.outcome in ("adopted", "wrong") else e.name for e in tried
    ]
    columns: dict[str, theme.Values] = {
        "ms per run": [each.latency_ms for each in tried],
        "ms to the first result": [each.start_ms for each in tried],
        "peak MB": [(each.peak_bytes or 0) / 1e6 for each in tried],
        "relative L2 error": [each.error for each in tried],
    }
    colours = [_OUTCOME_COLOURS.get(each.outcome, theme.SKY) for each in tried]
    return theme.bar_plot("Trade-offs", note, "", names, 27).columns(columns, colours)


def frames(result: Tuning) -> Plot:
    title = "Frame by frame"
    if result.frames is None:
        return theme.empty_plot(title, "Not measured. Give a frame rate with `--fps`.")
    ends, period = result.frames.ends_ms, 1000 / result.frames.fps
    note = f"Measured at {result.frames.fps:g} frames a second. The dotted line is the deadline."
    chart = theme.plot(title, note, "frame", "milliseconds")
    colours = (theme.GREY, theme.SKY, theme.BLUE, theme.ORANGE)
    for (name, took), colour in zip(result.frames.spans_ms.items(), colours, strict=True):
        chart.curve(None, took, colour, name, stackgroup="frame", line={"width": 0})
    late = {frame: each[-1] for frame, each in enumerate(ends) if each[-1] > period}
    cross = {"symbol": "x", "size": 7}
    chart.dots([*late], [*late.values()], theme.VERMILION, f"missed: {len(late)}", marker=cross)
    top = 1.1 * max(period, *(each[-1] for each in ends))
    return chart.rule("y", period).styled(yaxis={"range": [0, top]})


VIEWS = {"steps": steps, "trade-offs": trade_offs, "frames": frames}
