"""The answer of `report`: which sections ran, and where their files are."""

from typing import TYPE_CHECKING, Literal

from workbench.results.base import Result
from workbench.results.records import Record
from workbench.results.tables import Table
from workbench.results.text import Row, counted

if TYPE_CHECKING:
    from rich.console import RenderableType

NOT_MEASURED = "not measured"


class Lesson(Record, frozen=True, kw_only=True):
    """Its files are `name` with .ipynb, .html and, if it saved a result, .json."""

    name: str
    title: str
    status: Literal["ok", "failed"]
    seconds: float
    answer: str = ""
    error: str = ""


class MetricChange(Record, frozen=True):
    """One row of the before-and-after table, as it is shown."""

    what: str
    before: str = NOT_MEASURED
    after: str = NOT_MEASURED
    change: str = ""


class Action(Record, frozen=True, kw_only=True):
    """Something to do, whose gain was measured on hardware and whose outputs were checked."""

    advice: str
    gain: str
    speedup: float  # of the model; in a report on a recording, estimated for the whole program
    section: str
    caveat: str = ""
    recipe: str | None = None  # from the report's folder


class ReportSummary(Record, frozen=True, kw_only=True):
    verdict: Literal["faster", "keep-defaults", "inconclusive"]
    advice: str
    detail: str
    actions: tuple[Action, ...] = ()  # the largest gain first
    changes: tuple[MetricChange, ...] = ()  # by the first action
    untried: tuple[str, ...] = ()
    program: str = ""  # the answer of a recording

    def change_rows(self) -> list[Row]:
        columns = ("what", "before", "after", "change")[: 4 if self.actions else 2]
        names = ("metric", "before", "after", "change") if self.actions else ("metric", "as it is")
        return [
            {name: getattr(each, key) for name, key in zip(names, columns, strict=True)}
            for each in self.changes
        ]


class Report(Result, frozen=True, kw_only=True, tag="report"):
    index: str
    lessons: tuple[Lesson, ...]
    program: str | None = None  # where it is on a recording
    summary: ReportSummary | None = None

    @property
    def subject(self) -> str:
        return self.program or (self.model.name if self.model else "report")

    @property
    def failed(self) -> list[str]:
        return [lesson.name for lesson in self.lessons if lesson.status == "failed"]

    @property
    def headline(self) -> str:
        ran = f"{counted(len(self.lessons), 'section')} ran"
        ran += f", {len(self.failed)} failed" if self.failed else ""
        gain = f" {self.summary.detail}" if self.summary and self.summary.actions else ""
        advice = f"{self.summary.advice}{gain} " if self.summary else ""
        return f"{advice}{ran}. Open {self.index}"

    def rows(self) -> list[Row]:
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
        if self.summary is None:
            return {}
        return {
            "Before and after": self.summary.change_rows(),
            "Actions": [
                {"action": each.advice, "gain": each.gain, "note": each.caveat}
                for each in self.summary.actions
            ],
            "Not tried": [{"what": each} for each in self.summary.untried],
        }

    def shown_tables(self) -> list[Table]:
        return [*self.tables.values(), Table("Sections", self.rows())]

    def __rich__(self) -> "RenderableType":
        from workbench.batch.report.terminal import ShortReport

        return ShortReport(self)
