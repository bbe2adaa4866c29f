"""Fit the end of `report` on one screen of a terminal."""

from collections.abc import Iterable

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table as Grid
from rich.text import Text

from workbench.results.terminal import as_text
from workbench.results.text import Row, cell_text, plain

_MOST_LINES = 20  # With a line for each section that ran, the whole output stays within 30.
_UNLIMITED_WIDTH = 10_000


class OneScreen:
    """Paragraphs, each a text and its style, of which rich prints as many as fit."""

    def __init__(self, paragraphs: Iterable[tuple[str, str]], last_line: str) -> None:
        self._paragraphs = list(paragraphs)
        self._last_line = last_line

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Yield whole paragraphs while they fit. They come in the order of their importance."""
        room = _MOST_LINES
        for text, style in self._paragraphs:
            lines = Text(plain(text), style).wrap(console, options.max_width)
            if len(lines) > room:
                break
            room -= len(lines)
            yield from lines
        yield Text(self._last_line, "bold", no_wrap=True, overflow="ignore")


def table_lines(rows: list[Row]) -> list[str]:
    """Return a table as lines, so that they can be counted. Its first column has no heading."""
    if not rows:
        return []
    grid = Grid.grid(padding=(0, 2))
    _, *headings = rows[0]
    grid.add_row("", *headings)
    for row in rows:
        grid.add_row(*(Text(cell_text(value)) for value in row.values()))
    return as_text(grid, width=_UNLIMITED_WIDTH).splitlines()
