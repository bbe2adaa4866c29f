"""The base of every result: data that shows, draws and saves itself."""

import contextlib
import functools
import importlib.util
import os
import platform
import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from statistics import median, quantiles
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypedDict

import msgspec

from workbench.errors import WorkbenchError, choices
from workbench.files import PathLike
from workbench.privacy import FILE_KEYS, Scrubber
from workbench.results.gains import Gain, GainContext, ModelCosts
from workbench.results.output import OutputFile
from workbench.results.records import (
    Environment,
    Finding,
    Interval,
    Measurement,
    ModelRecord,
    Record,
    Rounds,
    by_urgency,
    fastest_calls,
    round_medians,
)
from workbench.results.tables import Table, Tables
from workbench.results.text import Row, cell_text, dimensions
from workbench.version import __version__

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure
    from rich.console import RenderableType

FORMAT = 1
_MOST_INPUTS_NAMED = 4  # More would not fit on the one line of context.
_SAVED_RESULT = re.compile(rb'\A\{"kind":"[\w-]+","format":\d+,')  # how such a file starts


class Result(Record, frozen=True, kw_only=True, tag_field="kind"):
    """The base of every result.

    A subclass gives `headline` and `rows`, and `VIEWS` in a plots.py beside its module.
    """

    _plots: ClassVar[str] = ".plots"
    _file_keys: ClassVar[tuple[str, ...]] = FILE_KEYS
    # Where several results give one cost in `unchanged_costs`, a report shows the lowest rank's.
    costs_rank: ClassVar[int] = 1

    format: int = FORMAT
    findings: tuple[Finding, ...] = ()
    environment: Environment
    model: ModelRecord | None = None

    @property
    def kind(self) -> str:
        """The name under which this kind of result is saved, such as "select"."""
        return str(self.__struct_config__.tag)

    @property
    def headline(self) -> str:
        """The answer, in a sentence."""
        raise NotImplementedError

    def rows(self) -> list[Row]:
        """Return the rows of the main table. Their keys are the column names, as shown."""
        raise NotImplementedError

    def more_tables(self) -> dict[str, list[Row]]:
        """Return the rows of further tables, by title. Empty tables are left out later."""
        return {}

    @property
    def tables(self) -> dict[str, Table]:
        """The other tables, by title. Each has `.frame`, a pandas DataFrame."""
        tables = Tables()
        for title, rows in self.more_tables().items():
            if rows:
                tables[title] = Table(title, rows)
        return tables

    def shown_tables(self) -> list[Table]:
        """Return the tables that show with the result, in their order."""
        return [Table("", self.rows()), *self.tables.values()]

    def measurements(self) -> list[Measurement]:
        """Return its times and sizes, in the form that sweeps tabulate and `compare` pairs up."""
        return []

    def measured_gain(self, context: GainContext) -> Gain | None:
        """Return the improvement that this result shows, for a report to rank. Most show none."""
        return None

    def unchanged_costs(self, provider: str) -> ModelCosts:
        """Return what this result measured of the model as it is, on that provider."""
        return ModelCosts()

    @property
    def baseline_provider(self) -> str | None:
        """The provider that this result takes the model to run on now, if it names one."""
        return None

    def _measured(
        self, subject: str, metric: str, value: float | None, **fields: Any
    ) -> Measurement:
        """A measurement with the result's provider and evidence, unless `fields` gives others."""
        fields.setdefault("provider", getattr(self, "provider", None))
        fields.setdefault("evidence", getattr(self, "evidence", None))
        return Measurement(kind=self.kind, subject=subject, metric=metric, value=value, **fields)

    def _timed(
        self,
        subject: str,
        metric: str,
        ms: float | None,
        ci: Interval | None,
        rounds: Rounds,
        **fields: Any,
    ) -> Measurement:
        """A measurement of a time, with the spread and the fastest calls of its rounds."""
        spread = _spread(ms, ci, rounds)
        fastest_ms = fastest_calls(rounds)
        return self._measured(
            subject, metric, ms, ci=ci, spread=spread, fastest_ms=fastest_ms, **fields
        )

    @property
    def context(self) -> str:
        """One line that names the model, the ONNX Runtime build and the machine."""
        return self._setting()

    def _setting(self) -> str:
        parts = []
        if self.model:
            parts.append(f"{self.model.name} ({_input_sizes(self.model)})")
        machine = self.environment
        if machine.onnxruntime:
            parts.append(f"{machine.wheel} {machine.onnxruntime}")
            parts.append(f"{machine.processor}, {machine.cores} cores")
        return cell_text(" · ".join(parts))

    @property
    def table(self) -> "pd.DataFrame":
        """The main table, as a pandas DataFrame."""
        return Table("", self.rows()).frame

    def _plots_module(self) -> ModuleType | None:
        """Imported on first use: only who draws pays for plotly."""
        package = type(self).__module__.rpartition(".")[0]
        if importlib.util.find_spec(self._plots, package) is None:
            return None
        return importlib.import_module(self._plots, package)

    def _views(self) -> dict[str, Callable[[Any], "Figure"]]:
        plots = self._plots_module()
        if plots is None:
            return {"table": table_view}
        return dict(plots.VIEWS)

    @property
    def views(self) -> tuple[str, ...]:
        """The names that `plot` takes; the first is its default."""
        return tuple(self._views())

    @property
    def main_views(self) -> tuple[str, ...]:
        """The views that a report shows: the `MAIN_VIEWS` of its plots.py, or the first two."""
        return tuple(getattr(self._plots_module(), "MAIN_VIEWS", self.views[:2]))

    def plot(self, view: str | None = None) -> "Figure":
        """Draw one of `views` as a plotly plot. By default, the first."""
        views = self._views()
        if view is None:
            view = next(iter(views))
        if view not in views:
            raise WorkbenchError(f"There is no view '{view}'.", choices(view, views))
        return views[view](self)

    def to_json(self) -> bytes:
        """The result as JSON. Home folders and user names are removed, except in output paths."""
        return Scrubber().json(msgspec.json.encode(self), self._file_keys)

    def shareable(self) -> Self:
        """A copy without home folders, user names and host names."""
        content = msgspec.json.encode(self)
        cleaned = Scrubber().json(content)
        if cleaned is content:
            return self
        return msgspec.json.decode(cleaned, type=type(self))

    def save(self, path: PathLike, *, keep_private: bool = False) -> Path:
        """Write the result as JSON, which `workbench.load` reads back."""
        content = msgspec.json.encode(self)
        if not keep_private:
            content = Scrubber().json(content)
        return OutputFile(path, "save", signature=_SAVED_RESULT).write(content)

    def save_csv(self, folder: PathLike) -> list[Path]:
        """Write each table whole: the main one as KIND.csv, the others as KIND-TITLE.csv."""
        # Every file is checked before any is written.
        planned = []
        for table in (Table("", self.rows()), *self.tables.values()):
            name = "-".join([self.kind, *re.findall(r"\w+", table.title.lower())])
            planned.append((OutputFile(Path(folder) / f"{name}.csv", "csv"), table))
        return [file.write(table.to_csv()) for file, table in planned]

    def placed_in(self, folder: Path) -> Self:
        """Return the result as it is when loaded from that folder, which may have been moved."""
        return self

    def with_findings(self, findings: list[Finding]) -> Self:
        """Return a copy that has these findings too, with the most urgent first."""
        return msgspec.structs.replace(self, findings=by_urgency([*self.findings, *findings]))

    def __rich__(self) -> "RenderableType":
        from workbench.results.terminal import renderable

        return renderable(self.headline, self.context, self.shown_tables(), self.findings)

    def __repr__(self) -> str:
        from workbench.results.terminal import summary_text

        return summary_text(self.headline, self.context, self.shown_tables(), self.findings)

    def _repr_html_(self) -> str:
        from workbench.results.html import summary_html

        return summary_html(self.headline, self.context, self.shown_tables(), self.findings)


