"""How far apart two values are: tensors, sequences, maps, strings and NaN."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench.results.text import dimensions
from workbench.worker.arrays import Array
from workbench.worker.protocol import Outputs

# A value this large is taken for a masked logit, if both sides have it.
_MASKED = 1e9


class IncomparableError(Exception):
    """Two values differ in a way that no tolerance forgives."""


def ordinary_values(expected: Array, actual: Array) -> tuple[Array, Array]:
    """Return both in float64, with 0 for NaN, infinity and masked logits, which hide any error."""
    wanted = np.asarray(expected, np.float64)
    got = np.asarray(actual, np.float64)
    if np.abs(wanted).max(initial=0) < _MASKED and np.isfinite(got).all():
        return wanted, got
    is_masked = (np.abs(wanted) >= _MASKED) & (wanted == got)
    counted = np.isfinite(wanted) & np.isfinite(got) & ~is_masked
    return np.where(counted, wanted, 0), np.where(counted, got, 0)


def dot(first: Array, second: Array) -> float:
    """Return the dot product without BLAS, whose spinning threads would slow the next timing."""
    return float(np.einsum("i,i", first.ravel(), second.ravel()))


def length(values: Array) -> float:
    """Return the L2 norm."""
    return math.sqrt(dot(values, values))


def cosine(expected: Array, actual: Array, error: float) -> float:
    """Return the cosine similarity of two tensors that have this relative error."""
    if expected.size == 1:  # Any two numbers of one sign are parallel.
        return max(1 - error, 0)
    norms = length(expected) * length(actual)
    return dot(expected, actual) / norms if 0 < norms < math.inf else 0.0


def has_nan(outputs: Outputs) -> bool:
    """Whether any tensor among the outputs holds NaN."""
    for value in outputs.values():
        if isinstance(value, np.ndarray) and value.dtype.kind == "f" and np.isnan(value).any():
            return True
    return False


def relative_error(expected: Any, actual: Any) -> float:
    """Return the relative L2 error. It is infinite where structure, text or NaNs differ."""
    try:
        errors = [tensor_error(wanted, got) for _, wanted, got in tensors("", expected, actual)]
    except IncomparableError:
        return math.inf
    return max(errors, default=0.0)


def tensors(name: str, expected: Any, actual: Any) -> Iterator[tuple[str, Array, Array]]:
    """Yield the named pairs of tensors in an output. A map is the vector of its values."""
    if expected is None or actual is None:
        if expected is not None:
            raise IncomparableError("is missing")
        if actual is not None:
            raise IncomparableError("should be empty")
    elif isinstance(expected, Mapping):
        if not isinstance(actual, Mapping) or expected.keys() != actual.keys():
            raise IncomparableError("has different keys")
        yield name, np.array([*expected.values()]), np.array([actual[key] for key in expected])
    elif isinstance(expected, list):
        if not isinstance(actual, list) or len(expected) != len(actual):
            raise IncomparableError("has a different length")
        for place, (wanted, got) in enumerate(zip(expected, actual, strict=True)):
            if isinstance(wanted, Mapping):  # ZipMap gives a map for each example.
                yield from tensors(name, wanted, got)
            else:
                yield from tensors(f"{name}[{place}]", wanted, got)
    else:
        yield name, np.asarray(expected), np.asarray(actual)


def tensor_error(expected: Array, actual: Array) -> float:
    """Return the relative L2 error, or the share of changed labels; or raise IncomparableError."""
    if expected.shape != actual.shape:
        raise IncomparableError(
            f"has the shape {dimensions(actual.shape)}, not {dimensions(expected.shape)}"
        )
    if np.array_equal(expected, actual):
        return 0.0
    if expected.dtype.kind in "OUSV" or actual.dtype.kind in "OUSV":
        raise IncomparableError("has different text")
    if expected.dtype.kind in "iub":
        # Labels and indices have no "nearly": 5001 for 5000 is simply another token.
        return float(np.mean(expected != actual))
    wanted = expected.astype(np.float64).ravel()
    got = actual.astype(np.float64).ravel()
    odd = ~(np.isfinite(wanted) & np.isfinite(got))
    if not np.array_equal(wanted[odd], got[odd], equal_nan=True):
        raise IncomparableError("has NaN or infinity in different places")
    wanted, got = ordinary_values(wanted, got)
    scale = max(np.abs(wanted).max(initial=0), np.abs(got).max(initial=0))
    if scale == 0:
        return 0.0
    norm = length(wanted / scale)
    if norm == 0:  # Against a reference of zeros there is nothing to be relative to.
        return float(scale)
    return length(wanted / scale - got / scale) / norm
