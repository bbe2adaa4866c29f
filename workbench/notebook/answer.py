"""A panel's result, as ordinary outputs of its cell, so that it is saved with the notebook."""

import contextlib
import html
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

import ipywidgets as widgets
from IPython.core.getipython import get_ipython

from workbench.errors import WorkbenchError
from workbench.files import absolute
from workbench.notebook.outputs import EMPTY, Slot
from workbench.results.base import Result
from workbench.results.exported import with_html
from workbench.results.html import summary_html

RESULTS_FOLDER = "workbench-results"
_MOST_LINKS = 12  # More would push the next cell off the screen.
_MOST_FILES = 20_000  # `out` may be a large folder of the user's.
# JupyterLab opens these. A link to any other file, such as a model, would end in an error.
_VIEWABLE = (".json", ".py", ".html", ".csv", ".txt", ".md", ".yaml", ".ipynb", ".png")


class Answer:
    """The heading, the plot and the tables of a result.

    `head`, `figure` and `summary` hold the same as widgets, for a page that no update can reach.
    """

    def __init__(self) -> None:
        self._head = Slot()
        self._plot = Slot()
        self._body = Slot()
        self._headline = ""
        self._heading_html = ""
        self.head = widgets.HTML()
        self.summary = widgets.HTML()
        self.figure = widgets.Output()

    def display(self) -> None:
        """Add the three outputs to the running cell."""
        for slot in (self._head, self._plot, self._body):
            slot.display()

    def describe(self, result: Result, call: str, files: list[Path]) -> None:
        """Show the tables and findings, the call that repeats the run, and the files it wrote."""
        self._headline = result.headline
        self._heading_html = summary_html(result.headline, result.context, [], [], "panel")
        body = summary_html("", "", result.shown_tables(), result.findings, "panel")
        body += _footer(call, files)
        self.summary.value = self._heading_html + body
        self._body.show({"text/html": body, "text/plain": call})

    def draw(self, result: Result, view: str, *, is_unseen: bool) -> None:
        """Show that view. A plot that is drawn out of sight also gets a copy as HTML."""
        bundle = result.plot(view)._repr_mimebundle_()
        self._plot.show(EMPTY)  # JupyterLab would keep its picture of the last plot.
        self._plot.show(with_html(bundle) if is_unseen else bundle)
        self.figure.outputs = ({"output_type": "display_data", "data": bundle, "metadata": {}},)

    def mark(self, why_old: str) -> None:
        """Show the heading, under a banner that says why the result is old, if it is."""
        banner = ""
        text = self._headline
        if why_old:
            style = "border-left: 4px solid #e69f00; background: #e69f0022; padding: .45em .8em"
            banner = f'<p style="{style}"><b>Old result.</b> {html.escape(why_old)}</p>'
            text = f"Old result. {why_old} {self._headline}"
        self.head.value = banner
        if text:
            self._head.show({"text/html": banner + self._heading_html, "text/plain": text})
        else:
            self._head.show(EMPTY)


def python_line(question: str, arguments: Mapping[str, Any]) -> str:
    """Write the call of that function with these arguments."""
    keywords = [f"{name}={_source(value)}" for name, value in arguments.items()]
    return f"wb.{question}({', '.join(keywords)})"


def _source(value: Any) -> str:
    """Write a literal, or else the notebook's own name for the value."""
    if isinstance(value, os.PathLike):
        return repr(os.fspath(value))
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    if isinstance(value, Mapping):
        text = "{" + ", ".join(f"{key!r}: {_source(item)}" for key, item in value.items()) + "}"
    elif isinstance(value, list | tuple | set):
        text = f"[{', '.join(map(_source, value))}]"
    else:
        text = "…"
    if "…" in text:
        return _variable_holding(value) or text
    return text


def _variable_holding(value: Any) -> str | None:
    variables = dict(getattr(get_ipython(), "user_ns", {}))  # A cell may change them meanwhile.
    for name, held in variables.items():
        if held is value and not name.startswith("_"):
            return str(name)
    return None


def unused(path: Path, is_folder: bool = False) -> Path:
    """Return that path, or else the first of NAME-2, NAME-3, … that holds nothing."""
    suffix = "" if is_folder else path.suffix
    stem = path.name.removesuffix(suffix)
    candidate = path
    number = 1
    while any(_files_at(candidate)):
        number += 1
        candidate = path.parent / f"{stem}-{number}{suffix}"
    return candidate


def stamps_at(out: Any) -> dict[Path, tuple[int, int]]:
    """Return the files at an output path, each with what changes when it is written again."""
    stamps: dict[Path, tuple[int, int]] = {}
    if not out:
        return stamps
    for file in itertools.islice(_files_at(absolute(out)), _MOST_FILES):
        with contextlib.suppress(OSError):
            status = file.stat()
            stamps[file] = (status.st_mtime_ns, status.st_ino)
    return stamps


def keep(result: Result, question: str) -> list[Path]:
    """Save the result beside the notebook, and return that file if it could be written."""
    try:
        return [result.save(unused(absolute(RESULTS_FOLDER) / f"{question}.json"))]
    except WorkbenchError:  # A read-only folder. The result is in the notebook all the same.
        return []


def _files_at(path: Path) -> Iterator[Path]:
    path = absolute(path)
    if os.path.isfile(path):  # noqa: PTH113 (pathlib raises on a name that is too long)
        yield path
    for folder, _, names in os.walk(path):
        for name in sorted(names):
            if not name.startswith("."):
                yield Path(folder, name)


def _link(file: Path) -> str:
    """Link to a file. JupyterLab opens a link that is relative to the notebook."""
    notebook = Path(os.environ.get("JPY_SESSION_NAME", ""))
    home = notebook.parent if notebook.is_absolute() else Path.cwd()
    if not file.is_relative_to(home):
        return f"<code>{html.escape(str(file))}</code> (outside this notebook's folder)"
    name = file.relative_to(home).as_posix()
    if file.suffix not in _VIEWABLE:
        return f"<code>{html.escape(name)}</code>"
    return f'<a href="./{quote(name, errors="replace")}">{html.escape(name)}</a>'


def _footer(call: str, files: list[Path]) -> str:
    style = "white-space: pre-wrap; margin: .8em 0; padding: .4em .8em; background: #8881"
    footer = '<p class="wb-title">To repeat this in Python</p>'
    footer += f'<pre style="{style}">{html.escape(call)}</pre>'
    if files:
        lines = [_link(file) for file in files[:_MOST_LINKS]]
        if len(files) > _MOST_LINKS:
            lines.append(f"and {len(files) - _MOST_LINKS} more")
        footer += '<p class="wb-title">Files</p>'
        footer += f'<p style="margin-top: .8em">{"<br>".join(lines)}</p>'
    return f'<div class="wb tex2jax_ignore mathjax_ignore">{footer}</div>'
