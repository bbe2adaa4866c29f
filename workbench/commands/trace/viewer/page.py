"""Put a trace, the viewer's scripts and DataTables into one sandboxed frame."""

import functools
import importlib.util
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup

from workbench.commands.trace.result import Trace
from workbench.commands.trace.viewer.older import from_timelines
from workbench.errors import WorkbenchError
from workbench.privacy import Scrubber
from workbench.results import theme
from workbench.results.html import summary_html
from workbench.results.text import plain
from workbench.traces.analysis import Analysis
from workbench.traces.event_table import event_table
from workbench.traces.packing import compressed, pack, ticks_per_us
from workbench.traces.records import EventTable

MOST_EVENTS = 1_200_000  # ONNX Runtime records a million at most.
_FOLDER = Path(__file__).parent
_SCRIPTS = ("text", "data", "timeline", "gestures", "runs", "table", "details", "app")
# Findings without which the picture would mislead.
_CAUTIONS = {"emulated", "host-side-times", "trace-cut-off", "events-unreadable"}
_CAUTIONS |= {"event-cap-reached", "model-not-matched", "only-first-run"}
_RUN_COLUMNS = ("start_us", "duration_us", "nodes_us", "memcpy_us", "gaps_us", "outside_us")


def all_events(trace: Trace, analysis: Analysis) -> EventTable:
    return event_table(analysis, MOST_EVENTS, [each.run for each in trace.slow_runs])


def viewer_page(trace: Trace, analysis: Analysis) -> bytes:
    viewer = Markup(viewer_html(trace, all_events(trace, analysis)))
    return _render("page.html", title=plain(trace.source), viewer=viewer).encode(errors="replace")


def viewer_html(trace: Trace, events: EventTable | None = None, **opening: Any) -> str:
    """`events` replaces the trace's own. `opening` has the first run, provider, grouping, node
    and window to show."""
    content = _content(trace, events or trace.event_table or from_timelines(trace))
    inner = _render(
        "frame.html",
        style=_source("viewer.css"),
        script=Markup("\n").join(_source(f"{name}.js") for name in _SCRIPTS),
        # Cleaned here: nothing can find a private path once it is compressed.
        content=compressed(Scrubber().json(msgspec.json.encode(content | {"opening": opening}))),
        library=_datatables(),
    )
    summary = summary_html(trace.headline, trace.context, [trace.by("node").head(10)], [])
    return _render("embed.html", inner=inner, summary=Markup(summary), script=_source("host.js"))


def _content(trace: Trace, events: EventTable) -> dict[str, Any]:
    runs = {
        name: np.array([getattr(run, name) for run in trace.run_times], float)
        for name in _RUN_COLUMNS
    }
    runs["start_us"] -= events.origin_us
    ticks = ticks_per_us(*runs.values())
    runs = {name: np.round(column * ticks) for name, column in runs.items()}
    runs["start_us"] = np.diff(runs["start_us"], prepend=0)
    return {
        "headline": trace.headline,
        "context": trace.context,
        "cautions": [each.message for each in trace.findings if each.id in _CAUTIONS],
        "mostEvents": MOST_EVENTS,
        "recorder": trace.recorder,
        "per": trace.per,
        "steadyCount": trace.steady_count,
        "warmUp": trace.warm_up_runs,
        "typicalRun": trace.typical_timeline and trace.typical_timeline.run,
        "slowRuns": trace.slow_runs,
        "runs": pack(runs),
        "runTicks": ticks,
        "nodes": trace.nodes,
        "shapes": trace.shapes,
        "events": events,
        "endUs": trace.overview.end_us,
        "busy": [[lane.name, lane.busy] for lane in trace.overview.lanes if lane.busy],
        "colours": {"series": theme.SERIES, "copies": theme.VERMILION, "others": theme.GREY},
    }


def _render(name: str, **values: Any) -> str:
    return str(jinja2.Template(_source(name), autoescape=True).render(values))


def _source(name: str) -> Markup:
    return Markup((_FOLDER / name).read_text("utf-8"))


@functools.cache
def _datatables() -> str:
    """The offline bundle of itables, found without importing that package."""
    found = importlib.util.find_spec("itables")
    if found is None or found.origin is None:
        raise WorkbenchError("The trace viewer needs itables.", "Run `pip install itables`.")
    return compressed((Path(found.origin).parent / "html" / "dt_bundle.js").read_bytes())
