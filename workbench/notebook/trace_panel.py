"""A panel that explores one recording. It holds the events, so zooming brings detail back."""

import html
from typing import Any

import ipywidgets as widgets
import numpy as np
import plotly.graph_objects as go  # It imports the slow FigureWidget only on use.

from workbench.analysis.traces.analysis import Analysis
from workbench.analysis.traces.formats.recognition import read_events
from workbench.analysis.traces.timelines import timeline
from workbench.arguments import is_unset
from workbench.commands.trace import plots, timeline_plots
from workbench.commands.trace.result import GROUPINGS, Trace
from workbench.commands.trace.run import with_findings
from workbench.files import PathLike, absolute
from workbench.notebook.audience import is_headless
from workbench.results import theme
from workbench.results.html import summary_html
from workbench.results.tables import Table
from workbench.results.text import Row, plain


class TracePanel:
    """Shows itself in a notebook. `result` is the Trace."""

    def __init__(self, analysis: Analysis, result: Trace) -> None:
        self._analysis, self.result, self._redrawing = analysis, result, False
        self._is_static = is_headless()  # A live plot would add megabytes to a saved notebook.
        if not self._is_static:
            self._build(analysis, result)

    def _build(self, analysis: Analysis, result: Trace) -> None:
        self.run = widgets.BoundedIntText(
            0, min=0, max=len(analysis.runs), description="Run (0: all)"
        )
        providers = [
            ("all", None),
            *((plain(p), p) for p in sorted({n.provider for n in result.nodes})),
        ]
        self.provider = widgets.Dropdown(options=providers, description="Provider")
        self.grouping = widgets.Dropdown(options=list(GROUPINGS), description="Group by")
        self.timeline, self.ranking = go.FigureWidget(), go.FigureWidget()
        self.details = widgets.HTML("Click a bar for the details of its node.")
        for chart in (self.timeline, self.ranking):
            chart._config = {**chart._config, **theme.PLOTLY_CONFIG}
        for control in (self.run, self.provider):
            control.observe(lambda _: self.show(), "value")
        for control in (self.provider, self.grouping):
            control.observe(lambda _: self._rank(), "value")
        self.timeline.layout.on_change(self._zoomed, "xaxis.range", "xaxis.autorange")
        controls = widgets.HBox([self.run, self.provider, self.grouping])
        controls.layout.flex_flow = "row wrap"
        self.widget = widgets.VBox([controls, self.timeline, self.details, self.ranking])
        self.show()
        self._rank()

    def show(self, window_ms: tuple[float, float] | None = None) -> None:
        """Draw the chosen run, or a stretch of it."""
        run = self.run.value - 1 if self.run.value else None
        window = window_ms and (1000 * window_ms[0], 1000 * window_ms[1])
        self._line = timeline(self._analysis, run, self.provider.value, window)
        self._redrawing = True
        try:
            _replace(self.timeline, timeline_plots.draw(self._line, "Timeline", self.result))
        finally:
            self._redrawing = False
        for bars in self.timeline.select_traces({"type": "bar"}):
            bars.on_click(self._clicked)

    def _zoomed(self, _: object, span: tuple[float, float], is_automatic: bool | None) -> None:
        drawn = (self._line.start_us / 1000, self._line.end_us / 1000)
        if not self._redrawing and (is_automatic or not np.allclose(span, drawn, 0, 2e-3)):
            self.show(None if is_automatic else span)

    def _rank(self) -> None:
        _replace(self.ranking, plots.ranking(self.result, self.grouping.value, self.provider.value))

    def _clicked(self, bars: Any, points: Any, _: object) -> None:
        for point in points.point_inds[:1]:
            spans, start = self._line.lanes[bars.y[point]].spans, 1000 * bars.base[point]
            self.describe(min(spans, key=lambda span: abs(span.start_us - start)).name)

    def describe(self, name: str) -> None:
        nodes = zip(self.result.nodes, self.result.by("node").rows, strict=True)
        node, row = next((pair for pair in nodes if pair[0].name == name), (None, None))
        if node is None or row is None:
            self.details.value = html.escape(plain(name))
            return
        more: Row = {"inputs": node.inputs or None, "module": "/".join(node.module) or None}
        facts: list[Row] = [{"": key, plain(name): value} for key, value in (row | more).items()]
        self.details.value = summary_html("", "", [Table("", facts[1:])], [])

    def _repr_mimebundle_(self, **arguments: Any) -> Any:
        shown = self.result.plot("overview") if self._is_static else self.widget
        return shown._repr_mimebundle_(**arguments)


def _replace(shown: "go.FigureWidget", drawn: theme.Plot) -> None:
    shown.data = []
    shown.add_traces(drawn.data)
    with shown.batch_update():
        shown.layout.annotations = ()
        shown.update_layout(drawn.layout, xaxis_autorange=False)


def trace_panel(file: PathLike, *, model: PathLike | None = None) -> TracePanel:
    """Controls for a recording: run, provider and grouping; zoom for detail, click for a node."""
    path = absolute(file)
    analysis, origins = Analysis(read_events(path)), {}
    if model is not None and not is_unset(model):
        from workbench.commands.trace.origins import origins_in

        origins = dict(origins_in(model, analysis)[0])
    return TracePanel(analysis, with_findings(analysis, path.name, origins))
