"""The figure of a comparison."""

from plotly.graph_objects import Figure

from workbench.batch.compare.result import RunComparison
from workbench.results import theme

_MOST_BARS = 25
_COLOURS = {"slower": theme.VERMILION, "faster": theme.GREEN, "noise": theme.GREY}


def changes(result: RunComparison) -> Figure:
    shown = [each for each in result.pairs if each.verdict in _COLOURS][:_MOST_BARS]
    if not shown:
        return theme.empty_figure("What changed", "Nothing was timed on hardware in both.")
    note = "Whiskers: as far as the noise of both runs reaches. One that crosses 0 is no change."
    chart = theme.bar_figure("What changed", note, "% more time", [each.name for each in shown])
    reaches = [
        (100 * (new[0] / old[1] - 1), 100 * (new[1] / old[0] - 1))
        if old and new and old[0]
        else None
        for old, new in ((each.before.spread, each.after.spread) for each in shown)
    ]
    for verdict, colour in _COLOURS.items():
        own = [100 * ((p.ratio or 1) - 1) if p.verdict == verdict else None for p in shown]
        if any(each is not None for each in own):
            theme.add_bars(
                chart, verdict, own, colour, showlegend=True, error_x=theme.whiskers(own, reaches)
            )
    if result.max_regression is not None:
        chart.add_vline(100 * result.max_regression, line={"color": theme.INK, "dash": "dot"})
    return chart.update_xaxes(zeroline=True, zerolinecolor=theme.INK).update_layout(
        barmode="relative"
    )


VIEWS = {"changes": changes}
