"""The answer of `sweep`."""

from collections import Counter
from collections.abc import Iterable
from typing import Literal

from workbench.eps import describe_provider
from workbench.results.base import Result
from workbench.results.records import Environment, Finding, Measurement, ModelRecord, Record
from workbench.results.text import Row, counted, number

RunStatus = Literal["ok", "failed", "unavailable", "pending"]
AXES = ("notebook", "model", "providers", "shapes", "runtime", "machine")
_MEASUREMENT_COLUMNS = (
    "subject",
    "provider",
    "status",
    "metric",
    "value",
    "ci_low",
    "ci_high",
    "evidence",
)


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
        """Return its measured values of a metric, for the providers that it is about.

        `select` also times the CPU as its reference, which is left out unless it was named.
        """
        return [time for time in self._of_its_providers if time.metric == metric and time.value]

    @property
    def _of_its_providers(self) -> list[Measurement]:
        if not self.providers:
            return list(self.figures)
        names = [provider.partition(":")[0] for provider in self.providers.split(", ")]
        named = {describe_provider(name).name for name in names}
        return [measured for measured in self.figures if measured.provider in named]

    @property
    def emulated(self) -> list[str]:
        """Those of its providers that ran on an emulated device."""
        on_software = [row for row in self._of_its_providers if row.evidence == "emulated"]
        return list(dict.fromkeys(row.provider or "" for row in on_software if row.status == "ok"))

    @property
    def outcome(self) -> str:
        """What it showed of its own providers. `answer` may be about the CPU, its reference."""
        latencies = [measured for measured in self._of_its_providers if measured.kind == "select"]
        if self.error or not latencies or any(measured.value for measured in latencies):
            return self.error or self.answer
        sentences = []
        for measured in latencies:
            if measured.status == "ok":
                sentences.append(
                    f"{measured.subject} gives the right outputs. It is emulated here, so it was "
                    "not timed."
                )
            else:
                sentences.append(f"The status of {measured.subject} is “{measured.status}”.")
        return " ".join(sentences)

    def described(self, axes: Iterable[str]) -> str:
        """Return its values on those axes, as one name."""
        values = [getattr(self, axis) for axis in axes]
        return " · ".join(filter(None, values))


class Sweep(Result, frozen=True, kw_only=True, tag="sweep"):
    """The runs of a grid, each with its status and its measurements."""

    name: str
    index: str
    on_every_machine: bool
    cells: tuple[Cell, ...]
    reused: int  # cells that an earlier run had finished

    @property
    def failed(self) -> list[Cell]:
        """The runs that failed."""
        return [cell for cell in self.cells if cell.status == "failed"]

    @property
    def metric(self) -> str | None:
        """The time that the table and the plot show: the latency, or else the first by name."""
        metrics = set()
        for cell in self.cells:
            for measured in cell.figures:
                if measured.value and measured.metric.endswith("_ms"):
                    metrics.add(measured.metric)
        if "latency_ms" in metrics:
            return "latency_ms"
        return min(metrics, default=None)

    def varies(self, axis: str) -> bool:
        """Whether the runs differ on that axis."""
        return len({getattr(cell, axis) for cell in self.cells}) > 1

    def labels(self) -> dict[str, str]:
        """Return a name for each run's id that any other sweep of this grid shares."""
        axes = ["notebook", "model", "providers", "shapes"]
        if self.varies("runtime"):
            axes.append("runtime")
        if self.on_every_machine:
            axes.append("machine")
        return {cell.id: cell.described(axes) for cell in self.cells}

    @property
    def headline(self) -> str:
        """How the runs ended, and the page to open."""
        return f"{self.counts_text} Open {self.index}"

    @property
    def counts_text(self) -> str:
        """A sentence that counts the runs by their status."""
        runs = counted(len(self.cells), "run")
        if self.reused:
            runs += f" ({self.reused:,} kept from an earlier sweep)"
        statuses = Counter(cell.status for cell in self.cells)
        counts = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        text = f"{runs}: {counts}."
        if emulated := sum(bool(cell.emulated) for cell in self.cells):
            text += f" {emulated:,} ran on an emulated device, whose speed says nothing."
        return text

    @property
    def context(self) -> str:
        """The name of the sweep file."""
        return self.name

    def rows(self) -> list[Row]:
        """Return a row for each run. An axis that no run uses has no column."""
        axes = [axis for axis in AXES if any(getattr(cell, axis) for cell in self.cells)]
        metric = self.metric
        rows = []
        for cell in self.cells:
            row: Row = {axis: getattr(cell, axis) for axis in axes}
            row["status"] = f"{cell.status} (emulated)" if cell.emulated else cell.status
            if metric:
                row[_time_column(metric)] = _times_text(cell.times(metric))
            row["answer"] = cell.outcome
            rows.append(row)
        return rows

    def tidy_rows(self) -> list[Row]:
        """Return one row for each measurement, and one for a run that has none."""
        rows = []
        for cell in self.cells:
            rows += [_tidy_row(cell, measured) for measured in cell.figures]
            if not cell.figures:
                rows.append(_tidy_row(cell, None))
        return rows


def _tidy_row(cell: Cell, measured: Measurement | None) -> Row:
    row: Row = {"cell": cell.id}
    for axis in AXES:
        row[axis] = getattr(cell, axis)
    row["onnxruntime"] = cell.environment.onnxruntime if cell.environment else None
    row["cell_status"] = cell.status
    row.update(dict.fromkeys(_MEASUREMENT_COLUMNS))
    if measured:
        row["subject"] = measured.subject
        row["provider"] = measured.provider
        row["status"] = measured.status
        row["metric"] = measured.metric
        row["evidence"] = measured.evidence
        if measured.value is not None:
            row["value"] = float(measured.value)
        if measured.ci:
            row["ci_low"], row["ci_high"] = measured.ci
    row["error"] = cell.error
    return row


def _time_column(metric: str) -> str:
    return metric.removesuffix("_ms").replace("_", " ") + " (ms)"


def _times_text(times: list[Measurement]) -> str | None:
    texts = []
    for measured in times:
        text = f"{measured.subject} {number(measured.value or 0)}"
        if measured.evidence != "measured":
            text += f" ({measured.evidence})"
        texts.append(text)
    return "; ".join(texts) or None
