"""The limits that a candidate's outputs are held to."""

import dataclasses
import math
from dataclasses import dataclass

from workbench.eps.provider import Precision
from workbench.results.records import Agreement

# Relative L2 error. How all of these were calibrated is in benchmarks/README.md.
TOLERANCES: dict[Precision, float] = {"fp32": 1e-4, "tf32": 3e-2, "fp16": 3e-2, "int8": 0.2}
_SLICE_LIMITS: dict[Precision, float] = {"fp32": 0.02, "tf32": 0.3, "fp16": 0.3, "int8": 0.6}
# In int8 most changed labels are near ties, and they are the loss that is being measured.
_TIES: dict[Precision, float] = {"fp32": 1e-5, "tf32": 3e-3, "fp16": 3e-3, "int8": 1e-5}
USUAL_MAX_CHANGED = 0.02
# To show a limit, one changed answer must be within it. However loose it is, a handful of answers
# say nothing; and no number can show a limit of 0.
_FEWEST_ANSWERS = 20
_MOST_ANSWERS_NEEDED = 1000
# Where an output's answers hold, it may be this far off. Beyond it, it is another output.
_ERROR_WITH_ANSWERS_KEPT = 0.5
# At a tenth of fp16's tolerance, a score moves by far less than the margin of a clear answer.
_TOO_SMALL_TO_MATTER = TOLERANCES["fp16"] / 10
# A slice may be this many times further off than the whole. Under a tight tolerance the factor is
# larger, up to an error that rounding does not explain.
_SLICE_FACTOR = 3
_TIGHT_SLICE_FACTOR = 10
_TIGHT_SLICE_LIMIT = 0.3
_TINY = 1e-12  # stands in for a limit of 0, which cannot divide
_LOOSEST_SLICE_LIMIT = 0.9  # A slice of zeros has an error of 1.


@dataclass(frozen=True)
class Allowance:
    """How far a candidate's outputs may lie from the reference's."""

    tolerance: float
    is_given: bool = False  # by the user, and not by the precision
    min_cosine: float | None = None
    is_lossy: bool = False  # a conversion that the user allowed
    precision: Precision = "fp32"
    max_changed: float | None = None  # the share of clear answers, if the user gave it
    # These calibrated or chose the conversion, so their answers would flatter it.
    seen_sets: frozenset[str] = frozenset()

    @property
    def answer_limit(self) -> float:
        """The share of clear answers that may change."""
        return USUAL_MAX_CHANGED if self.max_changed is None else self.max_changed

    @property
    def answers_needed(self) -> int:
        """The number of clear answers that it takes to show that limit."""
        needed = math.ceil(1 / (self.answer_limit or USUAL_MAX_CHANGED))
        return min(max(needed, _FEWEST_ANSWERS), _MOST_ANSWERS_NEEDED)

    def needs_answers(self, error: float) -> bool:
        """Whether too few answers leave a candidate with that error unproven."""
        return self.is_lossy and (self.precision == "int8" or error > _TOO_SMALL_TO_MATTER)

    @property
    def with_answers_kept(self) -> "Allowance":
        """The allowance for an output whose answers were judged. The user's limit still holds."""
        if self.is_given or self.tolerance < TOLERANCES["fp16"]:
            return self
        return dataclasses.replace(self, tolerance=_ERROR_WITH_ANSWERS_KEPT)

    @property
    def is_by_cosine_alone(self) -> bool:
        """Whether the user's least cosine takes the place of the tolerance."""
        return self.is_lossy and self.min_cosine is not None and not self.is_given

    @property
    def error_limit(self) -> float:
        """The largest relative L2 error that passes."""
        if self.is_by_cosine_alone:
            return 1  # A cosine is blind to scale, so some limit must remain.
        return self.tolerance

    @property
    def slice_limit(self) -> float:
        """The largest error of one slice. Some are always further off than the whole is."""
        whole = self.tolerance
        if self.is_by_cosine_alone:
            whole = max(whole, math.sqrt(2 * (1 - (self.min_cosine or 0))))
        by_whole = max(_SLICE_FACTOR * whole, min(_TIGHT_SLICE_FACTOR * whole, _TIGHT_SLICE_LIMIT))
        wanted = max(_SLICE_LIMITS[self.precision], by_whole)
        return min(wanted, _LOOSEST_SLICE_LIMIT)

    @property
    def label_limit(self) -> float:
        """The share of labels that may change. No tolerance excuses more than `answer_limit`."""
        if self.max_changed is not None and (self.is_lossy or self.precision != "fp32"):
            return self.max_changed
        return min(self.tolerance, self.answer_limit)

    @property
    def tie(self) -> float:
        """The share of their size within which two scores are tied."""
        return _TIES[self.precision]

    def is_broken_by(self, agreement: Agreement) -> bool:
        """Whether a limit that the user gave is not met."""
        too_far = self.is_given and (agreement.error or 0) > self.tolerance
        cosine = 1 if agreement.cosine is None else agreement.cosine
        return too_far or cosine < (self.min_cosine or -1)

    def hides_a_loss(self, agreement: Agreement) -> bool:
        """Whether outputs pass only because the model is in int8 or fp16 already.

        There the least change of rounding puts values on another level: fusion moved a quantized
        ViT's scores by 4%. A device always rounds in its own way, so ask this only of the CPU.
        """
        if self.is_lossy or self.precision == "fp32" or agreement.verdict == "differ":
            return False
        return (agreement.error or 0) > _TOO_SMALL_TO_MATTER or bool(agreement.labels_changed)

    def spent_by(self, agreement: Agreement) -> float:
        """Return the largest share of any limit that is used up. Beyond 1, it is broken.

        The answers are left out: on a few sets, their count is too coarse to steer by.
        """
        if agreement.error is None:
            return math.inf if agreement.verdict == "differ" else 0.0
        shares = [
            agreement.error / (self.error_limit or _TINY),
            (agreement.labels_changed or 0) / (self.label_limit or _TINY),
            agreement.slice_error or 0,
        ]
        if self.min_cosine is not None and agreement.cosine is not None:
            shares.append((1 - agreement.cosine) / (1 - self.min_cosine or _TINY))
        return max(shares)
