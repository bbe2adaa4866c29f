"""Plots of what changed between two recordings."""

from collections.abc import Sequence

from plotly.graph_objects import Figure

from workbench.commands.trace.difference import Change, TraceDifference
from workbench.results import theme

_MOST_BARS = 15
_VERDICT_COLOURS = {
    "slower": theme.VERMILION,
    "faster": theme.GREEN,
    "added": theme.ORANGE,
    "removed": theme.SKY,
    "unproven": theme.YELLOW,
    "with the rest": theme.PURPLE,
}


def changed_nodes(result: TraceDifference) -> Figure:
    return _changes(result, result.nodes, "What changed, by node")


def changed_operators(result: TraceDifference) -> Figure:
    return _changes(result, result.operators, "What changed, by operator")


def _changes(result: TraceDifference, changes: Sequence[Change], title: str) -> Figure:
    shown = changes[:_MOST_BARS]
    note = f"From {result.before.source} to {result.after.source}. Whiskers: 99% intervals."
    chart = theme.bar_figure(
        title, note, "milliseconds more per run", [each.name for each in shown]
    )
    intervals = [each.ci_us and (each.ci_us[0] / 1000, each.ci_us[1] / 1000) for each in shown]
    for verdict in dict.fromkeys(each.verdict for each in shown):
        own = [each.change_us / 1000 if each.verdict == verdict else None for each in shown]
        style = {"showlegend": True, "error_x": theme.whiskers(own, intervals)}
        theme.add_bars(chart, verdict, own, _VERDICT_COLOURS.get(verdict, theme.GREY), **style)
    chart.update_xaxes(zeroline=True, zerolinecolor=theme.INK)
    return chart.update_layout(barmode="relative", height=185 + 27 * max(len(shown), 2))


VIEWS = {"nodes": changed_nodes, "operators": changed_operators}
