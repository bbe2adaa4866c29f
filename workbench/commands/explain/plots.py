"""Figures of a log."""

from plotly.graph_objects import Figure

from workbench.commands.explain.result import Explanation
from workbench.results import theme
from workbench.results.text import duration


def pauses(result: Explanation) -> Figure:
    title, gaps = "The longest pauses in the log", result.gaps
    if not gaps:
        return theme.empty_figure(title, "The text has no pause between timestamps.")
    names = [f"line {gap.line}: {gap.after if gap.phase == 'other' else gap.phase}" for gap in gaps]
    chart = theme.bar_figure(title, "Recorded: the time until each line.", "seconds", names)
    colours = [theme.GREY if gap.phase == "other" else theme.VERMILION for gap in gaps]
    seconds = [gap.seconds for gap in gaps]
    theme.add_bars(chart, "pause", seconds, colours, showlegend=False)
    theme.label_ends(chart, seconds, [duration(each * 1000) for each in seconds])
    return chart


VIEWS = {"pauses": pauses}
