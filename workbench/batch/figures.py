"""Plots as parts of a page. Titles become HTML, which wraps; plots.js fits the rest."""

import html
import json
from typing import Any

import plotly.io as pio
from markupsafe import Markup

from workbench.results.base import Result
from workbench.results.html import render
from workbench.results.theme import PLOTLY_CONFIG

_PLOTLY_DEFAULT_HEIGHT = 450


def figure_html(figure: dict[str, Any]) -> Markup:
    """Return a plotly figure, given as its JSON, for a page that already has the library."""
    layout = dict(figure.get("layout", {}))
    meta = layout.get("meta")
    is_ours = isinstance(meta, dict) and meta.get("workbench")
    if not is_ours:
        return _as_plotly_draws_it(figure, layout.get("height", _PLOTLY_DEFAULT_HEIGHT))

    heading = layout.pop("title", {})
    content = None
    if figure["data"]:
        content = {"data": figure["data"], "layout": layout, "config": PLOTLY_CONFIG}
    title = _text_of(heading)
    note = _text_of(heading.get("subtitle", {}))
    return Markup(render("figure.html", title=title, note=note, figure=content))


def _as_plotly_draws_it(figure: dict[str, Any], height: int) -> Markup:
    """For a figure from a notebook of the user's."""
    page_part = pio.to_html(
        figure,
        config=PLOTLY_CONFIG | {"responsive": True},
        default_height=f"{height}px",
        include_plotlyjs=False,
        full_html=False,
        validate=False,
    )
    return Markup(page_part)


def _text_of(title: dict[str, Any]) -> str:
    text: str = title.get("text", "")
    return html.unescape(text.replace("<br>", " "))


def main_figures(result: Result) -> list[Markup]:
    """Draw a result's main views. Empty ones and tables are left out."""
    figures = []
    for view in result.main_views:
        plot = result.plot(view)
        if plot.data and plot.data[0].type != "table":
            figures.append(figure_html(json.loads(plot.to_json())))
    return figures
