"""A report, a sweep or a result, as the parts that are compared."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict

from workbench.batch.report.result import Report
from workbench.batch.sweep.result import Sweep
from workbench.files import PathLike, absolute
from workbench.results.base import Result
from workbench.results.records import Environment, Finding, Fingerprint, Measurement, ModelRecord
from workbench.results.saved import load
from workbench.results.text import dimensions


@dataclass(frozen=True)
class Part:
    """One result, or one run of a sweep."""

    status: str
    environment: Environment | None = None
    model: ModelRecord | None = None
    measurements: tuple[Measurement, ...] = ()
    findings: tuple[Finding, ...] | None = None

    @property
    def facts(self) -> dict[str, object]:
        found = asdict(self.environment) if self.environment else {}
        if model := self.model:
            inputs = [f"{put.name} {dimensions(put.shape)}" for put in model.inputs]
            inputs += [f"{name} {low}..{high}" for name, (low, high) in model.ranges.items()]
            found |= {"model": model.name, "model bytes": model.file_bytes}
            found["inputs"] = ", ".join(inputs)
        return {k: v for k, v in found.items() if k not in ("created", "speed", "options")}

    @property
    def fingerprint(self) -> Fingerprint | None:
        return self.model.fingerprint if self.model else None

    def named(self, key: str) -> dict[str, Measurement]:
        status = Measurement(kind="", subject="", metric="status", status=self.status)
        return {
            " · ".join(filter(None, (key or each.kind, each.subject, each.metric))): each
            for each in (status, *self.measurements)
        }

    def options(self, measured: Measurement) -> dict[str, str] | None:
        shared = self.environment.options if self.environment else None
        return shared if measured.options is None else measured.options


Parts = dict[str, Part]


def source_names(before: PathLike | Result, after: PathLike | Result) -> tuple[str, str]:
    """With as much of their paths as tells them apart."""
    old, new = (
        (name,) if isinstance(given, Result) else absolute(given).parts
        for name, given in (("before", before), ("after", after))
    )
    depth = next((n for n in range(1, len(old) + 1) if old[-n:] != new[-n:]), 1)
    return "/".join(old[-depth:]), "/".join(new[-depth:])


def open_parts(given: PathLike | Result) -> Parts:
    def part(result: Result) -> Part:
        measured = tuple(result.measurements())
        return Part("ok", result.environment, result.model, measured, result.findings)

    result = given if isinstance(given, Result) else load(given)
    if isinstance(result, Sweep):
        labels = result.labels()
        return {
            labels[r.id]: Part(r.status, r.environment, r.workload, r.figures, r.findings)
            for r in result.cells
        }
    if not isinstance(result, Report):
        return {"": part(result)}
    path = Path(result.index) if isinstance(given, Result) else absolute(given)
    folder, parts = path if path.is_dir() else path.parent, {}
    for section in result.lessons:
        file = folder / f"{section.name}.json"
        has_result = file.is_file() and section.status == "ok"
        parts[section.name] = part(load(file)) if has_result else Part(section.status)
    return parts
