"""Figures of single transfers and single operators, by size."""

import numpy as np
from plotly.graph_objects import Figure

from workbench.commands.copies.result import LINKS, WAYS, Copies
from workbench.results import theme
from workbench.results.text import duration
from workbench.worker.arrays import Array

STRATEGY_COLOURS = {
    "run": theme.VERMILION,
    "bound": theme.SKY,
    "resident": theme.GREEN,
    "pinned": theme.BLUE,
    "stream": theme.YELLOW,
    "captured": theme.PURPLE,
}
WAY_COLOURS = {"h2d": theme.BLUE, "d2h": theme.ORANGE}
_OPERATOR_COLOURS = (theme.BLUE, theme.ORANGE, theme.GREEN, theme.PURPLE, theme.SKY)
_LOG = {"type": "log", "dtick": 1}


def latency(result: Copies) -> Figure:
    return _by_size(result, "Time of one transfer", as_rate=False)


def bandwidth(result: Copies) -> Figure:
    return _by_size(result, "Bandwidth of one transfer", as_rate=True)


def _by_size(result: Copies, title: str, as_rate: bool) -> Figure:
    if not result.links:
        return theme.empty_figure(title, result.headline)

    def shown(sizes: Array, ms: Array) -> list[float]:
        return list((sizes / ms / 1e6 if as_rate else ms).tolist())

    note = f"Dots {result.evidence}; lines are the fit, time = latency + bytes ÷ bandwidth."
    chart = theme.figure(title, note, "bytes", "GB/s" if as_rate else "milliseconds", 420)
    for link in result.links:
        sizes, colour = np.array(link.sizes), WAY_COLOURS[link.direction]
        fine = np.geomspace(sizes[0], sizes[-1], 50)
        fit = link.latency_us / 1000 + fine / link.gb_per_s / 1e6
        is_pinned = link.memory == "pinned"
        name = (
            f"{WAYS[link.direction]}, {link.memory}: {duration(link.latency_us / 1000)}, "
            f"{link.gb_per_s:.1f} GB/s"
        )
        line = {"color": colour, "dash": "dash" if is_pinned else "solid", "width": 1.5}
        chart.add_scatter(x=fine.tolist(), y=shown(fine, fit), line=line, name=name)
        chart.add_scatter(
            x=link.sizes,
            y=shown(sizes, np.maximum(link.ms, 1e-6)),
            mode="markers",
            marker={"color": colour, "size": 8, "symbol": "diamond" if is_pinned else "circle"},
            name=name,
            showlegend=False,
        )
    return chart.update_xaxes(_LOG, exponentformat="SI").update_yaxes(_LOG)


def other_links(result: Copies) -> Figure:
    title = f"Copy time for {result.extent} on other links"
    if not result.links:
        return theme.empty_figure(title, result.headline)
    note = "Estimated: transfers × the latency fitted here + bytes ÷ the link's peak bandwidth."
    names = [each.name for each in result.strategies]
    chart = theme.bar_figure(title, note, "milliseconds (estimated)", names)
    colours, steps, longest = [STRATEGY_COLOURS[name] for name in names], [], 0.0
    for link, rate in LINKS.items():
        times = [float(row["copy ms (estimated)"] or 0) for row in result.on_link(link).rows]
        texts = [
            duration(ms) + f", saves {duration(times[0] - ms)}" * (ms < times[0]) for ms in times
        ]
        label = link if np.isinf(rate) else f"{link}, {rate:.0f} GB/s"
        steps.append(
            {"method": "restyle", "label": label, "args": [{"x": [times], "text": [texts]}]}
        )
        if not chart.data:
            longest, style = max(times), {"text": texts, "textposition": "outside"}
            theme.add_bars(chart, "copies", times, colours, cliponaxis=False, **style)
    slider = {"steps": steps, "currentvalue": {"visible": False}, "pad": {"t": 60}, "len": 0.9}
    chart.update_layout(sliders=[slider], height=chart.layout.height + 80)
    return chart.update_xaxes(range=[0, 1.4 * (longest or 1)])


def aliasing(result: Copies) -> Figure:
    title = "Operators that only change a shape"
    if not result.aliasing:
        return theme.empty_figure(title, "Not measured: ask for it with `--aliasing`.")
    note = (
        f"{result.evidence.capitalize()} on {result.provider}, optimizer off. "
        "Solid: it writes a graph output. Dotted: an inner tensor. A flat line copies nothing."
    )
    chart = theme.figure(title, note, "bytes", "milliseconds", 420)
    operators = dict.fromkeys(each.operator for each in result.aliasing)
    colours = dict(zip(operators, _OPERATOR_COLOURS, strict=False))
    for each in result.aliasing:
        chart.add_scatter(
            name=theme.label(each.operator),
            x=each.sizes,
            y=each.ms,
            line={
                "color": colours[each.operator],
                "dash": "solid" if each.writes_output else "dot",
            },
            legendgroup=each.operator,
            showlegend=each.writes_output,
        )
    return chart.update_xaxes(_LOG, exponentformat="SI").update_yaxes(_LOG)
