"""One look for all plots, legible on light and dark pages and to colour-blind readers."""

import html
import json
import os
import sys
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, Self

from plotly.graph_objects import Figure

from workbench.eps import describe_provider
from workbench.results.exported import for_display
from workbench.results.records import Interval
from workbench.results.text import Row, cell_text, plain, shortened
from workbench.results.wording import for_place, without_backticks

Values = Sequence[float | None]
Intervals = Sequence[Interval | None]

# The Okabe-Ito palette.
BLUE = "#0072b2"
SKY = "#56b4e9"
GREEN = "#009e73"
ORANGE = "#e69f00"
VERMILION = "#d55e00"
PURPLE = "#cc79a7"
YELLOW = "#d9c92e"
GREY = "#999999"
SERIES = (BLUE, ORANGE, GREEN, PURPLE, SKY, YELLOW)
INK = "#7b7b7b"
CLEAR = "rgba(0,0,0,0)"
BAR_WIDTH = 0.65  # Overlaid bars need it said, or each series fills the gaps between its own rows.
# Plotly's toolbar would otherwise offer to upload the chart. JupyterLab resizes plots by itself:
# a "responsive" one takes the height of its output area there, which is 0.
PLOTLY_CONFIG = {
    "displaylogo": False,
    "showSendToCloud": False,
    "modeBarButtons": [["toImage", "resetScale2d"]],
    "responsive": False,
}
LEGEND_BELOW = {"legend": {"yref": "container", "y": 0, "yanchor": "bottom"}, "margin": {"t": 80}}
ZERO_LINE = {"zeroline": True, "zerolinecolor": INK}

# Sizes in pixels.
_TOP = 104  # the margin that holds the title, the note and the legend
_BAR_PLOT_FRAME = 184  # all of a bar plot's height that is not its rows
_NOTE_LINE = 16
_LABEL_LINE = 17
# Plotly does not wrap text. These are widths in characters.
_NOTE_COLUMNS = 72  # about what a notebook in a small window has
_LABEL_COLUMNS = 56  # It stays within the length at which `label` shortens.

_AXIS = {
    "gridcolor": "rgba(128,128,128,0.2)",
    "zeroline": False,
    "automargin": True,
    "title": {"font": {"size": 13}, "standoff": 8},
}
_TITLE = {"x": 0.01, "xanchor": "left", "yref": "container", "y": 1, "yanchor": "top"}
_FONTS = {"font": {"size": 16, "weight": 600}, "subtitle": {"font": {"size": 12, "weight": 400}}}
_LAYOUT = {
    "font": {"family": "system-ui, sans-serif", "size": 13, "color": INK},
    "paper_bgcolor": CLEAR,
    "plot_bgcolor": CLEAR,
    "title": {**_TITLE, **_FONTS, "pad": {"t": 22}},
    "xaxis": _AXIS,
    "yaxis": {**_AXIS, "ticklabelstandoff": 6},
    "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
    "margin": {"l": 20, "r": 30, "t": _TOP, "b": 50},
}


