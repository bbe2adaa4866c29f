"""A report, a sweep or a result, as the parts that are compared."""

import os
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict

from workbench.batch.report.result import Report
from workbench.batch.sweep.result import Sweep
from workbench.commands.trace.opening import OpenedTrace, open_trace
from workbench.commands.trace.result import Trace
from workbench.files import PathLike, absolute
from workbench.results.base import Result
from workbench.results.records import (
    Environment,
    Finding,
    Fingerprint,
    MachineSpeed,
    Measurement,
    ModelRecord,
)
from workbench.results.saved import is_saved_result, load
from workbench.results.text import dimensions
from workbench.traces.formats.recognition import is_recording


@dataclass(frozen=True)
class Part:
    """One result, or one run of a sweep."""

    status: str
    environment: Environment | None = None
    model: ModelRecord | None = None
    measurements: tuple[Measurement, ...] = ()
    findings: tuple[Finding, ...] | None = None
    trace: OpenedTrace | None = None

    @property
    def facts(self) -> dict[str, object]:
        """What should be the same in both runs: the software, the machine and the model."""
        facts: dict[str, object] = {}
        if self.environment:
            facts = asdict(self.environment)
            # The first always differs, and the others are compared in their own ways.
            for name in ("created", "speed", "options"):
                del facts[name]
        if self.model:
            inputs = [f"{tensor.name} {dimensions(tensor.shape)}" for tensor in self.model.inputs]
            for name, (low, high) in self.model.ranges.items():
                inputs.append(f"{name} {low}..{high}")
            facts["model"] = self.model.name
            facts["model bytes"] = self.model.file_bytes
            facts["inputs"] = ", ".join(inputs)
        return facts

    @property
    def speed(self) -> MachineSpeed | None:
        """The machine's speed while this part was timed, if it was recorded."""
        return self.environment.speed if self.environment else None

    @property
    def fingerprint(self) -> Fingerprint | None:
        """The summary of its inputs and outputs, if it has one."""
        return self.model.fingerprint if self.model else None

    def named(self, key: str) -> dict[str, Measurement]:
        """Return its status and its measurements, by the names that a comparison shows."""
        status = Measurement(kind="", subject="", metric="status", status=self.status)
        by_name = {}
        for measured in (status, *self.measurements):
            words = (key or measured.kind, measured.subject, measured.metric)
            by_name[" · ".join(filter(None, words))] = measured
        return by_name

    def options(self, measured: Measurement) -> dict[str, str] | None:
        """Return the options that a measurement was made with, if they were recorded."""
        if measured.options is not None:
            return measured.options
        return self.environment.options if self.environment else None


Parts = dict[str, Part]


def source_names(before: PathLike | Result, after: PathLike | Result) -> tuple[str, str]:
    """Name the two runs, with as much of their paths as tells them apart."""
    old = _path_parts(before, "before")
    new = _path_parts(after, "after")
    for depth in range(1, len(old) + 1):
        if old[-depth:] != new[-depth:]:
            return "/".join(old[-depth:]), "/".join(new[-depth:])
    return old[-1], new[-1]


def _path_parts(given: PathLike | Result, name: str) -> tuple[str, ...]:
    if isinstance(given, Result):
        return (name,)
    return absolute(given).parts


def open_parts(given: PathLike | Result) -> Parts:
    """Return a report's sections or a sweep's runs by name. Any other result is one part."""
    if not isinstance(given, Result) and _is_raw_trace(absolute(given)):
        return {"": Part("ok", trace=open_trace(given))}
    result = given if isinstance(given, Result) else load(given)
    if isinstance(result, Sweep):
        return _runs_of(result)
    if isinstance(result, Report):
        path = Path(result.index) if isinstance(given, Result) else absolute(given)
        return _sections_of(result, path if path.is_dir() else path.parent)
    return {"": _as_part(result)}


def _is_raw_trace(path: Path) -> bool:
    if not os.path.isfile(path) or is_saved_result(path):  # noqa: PTH113 (it may be any text)
        return False
    return is_recording(path)


def _runs_of(sweep: Sweep) -> Parts:
    labels = sweep.labels()
    parts = {}
    for run in sweep.cells:
        parts[labels[run.id]] = Part(
            status=run.status,
            environment=run.environment,
            model=run.workload,
            measurements=run.figures,
            findings=run.findings,
        )
    return parts


def _sections_of(report: Report, folder: Path) -> Parts:
    parts = {}
    for section in report.lessons:
        file = folder / f"{section.name}.json"
        if section.status == "ok" and file.is_file():
            parts[section.name] = _as_part(load(file))
        else:
            parts[section.name] = Part(section.status)
    return parts


def _as_part(result: Result) -> Part:
    return Part(
        status="ok",
        environment=result.environment,
        model=result.model,
        measurements=tuple(result.measurements()),
        findings=result.findings,
        trace=open_trace(result) if isinstance(result, Trace) and result.nodes else None,
    )
