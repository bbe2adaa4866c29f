"""The plot of a log."""

from workbench.commands.explain.result import Explanation
from workbench.results import theme
from workbench.results.text import duration
from workbench.results.theme import Plot


def pauses(result: Explanation) -> Plot:
    """Draw a bar for each of the longest pauses, in colour where its phase is known."""
    title = "The longest pauses in the log"
    gaps = result.gaps
    if not gaps:
        return theme.empty_plot(title, "The text has no pause between timestamps.")
    names = []
    colours = []
    for gap in gaps:
        if gap.phase == "other":
            names.append(f"line {gap.line}: {gap.after}")
            colours.append(theme.GREY)
        else:
            names.append(f"line {gap.line}: {gap.phase}")
            colours.append(theme.VERMILION)
    chart = theme.bar_plot(title, "Recorded: the time until each line.", "seconds", names)
    chart.bars([gap.seconds for gap in gaps], colours)
    return chart.label_ends(duration(gap.seconds * 1000) for gap in gaps)


VIEWS = {"pauses": pauses}
