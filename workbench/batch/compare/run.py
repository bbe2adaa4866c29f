"""Hold two reports, sweeps or results side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict

from workbench.arguments import as_regression
from workbench.batch.compare.result import Difference, Pair, PairVerdict, RunComparison
from workbench.batch.report.result import Report
from workbench.batch.sweep.result import Sweep
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.results.base import Result, current_environment
from workbench.results.records import Environment, Finding, Measurement, ModelRecord, Severity
from workbench.results.saved import load
from workbench.results.text import dimensions

_APART = 1.05  # Two sessions of one model differ by this much, however steady each is.
_ORDER = {"broken": 0, "slower": 1, "changed": 2, "mended": 3, "faster": 4, "noise": 5}


@dataclass(frozen=True)
class _Part:
    """One result, or one run of a sweep."""

    status: str
    environment: Environment | None = None
    model: ModelRecord | None = None
    measurements: tuple[Measurement, ...] = ()

    @property
    def facts(self) -> dict[str, object]:
        found = asdict(self.environment) if self.environment else {}
        if model := self.model:
            inputs = ", ".join(f"{put.name} {dimensions(put.shape)}" for put in model.inputs)
            found |= {"model": model.name, "model bytes": model.file_bytes, "inputs": inputs}
        return {key: value for key, value in found.items() if key != "created"}


def compare(
    before: PathLike | Result,
    after: PathLike | Result,
    *,
    max_regression: float | str | None = None,
    is_repeat: bool = False,
) -> RunComparison:
    """What changed between two reports, sweeps or results: environment, placement and times.

    `max_regression`, as "5%" or 0.05, sets a gate: see `.passed`. It fails on a time that is that
    much slower beyond the noise, and on whatever ran before and no longer does. With `is_repeat`
    you state that nothing changed: then there is no gate, and the answer is the machine's drift.
    """
    limit = None if is_repeat else as_regression(max_regression)
    (first, old), (second, new) = _open(before, "before"), _open(after, "after")
    was, now = _by_name(old), _by_name(new)
    common = {name: (was[name], now[name]) for name in was if name in now}
    pairs = [
        _pair(name, a, b)
        for name, (a, b) in common.items()
        if a.metric != "status" or a.status != b.status
    ]
    if not pairs:
        raise WorkbenchError(
            f"{first} and {second} have no metric in common.",
            "Compare two reports, two sweeps of one grid, or two results of one command.",
        )
    pairs.sort(key=lambda pair: (_ORDER.get(pair.verdict, len(_ORDER)), -(pair.ratio or 1)))
    changes: dict[tuple[str, str, str], str] = {}  # each with the first place where it was seen
    for key in (key for key in old if key in new):
        later = new[key].facts
        for what, value in old[key].facts.items():
            if later.get(what, value) != value:
                changes.setdefault((what, str(value), str(later[what])), key)
    regressions = tuple(p.name for p in pairs if limit is not None and _regresses(p, limit))
    gone = [name for name in was if name not in now and was[name].status == "ok"]
    result = RunComparison(
        environment=current_environment(),
        sources=(first, second),
        pairs=tuple(pairs),
        environment_changes=tuple(Difference(where, *change) for change, where in changes.items()),
        placement_changes=tuple(
            Difference(name, "nodes", _counts(a), _counts(b))
            for name, (a, b) in common.items()
            if a.nodes and b.nodes and a.nodes != b.nodes
        ),
        only_before=tuple(name for name in gone if was[name].metric != "status"),
        only_after=tuple(name for name in now if name not in was and now[name].metric != "status"),
        max_regression=limit,
        is_repeat=is_repeat,
        regressions=regressions,
        passed=None if limit is None else not regressions,
    )
    return result.with_findings(list(_findings(result)))


def _open(given: PathLike | Result, fallback: str) -> tuple[str, dict[str, _Part]]:
    def part(result: Result) -> _Part:
        return _Part("ok", result.environment, result.model, tuple(result.measurements()))

    result = given if isinstance(given, Result) else load(given)
    name = fallback if isinstance(given, Result) else absolute(given).name
    if isinstance(result, Sweep):
        labels, runs = result.labels(), result.cells
        return name, {
            labels[r.id]: _Part(r.status, r.environment, r.workload, r.figures) for r in runs
        }
    if not isinstance(result, Report):
        return name, {"": part(result)}
    path = Path(result.index) if isinstance(given, Result) else absolute(given)
    folder, parts = path if path.is_dir() else path.parent, {}
    for section in result.lessons:
        file = folder / f"{section.name}.json"
        has_result = file.is_file() and section.status == "ok"
        parts[section.name] = part(load(file)) if has_result else _Part(section.status)
    return name, parts


def _by_name(parts: dict[str, _Part]) -> dict[str, Measurement]:
    named = {}
    for key, part in parts.items():
        status = Measurement(kind="", subject="", metric="status", status=part.status)
        for each in (status, *part.measurements):
            named[" · ".join(filter(None, (key or each.kind, each.subject, each.metric)))] = each
    return named


def _counts(measured: Measurement) -> str:
    return ", ".join(f"{provider} {count}" for provider, count in sorted(measured.nodes.items()))


def _regresses(pair: Pair, limit: float) -> bool:
    return pair.verdict == "broken" or (pair.verdict == "slower" and (pair.ratio or 0) > 1 + limit)


def _pair(name: str, old: Measurement, new: Measurement) -> Pair:
    ratio = new.value / old.value if old.value and new.value is not None else None
    # A GPU that has become a software device, or the CPU, is a GPU lost.
    is_lost = old.evidence == "measured" and new.evidence == "emulated"
    is_lost |= old.provider != new.provider and new.provider == "cpu" and old.kind != "tune"
    verdict: PairVerdict = "not timed"
    if (old.status == "ok") != (new.status == "ok") or is_lost:
        verdict = "broken" if old.status == "ok" else "mended"
    elif not old.metric.endswith("_ms"):
        verdict = "same" if old.value == new.value else "noise" if old.ci else "changed"
    elif ratio is not None and old.evidence == new.evidence == "measured":
        verdict = "noise"
        if old.spread and new.spread and ratio > _APART and new.spread[0] > old.spread[1]:
            verdict = "slower"
        elif old.spread and new.spread and ratio < 1 / _APART and new.spread[1] < old.spread[0]:
            verdict = "faster"
    return Pair(name=name, before=old, after=new, ratio=ratio, verdict=verdict)


def _findings(result: RunComparison) -> Iterator[Finding]:
    def listed(names: Sequence[str]) -> str:
        return "; ".join([*names[:5], "…"] if len(names) > 5 else names)

    if result.regressions:
        message = f"Broken, or slower than the gate allows: {listed(result.regressions)}."
        remedy = "Look at what changed; to be sure, run both again."
        yield Finding("regression", "error", message, remedy)
    limit = 1 + (result.max_regression or 0)
    noisy = (p for p in result.pairs if p.verdict == "noise" and p.before.metric.endswith("_ms"))
    if unsure := [pair.name for pair in noisy if (pair.ratio or 0) > limit > 1]:
        message = f"Slower than the gate allows, but within the noise: {listed(unsure)}."
        remedy = "Raise `--budget`, or use a quieter machine."
        yield Finding("within-noise", "warning", message, remedy)
    if changes := result.environment_changes:
        words = [f"{each.what} {each.before} → {each.after}" for each in changes]
        is_other_work = any(each.what in ("inputs", "processor", "cores") for each in changes)
        severity: Severity = "warning" if is_other_work else "info"
        message = f"The setting changed: {listed(words)}."
        yield Finding("environment-changed", severity, message, "Change one thing at a time.")
    if moved := [f"{c.where}: {c.before} → {c.after}" for c in result.placement_changes]:
        message = f"Nodes moved: {listed(moved)}."
        yield Finding("placement-changed", "warning", message, "`workbench select` says why.")
    if result.only_before:
        message = f"Measured only the first time: {listed(result.only_before)}."
        yield Finding("no-longer-measured", "warning", message, "Run both with the same options.")
