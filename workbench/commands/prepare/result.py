"""The answer of `prepare`."""

from typing import Literal

from workbench.results.base import OnInputs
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
                "median ms": each.median_ms,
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

    def more_tables(self) -> dict[str, list[Row]]:
        return {"Written": [{"model": s.name, "file": s.path} for s in self.steps if s.path]}


def _quality(agreement: Agreement | None) -> Row:
    found = agreement or Agreement("unproven", None, 0)

    def shown(value: float | None, form: str) -> str | None:
        return None if value is None else format(value, form)

    only_labels = found.labels_changed is not None and found.slice_error is None
    return {
        "error": None if only_labels else found.error,
        "cosine": None if only_labels else shown(found.cosine, ".4f"),
        "worst vector": shown(found.vector_cosine if found.top1_changed is None else None, ".4f"),
        "labels changed": shown(found.labels_changed, ".1%"),
        "clear answers changed": shown(found.answers_changed, ".1%"),
        "top-1 changed": shown(found.top1_changed, ".1%"),
        "top-5 kept": shown(found.top5_kept, ".1%"),
        "metric": shown(found.metric, ".4g"),
    }
