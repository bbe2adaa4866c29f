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
_FLAGS_THAT_ADD_UP = {  # Each of these steps starts from the one before it.
    "repaired": "--repair",
    "fused": "--fuse",
    "fixed": "--fix-shapes",
    "folded": "--fold",
    "unsigned": "--unsigned",
    "unpadded": "--unpad",
}
_FLAGS = {
    **_FLAGS_THAT_ADD_UP,
    "blocks-4bit": "--blocks 4",
    "blocks-8bit": "--blocks 8",
    "fp16": "--fp16",
    "int8-dynamic": "--int8 dynamic",
    "int8-static": "--int8 static",
}


class Step(Record, frozen=True, kw_only=True):
    """One conversion, and the size, accuracy and time of the model that it gave."""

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
        """Its status, or "unchanged" if it found nothing to do."""
        return self.status if self.changed else "unchanged"

    @property
    def error(self) -> float | None:
        """The error of its outputs against the original's."""
        return self.agreement.error if self.agreement else None

    @property
    def is_lossy(self) -> bool:
        """Whether it gives up precision."""
        if self.lossy is None:
            return self.name.startswith(("fp16", "int8"))
        return self.lossy

    def is_acceptable(self, context: GainContext) -> bool:
        """Whether a report may recommend it. A loss needs the user's own limit or metric."""
        if not self.is_lossy:
            return True
        if context.min_cosine is not None:
            return (self.cosine or 0) >= context.min_cosine
        has_metric = self.agreement is not None and self.agreement.metric is not None
        return context.allows_changes or has_metric


class Preparation(OnInputs, frozen=True, kw_only=True, tag="prepare"):
    """The models that `prepare` made, each compared with the original."""

    provider: str
    evidence: Evidence
    steps: tuple[Step, ...]  # the first is the original, or the first model that loads
    is_from_tuning: bool = False  # Its steps are those that `tune` made, checked and timed.

    def step(self, name: str) -> Step:
        """Return the step of that name, such as "fp16"."""
        return {step.name: step for step in self.steps}[name]

    @property
    def headline(self) -> str:
        """The steps by their outcome, and the answers that the lossy ones changed."""
        made = [step for step in self.steps if step.name != "original"]
        if not made:
            return "No conversion was tried."
        sentences = []
        for outcome, heading in _HEADINGS.items():
            if names := [step.name for step in made if step.outcome == outcome]:
                sentences.append(f"{heading}: {', '.join(names)}.")
        for step in made:
            if step.is_lossy and step.changed and step.agreement and step.agreement.answer_counts:
                sentences.append(f"With {step.name}, {step.agreement.answer_counts.text}.")
        return " ".join(sentences)

    @property
    def context(self) -> str:
        """What was measured, and on which provider."""
        return f"{self._setting()} · {self.provider}, {self.evidence}"

    def rows(self) -> list[Row]:
        """Return a row for each step, without the measures of accuracy that no step has."""
        rows = [_row(step) for step in self.steps]
        for column in _quality(None):
            if all(row[column] is None for row in rows):
                for row in rows:
                    del row[column]
        return rows

    def measurements(self) -> list[Measurement]:
        """Return the time and the size of each step's model."""
        measurements: list[Measurement] = []
        if self.is_from_tuning:  # Which steps a search gets to try differs from run to run.
            return measurements
        for step in self.steps:
            latency = self._timed(
                step.name, "latency_ms", step.median_ms, step.ci_ms, step.rounds, status=step.status
            )
            size = self._measured(step.name, "file_bytes", step.file_bytes, evidence="measured")
            measurements += [latency, size]
        return measurements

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
            caveats.append(context.loss_caveat(step.agreement, bool(self.inputs_supplied)))
        if any(other.name == "fixed" and other.outcome == "ok" for other in self.steps):
            caveats.append("It was measured with fixed input sizes.")
        after_ms = first.median_ms / speedup
        return Gain(
            advice=f"Use the {step.name} model.",
            how=f"`workbench prepare {self._flags_up_to(step)}` writes it.",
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

    def _flags_up_to(self, last: Step) -> str:
        """Return the flags that make a step's model: its own, and those that it built on."""
        steps = self.steps[: self.steps.index(last)]
        taken = [step for step in steps if step.outcome == "ok" and step.name in _FLAGS_THAT_ADD_UP]
        return " ".join(_FLAGS[step.name] for step in (*taken, last) if step.name in _FLAGS)

    def more_tables(self) -> dict[str, list[Row]]:
        """Return the table of the files that were written."""
        written = [step for step in self.steps if step.path]
        return {"Files written": [{"model": step.name, "file": step.path} for step in written]}


def _row(step: Step) -> Row:
    return {
        "model": step.name,
        "status": step.outcome,
        "bytes": step.file_bytes,
        "nodes": step.nodes,
        "shape nodes": step.shape_nodes,
        **_quality(step.agreement),
        "median (ms)": step.median_ms,
        "95% interval": span(step.ci_ms),
        "note": step.note,
    }


def _quality(agreement: Agreement | None) -> Row:
    """Return every measure of accuracy. Those that do not apply to these outputs are None."""
    if agreement is None:
        agreement = Agreement("unproven", None, 0)

    def shown(value: float | None, form: str) -> str | None:
        return None if value is None else format(value, form)

    row: Row = {
        "error": agreement.error,
        "cosine similarity": shown(agreement.cosine, ".4f"),
        "cosine of the worst vector": shown(agreement.vector_cosine, ".4f"),
        "labels changed": shown(agreement.labels_changed, ".1%"),
        "clear answers changed": shown(agreement.answers_changed, ".1%"),
        "top-1 changed": shown(agreement.top1_changed, ".1%"),
        "top-5 kept": shown(agreement.top5_kept, ".1%"),
        "metric": shown(agreement.metric, ".4g"),
    }
    has_only_labels = agreement.labels_changed is not None and agreement.slice_error is None
    if has_only_labels:
        row["error"] = None
        row["cosine similarity"] = None
    if agreement.top1_changed is not None:  # Scores are judged by their best classes.
        row["cosine of the worst vector"] = None
    return row
