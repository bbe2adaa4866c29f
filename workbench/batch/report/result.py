"""The answer of `report`: which sections ran, and where their files are."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal

from workbench.results.base import Result
from workbench.results.records import Record
from workbench.results.tables import Table
from workbench.results.text import Row, counted, plain

if TYPE_CHECKING:
    from rich.console import RenderableType

NOT_MEASURED = "not measured"

_STYLES = {
    "faster": "bold green",
    "fix": "bold red",
    "keep-defaults": "bold",
    "inconclusive": "bold yellow",
}
_Paragraph = tuple[str, str]  # its text and its style


class Lesson(Record, frozen=True, kw_only=True):
    """One section of a report: a notebook that was run.

    Its files are `name` with .ipynb, .html and, if it saved a result, .json.
    """

    name: str
    title: str
    status: Literal["ok", "failed"]
    seconds: float
    answer: str = ""
    error: str = ""
    is_aside: bool = False  # It does not bear on the advice, so the index only links to it.


class MetricChange(Record, frozen=True):
    """One row of the before-and-after table, as it is shown."""

    what: str
    before: str = NOT_MEASURED
    after: str = NOT_MEASURED
    change: str = ""


class Action(Record, frozen=True, kw_only=True):
    """Something to do. Its gain was measured on hardware, with the outputs checked."""

    advice: str
    gain: str
    speedup: float  # of the model; in a report on a recording, estimated for the whole program
    section: str
    caveat: str = ""
    recipe: str | None = None  # from the report's folder
    reason: str = ""  # the fault that it removes
    how: str = ""
    is_estimate: bool = False  # Only the user can do it, so its gain is from the time at stake.


class ReportSummary(Record, frozen=True, kw_only=True):
    """The first screen of a report: what to do, and what it gains."""

    verdict: Literal["faster", "fix", "keep-defaults", "inconclusive"]
    advice: str
    detail: str
    actions: tuple[Action, ...] = ()  # the largest gain first
    changes: tuple[MetricChange, ...] = ()  # by the first action
    untried: tuple[str, ...] = ()
    program: str = ""  # the answer of a recording
    limit: str = ""  # why its runs are no faster, where no action makes them so

    @property
    def remarks(self) -> list[str]:
        """What the box says below the advice and its detail."""
        texts = []
        if self.verdict == "faster":
            best = self.actions[0]
            texts = [best.reason, best.caveat, best.how]
        return [text for text in (*texts, self.limit) if text]

    @property
    def other_actions(self) -> tuple[Action, ...]:
        """The actions that the box does not name."""
        return self.actions[1:] if self.verdict == "faster" else self.actions

    def change_rows(self) -> list[Row]:
        """Return the before-and-after table. Without an action, it has only the present values."""
        rows: list[Row] = []
        for metric in self.changes:
            row: Row = {"metric": metric.what}
            if self.verdict == "faster":
                row.update(before=metric.before, after=metric.after, change=metric.change)
            else:
                row["as it is"] = metric.before
            rows.append(row)
        return rows


class Report(Result, frozen=True, kw_only=True, tag="report"):
    """The sections that ran, their findings, and the advice that follows from them."""

    index: str
    lessons: tuple[Lesson, ...]
    program: str | None = None  # where it is on a recording
    summary: ReportSummary | None = None

    @property
    def subject(self) -> str:
        """The name of the program or the model that the report is on."""
        if self.program:
            return self.program
        if self.model:
            return self.model.name
        return "report"

    @property
    def failed(self) -> list[str]:
        """The names of the sections that failed."""
        return [lesson.name for lesson in self.lessons if lesson.status == "failed"]

    @property
    def sections_text(self) -> str:
        """How many sections ran and failed, as a clause."""
        text = f"{counted(len(self.lessons), 'section')} ran"
        if self.failed:
            text += f", {len(self.failed)} failed"
        return text

    @property
    def headline(self) -> str:
        """The advice, and the page to open."""
        sentences = []
        if self.summary:
            sentences.append(self.summary.advice)
            if self.summary.verdict != "inconclusive":
                sentences.append(self.summary.detail)
        sentences.append(f"{self.sections_text}. Open {self.index}")
        return " ".join(sentences)

    def rows(self) -> list[Row]:
        """Return a row for each section."""
        return [
            {
                "section": lesson.name,
                "status": lesson.status,
                "seconds": lesson.seconds,
                "answer": lesson.error or lesson.answer,
            }
            for lesson in self.lessons
        ]

    def more_tables(self) -> dict[str, list[Row]]:
        """Return the tables of the summary."""
        if self.summary is None:
            return {}
        actions: list[Row] = []
        for action in self.summary.actions:
            actions.append({"action": action.advice, "gain": action.gain, "note": action.caveat})
        return {
            "Before and after": self.summary.change_rows(),
            "Actions": actions,
            "Not tried": [{"what": text} for text in self.summary.untried],
        }

    def shown_tables(self) -> list[Table]:
        """Return the summary's tables, and then that of the sections."""
        return [*self.tables.values(), Table("Sections", self.rows())]

    def __rich__(self) -> "RenderableType":
        from workbench.batch.report.terminal import OneScreen, table_lines  # rich is slow to load

        change_lines = []
        if self.summary:
            change_lines = table_lines(self.summary.change_rows())
        return OneScreen(self._paragraphs(change_lines), self._last_line())

    def _last_line(self) -> str:
        counts = self.sections_text
        problems = sum(finding.severity != "info" for finding in self.findings)
        if problems:
            counts += f"; {counted(problems, 'problem')} found"
        return f"{counts}. Open {plain(self.index)}"

    def _paragraphs(self, change_lines: list[str]) -> Iterator[_Paragraph]:
        """The first screen of the index for a terminal, the most important part first."""
        summary = self.summary
        if summary:
            yield from self._advice(summary, change_lines)
        for finding in self.findings:
            if finding.severity == "error":
                yield f"error: {finding.message}", "red"
        if summary is None:
            for section in self.lessons:
                if not section.error:
                    yield f"{section.name}: {section.answer or 'done'}", ""
        elif summary.untried:
            yield "Not tried:", "bold"
            for text in summary.untried:
                yield f"- {text}", ""
        for finding in self.findings:
            if finding.severity == "warning":
                yield f"warning: {finding.message}", "yellow"

    def _advice(self, summary: ReportSummary, change_lines: list[str]) -> Iterator[_Paragraph]:
        yield summary.program or f"{self.subject}:", ""
        yield summary.advice, _STYLES[summary.verdict]
        for text in (summary.detail, *summary.remarks):
            yield text, ""
        for line in change_lines:
            yield f"  {line}", ""
        for action in summary.other_actions:
            yield f"Also: {action.advice} {action.gain}", ""
