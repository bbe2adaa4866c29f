"""Figures of a search."""

from plotly.graph_objects import Figure

from workbench.commands.tune.result import OBJECTIVES, Tuning
from workbench.results import theme
from workbench.results.text import number

_OUTCOME_COLOURS = {"start": theme.INK, "adopted": theme.GREEN, "wrong": theme.VERMILION}


def steps(result: Tuning) -> Figure:
    names, shares = ["defaults"], [100.0]
    for each in (e for e in result.attempts if e.outcome == "adopted" and e.against_best):
        assert each.against_best is not None
        names.append(f"+ {each.name}")
        shares.append(shares[-1] * each.against_best.ratio)
    colours, intervals = [theme.GREY, *[theme.SKY] * (len(names) - 1)], [None] * len(names)
    bounds = []
    if result.pairs and result.speedup and result.speedup_ci:
        names.append("measured again")
        shares.append(100 / result.speedup)
        colours.append(theme.GREEN if result.steps else theme.ORANGE)
        bounds.append((100 / result.speedup_ci[1], 100 / result.speedup_ci[0]))
    note = "Each step as the search saw it, which flatters; the last bar is the figure to trust."
    title, axis = (
        "What each step contributed",
        f"% of the defaults' {OBJECTIVES[result.objective][0]}",
    )
    chart = theme.bar_figure(title, note if bounds else result.gain, axis, names)
    theme.add_bars(
        chart, "cost", shares, colours, error_x=theme.whiskers(shares, [*intervals, *bounds])
    )
    ends = [*shares[: len(intervals)], *(high for _, high in bounds)]
    theme.label_ends(chart, ends, [f"{number(share)}%" for share in shares])
    return chart


def trade_offs(result: Tuning) -> Figure:
    tried = [each for each in result.attempts if each.latency_ms is not None]
    note = f"{result.evidence.capitalize()}, one reading each."
    names = [e.name + f" ({e.outcome})" * (e.outcome in ("adopted", "wrong")) for e in tried]
    chart = theme.bar_figure("Trade-offs", note, "", names)
    columns: dict[str, list[float | None]] = {
        "ms a run": [each.latency_ms for each in tried],
        "ms to the first result": [each.start_ms for each in tried],
        "peak MB": [(each.peak_bytes or 0) / 1e6 for each in tried],
        "relative L2 error": [each.error for each in tried],
    }
    theme.add_columns(chart, columns, [_OUTCOME_COLOURS.get(e.outcome, theme.SKY) for e in tried])
    return chart.update_layout(height=170 + 27 * max(len(tried), 2))


def frames(result: Tuning) -> Figure:
    title = "Frame by frame"
    if result.frames is None:
        return theme.empty_figure(title, "Not measured: give `--fps`.")
    ends, period = result.frames.ends_ms, 1000 / result.frames.fps
    note = f"Measured from each tick, paced at {result.frames.fps:g} a second. Dotted: the budget."
    chart = theme.figure(title, note, "frame", "milliseconds")
    colours = (theme.SKY, theme.BLUE, theme.ORANGE)
    for place, (name, colour) in enumerate(zip(result.frames.parts_ms, colours, strict=True)):
        took = [each[place] - (each[place - 1] if place else 0) for each in ends]
        chart.add_scatter(name=name, y=took, stackgroup="frame", line={"width": 0, "color": colour})
    late = [(number, each[-1]) for number, each in enumerate(ends) if each[-1] > period]
    marker = {"color": theme.VERMILION, "symbol": "x", "size": 7}
    x, y = [n for n, _ in late], [ms for _, ms in late]
    chart.add_scatter(name=f"missed: {len(late)}", x=x, y=y, mode="markers", marker=marker)
    chart.add_hline(period, line={"color": theme.INK, "dash": "dot"})
    return chart.update_yaxes(range=[0, 1.1 * max(period, *(each[-1] for each in ends))])


VIEWS = {"steps": steps, "trade-offs": trade_offs, "frames": frames}
