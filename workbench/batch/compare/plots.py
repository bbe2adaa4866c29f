"""The plot of a comparison."""

from workbench.batch.compare.result import Pair, RunComparison, metric_words
from workbench.results import theme
from workbench.results.records import Interval
from workbench.results.theme import Plot

_MOST_BARS = 25  # The worst come first, and the table has the rest.
_COLOURS = {"slower": theme.VERMILION, "faster": theme.GREEN, "noise": theme.GREY}


def changes(result: RunComparison) -> Plot:
    """Draw how much each time changed, with the range that noise could cause."""
    pairs = [pair for pair in result.pairs if pair.verdict in _COLOURS][:_MOST_BARS]
    if not pairs:
        return theme.empty_plot("What changed", "Nothing was timed on hardware in both.")
    note = "Right is slower, left is faster. A line that crosses 0 shows a change within the noise."
    if any((pair.machine or 1) != 1 for pair in pairs):
        note += " The bars include the change in the machine's own speed."
    chart = theme.bar_plot("What changed", note, "change in time, %", _names(pairs))

    percents = [100 * ((pair.ratio or 1) - 1) for pair in pairs]
    reaches = [_reach(pair) for pair in pairs]
    chart.bars_by_group(percents, [pair.verdict for pair in pairs], _COLOURS, reaches)
    limit = 100 * (result.max_regression or 0)
    if result.max_regression is not None:
        chart.rule("x", limit, "the limit")
    axis = theme.ZERO_LINE | {"range": _axis_range([*percents, limit], reaches)}
    return chart.styled(barmode="relative", xaxis=axis)


def _names(pairs: list[Pair]) -> list[str]:
    """Without the leading parts that all share, which leaves room for those that differ."""
    names = []
    for pair in pairs:
        *place, _metric = pair.name.split(" · ")
        names.append([*place, metric_words(pair.before.metric)])
    while all(len(parts) > 2 and parts[0] == names[0][0] for parts in names):
        names = [parts[1:] for parts in names]
    return [" · ".join(parts) for parts in names]


def _reach(pair: Pair) -> Interval | None:
    """The least and the largest change, in percent, that the two spreads allow."""
    before = pair.before.spread
    after = pair.after.spread
    if not (before and after and before[0]):
        return None
    return 100 * (after[0] / before[1] - 1), 100 * (after[1] / before[0] - 1)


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
