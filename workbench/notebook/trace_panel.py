"""The trace viewer in a notebook. It is plain HTML, so it outlives the kernel."""

import functools
from typing import Any

from workbench.commands.trace.opening import open_trace
from workbench.commands.trace.result import Trace, viewer_of
from workbench.commands.trace.run import traced
from workbench.commands.trace.summary import all_events
from workbench.files import PathLike
from workbench.results.text import plain
from workbench.traces.analysis import Analysis
from workbench.traces.records import EventTable


class TracePanel:
    """Shows itself in a notebook. `result` is the Trace."""

    def __init__(self, analysis: Analysis | None, result: Trace) -> None:
        self._analysis = analysis
        self.result = result

    @functools.cached_property
    def _events(self) -> EventTable | None:
        if self._analysis is None:
            return None
        return all_events(self.result, self._analysis)

    def viewer_html(self) -> str:
        """Return the viewer, as a piece of HTML that needs no kernel and no network."""
        return viewer_of(self.result, self._events)

    def __repr__(self) -> str:
        return f"Trace viewer: {plain(self.result.context)}"

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/html": self.viewer_html(), "text/plain": repr(self)}


def trace_panel(file: PathLike | Trace, *, model: PathLike | None = None) -> TracePanel:
    """Explore a trace: zoom the timeline, pick a run, search and sort the nodes, click for details.

    Args:
        file: A recording, a result of `profile` or `read_trace`, or such a result's saved file.
        model: With a recording, shows which of the model's nodes each fused node was made from.

    Returns:
        The viewer, which shows itself in a notebook. Its `result` is the `Trace`.
    """
    source, content, _ = open_trace(file)
    if isinstance(content, Trace):
        return TracePanel(None, content)
    return TracePanel(content, traced(content, source, model))
