"""The gains that one model's results show: measured on hardware, with the outputs checked."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, TypeVar

from workbench.commands.compile.result import Compilation
from workbench.commands.copies.result import Copies
from workbench.commands.prepare.result import Preparation, Step
from workbench.commands.profile.result import Profile
from workbench.commands.select.result import Selection
from workbench.commands.tune.result import Tuning, Usage
from workbench.results.base import Result
from workbench.results.records import Agreement, Comparison
from workbench.results.text import duration, number

_Kind = TypeVar("_Kind", bound=Result)
_GENERATED = "It was checked on generated inputs only: give real ones with `--inputs`."


@dataclass(frozen=True)
class ModelCosts:
    """None is not measured."""

    latency_ms: float | None = None
    input_ms: float | None = None
    start_ms: float | None = None
    peak_bytes: float | None = None
    file_bytes: float | None = None

    def completed_by(self, other: "ModelCosts") -> "ModelCosts":
        return replace(other, **{key: value for key, value in vars(self).items() if value})


@dataclass(frozen=True)
class Gain:
    advice: str
    text: str
    speedup: float
    shortens: Literal["runs", "start-up", "other"]
    section: str
    provider: str
    before: ModelCosts
    after: ModelCosts
    quality: str
    caveat: str = ""
    recipe: str | None = None
    create_speedup: float = 1  # of creating a session


@dataclass
class ModelResults:
    """By section."""

    results: Mapping[str, Result]
    folder: Path
    min_cosine: float | None = None
    runs_on: str | None = None  # the provider of a recorded program
    allows_changes: bool = False  # The user gave `--max-changed`.
    unconfirmed: list[str] = field(default_factory=list)

    def find(self, kind: type[_Kind]) -> tuple[str, _Kind] | tuple[str, None]:
        found = ((name, each) for name, each in self.results.items() if isinstance(each, kind))
        return next(found, None) or ("", None)

    @property
    def baseline(self) -> str:
        _, tuning = self.find(Tuning)
        return self.runs_on or (tuning.baseline if tuning else "cpu")

    @property
    def file_bytes(self) -> int | None:
        return next((each.model.file_bytes for each in self.results.values() if each.model), None)

    def as_it_is(self) -> ModelCosts:
        _, tuning = self.find(Tuning)
        if tuning and tuning.before and tuning.speedup is not None:
            return _values(tuning.before, self.file_bytes)
        (_, selection), (_, compiled) = self.find(Selection), self.find(Compilation)
        timed = (c for c in (selection.timed if selection else ()) if c.provider == self.baseline)
        ms, (_, profile) = next((each.median_ms for each in timed), None), self.find(Profile)
        if profile and profile.provider == self.baseline and profile.evidence != "emulated":
            ms = ms or profile.unprofiled_ms
        if compiled and compiled.evidence == "measured" and compiled.provider == self.baseline:
            source = compiled.variant("source")
            return ModelCosts(ms, ms, source.first_result_ms, source.peak_bytes, self.file_bytes)
        return ModelCosts(ms, ms, file_bytes=self.file_bytes)

    def gains(self) -> list[Gain]:
        """The tuner builds on the providers and conversions, so its recipe stands for them."""
        self.unconfirmed.clear()
        tuned = [*self._tuned()]
        _, tuning = self.find(Tuning)
        found = tuned + [g for g in self._selected() if not _is_covered(g, tuned)]
        if not (tuned and tuning and tuning.is_lossy):
            found += [g for g in self._prepared() if not _is_covered(g, tuned)]
        providers = {self.baseline, *(each.provider for each in found)}
        return found + [g for g in (*self._compiled(), *self._bound()) if g.provider in providers]

    def _tuned(self) -> Iterator[Gain]:
        section, tuning = self.find(Tuning)
        if not (tuning and tuning.steps and tuning.speedup and tuning.evidence == "measured"):
            return
        if tuning.verdict not in ("faster", None) or tuning.speedup <= 1:
            return
        recipe = Path(section).with_name("recipe")
        files = [each for each in (self.folder / recipe / "model").rglob("*") if each.is_file()]
        before = _values(tuning.before, self.file_bytes)
        after = _values(tuning.after, sum(each.stat().st_size for each in files) or None)
        is_startup = tuning.objective == "startup"
        is_time = tuning.objective in ("latency", "throughput")
        yield Gain(
            tuning.advice,
            tuning.gain,
            tuning.speedup,
            "start-up" if is_startup else "runs" if is_time else "other",
            section,
            tuning.provider,
            before,
            after,
            _quality(tuning.agreement, tuning.is_lossy, tuning.cosine),
            self._loss(tuning.agreement, tuning.inputs_supplied) if tuning.is_lossy else "",
            (recipe / "recipe.py").as_posix(),
            tuning.speedup if is_startup else 1,
        )

    def _loss(self, agreement: Agreement | None, supplied: int | None) -> str:
        text = f"It is lossy: {agreement.loss_text}." if agreement else "It is lossy."
        if agreement and agreement.cosine and self.min_cosine:
            text += (
                f" The cosine similarity is {agreement.cosine:.4f} at worst, and the limit was "
                f"{self.min_cosine:g}."
            )
        return text if supplied else f"{text} {_GENERATED}"

    def _selected(self) -> Iterator[Gain]:
        section, selection = self.find(Selection)
        timed = selection.timed if selection else []
        base = next((each for each in timed if each.provider == self.baseline), None)
        if not (base and base.against_fastest and base.against_fastest.verdict == "slower"):
            return
        best, speedup = timed[0], base.against_fastest.ratio
        if base.median_ms and best.evidence == base.evidence == "measured":
            before, after = base.median_ms, base.median_ms / speedup
            yield Gain(
                f"Run it on {best.label}.",
                _as_fast("A run", before, after),
                speedup,
                "runs",
                section,
                best.provider,
                ModelCosts(before, before, file_bytes=self.file_bytes),
                ModelCosts(after, after, file_bytes=self.file_bytes),
                _quality(best.agreement),
                "The session then takes only one input size." if best.needs_fixed_shapes else "",
            )

    def _prepared(self) -> Iterator[Gain]:
        section, prepared = self.find(Preparation)
        if not prepared or prepared.evidence != "measured":
            return
        faster = [
            (step, ratio)
            for step in prepared.steps[1:]
            if step.outcome == "ok" and (ratio := _speedup(step.against_first))
        ]
        first = prepared.steps[0]
        is_fixed = any(each.name == "fixed" and each.outcome == "ok" for each in prepared.steps)
        for step, speedup in sorted(faster, key=lambda pair: -pair[1]):
            if step.is_lossy and not self._accepts(step):
                self.unconfirmed.append(
                    f"The {step.name} model against your limit. It is not recommended until its "
                    "error is known to be acceptable: give `--inputs` and `--max-changed 2%`."
                )
            elif first.median_ms and prepared.provider == self.baseline:
                before, after = first.median_ms, first.median_ms / speedup
                caveats = (
                    self._loss(step.agreement, prepared.inputs_supplied) if step.is_lossy else "",
                    "It was measured with fixed input sizes." if is_fixed else "",
                )
                yield Gain(
                    f"Make the {step.name} model with `workbench prepare`.",
                    _as_fast("A run", before, after),
                    speedup,
                    "runs",
                    section,
                    prepared.provider,
                    ModelCosts(before, before, file_bytes=first.file_bytes),
                    ModelCosts(after, after, file_bytes=step.file_bytes),
                    _quality(step.agreement, step.is_lossy, step.cosine),
                    " ".join(filter(None, caveats)),
                )
                return

    def _accepts(self, step: Step) -> bool:
        """As in `tune`, a loss needs the user's own limit or metric."""
        if self.min_cosine is None:
            return self.allows_changes or bool(step.agreement and step.agreement.metric is not None)
        return (step.cosine or 0) >= self.min_cosine

    def _compiled(self) -> Iterator[Gain]:
        section, compiled = self.find(Compilation)
        if not compiled or compiled.evidence != "measured" or compiled.best == "source":
            return
        source, best = compiled.variant("source"), compiled.variant(compiled.best)
        if _is_right(best.agreement) and _speedup(best.first_result_ratio):
            before, after = source.first_result_ms, best.first_result_ms
            yield Gain(
                f"Load the {best.name} model on {compiled.provider}, from `workbench compile`.",
                _as_fast("Start-up", before, after),
                before / after,
                "start-up",
                section,
                compiled.provider,
                ModelCosts(None, None, before, source.peak_bytes, source.file_bytes),
                ModelCosts(None, None, after, best.peak_bytes, best.file_bytes),
                _quality(best.agreement),
                "Compile it once on each kind of machine.",
                create_speedup=source.create_ms / best.create_ms,
            )

    def _bound(self) -> Iterator[Gain]:
        section, copies = self.find(Copies)
        if not (copies and copies.evidence == "measured" and copies.has_device_memory):
            return
        right = (each for each in copies.strategies if each.matches_reference)
        best = min(right, key=lambda each: each.against_run.ratio, default=None)
        if best and (speedup := _speedup(best.against_run)):
            whole = copies.strategy("run").total_ms
            before, after = whole / copies.steps, whole / copies.steps / speedup
            yield Gain(
                f"Use IO binding on {copies.provider}, with the “{best.name}” strategy.",
                _as_fast("A step" if copies.steps > 1 else "A run", before, after),
                speedup,
                "runs",
                section,
                copies.provider,
                ModelCosts(before, before, file_bytes=self.file_bytes),
                ModelCosts(after, after, file_bytes=self.file_bytes),
                _quality(best.agreement),
                "The calls in your code have to change.",
            )


