"""The end of `report` in a terminal: the first screen of the index, on one screen."""

from collections.abc import Iterator

from rich.console import Console, ConsoleOptions, RenderResult
from rich.table import Table as Grid
from rich.text import Text

from workbench.batch.report.result import Report, ReportSummary
from workbench.results.terminal import as_text
from workbench.results.text import Row, cell_text, counted, plain

_MOST_LINES = 20  # With a line for each section that ran, the whole output stays within 30.
_STYLES = {"faster": "bold green", "keep-defaults": "bold", "inconclusive": "bold yellow"}
_UNLIMITED_WIDTH = 10_000

_Paragraph = tuple[str, str]  # its text and its style


class ShortReport:
    """A report as rich prints it: the advice, and as much of the rest as fits."""

    def __init__(self, report: Report) -> None:
        self.report = report

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        """Yield whole paragraphs while they fit. They come in the order of their importance."""
        room = _MOST_LINES
        for text, style in self._paragraphs():
            lines = Text(plain(text), style).wrap(console, options.max_width)
            if len(lines) > room:
                break
            room -= len(lines)
            yield from lines
        yield Text(self._last_line(), "bold", no_wrap=True, overflow="ignore")

    def _last_line(self) -> str:
        counts = self.report.sections_text
        problems = sum(finding.severity != "info" for finding in self.report.findings)
        if problems:
            counts += f"; {counted(problems, 'problem')} found"
        return f"{counts}. Open {plain(self.report.index)}"

    def _paragraphs(self) -> Iterator[_Paragraph]:
        summary = self.report.summary
        if summary:
            yield from self._advice(summary)
        for finding in self.report.findings:
            if finding.severity == "error":
                yield f"error: {finding.message}", "red"
        if summary is None:
            for section in self.report.lessons:
                if not section.error:
                    yield f"{section.name}: {section.answer or 'done'}", ""
        elif summary.untried:
            yield "Not tried:", "bold"
            for text in summary.untried:
                yield f"- {text}", ""
        for finding in self.report.findings:
            if finding.severity == "warning":
                yield f"warning: {finding.message}", "yellow"

    def _advice(self, summary: ReportSummary) -> Iterator[_Paragraph]:
        yield summary.program or f"{self.report.subject}:", ""
        yield summary.advice, _STYLES[summary.verdict]
        caveat = summary.actions[0].caveat if summary.actions else ""
        yield f"{summary.detail} {caveat}".strip(), ""
        for line in _table_lines(summary.change_rows()):
            yield f"  {line}", ""
        for action in summary.actions[1:]:
            yield f"Also: {action.advice} {action.gain}", ""


def _table_lines(rows: list[Row]) -> list[str]:
    """The table as lines, so that they can be counted. Its first column has no heading."""
    if not rows:
        return []
    grid = Grid.grid(padding=(0, 2))
    _, *headings = rows[0]
    grid.add_row("", *headings)
    for row in rows:
        grid.add_row(*(Text(cell_text(value)) for value in row.values()))
    return as_text(grid, width=_UNLIMITED_WIDTH).splitlines()
