"""Steer a trace panel from Python, and get what it shows as plots."""

import functools
import html
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
import numpy as np

from workbench.commands.trace import plots, timeline_plots
from workbench.commands.trace.result import GROUPINGS, Trace
from workbench.results import theme
from workbench.results.html import summary_html
from workbench.results.tables import Table
from workbench.results.text import Row, plain
from workbench.traces.analysis import Analysis
from workbench.traces.records import Timeline
from workbench.traces.timelines import timeline


class TraceControls:
    def __init__(
        self,
        analysis: Analysis | None,
        result: Trace,
        opening: dict[str, Any],
        viewer_html: Callable[[], str],
    ) -> None:
        """Choices are written to `opening`, which `viewer_html` reads."""
        self._analysis, self._result, self._redrawing = analysis, result, False
        self._opening, self._viewer_html = opening, viewer_html
        self.run = widgets.BoundedIntText(0, max=len(result.run_times), description="Run (0: all)")
        providers = [(plain(p), p) for p in sorted({node.provider for node in result.nodes})]
        self.provider = widgets.Dropdown(
            options=[("all", None), *providers], description="Provider"
        )
        self.grouping = widgets.Dropdown(options=list(GROUPINGS), description="Group by")
        self.timeline, self.ranking = theme.Plot(), theme.Plot()
        self.details = widgets.HTML()
        self._draw(None)
        self._rank()
        for control in (self.run, self.provider):
            control.observe(lambda _: self.show(), "value")
        for control in (self.provider, self.grouping):
            control.observe(lambda _: self._rank(), "value")
        self.grouping.observe(lambda change: self._open(grouping=change.new), "value")
        self.timeline.layout.on_change(self._zoomed, "xaxis.range")

    @functools.cached_property
    def widget(self) -> Any:
        return widgets.VBox([widgets.HTML(self._viewer_html())])

    def _open(self, **choices: Any) -> None:
        self._opening.update(choices)
        if "widget" in vars(self):
            self.widget.children[0].value = self._viewer_html()

    @property
    def _run(self) -> int | None:
        return self.run.value - 1 if self.run.value else None

    def show(self, window_ms: tuple[float, float] | None = None) -> None:
        self._draw(window_ms)
        window = window_ms and [float(each) for each in window_ms]
        self._open(run=self._run, provider=self.provider.value, window=window)

    def _stretch(self, window_ms: tuple[float, float] | None) -> Timeline:
        if self._analysis is None:  # A saved result can plot only the timelines that it has.
            saved = (self._result.first_timeline, self._result.typical_timeline)
            return next((e for e in saved if e and e.run == self._run), self._result.overview)
        window = window_ms and (1000 * window_ms[0], 1000 * window_ms[1])
        return timeline(self._analysis, self._run, self.provider.value, window)

    def _draw(self, window_ms: tuple[float, float] | None) -> None:
        self._line, self._redrawing = self._stretch(window_ms), True
        try:
            _replace(self.timeline, timeline_plots.draw(self._line, "Timeline", self._result))
        finally:
            self._redrawing = False

    def _zoomed(self, _: object, span: tuple[float, float]) -> None:
        drawn = (self._line.start_us / 1000, self._line.end_us / 1000)
        if self._analysis and not self._redrawing and not np.allclose(span, drawn, 0, 2e-3):
            self.show(span)

    def _rank(self) -> None:
        _replace(
            self.ranking, plots.ranking(self._result, self.grouping.value, self.provider.value)
        )

    def describe(self, name: str) -> None:
        self._open(node=name)
        nodes = zip(self._result.nodes, self._result.by("node").rows, strict=True)
        node, row = next((pair for pair in nodes if pair[0].name == name), (None, None))
        if node is None or row is None:
            self.details.value = html.escape(plain(name))
            return
        more: Row = {"inputs": node.inputs or None, "module": "/".join(node.module) or None}
        facts: list[Row] = [{"": key, plain(name): value} for key, value in (row | more).items()]
        self.details.value = summary_html("", "", [Table("", facts[1:])], [])


def _replace(shown: theme.Plot, drawn: theme.Plot) -> None:
    shown.data = []
    shown.add_traces(drawn.data)
    with shown.batch_update():
        shown.layout.annotations = ()
        shown.update_layout(drawn.layout)
