"""Results in a terminal. Everything is passed as `Text`, so no name is read as markup."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.table import Table as Grid
from rich.text import Text

from workbench.results.records import Finding
from workbench.results.tables import Table
from workbench.results.text import Row, cell_text, numeric_columns, plain
from workbench.results.wording import reworded
from workbench.spelling import plain_python

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "cyan"}


def _table(rows: Sequence[Row]) -> Grid:
    table = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    numeric = numeric_columns(rows)
    for name in rows[0]:
        table.add_column(
            Text(name), justify="right" if name in numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(cell_text(value)) for value in row.values()))
    return table


class _Findings:
    """A remedy is never wrapped: a command broken over lines could not be pasted."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = findings

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for each in self.findings:
            yield Text.assemble(
                (f"{each.severity}: ", _SEVERITY_STYLES[each.severity]), plain(each.message)
            )
            yield Segment(f"  → {plain(each.remedy)}\n", Style(dim=True))


def renderable(
    headline: str, context: str, tables: Sequence[Table], findings: Sequence[Finding]
) -> RenderableType:
    parts: list[RenderableType] = [Text(plain(headline), "bold")] if headline else []
    parts += [Text(context, "dim")] if context else []
    for table in (each for each in tables if each.rows):
        parts += [Text(table.title, "bold")] if table.title else []
        parts += [_table(table.shown), *([Text(table.footnote, "dim")] if table.footnote else [])]
    return Group(*parts, _Findings(findings))


def summary_text(
    headline: str, context: str, tables: Sequence[Table], findings: Sequence[Finding]
) -> str:
    """For a repr: its reader is in Python, so remedies name arguments."""
    tables, findings = reworded(tables, findings, plain_python)
    return as_text(renderable(plain_python(headline), context, tables, findings))


def as_text(content: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=110, color_system=None, force_jupyter=False).print(content, crop=False)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