def _is_covered(gain: Gain, tuned: list[Gain]) -> bool:
    return any(
        each.shortens == "runs" and (each.provider == gain.provider or each.speedup >= gain.speedup)
        for each in tuned
        if not (gain.caveat and gain.speedup > each.speedup)  # It trades more away, for more.
    )


def _values(usage: Usage | None, file_bytes: int | None) -> ModelCosts:
    known = ModelCosts(file_bytes=file_bytes)
    if usage is None:
        return known
    times = {key: getattr(usage, key) for key in ("latency_ms", "input_ms", "start_ms")}
    return replace(known, peak_bytes=usage.peak_bytes, **times)


def _speedup(comparison: Comparison | None) -> float | None:
    return 1 / comparison.ratio if comparison and comparison.verdict == "faster" else None


def _is_right(agreement: Agreement | None) -> bool:
    return agreement is not None and agreement.verdict == "match"


def _as_fast(subject: str, before: float, after: float) -> str:
    times = f"{duration(after)} instead of {duration(before)}"
    return f"{subject} is {number(before / after)}× as fast: {times}."


def _quality(found: Agreement | None, is_lossy: bool = False, cosine: float | None = None) -> str:
    if found and found.metric is not None and found.reference_metric is not None:
        return f"your metric {found.metric:.4g}, from {found.reference_metric:.4g}"
    if found and is_lossy and found.labels_changed is not None:
        return f"{found.labels_changed:.1%} of labels change"
    if is_lossy and cosine is not None:
        return f"cosine {cosine:.4f}"
    return "outputs match" if _is_right(found) else "not proven"