class InputCounts(TypedDict):
    """The fields of `OnInputs`, as keyword arguments."""

    inputs_supplied: int
    inputs_checked: int
    inputs_timed: int


class OnInputs(Result, frozen=True, kw_only=True):
    """A result that counts its sets of inputs. Where none was supplied, they are generated."""

    inputs_supplied: int | None = None
    inputs_checked: int | None = None
    inputs_timed: int | None = None

    def _setting(self) -> str:
        if self.inputs_checked is None:
            return super()._setting()
        source = "generated"
        if self.inputs_supplied:
            source = f"{self.inputs_supplied:,} supplied"
        counts = f"{source}, {self.inputs_checked:,} checked, {self.inputs_timed:,} timed"
        return f"{super()._setting()} · inputs: {counts}"


def _spread(ms: float | None, ci: Interval | None, rounds: Rounds) -> Interval | None:
    """Another run may land anywhere that these rounds did, not just within `ci`."""
    samples = round_medians(rounds)
    if ms is None or not ci or len(samples) < 2 or not median(samples):
        return ci
    deciles = quantiles(samples, n=10, method="inclusive")
    scale = ms / median(samples)
    return min(ci[0], deciles[0] * scale), max(ci[1], deciles[-1] * scale)


def _input_sizes(model: ModelRecord) -> str:
    """The ranges of the dimensions that vary, or else the first inputs' shapes."""
    if model.ranges:
        return ", ".join(f"{name} {low}..{high}" for name, (low, high) in model.ranges.items())
    if not model.inputs:
        return "no inputs"
    shapes = [f"{tensor.name} {dimensions(tensor.shape)}" for tensor in model.inputs]
    if len(shapes) > _MOST_INPUTS_NAMED:
        shapes = [*shapes[:_MOST_INPUTS_NAMED], "…"]
    return ", ".join(shapes)


@functools.cache
def _processor() -> str:
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            for line in Path("/proc/cpuinfo").read_text().splitlines():
                if "model name" in line:
                    return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def current_environment(
    python: str | None = None, onnxruntime: str | None = None, wheel: str | None = None
) -> Environment:
    """Describe this machine now, with the versions of the runtime that was measured."""
    return Environment(
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        workbench=__version__,
        system=f"{platform.system()} {platform.machine()}",
        processor=_processor(),
        cores=os.cpu_count() or 1,
        python=python,
        onnxruntime=onnxruntime,
        wheel=wheel,
    )


def table_view(result: Result) -> "Figure":
    """Draw the main table as a plot."""
    from workbench.results.theme import table_plot

    return table_plot(result.headline, Table("", result.rows()).shown)
