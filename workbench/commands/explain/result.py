"""The answer of `explain`."""

import re
from collections.abc import Sequence

from workbench.diagnosis.logs.records import Gap, ParsedError, Placed
from workbench.results.base import Result
from workbench.results.records import Finding
from workbench.results.tables import Table
from workbench.results.text import Row, dimensions, shortened

_LONGEST_HEADLINE = 200  # characters; about two lines of a terminal
_END_OF_SENTENCE = re.compile(r"(?<=\.) (?=[A-Z])")
_WITHOUT_CAUSE = (
    "unrecognised",
    "model-adds-nothing",
    "node-operands",
    "node-not-in-model",
    "node-ambiguous",
)


def states_a_cause(finding: Finding) -> bool:
    """Return whether the finding says what a message means."""
    return finding.id not in _WITHOUT_CAUSE


def main_error(errors: Sequence[ParsedError]) -> ParsedError | None:
    """Return the error that ended the run, or else the last one."""
    for error in errors:
        if error.ended_the_run:
            return error
    return errors[-1] if errors else None


class Explanation(Result, frozen=True, kw_only=True, tag="explain"):
    """What an error or a log of ONNX Runtime means."""

    recognised: bool
    placements: tuple[Placed, ...]
    gaps: tuple[Gap, ...]  # longest first
    errors: tuple[ParsedError, ...] = ()

    @property
    def headline(self) -> str:
        """The cause in one sentence, and the line that ended the run."""
        error = main_error(self.errors)
        causes = [finding for finding in self.findings if states_a_cause(finding)]
        if error and self.findings and self.findings[0].id == "unrecognised":
            return _unknown_headline(error, causes)
        if not self.recognised:
            return "The workbench does not know the meaning of any message in this text."
        cause = ""
        if causes:
            cause = shortened(_END_OF_SENTENCE.split(causes[0].message)[0], _LONGEST_HEADLINE)
        if error and error.ended_the_run and error.line > 1:
            return f"The error at line {error.line} ended the run. {cause}"
        return cause

    def rows(self) -> list[Row]:
        """Return a row for each finding."""
        return [{"kind": finding.id, "severity": finding.severity} for finding in self.findings]

    def more_tables(self) -> dict[str, list[Row]]:
        """Return the main error's fields, and what a verbose log says."""
        return {
            "Fields of the error": _field_rows(main_error(self.errors)),
            "Node placements": [_placement_row(placed) for placed in self.placements],
            "Longest pauses": [_gap_row(gap) for gap in self.gaps],
        }

    def shown_tables(self) -> list[Table]:
        """Return every table but the main one, which only repeats the findings."""
        return list(self.tables.values())


def _unknown_headline(error: ParsedError, causes: list[Finding]) -> str:
    headline = f"The cause of the error at line {error.line} is not known."
    if error.ended_the_run:
        headline += " That error ended the run."
    if causes:
        ids = dict.fromkeys(finding.id for finding in causes)
        headline += f" Other messages are: {', '.join(ids)}."
    return headline


def _field_rows(error: ParsedError | None) -> list[Row]:
    if error is None:
        return []
    fields = {
        "status": error.status,
        "phase": error.phase,
        "provider": error.provider,
        "operator": error.operator,
        "node": error.node,
        "vendor's code": str(error.vendor or ""),
        "shapes": ", ".join(map(dimensions, error.shapes)),
        "types": ", ".join(error.types),
        "versions": ", ".join(error.versions),
        "platform": error.platform,
        "source": error.source,
    }
    return [{"field": name, "value": value} for name, value in fields.items() if value]


def _placement_row(placed: Placed) -> Row:
    return {
        "session": placed.session,
        "provider": placed.provider,
        "nodes": placed.nodes,
        "operators": ", ".join(f"{count} {name}" for name, count in placed.operators.items()),
    }


def _gap_row(gap: Gap) -> Row:
    return {
        "seconds": gap.seconds,
        "phase": gap.phase,
        "until line": gap.line,
        "text of that line": gap.after,
    }