class Plot(Figure):  # type: ignore[misc]
    """A plotly figure that carries our toolbar settings. A series with a name is in the legend."""

    def bars(
        self,
        values: Values,
        colour: str | Sequence[str],
        name: str = "",
        intervals: Intervals = (),
        **style: Any,
    ) -> Self:
        """Add one bar for each row, stacked on those before."""
        style["error_x"] = whiskers(values, intervals)
        style["hovertemplate"] = "%{x:,.4~f}<extra>%{fullData.name}</extra>"
        style.update(_named(name))
        rows = list(range(len(values)))
        self.add_bar(x=list(values), y=rows, orientation="h", marker={"color": colour}, **style)
        return self

    def bars_by_group(
        self,
        values: Values,
        groups: Sequence[str],
        colours: Mapping[str, str],
        intervals: Intervals = (),
    ) -> Self:
        """Add one bar for each row, in the colour of the row's group."""
        # Each group is a series, with gaps in the rows of the others.
        series: dict[str, list[float | None]] = {}
        for row, (value, group) in enumerate(zip(values, groups, strict=True)):
            if group not in series:
                series[group] = [None] * len(values)
            series[group][row] = value
        for group, group_values in series.items():
            self.bars(group_values, colours.get(group, GREY), group, intervals)
        return self

    def columns(self, columns: Mapping[str, Values], colours: Sequence[str]) -> Self:
        """Add several quantities side by side for the same rows, each on an axis of its own."""
        width = 1 / len(columns)
        for place, (title, values) in enumerate(columns.items()):
            axis = str(place + 1) if place else ""  # Plotly's first axis has no number.
            texts = [cell_text(value) for value in values]
            lengths = [value or 0 for value in values]
            self.bars(lengths, colours, xaxis=f"x{axis}", **outside(texts))
            longest = max(filter(None, values), default=1)
            self.layout[f"xaxis{axis}"] = {
                "title": title,
                "domain": [place * width, (place + 0.9) * width],  # with a gap to the next
                "anchor": "y",
                "range": [0, 1.6 * longest],  # with room for the texts
                "nticks": 3,
            }
        return self.styled(margin={"t": 80}, uniformtext={"minsize": 12, "mode": "show"})

    def blocks(
        self,
        blocks: Sequence[tuple[int, float, float, str]],
        colour: str,
        name: str,
        edge: str | None = None,
    ) -> Self:
        """Add blocks. Each has a row, a start, a length, and a `label` to show on hovering."""
        if blocks:
            rows, starts, lengths, texts = zip(*blocks, strict=True)
            # The outline keeps a block visible when it is shorter than a pixel.
            outline = {"color": edge or colour, "width": 0.7}
            self.add_bar(
                x=lengths,
                y=rows,
                base=starts,
                orientation="h",
                width=BAR_WIDTH,
                hovertext=texts,
                hoverinfo="text",
                marker={"color": colour, "line": outline},
                **_named(name),
            )
        return self.styled(barmode="overlay")

    def label_ends(self, texts: Iterable[str], room: float = 1.35) -> Self:
        """Write a text after each row's bars and whiskers, and leave room for it."""
        ends = self._row_ends()
        style = {"name": "end", "showarrow": False, "xanchor": "left", "xshift": 6}
        annotations = []
        for row, text in enumerate(texts):
            annotations.append({"x": ends[row], "y": row, "text": label(text, 90), **style})
        # All at once: `add_annotation` validates the earlier ones again at each call.
        self.layout.annotations = annotations
        longest = max(ends.values(), default=0) or 1
        return self.styled(xaxis={"range": [0, longest * room]})

    def _row_ends(self) -> dict[int, float]:
        """How far to the right the bars and whiskers of each row reach."""
        ends: dict[int, float] = defaultdict(float)
        for series in self.data:
            bases = series.base
            reaches = series.error_x.array
            for index, (row, length) in enumerate(zip(series.y, series.x, strict=True)):
                end = bases[index] if bases else ends[row]
                end += length or 0
                if reaches:
                    end += reaches[index] or 0
                ends[row] = max(ends[row], end)
        return ends

    def dots(self, x: Any, y: Any, colour: Any, name: str = "", **style: Any) -> Self:
        """Add a series of points."""
        marker = {"color": colour, **style.pop("marker", {})}
        style = {"mode": "markers", **_named(name), **style}
        self.add_scatter(x=x, y=y, marker=marker, **style)
        return self

    def curve(self, x: Any, y: Any, colour: str, name: str = "", **style: Any) -> Self:
        """Add a line through the points."""
        line = {"color": colour, **style.pop("line", {})}
        style = {**_named(name), **style}
        self.add_scatter(x=x, y=y, line=line, **style)
        return self

    def rule(self, axis: Literal["x", "y"], at: float, name: str = "", **line: Any) -> Self:
        """Add a line across the whole plot. It is dotted, unless `line` says otherwise."""
        if axis == "x":
            ends = {"x0": at, "x1": at, "y0": 0, "y1": 1, "yref": "y domain"}
        else:
            ends = {"y0": at, "y1": at, "x0": 0, "x1": 1, "xref": "x domain"}
        line = {"color": INK, "dash": "dot", "width": 1.5, **line}
        self.add_shape(type="line", line=line, **ends, **_named(name))
        return self

    def styled(self, **layout: Any) -> Self:
        """Update the layout, and return the plot."""
        self.update_layout(layout)
        return self

    def show(self, *arguments: Any, **options: Any) -> Any:
        """Show the plot as plotly does, with our toolbar."""
        options.setdefault("config", dict(PLOTLY_CONFIG))
        return super().show(*arguments, **options)

    def _repr_mimebundle_(self, *_: Any, **__: Any) -> dict[str, Any]:
        content = {**json.loads(self.to_json()), "config": PLOTLY_CONFIG}
        _wrap_note(content["layout"])
        return {"application/vnd.plotly.v1+json": content}

    def _ipython_display_(self) -> None:
        """Plotly's renderers import nbformat, which takes seconds. Jupyter needs none of them."""
        from IPython.core.getipython import get_ipython
        from IPython.display import display

        may_be_chosen = "plotly.io._renderers" in sys.modules or "PLOTLY_RENDERER" in os.environ
        is_in_jupyter = type(get_ipython()).__module__.startswith("ipykernel.")
        if may_be_chosen or not is_in_jupyter:
            self.show()
        else:
            display(for_display(self._repr_mimebundle_()), raw=True)


def _wrap_note(layout: dict[str, Any]) -> None:
    """Break a long note into lines, and make the plot that much taller."""
    note = layout.get("title", {}).get("subtitle", {})
    lines = textwrap.wrap(note.get("text", ""), _NOTE_COLUMNS, break_long_words=False)
    if len(lines) < 2 or "height" not in layout:
        return
    note["text"] = "<br>".join(lines)
    added_height = _NOTE_LINE * (len(lines) - 1)
    margin = layout.setdefault("margin", {})
    margin["t"] = margin.get("t", _TOP) + added_height
    layout["height"] += added_height


