"""Shows a widget without saving a reference to it in the notebook.

A saved reference reads "Error displaying widget" once its kernel is gone. So the output is a note
in plain HTML, and for as long as the kernel lives, a script puts the widget in the note's place.
"""

import html
import os
import sys
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from workbench.notebook.outputs import Slot, live_plots_html


class _Script(anywidget.AnyWidget):
    _esm = Path(__file__).with_suffix(".js").read_text(encoding="utf-8")
    place = traitlets.Unicode().tag(sync=True)
    shown = traitlets.Unicode().tag(sync=True)


class Mount:
    """The place of one widget among a cell's outputs.

    `on_reload` is called when a page that did not run the cell shows the widget.
    """

    def __init__(
        self, widget: Any, note: str, on_reload: Callable[[], None] = lambda: None
    ) -> None:
        self._widget = widget
        self._note = note
        self._on_reload = on_reload
        self.place = f"wb-mount-{uuid.uuid4().hex}"
        self._slot = Slot()
        self._loads = 0
        self.is_on_screen = False
        self._script: _Script | None = None

    def display(self) -> None:
        """Add the widget to the running cell."""
        self.close()
        # Other front ends draw each output in a frame of its own, which the script cannot reach.
        if "JPY_SESSION_NAME" not in os.environ or "google.colab" in sys.modules:
            self._show_plainly()
        else:
            self._script = _Script(place=self.place, shown=self._widget.model_id)
            self._loads = 0
            self._script.on_msg(self._heard)
            note = f'<div class="{self.place}"><div><i>{html.escape(self._note)}</i></div></div>'
            self._slot.show({"text/html": note + live_plots_html(), "text/plain": self._note})
        self._slot.display()

    def close(self) -> None:
        """End the script that puts the widget in the note's place."""
        if self._script:
            self._script.close()
            self._script = None

    def _show_plainly(self) -> None:
        self._slot.show({**self._widget._repr_mimebundle_(), "text/plain": self._note})

    def _heard(self, _: object, message: str, __: object) -> None:
        if message == "loaded":
            self._loads += 1
        if message in ("seen", "unseen"):
            self.is_on_screen = message == "seen"
        elif message == "unsupported":
            self._show_plainly()
        elif self._loads > 1:
            self._on_reload()
