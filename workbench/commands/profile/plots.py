"""Plots of a profile: those of its trace, and the roofline."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from workbench.commands.profile.result import Profile
from workbench.commands.trace import plots as trace_plots
from workbench.measure.limit.records import Limit
from workbench.results import theme
from workbench.results.text import duration
from workbench.results.theme import Plot
from workbench.traces.records import NodeTime

_TITLE = "The nodes under this machine's roofline"
_COLOURS = (theme.BLUE, theme.VERMILION, theme.GREEN, theme.YELLOW)
_TYPE_NAMES = {"float": "fp32", "float16": "fp16", "double": "fp64"}
_GIGA = 1e9
_MARGIN = 3  # The roofs reach this many times beyond the outermost node.
# In pixels. A dot's area follows its node's time.
_SMALLEST_DOT = 5
_LARGEST_DOT = 26


def roofline(profile: Profile) -> Plot:
    """Draw each product's speed over its operations per byte, under what the machine can do."""
    nodes = [node for node in profile.nodes if node.operations and node.bytes and node.self_us]
    if profile.limit is None or not nodes:
        return theme.empty_plot(_TITLE, "It needs matrix products that were timed on the CPU.")
    note = (
        "Roofs estimated, nodes measured with the profiler on. Under a slope, memory bounds a "
        "node; under a flat roof, arithmetic does. A larger dot takes more time."
    )
    axes: dict[str, Any] = {"xaxis": {"type": "log"}, "yaxis": {"type": "log"}}
    chart = theme.plot(_TITLE, note, "operations per byte", "billion operations a second", **axes)
    _draw_roofs(chart, profile.limit, [_intensity(node) for node in nodes])

    by_operator = defaultdict(list)
    for node in sorted(nodes, key=lambda node: -node.self_us):
        by_operator[node.operator].append(node)
    longest_us = max(node.self_us for node in nodes)
    for place, (operator, of_operator) in enumerate(by_operator.items()):
        colour = _COLOURS[place] if place < len(_COLOURS) else theme.GREY
        sizes = [_LARGEST_DOT * (node.self_us / longest_us) ** 0.5 for node in of_operator]
        chart.dots(
            [_intensity(node) for node in of_operator],
            [(node.operations or 0) / _seconds(profile, node) / _GIGA for node in of_operator],
            colour,
            operator,
            marker={"size": [max(size, _SMALLEST_DOT) for size in sizes], "opacity": 0.6},
            hovertext=[_hover(profile, node) for node in of_operator],
            hoverinfo="text",
        )
    return chart


def _draw_roofs(chart: Plot, limit: Limit, intensities: list[float]) -> None:
    ridges = {
        element: rate / limit.bytes_per_second
        for element, rate in limit.operations_per_second.items()
    }
    left = min(*intensities, *ridges.values()) / _MARGIN
    right = max(*intensities, *ridges.values()) * _MARGIN
    for element, rate in limit.operations_per_second.items():
        heights = [left * limit.bytes_per_second / _GIGA, rate / _GIGA, rate / _GIGA]
        line = {"dash": "solid" if element == "float" else "dot", "width": 1.5}
        name = f"limit in {_TYPE_NAMES.get(element, element)}"
        chart.curve(
            [left, ridges[element], right], heights, theme.INK, name, mode="lines", line=line
        )


def _intensity(node: NodeTime) -> float:
    return (node.operations or 0) / (node.bytes or 1)


def _seconds(profile: Profile, node: NodeTime) -> float:
    return node.self_us / profile.steady_count / 1e6


def _hover(profile: Profile, node: NodeTime) -> str:
    return f"{theme.label(node.name)}<br>{duration(1000 * _seconds(profile, node))} per run"


VIEWS: dict[str, Callable[[Profile], Plot]] = {**trace_plots.VIEWS, "roofline": roofline}
MAIN_VIEWS = (*trace_plots.MAIN_VIEWS, "roofline")
