"""The plot of a log."""

from workbench.commands.explain.result import Explanation
from workbench.results import theme
from workbench.results.text import duration
from workbench.results.theme import Plot


def pauses(result: Explanation) -> Plot:
    title, gaps = "The longest pauses in the log", result.gaps
    if not gaps:
        return theme.empty_plot(title, "The text has no pause between timestamps.")
    names = [f"line {gap.line}: {gap.after if gap.phase == 'other' else gap.phase}" for gap in gaps]
    chart = theme.bar_plot(title, "Recorded: the time until each line.", "seconds", names)
    colours = [theme.GREY if gap.phase == "other" else theme.VERMILION for gap in gaps]
    chart.bars([gap.seconds for gap in gaps], colours)
    return chart.label_ends(duration(gap.seconds * 1000) for gap in gaps)


VIEWS = {"pauses": pauses}
