"""The plot of a comparison."""

from workbench.batch.compare.result import Pair, RunComparison
from workbench.results import theme
from workbench.results.records import Interval
from workbench.results.theme import Plot

_MOST_BARS = 25  # The worst come first, and the table has the rest.
_COLOURS = {"slower": theme.VERMILION, "faster": theme.GREEN, "noise": theme.GREY}


def changes(result: RunComparison) -> Plot:
    """Draw how much each time changed, with the range that noise could cause."""
    titled = zip(result.titles(), result.pairs, strict=True)
    drawn = [(title, pair) for title, pair in titled if pair.verdict in _COLOURS][:_MOST_BARS]
    if not drawn:
        return theme.empty_plot("What changed", "Nothing was timed on hardware in both.")
    titles, pairs = zip(*drawn, strict=True)
    note = (
        "Right is slower, left is faster. A line shows what the change could be, given the noise "
        "and the machine's own speed."
    )
    chart = theme.bar_plot("What changed", note, "change in time, %", titles)

    percents = [100 * ((pair.ratio or 1) - 1) for pair in pairs]
    reaches = [_reach(pair) for pair in pairs]
    chart.bars_by_group(percents, [pair.verdict for pair in pairs], _COLOURS, reaches)
    limit = 100 * (result.max_regression or 0)
    if result.max_regression is not None:
        chart.rule("x", limit, "the limit")
    axis = theme.ZERO_LINE | {"range": _axis_range([*percents, limit], reaches)}
    return chart.styled(barmode="relative", xaxis=axis)


def _reach(pair: Pair) -> Interval | None:
    """The least and the largest change, in percent. It holds 0 just if the verdict is noise."""
    before = pair.before.spread
    after = pair.after.spread
    low = high = 100 * ((pair.ratio or 1) - 1)
    if before and after and before[0]:
        low = 100 * (after[0] / before[1] - 1)
        high = 100 * (after[1] / before[0] - 1)
    if pair.verdict == "noise":  # The machine, or what two sessions differ by, explains the rest.
        return min(low, 0), max(high, 0)
    if low < 0 < high:  # Its fastest calls have decided, and the spreads say nothing.
        return None
    return low, high


def _axis_range(percents: list[float], reaches: list[Interval | None]) -> list[float]:
    ends = [0, *percents]
    for reach in reaches:
        if reach:
            ends += reach
    # One very wide line must not shrink every bar to nothing.
    farthest = 3 * max(*map(abs, percents), 10)
    low = max(min(ends), -farthest)
    high = min(max(ends), farthest)
    room = (high - low) / 20 or 1
    return [low - room, high + room]


VIEWS = {"changes": changes}
