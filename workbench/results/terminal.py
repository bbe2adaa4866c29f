"""Results in a terminal. Everything is passed as `Text`, so no name is read as markup."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from workbench.results.records import Finding
from workbench.results.text import Row, cell_text, numeric_columns, plain

_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "cyan"}


def _table(rows: Sequence[Row]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    numeric = numeric_columns(rows)
    for name in rows[0]:
        table.add_column(
            Text(name), justify="right" if name in numeric else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(cell_text(value)) for value in row.values()))
    return table


def _findings(findings: Sequence[Finding]) -> Table:
    grid = Table.grid(padding=(0, 2))
    grid.add_column()
    grid.add_column(overflow="fold")
    for finding in findings:
        body = Text.assemble(plain(finding.message), (f"\n→ {plain(finding.remedy)}", "dim"))
        grid.add_row(Text(finding.severity, _SEVERITY_STYLES[finding.severity]), body)
    return grid


def renderable(
    headline: str, context: str, rows: Sequence[Row], findings: Sequence[Finding]
) -> RenderableType:
    parts: list[RenderableType] = [Text(plain(headline), "bold")]
    parts += [Text(context, "dim")] if context else []
    parts += [_table(rows)] if rows else []
    return Group(*parts, _findings(findings))


def as_text(content: RenderableType) -> str:
    text = io.StringIO()
    Console(file=text, width=110, color_system=None, force_jupyter=False).print(content)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
