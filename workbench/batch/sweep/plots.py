"""The figure of a sweep."""

from plotly.graph_objects import Figure

from workbench.batch.sweep.result import AXES, Sweep
from workbench.results import theme

_MOST_ROWS = 40


def times(result: Sweep) -> Figure:
    timed = [
        (cell, each)
        for cell in result.cells
        for each in cell.figures
        if each.value and each.evidence == "measured" and each.metric.endswith("_ms")
    ]
    if not timed:
        return theme.empty_figure("Times", "No cell timed anything on hardware.")
    metric = min({each.metric for _, each in timed}, key=lambda name: (name != "latency_ms", name))
    varying = [
        a for a in AXES if a != "providers" and len({getattr(c, a) for c in result.cells}) > 1
    ]
    named = [
        (
            " · ".join(
                filter(
                    None,
                    [
                        *(getattr(c, a) for a in varying or ["model"]),
                        m.subject * (m.subject != m.provider),
                    ],
                )
            ),
            m,
        )
        for c, m in timed
        if m.metric == metric
    ]
    every = list(dict.fromkeys(name for name, _ in named))
    rows = {name: place for place, name in enumerate(every[:_MOST_ROWS])}
    note = "Measured, with 95% intervals. Cells ran apart, so small differences may be drift."
    note += f" The first {len(rows)} of {len(every):,}." * (len(every) > len(rows))
    title = metric.removesuffix("_ms").replace("_", " ").capitalize()
    chart = theme.bar_figure(
        f"{title} across the grid", note, "milliseconds (log scale)", list(rows)
    )
    for provider in dict.fromkeys(each.provider or "" for _, each in named):
        own = [
            (rows[name], m) for name, m in named if (m.provider or "") == provider and name in rows
        ]
        values = [each.value for _, each in own]
        chart.add_scatter(
            name=theme.label(provider),
            x=values,
            y=[place for place, _ in own],
            mode="markers",
            marker={"color": theme.provider_colour(provider), "size": 10},
            error_x=theme.whiskers(values, [each.ci for _, each in own]),
            showlegend=True,
        )
    return chart.update_xaxes(type="log", dtick="D2", minorloglabels="complete").update_yaxes(
        showgrid=True
    )


VIEWS = {"times": times}
