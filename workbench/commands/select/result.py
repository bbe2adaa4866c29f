"""The answer of `select`."""

from typing import Any, Literal

from workbench.results.base import Result
from workbench.results.records import (
    Agreement,
    Comparison,
    Device,
    Evidence,
    Interval,
    Measurement,
    Record,
    Rounds,
    Stop,
)
from workbench.results.text import Row, duration, number, span

CandidateStatus = Literal["ok", "unavailable", "failed", "wrong", "skipped"]


class CpuNode(Record, frozen=True, kw_only=True):
    """A node that a provider left to the CPU."""

    name: str
    operator: str
    why: Literal["shape", "operator", "opset", "type", "declined", "unknown"]
    detail: str
    bytes_crossing: int  # in one run, to and from the provider's nodes


class Partition(Record, frozen=True, kw_only=True):
    """Nodes that follow one another on one provider."""

    provider: str
    nodes: int
    operators: str


class Choice(Record, frozen=True, kw_only=True):
    """What ONNX Runtime picks for the embedded sample, asked in one way."""

    way: Literal["list", "device", "policy", "delegate"]
    asked: str
    picks: str | None  # the provider that took most nodes; None if the session failed
    evidence: Evidence | None = None
    is_fastest: bool | None = None  # None where nothing was timed to compare with
    note: str = ""


class CandidateResult(Record, frozen=True, kw_only=True):
    label: str
    provider: str
    status: CandidateStatus
    runtime: str = ""  # the wheel and its version
    reason: str = ""
    remedy: str = ""
    evidence: Evidence | None = None
    median_ms: float | None = None
    ci_ms: Interval | None = None
    p99_ms: float | None = None
    against_fastest: Comparison | None = None
    create_ms: float | None = None
    first_run_ms: float | None = None
    nodes: dict[str, int] = {}
    operators: dict[str, dict[str, int]] = {}
    partitions: tuple[Partition, ...] = ()
    cpu_nodes: tuple[CpuNode, ...] = ()
    agreement: Agreement | None = None
    device: Device | None = None
    options: dict[str, str] = {}
    session_options: dict[str, Any] = {}
    rounds: Rounds = ()
    log: str = ""


class Selection(Result, frozen=True, kw_only=True, tag="select"):
    winner: str | None
    candidates: tuple[CandidateResult, ...]
    stopped: Stop | None = None
    choices: tuple[Choice, ...] = ()
    passed: bool | None = None  # whether `require` was met; None without one

    def candidate(self, label: str) -> CandidateResult:
        return {each.label: each for each in self.candidates}[label]

    @property
    def timed(self) -> list[CandidateResult]:
        """The ranked candidates, fastest first."""
        timed = [each for each in self.candidates if each.against_fastest]
        return sorted(
            timed, key=lambda each: each.against_fastest.ratio if each.against_fastest else 0
        )

    @property
    def contenders(self) -> list[CandidateResult]:
        """The fastest, and those that could not be told from it."""
        return [
            each
            for each in self.timed
            if each.against_fastest and each.against_fastest.verdict != "slower"
        ]

    @property
    def headline(self) -> str:
        if not self.timed:
            return "No provider could be timed."
        best = self.timed[0]
        pace = f"{duration(best.median_ms or 0)} a run"
        if len(self.timed) == 1:
            return f"{best.label} is the only provider timed on hardware here: {pace}."
        if self.winner is None:
            return f"Too close to call: {' and '.join(c.label for c in self.contenders)}, {pace}."
        second = self.timed[1]
        assert second.against_fastest is not None
        ratio = number(second.against_fastest.ratio)
        return f"{best.label} is fastest: {pace}, and {second.label} takes {ratio}× as long."

    def rows(self) -> list[Row]:
        several_runtimes = len({each.runtime for each in self.candidates}) > 1
        return [
            {
                "candidate": each.label,
                **({"runtime": each.runtime} if several_runtimes else {}),
                "status": each.status,
                "evidence": each.evidence,
                "nodes": ", ".join(f"{name} {n}" for name, n in each.nodes.items()) or None,
                "outputs": each.agreement.verdict if each.agreement else None,
                "median ms": each.median_ms,
                "95% interval": span(each.ci_ms),
                "note": each.reason or self._standing(each),
            }
            for each in self.candidates
        ]

    def cpu_node_rows(self) -> list[Row]:
        return [
            {
                "candidate": each.label,
                "node": node.name,
                "operator": node.operator,
                "why": node.detail,
                "bytes crossing": node.bytes_crossing,
            }
            for each in self.candidates
            for node in sorted(each.cpu_nodes, key=lambda node: -node.bytes_crossing)
        ]

    def choice_rows(self) -> list[Row]:
        return [
            {
                "way": each.way,
                "asked for": each.asked,
                "picks": each.picks,
                "evidence": each.evidence,
                "fastest": each.is_fastest,
                "note": each.note,
            }
            for each in self.choices
        ]

    def measurements(self) -> list[Measurement]:
        found = []
        for c in (each for each in self.candidates if each.status != "skipped"):
            own = {key: getattr(c, key) for key in ("provider", "evidence", "status", "nodes")}
            found.append(self._timed(c.label, "latency_ms", c.median_ms, c.ci_ms, c.rounds, **own))
        return found

    def more_tables(self) -> dict[str, list[Row]]:
        return {"Nodes left on the CPU": self.cpu_node_rows(), "Ways to choose": self.choice_rows()}

    def _standing(self, candidate: CandidateResult) -> str:
        comparison = candidate.against_fastest
        if comparison is None or len(self.timed) == 1:
            return ""
        if candidate is self.timed[0]:
            return "winner" if self.winner else "too close to call"
        return f"{number(comparison.ratio)}× {self.timed[0].label}'s time: {comparison.verdict}"
