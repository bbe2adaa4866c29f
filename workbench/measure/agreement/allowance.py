"""The limits that a candidate's outputs are held to."""

import math
from dataclasses import dataclass

from workbench.eps.provider import Precision
from workbench.results.records import Agreement

# Relative L2 error. How all of these were calibrated is in docs/agreement.md.
TOLERANCES: dict[Precision, float] = {"fp32": 1e-4, "tf32": 3e-2, "fp16": 3e-2, "int8": 0.2}
_SLICE_LIMITS: dict[Precision, float] = {"fp32": 0.02, "tf32": 0.3, "fp16": 0.3, "int8": 0.6}
# In int8 most changed labels are near ties, and they are the loss that is being measured.
_TIES: dict[Precision, float] = {"fp32": 1e-5, "tf32": 3e-3, "fp16": 3e-3, "int8": 1e-5}
_MOST_LABELS_CHANGED = 0.02
_LOOSEST_SLICE_LIMIT = 0.9  # A slice of zeros has an error of 1.


@dataclass(frozen=True)
class Allowance:
    """How far a candidate's outputs may lie from the reference's."""

    tolerance: float
    is_given: bool = False  # by the user, and not by the precision
    min_cosine: float | None = None
    is_lossy: bool = False  # a conversion that the user allowed
    precision: Precision = "fp32"

    @property
    def is_by_cosine_alone(self) -> bool:
        return self.is_lossy and self.min_cosine is not None and not self.is_given

    @property
    def error_limit(self) -> float:
        return 1 if self.is_by_cosine_alone else self.tolerance  # A cosine is blind to scale.

    @property
    def slice_limit(self) -> float:
        """Some slices are always further off than the whole, so this lies above its limit."""
        whole = self.tolerance
        if self.is_by_cosine_alone:
            whole = max(whole, math.sqrt(2 * (1 - (self.min_cosine or 0))))
        wanted = max(_SLICE_LIMITS[self.precision], 3 * whole, min(10 * whole, 0.3))
        return min(wanted, _LOOSEST_SLICE_LIMIT)

    @property
    def label_limit(self) -> float:
        return self.tolerance if self.is_given else min(self.tolerance, _MOST_LABELS_CHANGED)

    @property
    def tie(self) -> float:
        """Two scores are tied if they differ by less than this share of their size."""
        return _TIES[self.precision]

    def is_broken_by(self, agreement: Agreement) -> bool:
        """Whether a limit that the user gave is not met."""
        too_far = self.is_given and (agreement.error or 0) > self.tolerance
        cosine = 1 if agreement.cosine is None else agreement.cosine
        return too_far or cosine < (self.min_cosine or -1)

    def spent_by(self, agreement: Agreement) -> float:
        """The largest share of any limit that is used up; beyond 1 that limit is broken."""
        if agreement.error is None:
            return math.inf if agreement.verdict == "differ" else 0.0
        shares = [
            agreement.error / (self.error_limit or 1e-12),
            (agreement.labels_changed or 0) / (self.label_limit or 1e-12),
            agreement.slice_error or 0,
        ]
        if self.min_cosine is not None and agreement.cosine is not None:
            shares.append((1 - agreement.cosine) / (1 - self.min_cosine or 1e-12))
        return max(shares)
