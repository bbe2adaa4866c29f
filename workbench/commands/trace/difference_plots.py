"""Plots of what changed between two recordings."""

from collections.abc import Sequence

from workbench.commands.trace.difference import Change, TraceDifference
from workbench.results import theme
from workbench.results.theme import Plot

_MOST_BARS = 15
_VERDICT_COLOURS = {
    "slower": theme.VERMILION,
    "faster": theme.GREEN,
    "added": theme.ORANGE,
    "removed": theme.SKY,
    "unproven": theme.YELLOW,
    "with the rest": theme.PURPLE,
}


def _changes(result: TraceDifference, changes: Sequence[Change], grouping: str) -> Plot:
    title, shown = f"What changed, by {grouping}", changes[:_MOST_BARS]
    note = f"From {result.before.source} to {result.after.source}. Whiskers: 99% intervals."
    chart = theme.bar_plot(title, note, "milliseconds more per run", [c.name for c in shown], 27)
    intervals = [each.ci_us and (each.ci_us[0] / 1000, each.ci_us[1] / 1000) for each in shown]
    values, verdicts = [c.change_us / 1000 for c in shown], [c.verdict for c in shown]
    chart.bars_by_group(values, verdicts, _VERDICT_COLOURS, intervals)
    return chart.styled(barmode="relative", xaxis=theme.ZERO_LINE)


VIEWS = {
    "nodes": lambda result: _changes(result, result.nodes, "node"),
    "operators": lambda result: _changes(result, result.operators, "operator"),
}
