"""One look for all figures, legible on light and dark pages and to colour-blind readers."""

import html
from collections.abc import Mapping, Sequence

import plotly.graph_objects as go
import plotly.io as pio

from workbench.eps import describe_provider
from workbench.results.quick_imports import defer_iri_grammar
from workbench.results.records import Interval
from workbench.results.text import Row, cell_text, plain, shortened

defer_iri_grammar()

# The Okabe-Ito palette.
BLUE, SKY, GREEN, ORANGE, VERMILION, PURPLE, YELLOW, GREY = (
    "#0072b2", "#56b4e9", "#009e73", "#e69f00", "#d55e00", "#cc79a7", "#d9c92e", "#999999",
)  # fmt: skip
INK = "#7b7b7b"
BAR_WIDTH = 0.65  # Overlaid bars need it said, or each series fills the gaps between its own rows.
PLOTLY_CONFIG = {"displaylogo": False, "showSendToCloud": False, "responsive": True}

_AXIS = {
    "gridcolor": "rgba(128,128,128,0.2)",
    "zeroline": False,
    "automargin": True,
    "title": {"font": {"size": 13}, "standoff": 8},
}
_TEMPLATE = go.layout.Template(
    layout={
        "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "title": {"x": 0.01, "xanchor": "left", "yref": "container", "y": 1, "yanchor": "top"},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
        "margin": {"l": 20, "r": 30, "t": 104, "b": 50},
    }
)
_TEMPLATE.layout.title.pad = {"t": 22}
_TEMPLATE.layout.title.font = {"size": 16, "weight": 600}
_TEMPLATE.layout.title.subtitle.font = {"size": 12, "weight": 400}

# Plotly's toolbar would otherwise offer to upload the chart.
pio.renderers["plotly_mimetype"].config.update(PLOTLY_CONFIG)


def provider_colour(provider: str) -> str:
    return describe_provider(provider).colour


def faint(colour: str) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},0.3)"


def label(text: str, limit: int = 60) -> str:
    """Text for a figure. Plotly reads tags and TeX in labels, so both are disarmed."""
    return html.escape(shortened(plain(text), limit), quote=False).replace("$", "&#36;")


def figure(title: str, note: str, x: str = "", y: str = "", height: int = 380) -> go.Figure:
    heading = {"text": label(title, 120), "subtitle": {"text": label(note, 170)}}
    layout = {"title": heading, "xaxis_title": x, "yaxis_title": y, "height": height}
    return go.Figure(layout={**layout, "template": _TEMPLATE})


def bar_figure(title: str, note: str, x: str, names: Sequence[str]) -> go.Figure:
    """An empty horizontal bar chart. Bars go at y = 0, 1, …, so equal names stay apart."""
    chart = figure(title, note, x, height=184 + 34 * max(len(names), 2))
    chart.update_layout(barmode="stack", bargap=1 - BAR_WIDTH)
    chart.update_yaxes(
        tickvals=list(range(len(names))),
        ticktext=[label(name) for name in names],
        range=[len(names) - 0.5, -0.5],
        showgrid=False,
        ticklabelstandoff=8,
    )
    return chart.update_xaxes(rangemode="tozero")


def add_bars(
    chart: go.Figure,
    name: str,
    values: Sequence[float | None],
    colour: str | Sequence[str],
    **style: object,
) -> None:
    chart.add_bar(
        name=label(name),
        x=list(values),
        y=list(range(len(values))),
        orientation="h",
        marker_color=colour,
        hovertemplate="%{x:,.4~f}<extra>%{fullData.name}</extra>",
        **style,
    )


def add_columns(
    chart: go.Figure, columns: Mapping[str, Sequence[float | None]], colours: Sequence[str]
) -> None:
    """Several quantities side by side for the same rows, each on an axis of its own."""
    width = 1 / len(columns)
    for place, (title, values) in enumerate(columns.items()):
        axis, texts = str(place + 1) * bool(place), [cell_text(value) for value in values]
        style = {"text": texts, "textposition": "outside", "xaxis": f"x{axis}", "cliponaxis": False}
        add_bars(chart, title, [each or 0 for each in values], colours, showlegend=False, **style)
        chart.layout[f"xaxis{axis}"] = {
            "title": title,
            "domain": [place * width, (place + 0.9) * width],
            "anchor": "y",
            "range": [0, 1.6 * (max(filter(None, values), default=0) or 1)],
            "nticks": 3,
        }
    chart.update_layout(margin={"t": 80}, uniformtext={"minsize": 12, "mode": "show"})


def label_ends(chart: go.Figure, ends: Sequence[float], texts: Sequence[str]) -> None:
    """Write a text after each bar, and leave room for it."""
    for row, (end, text) in enumerate(zip(ends, texts, strict=True)):
        chart.add_annotation(
            x=end, y=row, text=label(text, 90), showarrow=False, xanchor="left", xshift=6
        )
    chart.update_xaxes(range=[0, (max(ends, default=0) or 1) * 1.35])


def empty_figure(title: str, reason: str) -> go.Figure:
    chart = figure(title, reason, height=110)
    chart.update_layout(margin={"t": 70, "b": 10})
    return chart.update_xaxes(visible=False).update_yaxes(visible=False)


def whiskers(
    values: Sequence[float | None], intervals: Sequence[Interval | None]
) -> dict[str, object]:
    pairs = [
        (v, ci) if v is not None and ci else None for v, ci in zip(values, intervals, strict=True)
    ]
    return {
        "array": [pair and max(pair[1][1] - pair[0], 0) for pair in pairs],
        "arrayminus": [pair and max(pair[0] - pair[1][0], 0) for pair in pairs],
        "color": INK,
        "thickness": 1.5,
    }


def table_figure(title: str, rows: Sequence[Row]) -> go.Figure:
    if not rows:
        return empty_figure(title, "")
    style = {"align": "left", "fill_color": "rgba(0,0,0,0)", "line_color": GREY, "height": 28}
    columns = [[label(cell_text(row[name]), 120) for row in rows] for name in rows[0]]
    return figure(title, "", height=190 + 46 * len(rows)).add_table(
        header={"values": list(rows[0]), **style}, cells={"values": columns, **style}
    )
