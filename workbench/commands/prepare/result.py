"""The answer of `prepare`."""

from typing import Literal

from workbench.results.base import OnInputs
from workbench.results.gains import (
    Gain,
    GainContext,
    ModelCosts,
    as_fast,
    proven_speedup,
    quality_text,
)
from workbench.results.records import (
    Agreement,
    Comparison,
    Evidence,
    Interval,
    Measurement,
    Record,
    Rounds,
)
from workbench.results.text import Row, span

Status = Literal["ok", "differs", "unproven", "failed"]
_HEADINGS = {
    "ok": "Outputs are within tolerance",
    "differs": "Outputs differ too much",
    "unproven": "These inputs cannot show whether the outputs are correct",
    "failed": "Failed",
    "unchanged": "Steps that changed nothing",
}


class Step(Record, frozen=True, kw_only=True):
    name: str
    status: Status
    note: str = ""
    path: str | None = None
    file_bytes: int | None = None
    nodes: int | None = None
    shape_nodes: int | None = None  # those that compute only with shapes
    agreement: Agreement | None = None
    cosine: float | None = None
    diverges_at: str | None = None
    median_ms: float | None = None
    ci_ms: Interval | None = None
    against_first: Comparison | None = None
    rounds: Rounds = ()
    lossy: bool | None = None  # None in files from before this key, where the name tells
    changed: bool = True  # False: it is the model that the step was given, and is not timed
    kept_float: tuple[str, ...] = ()

    @property
    def outcome(self) -> str:
        return self.status if self.changed else "unchanged"

    @property
    def error(self) -> float | None:
        return self.agreement.error if self.agreement else None

    @property
    def is_lossy(self) -> bool:
        return self.name.startswith(("fp16", "int8")) if self.lossy is None else self.lossy

    def is_acceptable(self, context: GainContext) -> bool:
        """Whether a report may recommend it. A loss needs the user's own limit or metric."""
        if not self.is_lossy:
            return True
        if context.min_cosine is not None:
            return (self.cosine or 0) >= context.min_cosine
        has_metric = self.agreement is not None and self.agreement.metric is not None
        return context.allows_changes or has_metric


class Preparation(OnInputs, frozen=True, kw_only=True, tag="prepare"):
    provider: str
    evidence: Evidence
    steps: tuple[Step, ...]  # the first is the original, or the first model that loads

    def step(self, name: str) -> Step:
        return {each.name: each for each in self.steps}[name]

    @property
    def headline(self) -> str:
        made = [each for each in self.steps if each.name != "original"]
        names = {key: [each.name for each in made if each.outcome == key] for key in _HEADINGS}
        sentences = [f"{_HEADINGS[key]}: {', '.join(own)}." for key, own in names.items() if own]
        for step in made:
            counts = step.agreement and step.agreement.answer_counts
            if step.is_lossy and step.changed and counts:
                sentences.append(f"With {step.name}, {counts.text}.")
        return " ".join(sentences)

    @property
    def context(self) -> str:
        return f"{self._setting()} · {self.provider}, {self.evidence}"

    def rows(self) -> list[Row]:
        rows: list[Row] = [
            {
                "model": each.name,
                "status": each.outcome,
                "bytes": each.file_bytes,
                "nodes": each.nodes,
                "shape nodes": each.shape_nodes,
                **_quality(each.agreement),
                "median (ms)": each.median_ms,
                "95% interval": span(each.ci_ms),
                "note": each.note,
            }
            for each in self.steps
        ]
        empty = {key for key in _quality(None) if all(row[key] is None for row in rows)}
        return [{key: value for key, value in row.items() if key not in empty} for row in rows]

    def measurements(self) -> list[Measurement]:
        found = []
        for s in self.steps:
            own = {"status": s.status}
            found.append(self._timed(s.name, "latency_ms", s.median_ms, s.ci_ms, s.rounds, **own))
            found.append(self._measured(s.name, "file_bytes", s.file_bytes, evidence="measured"))
        return found

    def measured_gain(self, context: GainContext) -> Gain | None:
        """Return the gain of the fastest model whose outputs the user can accept."""
        for step, speedup in self._faster_steps():
            if step.is_acceptable(context):
                return self._gain_of(step, speedup, context)
        return None

    def unconfirmed_step(self, context: GainContext) -> Step | None:
        """Return the lossy step that would be the gain, if its loss were known to be acceptable."""
        has_gain = self.measured_gain(context) is not None
        for step, _ in self._faster_steps():
            if not step.is_acceptable(context):
                return step
            if has_gain:
                break  # The steps that follow are slower than that gain.
        return None

    def _faster_steps(self) -> list[tuple[Step, float]]:
        """The right steps that beat the first on hardware, with their speed-ups, fastest first."""
        if self.evidence != "measured":
            return []
        faster = []
        for step in self.steps[1:]:
            speedup = proven_speedup(step.against_first)
            if step.outcome == "ok" and speedup:
                faster.append((step, speedup))
        return sorted(faster, key=lambda pair: -pair[1])

    def _gain_of(self, step: Step, speedup: float, context: GainContext) -> Gain | None:
        first = self.steps[0]
        if not first.median_ms or self.provider != context.baseline:
            return None
        caveats = []
        if step.is_lossy:
            caveats.append(context.loss_caveat(step.agreement, self.inputs_supplied))
        if any(other.name == "fixed" and other.outcome == "ok" for other in self.steps):
            caveats.append("It was measured with fixed input sizes.")
        after_ms = first.median_ms / speedup
        return Gain(
            advice=f"Make the {step.name} model with `workbench prepare`.",
            text=as_fast("A run", first.median_ms, after_ms),
            speedup=speedup,
            changes="model",
            shortens="runs",
            section=context.section,
            provider=self.provider,
            before=ModelCosts.of_run(first.median_ms, first.file_bytes),
            after=ModelCosts.of_run(after_ms, step.file_bytes),
            quality=quality_text(step.agreement, is_lossy=step.is_lossy, cosine=step.cosine),
            caveat=" ".join(caveats),
            is_lossy=step.is_lossy,
        )

    def more_tables(self) -> dict[str, list[Row]]:
        return {"Files written": [{"model": s.name, "file": s.path} for s in self.steps if s.path]}


def _quality(agreement: Agreement | None) -> Row:
    found = agreement or Agreement("unproven", None, 0)

    def shown(value: float | None, form: str) -> str | None:
        return None if value is None else format(value, form)

    only_labels = found.labels_changed is not None and found.slice_error is None
    return {
        "error": None if only_labels else found.error,
        "cosine similarity": None if only_labels else shown(found.cosine, ".4f"),
        "cosine of the worst vector": shown(
            found.vector_cosine if found.top1_changed is None else None, ".4f"
        ),
        "labels changed": shown(found.labels_changed, ".1%"),
        "clear answers changed": shown(found.answers_changed, ".1%"),
        "top-1 changed": shown(found.top1_changed, ".1%"),
        "top-5 kept": shown(found.top5_kept, ".1%"),
        "metric": shown(found.metric, ".4g"),
    }
