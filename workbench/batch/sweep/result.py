"""The answer of `sweep`."""

from collections import Counter
from typing import Literal

from workbench.eps import describe_provider
from workbench.results.base import Result
from workbench.results.records import Environment, Finding, Measurement, ModelRecord, Record
from workbench.results.text import Row, counted, number

RunStatus = Literal["ok", "failed", "unavailable", "pending"]
AXES = ("notebook", "model", "providers", "shapes", "runtime", "machine")


class Cell(Record, frozen=True, kw_only=True):
    """One run of one notebook. Its files are in cells/ID."""

    id: str
    notebook: str
    model: str
    providers: str = ""
    shapes: str = ""
    runtime: str = ""
    machine: str = ""
    status: RunStatus = "pending"
    answer: str = ""
    error: str = ""
    started: float | None = None  # seconds since 1970
    seconds: float | None = None
    attempts: int = 0
    environment: Environment | None = None
    workload: ModelRecord | None = None
    figures: tuple[Measurement, ...] = ()
    findings: tuple[Finding, ...] | None = None  # None where they were not recorded

    def times(self, metric: str | None) -> list[Measurement]:
        """Of the providers that it is about: `select` also times the CPU, as its reference."""
        named = {
            describe_provider(name.partition(":")[0]).name for name in self.providers.split(", ")
        }
        found = [each for each in self.figures if each.metric == metric]
        own = [each for each in found if each.provider in named] if self.providers else found
        return [each for each in own if each.value]


class Sweep(Result, frozen=True, kw_only=True, tag="sweep"):
    name: str
    index: str
    on_every_machine: bool
    cells: tuple[Cell, ...]
    reused: int  # cells that an earlier run had finished

    @property
    def failed(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.status == "failed"]

    @property
    def metric(self) -> str | None:
        """The time that the table and the plot show."""
        times = {
            m.metric for c in self.cells for m in c.figures if m.value and m.metric.endswith("_ms")
        }
        return min(times, key=lambda name: (name != "latency_ms", name), default=None)

    def labels(self) -> dict[str, str]:
        """A name for each run that another sweep of this grid shares, whatever it ran on."""
        several = len({cell.runtime for cell in self.cells}) > 1
        named = {"runtime": several, "machine": self.on_every_machine}
        axes = [*AXES[:4], *(axis for axis, is_named in named.items() if is_named)]
        return {
            c.id: " · ".join(filter(None, (getattr(c, axis) for axis in axes))) for c in self.cells
        }

    @property
    def headline(self) -> str:
        counts = ", ".join(
            f"{n:,} {status}" for status, n in Counter(c.status for c in self.cells).items()
        )
        reused = f" ({self.reused:,} kept from an earlier sweep)" if self.reused else ""
        return f"{counted(len(self.cells), 'run')}{reused}: {counts}. Open {self.index}"

    @property
    def context(self) -> str:
        return self.name

    def rows(self) -> list[Row]:
        axes = [axis for axis in AXES if any(getattr(cell, axis) for cell in self.cells)]
        metric = self.metric
        return [
            {
                **{axis: getattr(c, axis) for axis in axes},
                "status": c.status,
                **({_time_column(metric): _shown(c.times(metric))} if metric else {}),
                "answer": c.error or c.answer,
            }
            for c in self.cells
        ]

    def tidy_rows(self) -> list[Row]:
        """One row for each measurement, and one for a run that has none."""
        return [
            {
                "cell": cell.id,
                **{axis: getattr(cell, axis) for axis in AXES},
                "onnxruntime": cell.environment.onnxruntime if cell.environment else None,
                "cell_status": cell.status,
                **{
                    key: getattr(each, key, None)
                    for key in ("subject", "provider", "status", "metric")
                },
                "value": None if each is None or each.value is None else float(each.value),
                "ci_low": each.ci[0] if each and each.ci else None,
                "ci_high": each.ci[1] if each and each.ci else None,
                "evidence": each.evidence if each else None,
                "error": cell.error,
            }
            for cell in self.cells
            for each in cell.figures or (None,)
        ]


def _time_column(metric: str) -> str:
    return metric.removesuffix("_ms").replace("_", " ") + " (ms)"


def _shown(times: list[Measurement]) -> str | None:
    def one(each: Measurement) -> str:
        evidence = "" if each.evidence == "measured" else f" ({each.evidence})"
        return f"{each.subject} {number(each.value or 0)}{evidence}"

    return "; ".join(map(one, times)) or None
