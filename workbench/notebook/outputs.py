"""Ordinary outputs of a cell that can be changed later, from any thread."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from IPython.core.getipython import get_ipython
from IPython.display import display

MimeBundle = dict[str, Any]
EMPTY: MimeBundle = {"text/plain": ""}
# A plot's text is grey, so that it can be read on any page. Here it takes the theme's colour.
_PLOT_TEXT = (
    '.jp-RenderedPlotly text[style*="rgb(123, 123, 123)"] '
    "{ fill: var(--jp-content-font-color1) !important; }"
)
_by_cell: dict[str, list[Callable[[], None]]] = {}  # what to do when each cell is replaced


class Slot:
    """One output. `bundle` is what it shows, by MIME type."""

    def __init__(self) -> None:
        self.bundle = EMPTY
        self._id = uuid.uuid4().hex
        self._is_displayed = False

    def display(self) -> None:
        """Add the output to the running cell."""
        self._is_displayed = True
        display(self.bundle, raw=True, display_id=self._id)

    def show(self, bundle: MimeBundle) -> None:
        """Change what the output shows."""
        if bundle == self.bundle:
            return
        self.bundle = bundle
        if self._is_displayed:
            display(bundle, raw=True, display_id=self._id, update=True)


def live_plots_html() -> str:
    """Return the HTML that keeps the plots of a reopened notebook legible. It shows nothing."""
    script = Path(__file__).with_name("live_plots.js").read_text(encoding="utf-8")
    return f"<style>{_PLOT_TEXT}</style><script>{script}</script>"


def _request() -> dict[str, Any]:
    kernel = getattr(get_ipython(), "kernel", None)
    if not kernel:
        return {}
    return dict(kernel.get_parent())


def running_cell() -> str | None:
    """Name the running cell by its id, or else by its code."""
    request = _request()
    cell: str | None = request.get("metadata", {}).get("cellId")
    return cell or request.get("content", {}).get("code")


def when_cell_is_replaced(action: Callable[[], None]) -> None:
    """Call `action` once, when the running cell is run again or found to be deleted."""
    shell = get_ipython()
    cell = running_cell()
    if shell is None or cell is None:
        return
    if _before_cell not in shell.events.callbacks["pre_run_cell"]:
        shell.events.register("pre_run_cell", _before_cell)
    _by_cell.setdefault(cell, []).append(action)


def _before_cell(*_: object) -> None:
    deleted = _request().get("metadata", {}).get("deletedCells") or []
    for cell in (running_cell() or "", *deleted):
        for action in _by_cell.pop(cell, ()):
            action()
