"""The plot of a sweep."""

from workbench.batch.sweep.result import AXES, Sweep
from workbench.results import theme
from workbench.results.records import Measurement
from workbench.results.theme import Plot

_MOST_ROWS = 40  # The table has the rest.


def times(result: Sweep) -> Plot:
    """Draw the time of each run, with a dot for each provider."""
    metric = result.metric
    timed = _timed_rows(result, metric)
    if not metric or not timed:
        return theme.empty_plot("Times", "No run timed anything on hardware.")

    rows: dict[str, int] = {}
    by_provider: dict[str, list[tuple[int, Measurement]]] = {}
    for name, measured in timed:
        row = rows.setdefault(name, len(rows))
        if row < _MOST_ROWS:
            by_provider.setdefault(measured.provider or "", []).append((row, measured))

    note = (
        "Measured, with 95% intervals. The runs were made at different times, so a small "
        "difference may come from the machine."
    )
    if len(rows) > _MOST_ROWS:
        note += f" The first {_MOST_ROWS} of {len(rows):,}."
    title = f"{metric.removesuffix('_ms').replace('_', ' ').capitalize()} of each run"
    chart = theme.bar_plot(title, note, "milliseconds", list(rows)[:_MOST_ROWS])

    drawn: list[float] = []
    for provider, dots in by_provider.items():
        values = [measured.value for _, measured in dots]
        whiskers = theme.whiskers(values, [measured.ci for _, measured in dots])
        colour = theme.provider_colour(provider)
        dot_rows = [row for row, _ in dots]
        chart.dots(values, dot_rows, colour, provider, marker={"size": 10}, error_x=whiskers)
        drawn += filter(None, values)
    return chart.styled(xaxis=theme.axis_for(drawn, "milliseconds"), yaxis={"showgrid": True})


def _timed_rows(result: Sweep, metric: str | None) -> list[tuple[str, Measurement]]:
    """Each time from hardware, with the name of its row. Providers share a row."""
    axes = [axis for axis in AXES if axis != "providers" and result.varies(axis)]
    timed = []
    for cell in result.cells:
        for measured in cell.times(metric):
            if measured.evidence != "measured":
                continue
            words = [cell.described(axes or ["model"])]
            if measured.subject != measured.provider:
                words.append(measured.subject)
            timed.append((" · ".join(filter(None, words)), measured))
    return timed


VIEWS = {"times": times}
