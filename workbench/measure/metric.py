"""The user's own measure of quality, which outranks the workbench's."""

import os
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from workbench.arguments import as_amount
from workbench.errors import WorkbenchError
from workbench.files import absolute
from workbench.results.records import Agreement

# A fall within this share of the reference's value is rounding, even where no drop is allowed.
_ROUNDING = 1e-5


def as_function(named: Any) -> str:
    """Check a `FILE.py:FUNCTION`, and return it with a whole path."""
    text = os.fspath(named) if isinstance(named, os.PathLike) else str(named)
    file, _, name = text.rpartition(":")
    if not name.isidentifier() or not os.path.isfile(absolute(file)):  # noqa: PTH113
        remedy = (
            "Write FILE.py:FUNCTION. The function runs in a child process, so it must be in a file."
        )
        raise WorkbenchError(f"There is no function {named}.", remedy)
    return f"{absolute(file)}:{name}"


def as_drop(given: Any) -> str:
    """Check a drop: in the metric's own unit or, with %, as a share of the reference's value."""
    text = str(given).strip()
    as_amount(text.removesuffix("%"), "The maximum drop", zero_allowed=True)
    return text


@dataclass(frozen=True)
class Metric:
    """The user's function, its score for the reference, and how far a candidate may fall below."""

    function: str
    reference: float
    max_drop: str = "0"

    @property
    def least(self) -> float:
        """The lowest score that passes."""
        scale = abs(self.reference)
        drop = float(self.max_drop.removesuffix("%"))
        if self.max_drop.endswith("%"):
            drop *= scale / 100
        return self.reference - drop - _ROUNDING * scale

    def decide(self, agreement: Agreement, score: float, breaks_given_limit: bool) -> Agreement:
        """Let the score overrule the verdict.

        A limit that the user gave still holds, and so do differences in shapes and NaNs.
        """
        scored = replace(agreement, metric=score, reference_metric=self.reference)
        if not score >= self.least:  # so that NaN fails too
            detail = (
                f"your metric falls from {self.reference:.4g} to {score:.4g}, "
                f"and `--max-drop` allows {self.max_drop}"
            )
            return replace(scored, verdict="differ", detail=detail, cause="metric")
        if agreement.verdict == "differ" and (breaks_given_limit or agreement.error is None):
            return scored
        return replace(scored, verdict="match", detail="", cause=None)
