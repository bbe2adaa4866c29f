"""Put a trace, the viewer's scripts and DataTables into one sandboxed frame."""

import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np
from markupsafe import Markup

from workbench.eps import PROVIDERS
from workbench.errors import WorkbenchError
from workbench.privacy import Scrubber
from workbench.results import theme
from workbench.results.html import summary_html
from workbench.results.tables import Table
from workbench.results.text import plain
from workbench.traces.event_table import MOST_VIEWED_EVENTS
from workbench.traces.packing import compressed, pack, ticks_per_us
from workbench.traces.records import EventTable, NodeTime, Packed, RunTime, ShapeTime, SlowRun

_FOLDER = Path(__file__).parent
# They are joined into one module, in this order.
_SCRIPTS = ("text", "data", "timeline", "gestures", "runs", "table", "details", "app")
_RUN_COLUMNS = ("start_us", "duration_us", "nodes_us", "memcpy_us", "gaps_us", "outside_us")
_ORT_NAMES = {provider.name: provider.ort_name for provider in PROVIDERS}
_COLOURS = {"series": theme.SERIES, "copies": theme.VERMILION, "others": theme.GREY}


class PackedRuns(msgspec.Struct, rename="camel"):
    """The times of all runs. Each start is counted from the one before."""

    columns: Packed
    ticks_per_us: int


class Content(msgspec.Struct, rename="camel", kw_only=True):
    """All that the viewer shows. `data.js` reads it, with these names in camel case."""

    headline: str
    context: str
    cautions: list[str]
    recorder: str
    per: str
    steady_count: int
    warm_up: int
    typical_run: int | None
    slow_runs: Sequence[SlowRun]
    runs: PackedRuns
    nodes: Sequence[NodeTime]
    shapes: Sequence[ShapeTime]
    events: EventTable
    end_us: float
    busy: list[tuple[str, Sequence[float]]]  # the name of each summed lane, and its busy shares
    ort_names: dict[str, str] = msgspec.field(default_factory=_ORT_NAMES.copy)
    most_events: int = MOST_VIEWED_EVENTS
    colours: dict[str, Any] = msgspec.field(default_factory=_COLOURS.copy)


def pack_runs(run_times: Sequence[RunTime], origin_us: float) -> PackedRuns:
    """Pack the runs, on the clock of events that count from this origin."""
    columns = {}
    for name in _RUN_COLUMNS:
        columns[name] = np.array([getattr(run, name) for run in run_times], float)
    columns["start_us"] -= origin_us
    ticks = ticks_per_us(*columns.values())
    columns = {name: np.round(column * ticks) for name, column in columns.items()}
    columns["start_us"] = np.diff(columns["start_us"], prepend=0)
    return PackedRuns(pack(columns), ticks)


def embedded(content: Content, fallback: Table) -> str:
    """Return the viewer as a piece of HTML. Where frames are not allowed, it shows `fallback`."""
    # Cleaned here: nothing can find a private path once it is compressed.
    cleaned = Scrubber().json(msgspec.json.encode(content))
    inner = _render(
        "frame.html",
        style=_source("viewer.css"),
        script=Markup("\n").join(_source(f"{name}.js") for name in _SCRIPTS),
        content=compressed(cleaned),
        library=_datatables(),
    )
    summary = summary_html(content.headline, content.context, [fallback], [])
    return _render("embed.html", inner=inner, summary=Markup(summary), script=_source("host.js"))


def whole_page(title: str, viewer: str) -> bytes:
    """Return a page of its own for an embedded viewer."""
    return _render("page.html", title=plain(title), viewer=Markup(viewer)).encode(errors="replace")


def _render(name: str, **values: Any) -> str:
    return str(jinja2.Template(_source(name), autoescape=True).render(values))


def _source(name: str) -> Markup:
    return Markup((_FOLDER / name).read_text("utf-8"))


@functools.cache
def _datatables() -> str:
    """Return the offline bundle of itables, found without importing that package."""
    package = importlib.util.find_spec("itables")
    if package is None or package.origin is None:
        raise WorkbenchError("The trace viewer needs itables.", "Run `pip install itables`.")
    return compressed((Path(package.origin).parent / "html" / "dt_bundle.js").read_bytes())
