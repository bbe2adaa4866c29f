"""Plots of single transfers and single operators, by size."""

from typing import Any

import numpy as np

from workbench.commands.copies.result import LINKS, WAYS, Copies
from workbench.results import theme
from workbench.results.text import duration
from workbench.results.theme import Plot

STRATEGY_COLOURS = {
    "run": theme.VERMILION,
    "bound": theme.SKY,
    "resident": theme.GREEN,
    "pinned": theme.BLUE,
    "stream": theme.YELLOW,
    "captured": theme.PURPLE,
}
WAY_COLOURS = {"h2d": theme.BLUE, "d2h": theme.ORANGE}
_LOG = {"type": "log", "dtick": 1}
_BY_SIZE: dict[str, Any] = {"height": 420, "xaxis": {**_LOG, "exponentformat": "SI"}, "yaxis": _LOG}


def by_size(result: Copies, as_rate: bool = False) -> Plot:
    title = f"{'Bandwidth' if as_rate else 'Time'} of one transfer"
    if not result.links:
        return theme.empty_plot(title, result.headline)

    def shown(sizes: Any, ms: Any) -> Any:
        return sizes.tolist(), (sizes / ms / 1e6 if as_rate else ms).tolist()

    note = f"Dots {result.evidence}; lines are the fit, time = latency + bytes ÷ bandwidth."
    chart = theme.plot(title, note, "bytes", "GB/s" if as_rate else "milliseconds", **_BY_SIZE)
    for link in result.links:
        colour, fine = WAY_COLOURS[link.direction], np.geomspace(link.sizes[0], link.sizes[-1], 50)
        fit = f"{duration(link.latency_us / 1000)}, {link.gb_per_s:.1f} GB/s"
        name = f"{WAYS[link.direction]}, {link.memory}: {fit}"
        dash, symbol = ("dash", "diamond") if link.memory == "pinned" else ("solid", "circle")
        x, y = shown(fine, link.latency_us / 1000 + fine / link.gb_per_s / 1e6)
        chart.curve(x, y, colour, name, line={"dash": dash, "width": 1.5})
        x, y = shown(np.array(link.sizes), np.maximum(link.ms, 1e-6))
        chart.dots(x, y, colour, name, marker={"size": 8, "symbol": symbol}, showlegend=False)
    return chart.styled(**theme.LEGEND_BELOW)


def other_links(result: Copies) -> Plot:
    title, names = (
        f"Copy time for {result.extent} on other links",
        [s.name for s in result.strategies],
    )
    if not result.links:
        return theme.empty_plot(title, result.headline)
    note = "Estimated: transfers × the latency fitted here + bytes ÷ the link's peak bandwidth."
    chart, steps = theme.bar_plot(title, note, "milliseconds (estimated)", names), []
    for link, rate in LINKS.items():
        times = list(result.copy_ms_at(rate).values())
        gains = [f", saves {duration(times[0] - ms)}" if ms < times[0] else "" for ms in times]
        texts = [duration(ms) + gain for ms, gain in zip(times, gains, strict=True)]
        label = link if np.isinf(rate) else f"{link}, {rate:.0f} GB/s"
        steps.append(
            {"method": "restyle", "label": label, "args": [{"x": [times], "text": [texts]}]}
        )
        if not chart.data:
            chart.bars(times, [STRATEGY_COLOURS[name] for name in names], **theme.outside(texts))
            chart.update_xaxes(range=[0, 1.4 * (max(times) or 1)])
    slider = {"steps": steps, "currentvalue": {"visible": False}, "pad": {"t": 60}, "len": 0.9}
    return chart.styled(sliders=[slider], height=chart.layout.height + 80)


def aliasing(result: Copies) -> Plot:
    title = "Operators that only change a shape"
    if not result.aliasing:
        return theme.empty_plot(title, "Not measured: ask for it with `--aliasing`.")
    note = (
        f"{result.evidence.capitalize()} on {result.provider}, optimizer off. "
        "Solid: it writes a graph output. Dotted: an inner tensor. A flat line copies nothing."
    )
    chart = theme.plot(title, note, "bytes", "milliseconds", **_BY_SIZE)
    operators = list(dict.fromkeys(each.operator for each in result.aliasing))
    for each in result.aliasing:
        colour = theme.SERIES[operators.index(each.operator)]
        line = {"dash": "solid" if each.writes_output else "dot"}
        legend = {"legendgroup": each.operator, "showlegend": each.writes_output}
        chart.curve(each.sizes, each.ms, colour, each.operator, line=line, **legend)
    return chart
