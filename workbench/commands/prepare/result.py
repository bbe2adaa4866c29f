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
from workbench.results.text import Row


class Step(Record, frozen=True, kw_only=True):
    name: str
    status: Literal["ok", "differs", "failed"]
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
        words = {"ok": "Within tolerance", "differs": "Beyond tolerance", "failed": "Failed"}
        names = {status: [s.name for s in made if s.status == status] for status in words}
        return " ".join(f"{words[key]}: {', '.join(each)}." for key, each in names.items() if each)

    @property
    def context(self) -> str:
        return f"{self._setting()} · {self.provider}, {self.evidence}"

    def rows(self) -> list[Row]:
        return [
            {
                "model": each.name,
                "status": each.status,
                "bytes": each.file_bytes,
                "nodes": each.nodes,
                "shape nodes": each.shape_nodes,
                "error": each.error,
                "cosine": None if each.cosine is None else f"{each.cosine:.4f}",
                "median ms": each.median_ms,
                "note": each.note,
            }
            for each in self.steps
        ]

    def measurements(self) -> list[Measurement]:
        found = []
        for s in self.steps:
            own = {"status": s.status}
            found.append(self._timed(s.name, "latency_ms", s.median_ms, s.ci_ms, s.rounds, **own))
            found.append(self._measured(s.name, "file_bytes", s.file_bytes, evidence="measured"))
        return found

    def more_tables(self) -> dict[str, list[Row]]:
        return {"Written": [{"model": s.name, "file": s.path} for s in self.steps if s.path]}
