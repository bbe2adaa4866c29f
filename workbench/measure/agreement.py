"""Compare outputs with the reference's: tensors, sequences, maps, strings and NaN."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from workbench.eps.provider import Precision
from workbench.results.records import Agreement
from workbench.results.text import dimensions, number
from workbench.worker.arrays import Array
from workbench.worker.protocol import Outputs

# Relative L2 error. How these were calibrated is in docs/measuring.md.
TOLERANCES: dict[Precision, float] = {"fp32": 1e-4, "tf32": 3e-2, "fp16": 3e-2, "int8": 0.2}


_LABELS = 200


class _IncomparableError(Exception):
    """Two values differ in a way that no tolerance forgives."""


@dataclass(frozen=True)
class Allowance:
    """How far a candidate's outputs may lie from the reference's."""

    tolerance: float
    is_given: bool = False  # by the user, and not by the precision
    min_cosine: float | None = None
    is_lossy: bool = False  # a conversion that the user allowed

    @property
    def is_by_cosine_alone(self) -> bool:
        return self.is_lossy and self.min_cosine is not None and not self.is_given

    def is_broken_by(self, agreement: Agreement) -> bool:
        """Whether a limit that the user gave is not met."""
        too_far = self.is_given and (agreement.error or 0) > self.tolerance
        cosine = 1 if agreement.cosine is None else agreement.cosine
        return too_far or cosine < (self.min_cosine or -1)


def judge(
    pairs: Iterable[tuple[str, Outputs, Outputs]],
    allowance: Allowance,
    random: Collection[str] = (),
) -> Agreement:
    """`pairs` has each set's name, the reference's outputs and the candidate's. None is kept."""
    tolerance, first, varies = allowance.tolerance, None, False
    worst: tuple[float, str, str | None] = (0.0, "", None)
    least, count = (1.0, ""), 0
    for count, (set_name, expected, actual) in enumerate(pairs, 1):
        first = first or expected
        for name in (name for name in expected if name not in random):
            try:
                error = _error(expected[name], actual.get(name))
            except _IncomparableError as difference:
                detail = f"on {set_name}, output '{name}' {difference}"
                return Agreement("differ", None, tolerance, detail, worst_set=set_name, sets=count)
            worst = (error, name, set_name) if error > worst[0] else worst
            similarity = _cosine(expected[name], actual.get(name))
            least = (similarity, set_name) if similarity < least[0] else least
            varies = varies or relative_error(first.get(name), expected[name]) > tolerance
    if not (first or {}).keys() - set(random):
        return Agreement("unproven", None, tolerance, "every output is random", sets=count)
    found = Agreement("match", worst[0], tolerance, "", least[0], worst[2], count)
    if least[0] < (allowance.min_cosine or -1):
        detail = f"on {least[1]}, its cosine is {least[0]:.4f}, below {allowance.min_cosine:g}"
        return replace(found, verdict="differ", detail=detail, worst_set=least[1])
    if worst[0] > (1 if allowance.is_by_cosine_alone else tolerance):  # A cosine is blind to scale.
        detail = (
            f"on {worst[2]}, output '{worst[1]}' is off by {number(worst[0])} (relative L2 error)"
        )
        return replace(found, verdict="differ", detail=detail)
    if not varies:
        detail = "the outputs change less with the inputs than the tolerance allows"
        return replace(found, verdict="unproven", detail=detail)
    return found


def sets_needed(outputs: Outputs) -> int:
    """How many generated sets it takes to judge a lossy conversion: labels need many."""
    tensors = [each for each in outputs.values() if isinstance(each, np.ndarray)]
    labels = min((each.size for each in tensors if each.dtype.kind in "iub"), default=_LABELS)
    return max(_LABELS // max(labels, 1), 8)


def random_outputs(first: Outputs, again: Outputs) -> frozenset[str]:
    """Threads may sum in another order each time; only more than that is randomness."""
    noise = TOLERANCES["fp32"] / 10
    return frozenset(n for n in first if relative_error(first[n], again.get(n)) > noise)


def _cosine(expected: Any, actual: Any) -> float:
    if (error := relative_error(expected, actual)) in (0, math.inf):
        return float(error == 0)
    if isinstance(expected, Mapping):
        return _cosine(np.array([*expected.values()]), np.array([actual[key] for key in expected]))
    if isinstance(expected, list):
        return min(map(_cosine, expected, actual))
    if np.asarray(expected).dtype.kind != "f":
        return 1 - error  # the share of labels that are the same
    wanted, got = (np.asarray(each, np.float64).ravel() for each in (expected, actual))
    counted = np.isfinite(wanted) & ~((np.abs(wanted) >= 1e9) & (wanted == got))
    wanted, got = wanted[counted], got[counted]
    if len(wanted) == 1:  # Any two numbers of one sign are parallel.
        return max(1 - error, 0)
    norms = np.linalg.norm(wanted) * np.linalg.norm(got)
    return float(wanted @ got / norms) if norms else 0.0


def has_nan(outputs: Outputs) -> bool:
    tensors = (each for each in outputs.values() if isinstance(each, np.ndarray))
    return any(each.dtype.kind == "f" and np.isnan(each).any() for each in tensors)


def relative_error(expected: Any, actual: Any) -> float:
    """The relative L2 error; infinite where structure, text or NaNs differ."""
    try:
        return _error(expected, actual)
    except _IncomparableError:
        return math.inf


def _error(expected: Any, actual: Any) -> float:
    if expected is None or actual is None:
        if expected is actual:
            return 0.0
        raise _IncomparableError("is missing" if actual is None else "should be empty")
    if isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or expected.keys() != actual.keys():
            raise _IncomparableError("has other keys")
        return _error(np.array([*expected.values()]), np.array([actual[key] for key in expected]))
    if isinstance(expected, list):
        if not isinstance(actual, list) or len(expected) != len(actual):
            raise _IncomparableError("has another length")
        return max(map(_error, expected, actual), default=0.0)
    return _tensor_error(np.asarray(expected), np.asarray(actual))


def _tensor_error(expected: Array, actual: Array) -> float:
    if expected.shape != actual.shape:
        shapes = dimensions(actual.shape), dimensions(expected.shape)
        raise _IncomparableError("has the shape {}, not {}".format(*shapes))
    if np.array_equal(expected, actual):
        return 0.0
    if expected.dtype.kind in "OUSV" or actual.dtype.kind in "OUSV":
        raise _IncomparableError("has other text")
    if expected.dtype.kind in "iub":
        # Labels and indices have no "nearly": 5001 for 5000 is simply another token.
        return float(np.mean(expected != actual))
    wanted, got = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
    finite = np.isfinite(wanted) & np.isfinite(got)
    if not np.array_equal(wanted[~finite], got[~finite], equal_nan=True):
        raise _IncomparableError("has NaN or infinity in other places")
    # Masked logits, such as -3e38, would hide any error in the values that matter.
    finite &= ~((np.abs(wanted) >= 1e9) & (wanted == got))
    wanted, got = wanted[finite], got[finite]
    scale = max(np.abs(wanted).max(initial=0), np.abs(got).max(initial=0))
    if scale == 0:
        return 0.0
    norm = np.linalg.norm(wanted / scale)
    # Against a reference of zeros there is nothing to be relative to.
    return float(np.linalg.norm(wanted / scale - got / scale) / norm if norm else scale)
