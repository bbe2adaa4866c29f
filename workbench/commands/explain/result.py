"""The answer of `explain`."""

import re
from collections.abc import Sequence

from workbench.diagnosis.logs.records import Gap, ParsedError, Placed
from workbench.results.base import Result
from workbench.results.tables import Table
from workbench.results.text import Row, dimensions, shortened

_LONGEST_HEADLINE = 200
NO_CAUSE = (
    "unrecognised",
    "model-adds-nothing",
    "node-operands",
    "node-not-in-model",
    "node-ambiguous",
)


def main_error(errors: Sequence[ParsedError]) -> ParsedError | None:
    """The one that ended the run, or else the last."""
    return next((each for each in errors if each.ended_the_run), errors[-1] if errors else None)


class Explanation(Result, frozen=True, kw_only=True, tag="explain"):
    recognised: bool
    placements: tuple[Placed, ...]
    gaps: tuple[Gap, ...]  # longest first
    errors: tuple[ParsedError, ...] = ()

    @property
    def headline(self) -> str:
        error = main_error(self.errors)
        known = ", ".join(dict.fromkeys(e.id for e in self.findings if e.id not in NO_CAUSE))
        first = next((each.message for each in self.findings if each.id not in NO_CAUSE), "")
        found = shortened(re.split(r"(?<=\.) (?=[A-Z])", first)[0], _LONGEST_HEADLINE)
        if error and self.findings and self.findings[0].id == "unrecognised":
            unknown = f"The cause of the error at line {error.line} is not known."
            unknown += " That error ended the run." if error.ended_the_run else ""
            return f"{unknown} Other messages are: {known}." if known else unknown
        if not self.recognised:
            return "The workbench does not know the meaning of any message in this text."
        if error and error.ended_the_run and error.line > 1:
            return f"The error at line {error.line} ended the run. {found}"
        return found

    def rows(self) -> list[Row]:
        return [{"kind": each.id, "severity": each.severity} for each in self.findings]

    def more_tables(self) -> dict[str, list[Row]]:
        placed: list[Row] = [
            {
                "session": each.session,
                "provider": each.provider,
                "nodes": each.nodes,
                "operators": ", ".join(f"{n} {name}" for name, n in each.operators.items()),
            }
            for each in self.placements
        ]
        gaps: list[Row] = [
            {
                "seconds": gap.seconds,
                "phase": gap.phase,
                "until line": gap.line,
                "text of that line": gap.after,
            }
            for gap in self.gaps
        ]
        return {
            "Fields of the error": self._fields(),
            "Node placements": placed,
            "Longest pauses": gaps,
        }

    def _fields(self) -> list[Row]:
        if not (error := main_error(self.errors)):
            return []
        fields = {
            "status": error.status,
            "phase": error.phase,
            "provider": error.provider,
            "operator": error.operator,
            "node": error.node,
            "vendor's code": error.vendor and str(error.vendor),
            "shapes": ", ".join(map(dimensions, error.shapes)),
            "types": ", ".join(error.types),
            "versions": ", ".join(error.versions),
            "platform": error.platform,
            "source": error.source,
        }
        return [{"field": name, "value": value} for name, value in fields.items() if value]

    def shown_tables(self) -> list[Table]:
        return list(self.tables.values())
