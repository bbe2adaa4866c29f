"""The answer of `selftest`. It holds no times."""

from collections import Counter
from typing import Literal, get_args

from workbench.commands.doctor.result import Diagnosis
from workbench.results.base import Result
from workbench.results.records import Evidence, Record
from workbench.results.text import Row, counted

CheckStatus = Literal["passed", "failed", "skipped"]
_STATUSES = get_args(CheckStatus)


class CheckResult(Record, frozen=True, kw_only=True):
    """How one check went, on one provider."""

    name: str
    provider: str | None  # None for a check of the whole machine
    status: CheckStatus
    detail: str  # what was seen, or why it does not apply
    evidence: Evidence | None = None
    log: str = ""  # of a failure, or of a provider that does not start

    @property
    def subject(self) -> str:
        """What was checked, as it is shown."""
        name = self.provider or "this machine"
        if self.evidence == "emulated":
            return f"{name} (emulated)"
        return name


class SelfTest(Result, frozen=True, kw_only=True, tag="selftest"):
    """Every check of every provider, with what `doctor` says of the machine."""

    passed: bool
    checks: tuple[CheckResult, ...]
    diagnosis: Diagnosis | None = None  # None if `doctor` itself failed

    @property
    def headline(self) -> str:
        counts = Counter(check.status for check in self.checks)
        ran = [check for check in self.checks if check.provider and check.status != "skipped"]
        where = ", ".join(dict.fromkeys(check.subject for check in ran)) or "no provider"
        failed = counts["failed"] or "none"
        text = f"{counted(counts['passed'], 'check')} passed and {failed} failed, on {where}."
        if counts["skipped"]:
            text += f" {counts['skipped']} did not apply."
        return text

    def rows(self) -> list[Row]:
        rows: list[Row] = []
        for subject, checks in self._by_subject().items():
            counts = Counter(check.status for check in checks)
            rows.append({"on": subject, **{status: counts[status] for status in _STATUSES}})
        return rows

    def more_tables(self) -> dict[str, list[Row]]:
        tables = {}
        for subject, checks in self._by_subject().items():
            tables[f"Checks on {subject}"] = [_row(check) for check in checks]
        return tables

    def _by_subject(self) -> dict[str, list[CheckResult]]:
        grouped: dict[str, list[CheckResult]] = {}
        for check in self.checks:
            grouped.setdefault(check.subject, []).append(check)
        return grouped


def _row(check: CheckResult) -> Row:
    return {"check": check.name, "status": check.status, "detail": check.detail}
