"""Hold two reports, sweeps or results side by side."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import asdict

from workbench.arguments import as_amount, is_unset
from workbench.batch.compare.result import Difference, Pair, RunComparison, Verdict
from workbench.batch.report.result import Report
from workbench.batch.sweep.result import Sweep
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.results.base import Result, current_environment
from workbench.results.records import Environment, Finding, Measurement, ModelRecord
from workbench.results.saved import load
from workbench.results.text import dimensions

_APART = 1.05  # Two sessions of one model differ by this much, however steady each is.
_ORDER: tuple[Verdict, ...] = ("broken", "slower", "changed", "mended", "faster", "noise")


@dataclass(frozen=True)
class _Part:
    """One result, or one cell of a sweep."""

    status: str
    environment: Environment | None = None
    model: ModelRecord | None = None
    figures: tuple[Measurement, ...] = ()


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
    limit = None if is_repeat else _share(max_regression)
    (first, old), (second, new) = _open(before, "before"), _open(after, "after")
    pairs, settings, placements = (
        list[Pair](),
        dict[tuple[str, str, str], str](),
        list[Difference](),
    )
    names = [
        {_name(key, m): m for key, part in side.items() for m in _figures(part)}
        for side in (old, new)
    ]
    for key in (key for key in old if key in new):
        for what, was, now in _setting_changes(old[key], new[key]):
            settings.setdefault((what, was, now), key)
    for name in (name for name in names[0] if name in names[1]):
        earlier, later = names[0][name], names[1][name]
        if earlier.metric != "status" or earlier.status != later.status:
            pairs.append(_pair(name, earlier, later))
        if earlier.nodes and later.nodes and earlier.nodes != later.nodes:
            placements.append(Difference(name, "nodes", _counts(earlier), _counts(later)))
    if not pairs:
        raise WorkbenchError(
            f"{first} and {second} have no figure in common.",
            "Compare two reports, two sweeps of one grid, or two results of one command.",
        )
    pairs.sort(
        key=lambda p: (
            _ORDER.index(p.verdict) if p.verdict in _ORDER else len(_ORDER),
            -(p.ratio or 1),
        )
    )
    gone = tuple(
        n
        for n, m in names[0].items()
        if n not in names[1] and m.metric != "status" and m.status == "ok"
    )
    regressions = tuple(
        each.name
        for each in pairs
        if limit is not None
        and (
            each.verdict == "broken" or (each.verdict == "slower" and (each.ratio or 0) > 1 + limit)
        )
    )
    result = RunComparison(
        environment=current_environment(),
        sources=(first, second),
        pairs=tuple(pairs),
        environment_changes=tuple(Difference(where, *change) for change, where in settings.items()),
        placement_changes=tuple(placements),
        only_before=gone,
        only_after=tuple(
            n for n, m in names[1].items() if n not in names[0] and m.metric != "status"
        ),
        max_regression=limit,
        is_repeat=is_repeat,
        regressions=regressions,
        passed=None if limit is None else not regressions,
    )
    return result.with_findings(list(_findings(result)))


def _share(given: float | str | None) -> float | None:
    if is_unset(given):
        return None
    text = str(given).strip()
    amount = as_amount(text.removesuffix("%"), "The largest regression", zero_allowed=True)
    if not text.endswith("%") and amount >= 1:
        raise WorkbenchError(
            f"A regression of '{text}' is unclear.", f"Write {text}%, or a share below 1."
        )
    return amount / 100 if text.endswith("%") else amount


def _open(given: PathLike | Result, fallback: str) -> tuple[str, dict[str, _Part]]:
    def part(result: Result) -> _Part:
        return _Part("ok", result.environment, result.model, tuple(result.measurements()))

    result, name = (
        (given, fallback) if isinstance(given, Result) else (load(given), absolute(given).name)
    )
    if isinstance(result, Sweep):
        labels = result.labels()
        return name, {
            labels[c.id]: _Part(c.status, c.environment, c.workload, c.figures)
            for c in result.cells
        }
    if not isinstance(result, Report):
        return name, {"": part(result)}
    path = Path(result.index) if isinstance(given, Result) else absolute(given)
    folder, parts = path if path.is_dir() else path.parent, {}
    for lesson in result.lessons:
        file = folder / f"{lesson.name}.json"
        parts[lesson.name] = (
            part(load(file)) if file.is_file() and lesson.status == "ok" else _Part(lesson.status)
        )
    return name, parts


def _figures(part: _Part) -> tuple[Measurement, ...]:
    return (Measurement(kind="", subject="", metric="status", status=part.status), *part.figures)


def _name(part: str, figure: Measurement) -> str:
    return " · ".join(filter(None, (part or figure.kind, figure.subject, figure.metric)))


def _counts(figure: Measurement) -> str:
    return ", ".join(f"{provider} {count}" for provider, count in sorted(figure.nodes.items()))


def _setting_changes(old: _Part, new: _Part) -> Iterator[tuple[str, str, str]]:
    def facts(part: _Part) -> dict[str, object]:
        found = asdict(part.environment) if part.environment else {}
        if part.model:
            inputs = ", ".join(f"{put.name} {dimensions(put.shape)}" for put in part.model.inputs)
            found |= {
                "model": part.model.name,
                "model bytes": part.model.file_bytes,
                "inputs": inputs,
            }
        return {key: value for key, value in found.items() if key != "created"}

    was, now = facts(old), facts(new)
    yield from (
        (key, str(was[key]), str(now[key])) for key in was if key in now and was[key] != now[key]
    )


def _pair(name: str, old: Measurement, new: Measurement) -> Pair:
    ratio = new.value / old.value if old.value and new.value is not None else None
    # A GPU that has become a software device, or the CPU, is a GPU lost.
    is_lost = old.evidence == "measured" and new.evidence == "emulated"
    is_lost |= old.provider != new.provider and new.provider == "cpu" and old.kind != "tune"
    verdict: Verdict = "not timed"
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
    def listed(names: tuple[str, ...]) -> str:
        return "; ".join(names[:5]) + "; …" * (len(names) > 5)

    if result.regressions:
        message = f"Broken, or slower than the gate allows: {listed(result.regressions)}."
        yield Finding(
            "regression", "error", message, "Look at what changed; to be sure, run both again."
        )
    limit = 1 + (result.max_regression or 0)
    if unsure := tuple(
        p.name
        for p in result.pairs
        if p.verdict == "noise" and p.before.metric.endswith("_ms") and (p.ratio or 0) > limit > 1
    ):
        message = f"Slower than the gate allows, but within the noise: {listed(unsure)}."
        yield Finding(
            "within-noise", "warning", message, "Raise `--budget`, or use a quieter machine."
        )
    if changes := result.environment_changes:
        words = tuple(f"{each.what} {each.before} → {each.after}" for each in changes)
        message = f"The setting changed: {listed(words)}."
        is_other_work = any(each.what in ("inputs", "processor", "cores") for each in changes)
        yield Finding(
            "environment-changed",
            "warning" if is_other_work else "info",
            message,
            "Change one thing at a time.",
        )
    if moved := result.placement_changes:
        message = (
            f"Nodes moved: {listed(tuple(f'{c.where}: {c.before} → {c.after}' for c in moved))}."
        )
        yield Finding("placement-changed", "warning", message, "`workbench select` says why.")
    if result.only_before:
        message = f"Measured only the first time: {listed(result.only_before)}."
        yield Finding("no-longer-measured", "warning", message, "Run both with the same options.")