def plot(title: str, note: str, x: str = "", y: str = "", height: int = 380, **layout: Any) -> Plot:
    """Return an empty plot with a title, a note under it, and the titles of the axes."""
    heading = {
        "text": label(title, 120),
        "subtitle": {"text": label(without_backticks(for_place(note, "python")), 240)},
    }
    for axis, text in (("xaxis", x), ("yaxis", y)):
        layout[axis] = {"title": {"text": text}, **layout.get(axis, {})}
    layout["meta"] = {"workbench": True, **layout.get("meta", {})}  # for templates/plots.js
    return Plot(layout=dict(layout, title=heading, height=height, template={"layout": _LAYOUT}))


def bar_plot(
    title: str, note: str, x: str, names: Sequence[str], row_height: int = 34, **layout: Any
) -> Plot:
    """Return an empty horizontal bar chart. Bars go at y = 0, 1, …, so equal names stay apart."""
    labels = _row_labels(names)
    rows = {
        "tickvals": list(range(len(names))),
        "ticktext": labels,
        "range": [len(names) - 0.5, -0.5],
        "showgrid": False,
        "ticklabelstandoff": 8,
    }
    defaults: dict[str, Any] = {
        "barmode": "stack",
        "bargap": 1 - BAR_WIDTH,
        "xaxis": {"rangemode": "tozero"},
        "yaxis": rows,
        "meta": {"rows": "yaxis" not in layout},
    }
    layout = defaults | layout
    most_lines = 1 + max((text.count("<br>") for text in labels), default=0)
    row_height = max(row_height, _LABEL_LINE * most_lines)
    height = _BAR_PLOT_FRAME + row_height * max(len(names), 2)
    return plot(title, note, x, height=height, **layout)


def _row_labels(names: Sequence[str]) -> list[str]:
    """The names shortened, or wrapped if shortening would make two of them the same."""
    short = [label(name) for name in names]
    if len(set(short)) == len(set(names)):
        return short
    wrapped = []
    for name in names:
        lines = textwrap.wrap(plain(name), _LABEL_COLUMNS)
        wrapped.append("<br>".join(label(line) for line in lines))
    return wrapped


def empty_plot(title: str, reason: str) -> Plot:
    """Return a plot that only says why there is nothing to draw."""
    hidden = {"visible": False}
    return plot(title, reason, height=110, margin={"t": 70, "b": 10}, xaxis=hidden, yaxis=hidden)


def table_plot(title: str, rows: Sequence[Row]) -> Plot:
    """Return rows of a table as a plot."""
    if not rows:
        return empty_plot(title, "")
    style = {"align": "left", "fill_color": CLEAR, "line_color": GREY, "height": 28}
    columns = []
    for name in rows[0]:
        columns.append([label(cell_text(row[name]), 120) for row in rows])
    chart = plot(title, "", height=190 + 46 * len(rows))
    chart.add_table(header={"values": list(rows[0]), **style}, cells={"values": columns, **style})
    return chart


def provider_colour(provider: str) -> str:
    """Return the colour that a provider has in every plot."""
    return describe_provider(provider).colour


def faint(colour: str) -> str:
    """Return a see-through version of a colour that is given as #rrggbb."""
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},0.3)"


def label(text: str, limit: int = 60) -> str:
    """Make text safe and short for a plot. Plotly would read tags and TeX in it."""
    return html.escape(shortened(plain(text), limit), quote=False).replace("$", "&#36;")


def outside(texts: Sequence[str]) -> dict[str, Any]:
    """Return the style of bars that each have a text of their own."""
    return {"text": texts, "textposition": "outside", "cliponaxis": False}


def whiskers(values: Values, intervals: Intervals) -> dict[str, Any] | None:
    """Return plotly's error bars for these intervals, or None if none are given."""
    if not intervals:
        return None
    above: list[float | None] = []
    below: list[float | None] = []
    for value, interval in zip(values, intervals, strict=True):
        if value is None or not interval:
            above.append(None)
            below.append(None)
        else:
            above.append(max(interval[1] - value, 0))
            below.append(max(value - interval[0], 0))
    return {"array": above, "arrayminus": below, "color": INK, "thickness": 1.5}


def _named(name: str) -> dict[str, Any]:
    return {"name": label(name, 100), "showlegend": bool(name)}


def axis_for(values: Sequence[float], title: str, log_above: float = 10) -> dict[str, Any]:
    """Return an axis from zero, or a log axis if the values span more than `log_above` times."""
    least = min(values, default=0)
    spread = max(values) / least if least > 0 else 1  # A log axis would hide a zero.
    if spread <= log_above:  # Here a log axis has too few labels, or labels that overlap.
        return {"rangemode": "tozero", "title": title}
    axis = {"type": "log", "title": f"{title} (log scale)"}
    if spread < 100:  # Powers of ten alone would be few, so 2 and 5 get labels too.
        return {**axis, "dtick": "D2", "minorloglabels": "complete"}
    return {**axis, "dtick": 1}
