"""The plot of a comparison."""

from workbench.batch.compare.result import RunComparison
from workbench.results import theme
from workbench.results.theme import Plot

_MOST_BARS = 25
_COLOURS = {"slower": theme.VERMILION, "faster": theme.GREEN, "noise": theme.GREY}


def changes(result: RunComparison) -> Plot:
    shown = [each for each in result.pairs if each.verdict in _COLOURS][:_MOST_BARS]
    if not shown:
        return theme.empty_plot("What changed", "Nothing was timed on hardware in both.")
    note = "Whiskers: as far as the noise of both runs reaches. One that crosses 0 is no change."
    if any((each.machine or 1) != 1 for each in shown):
        note += " Bars include the machine's part."
    chart = theme.bar_plot("What changed", note, "% more time", [each.name for each in shown])
    reaches = [
        (100 * (b[0] / a[1] - 1), 100 * (b[1] / a[0] - 1)) if a and b and a[0] else None
        for a, b in ((each.before.spread, each.after.spread) for each in shown)
    ]
    percents = [100 * ((each.ratio or 1) - 1) for each in shown]
    chart.bars_by_group(percents, [each.verdict for each in shown], _COLOURS, reaches)
    if result.max_regression is not None:
        chart.rule("x", 100 * result.max_regression)
    return chart.styled(barmode="relative", xaxis=theme.ZERO_LINE)


VIEWS = {"changes": changes}
