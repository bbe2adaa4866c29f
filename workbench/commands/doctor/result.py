"""The answers of `doctor` and `explain`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from workbench.analysis.binaries.loader import Library
from workbench.results.base import Result
from workbench.results.records import Record
from workbench.results.tables import Table
from workbench.results.text import Row, counted

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Gpu(Record, frozen=True):
    name: str
    capability: int  # 86 is 8.6


class Driver(Record, frozen=True):
    cuda: tuple[int, int] | None  # the newest CUDA that it runs
    status: int = 0  # of cuInit
    gpus: tuple[Gpu, ...] = ()


class Diagnosis(Result, frozen=True, kw_only=True, tag="doctor"):
    facts: dict[str, str]
    libraries: dict[str, tuple[Library, ...]]  # by provider; the system's own are left out
    driver: Driver | None

    @property
    def headline(self) -> str:
        faults = [each for each in self.findings if each.severity != "info"]
        if not faults:
            return "Nothing is wrong with this installation."
        first = faults[0].message.split(". ")[0].rstrip(".")
        return f"{counted(len(faults), 'thing')} to mend. {first}."

    def rows(self) -> list[Row]:
        return [{"checked": name, "found": value} for name, value in self.facts.items()]

    def more_tables(self) -> dict[str, list[Row]]:
        rows: list[Row] = [
            {"provider": name, "library": each.name, "state": each.state, "found": each.found}
            for name, libraries in self.libraries.items()
            for each in libraries
        ]
        return {"Libraries": rows}

    def _drawings(self) -> dict[str, Callable[[Any], "Figure"]]:
        from workbench.results.theme import table_figure

        return {"table": lambda result: table_figure("This machine", result.rows())}


class Gap(Record, frozen=True, kw_only=True):
    """A pause between two lines of a log."""

    seconds: float
    line: int  # the one that ends it
    phase: Literal["tensorrt-builder", "tensorrt-engine-build", "tensorrt-engine-load", "other"]
    before: str
    after: str


class Placed(Record, frozen=True, kw_only=True):
    session: int  # counted from 1, in the order of the log
    provider: str
    nodes: int
    operators: dict[str, int]


class Explanation(Result, frozen=True, kw_only=True, tag="explain"):
    recognised: bool
    placements: tuple[Placed, ...]
    gaps: tuple[Gap, ...]  # longest first

    @property
    def headline(self) -> str:
        if not self.recognised:
            return "This text holds no error or log of ONNX Runtime that the workbench knows."
        return f"Recognised: {', '.join(dict.fromkeys(each.id for each in self.findings))}."

    def rows(self) -> list[Row]:
        return [{"kind": each.id, "severity": each.severity} for each in self.findings]

    def more_tables(self) -> dict[str, list[Row]]:
        placed: list[Row] = [
            {
                "session": each.session,
                "provider": each.provider,
                "nodes": each.nodes,
                "operators": ", ".join(f"{n} {name}" for name, n in each.operators.items()),
            }
            for each in self.placements
        ]
        gaps: list[Row] = [
            {
                "seconds": gap.seconds,
                "phase": gap.phase,
                "until line": gap.line,
                "reading": gap.after,
            }
            for gap in self.gaps
        ]
        return {"Node placements": placed, "Longest pauses": gaps}

    def shown_tables(self) -> list[Table]:
        return list(self.tables.values())

    def _drawings(self) -> dict[str, Callable[[Any], "Figure"]]:
        from workbench.commands.explain.plots import pauses

        return {"pauses": pauses}
