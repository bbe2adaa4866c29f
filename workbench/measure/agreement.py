"""Compare outputs with the reference's: tensors, sequences, maps, strings and NaN."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.eps.provider import Precision
from workbench.results.records import Agreement
from workbench.results.text import dimensions, number
from workbench.worker.arrays import Array
from workbench.worker.protocol import Outputs

# Relative L2 error. How these were calibrated is in docs/measuring.md.
TOLERANCES: dict[Precision, float] = {"fp32": 1e-4, "tf32": 3e-2, "fp16": 3e-2, "int8": 0.2}


class _IncomparableError(Exception):
    """Two values differ in a way that no tolerance forgives."""


@dataclass(frozen=True)
class Reference:
    """The outputs that count as right, one set for each of two inputs."""

    outputs: Sequence[Outputs]
    random: frozenset[str] = frozenset()  # outputs that change from run to run

    def judge(self, candidate: Sequence[Outputs], tolerance: float) -> Agreement:
        names = [name for name in self.outputs[0] if name not in self.random]
        worst, worst_name = 0.0, ""
        for expected, actual in zip(self.outputs, candidate, strict=True):
            for name in names:
                try:
                    error = _error(expected[name], actual.get(name))
                except _IncomparableError as difference:
                    return Agreement("differ", None, tolerance, f"output '{name}' {difference}")
                if error > worst:
                    worst, worst_name = error, name
        if worst > tolerance:
            detail = f"output '{worst_name}' is off by {number(worst)} (relative L2 error)"
            return Agreement("differ", worst, tolerance, detail)
        if not names:
            return Agreement("unproven", None, tolerance, "every output is random")
        first, last = self.outputs[0], self.outputs[-1]
        if all(relative_error(first[name], last[name]) <= tolerance for name in names):
            detail = "the outputs change less with the inputs than the tolerance allows"
            return Agreement("unproven", worst, tolerance, detail)
        return Agreement("match", worst, tolerance)


def random_outputs(first: Outputs, again: Outputs) -> frozenset[str]:
    """Threads may sum in another order each time; only more than that is randomness."""
    noise = TOLERANCES["fp32"] / 10
    return frozenset(n for n in first if relative_error(first[n], again.get(n)) > noise)


def cosine(reference: Reference, candidate: Sequence[Outputs]) -> float | None:
    """The worst over outputs and inputs, each flattened. What is not float must be equal."""
    found = [
        _cosine(expected[name], actual.get(name))
        for expected, actual in zip(reference.outputs, candidate, strict=True)
        for name in expected.keys() - reference.random
    ]
    return min(found, default=None)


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
