"""Results in a terminal. Everything is passed as `Text`, so no name is read as markup."""

import io
from collections.abc import Sequence

from rich import box
from rich.console import Console, ConsoleOptions, Group, JustifyMethod, RenderableType, RenderResult
from rich.segment import Segment
from rich.style import Style
from rich.table import Table as Grid
from rich.text import Text

from workbench.results.records import Finding, TitledRows
from workbench.results.text import Row, cell_text, numeric_columns, plain
from workbench.results.wording import reworded
from workbench.spelling import plain_python

_REPR_WIDTH = 110  # A repr cannot know the width of what shows it.
_SEVERITY_STYLES = {"error": "bold red", "warning": "bold yellow", "info": "cyan"}


def _table(rows: Sequence[Row]) -> Grid:
    table = Grid(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    numeric = numeric_columns(rows)
    for name in rows[0]:
        justify: JustifyMethod = "right" if name in numeric else "left"
        table.add_column(Text(name), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(cell_text(value)) for value in row.values()))
    return table


class _Findings:
    """A remedy is never wrapped: a command broken over lines could not be pasted."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = findings

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for finding in self.findings:
            severity = (f"{finding.severity}: ", _SEVERITY_STYLES[finding.severity])
            yield Text.assemble(severity, plain(finding.message))
            yield Segment(f"  → {plain(finding.remedy)}\n", Style(dim=True))


def renderable(
    headline: str, context: str, tables: Sequence[TitledRows], findings: Sequence[Finding]
) -> RenderableType:
    """Return the parts of a result as one thing that rich prints. Empty parts are left out."""
    parts: list[RenderableType] = []
    if headline:
        parts.append(Text(plain(headline), "bold"))
    if context:
        parts.append(Text(context, "dim"))
    for table in tables:
        if not table.rows:
            continue
        if table.title:
            parts.append(Text(table.title, "bold"))
        parts.append(_table(table.shown))
        if table.footnote:
            parts.append(Text(table.footnote, "dim"))
    return Group(*parts, _Findings(findings))


def summary_text(
    headline: str, context: str, tables: Sequence[TitledRows], findings: Sequence[Finding]
) -> str:
    """Return the parts of a result as its repr, whose remedies name Python arguments."""
    tables, findings = reworded(tables, findings, plain_python)
    return as_text(renderable(plain_python(headline), context, tables, findings))


def as_text(content: RenderableType, width: int = _REPR_WIDTH) -> str:
    """Return what rich would print, without colours and without spaces at the ends of lines."""
    text = io.StringIO()
    console = Console(file=text, width=width, color_system=None, force_jupyter=False)
    console.print(content, crop=False)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
