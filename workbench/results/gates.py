"""What every gate shares: it passes only on evidence."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from workbench.results.base import Result
from workbench.results.records import Evidence, Finding

GateOutcome = Literal["passed", "failed", "undecided"]
_Gated = TypeVar("_Gated", bound=Result)

_BEST_FIRST: tuple[GateOutcome, ...] = ("passed", "undecided", "failed")
_OUTCOME_WORDS = {"passed": "passed", "failed": "failed", "undecided": "could not be decided"}
USE_HARDWARE = "Run this on a machine that has the real device, or give `--allow-emulated`."


@dataclass(frozen=True)
class Requirement:
    """What `--require` and `--allow-emulated` ask for, in `select` and in `watch`."""

    names: list[str]
    allows_emulated: bool

    def refuses(self, evidence: Evidence | None) -> bool:
        """Return whether a run with this evidence cannot meet the requirement."""
        return evidence == "emulated" and not self.allows_emulated


def unmet_requirement(
    message: str, remedy: str, *, subject: str = "", data: dict[str, Any] | None = None
) -> Finding:
    """Return the objection that fails `--require`."""
    return Finding("requirement-failed", "error", message, remedy, subject, data or {})


def ruled_out_ratio(limit: float) -> float:
    """Return the ratio of times that a pass must rule out.

    It lies beyond the limit, because no interval is narrow enough to decide at the limit itself.
    """
    return 1 + 2 * limit


def least_limit_to_rule_out(ratio: float) -> float:
    """Return the smallest limit whose `ruled_out_ratio` is this ratio."""
    return (ratio - 1) / 2


def undecided(
    message: str, remedy: str, *, subject: str = "", data: dict[str, Any] | None = None
) -> Finding:
    """Return an objection that leaves a gate undecided. `remedy` says what would decide it."""
    return Finding("gate-undecided", "warning", message, remedy, subject, data or {})


def gate_outcome(result: Result) -> GateOutcome | None:
    """Return how a result's gate ended, or None without one. Older results have only `passed`."""
    outcome: GateOutcome | None = getattr(result, "gate", None)
    passed = getattr(result, "passed", None)
    if outcome or passed is None:
        return outcome
    return "passed" if passed else "failed"


def outcome_words(result: Result) -> str:
    """Return how a result's gate ended, as the end of a sentence."""
    return _OUTCOME_WORDS[gate_outcome(result) or "undecided"]


def with_gate(result: _Gated, objections: Iterable[Finding]) -> _Gated:
    """Return the result with the outcome of a gate, and with the objections as findings.

    An error fails the gate, and any other objection leaves it undecided. A result that went
    through another gate keeps the worse outcome.
    """
    findings = list(objections)
    outcomes: list[GateOutcome] = [gate_outcome(result) or "passed"]
    for finding in findings:
        outcomes.append("failed" if finding.severity == "error" else "undecided")
    outcome = max(outcomes, key=_BEST_FIRST.index)
    return replace(result, gate=outcome, passed=outcome == "passed").with_findings(findings)
