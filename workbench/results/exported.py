"""A plot as HTML beside its JSON, which nbconvert would drop without a word.

JupyterLab saves a picture of each plot that it draws. This is for plots that no browser has seen.
"""

import base64
import functools
import gzip
import itertools
import json
import os
import uuid
from typing import Any

from workbench.progress import is_batch_notebook

_FIGURE = "application/vnd.plotly.v1+json"
# nbconvert's page has require.js, which would keep the library for itself if it saw `define`.
_LIBRARY = """<script>window.wbPlotly ??= (async () => {{
const bytes = Uint8Array.from(atob("{packed}"), (each) => each.charCodeAt(0));
const code = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
new Function("define", await new Response(code).text())();
return window.Plotly; }})();</script>"""
_PLOT = """<div id="{name}"></div><script>window.wbPlotly?.then(
(plotly) => plotly.newPlot("{name}", {figure}));</script>"""
_PLOTS_SHOWN = itertools.count()  # by this kernel, in a notebook that runs in batch


@functools.cache
def _library() -> str:
    from plotly.offline import get_plotlyjs

    packed = gzip.compress(get_plotlyjs().encode(), compresslevel=6, mtime=0)
    return _LIBRARY.format(packed=base64.b64encode(packed).decode())


def with_html(bundle: dict[str, Any], *, library: bool = True) -> dict[str, Any]:
    """Return a plot's display data, with the plot as HTML too.

    The library adds 2 MB. Without it, an earlier output must have it.
    """
    if os.environ.get("WORKBENCH_EMBED_PLOTLY") == "0":
        return bundle
    figure = json.dumps(bundle[_FIGURE]).replace("<", "\\u003c")
    html = _PLOT.format(name=f"wb-plot-{uuid.uuid4().hex}", figure=figure)
    if library:
        html = _library() + html
    return {**bundle, "text/html": html}


def for_display(bundle: dict[str, Any]) -> dict[str, Any]:
    """Return a plot's display data, with HTML where no browser will draw it.

    Under papermill, cells run once and in order, so the first plot carries the library for all.
    """
    if not is_batch_notebook():
        return bundle
    return with_html(bundle, library=next(_PLOTS_SHOWN) == 0)
