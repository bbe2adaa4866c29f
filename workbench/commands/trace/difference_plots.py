"""Plots of what changed between two recordings."""

from collections.abc import Sequence

from workbench.commands.trace.difference import Change, TraceDifference
from workbench.results import theme
from workbench.results.theme import Plot

_MOST_BARS = 15  # More would be hard to read. The table has them all.
# What the legend calls a verdict, where that differs.
_SHOWN = {
    "with the rest": "like the other nodes",
    "unproven": "too few runs",
    "small": "too little",
}
_VERDICT_COLOURS = {
    "slower": theme.VERMILION,
    "faster": theme.GREEN,
    "added": theme.ORANGE,
    "removed": theme.SKY,
    "too few runs": theme.YELLOW,
    "like the other nodes": theme.PURPLE,
}


def _changes(result: TraceDifference, changes: Sequence[Change], grouping: str) -> Plot:
    shown = changes[:_MOST_BARS]
    title = f"What changed, by {grouping}"
    note = f"From {result.before.source} to {result.after.source}. Whiskers: 99% intervals."
    names = [change.name for change in shown]
    values = [change.change_us / 1000 for change in shown]
    verdicts = [_SHOWN.get(change.verdict, change.verdict) for change in shown]
    intervals = [_interval_ms(change) for change in shown]
    chart = theme.bar_plot(title, note, "change per run (ms); right is slower", names, 27)
    chart.bars_by_group(values, verdicts, _VERDICT_COLOURS, intervals)
    return chart.styled(barmode="relative", xaxis=theme.ZERO_LINE)


def _interval_ms(change: Change) -> tuple[float, float] | None:
    if change.ci_us is None:
        return None
    low, high = change.ci_us
    return low / 1000, high / 1000


VIEWS = {
    "nodes": lambda result: _changes(result, result.nodes, "node"),
    "operators": lambda result: _changes(result, result.operators, "operator"),
}
