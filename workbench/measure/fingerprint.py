"""A few numbers that show whether a model's outputs changed, and give away no data.

Each output is projected on random directions, which keeps distances: rounding moves the projection
little, and other weights move it far. The directions and the scale come from a key that only the
inputs give, and that is not saved.
"""

import hashlib
import itertools
import math
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from workbench.measure.input_sets import by_coverage
from workbench.measure.reference import Reference
from workbench.results.records import Fingerprint, Projection
from workbench.worker import arrays
from workbench.worker.arrays import Array

_MOST_SETS, _MOST_VALUES = 64, 250_000
_BUCKETS, _DIRECTIONS = 256, 16
_FLOOR = 1e-3  # An output that is only rounding noise has no scale of its own.
_LABEL_TOLERANCE = 0.1  # about one label in 200, as ties may fall either way


def fingerprint(reference: Reference, tolerance: float) -> Fingerprint:
    """Of the sets that every command has: some generate further ones."""
    sets, random = reference.sets, reference.random
    places = [n for n, each in enumerate(sets) if each.is_supplied or each.is_typical]
    sums, labels, keys = dict[str, Array](), set[str](), []
    for place in (places[n] for n in by_coverage([sets[n] for n in places])[:_MOST_SETS]):
        keys.append(key := feeds_digest(arrays.load(sets[place].file)))
        for name, value in reference.outputs[place].items():
            parts = () if name in random else _leaves(value)
            for number, part in enumerate(parts):
                seed = key + f"{name} {number} {part.shape}".encode()
                sums[name] = sums.get(name, 0) + _folded(_as_numbers(part), seed)
                labels.update([] if part.dtype.kind == "f" else [name])
    key = b"".join(sorted(keys))
    return Fingerprint(
        inputs=hashlib.sha256(key).hexdigest()[:16],
        outputs={
            name: Projection(
                _projected(folded, key + name.encode()),
                _LABEL_TOLERANCE if name in labels else tolerance,
            )
            for name, folded in sums.items()
        },
        random=tuple(sorted(random)),
    )


def changed_outputs(before: Fingerprint, after: Fingerprint) -> list[str]:
    """For equal inputs. An output that only one of them has is a change too."""

    def is_same(old: Projection | None, new: Projection | None) -> bool:
        if old is None or new is None:
            return False
        allowed = min(old.tolerance, new.tolerance) * math.hypot(*old.values)
        return math.dist(old.values, new.values) <= allowed

    names = (before.outputs | after.outputs).keys() - {*before.random, *after.random}
    return sorted(n for n in names if not is_same(before.outputs.get(n), after.outputs.get(n)))


def _leaves(value: Any) -> Iterator[Array]:
    if isinstance(value, Mapping):
        yield np.array([value[key] for key in sorted(value)])
    elif isinstance(value, list):
        yield from (leaf for each in value for leaf in _leaves(each))
    else:
        yield np.asarray(value)


def feeds_digest(feeds: Mapping[str, Any]) -> bytes:
    digest = hashlib.sha256()
    for name, part in [(key, each) for key in sorted(feeds) for each in _leaves(feeds[key])]:
        digest.update(f"{name} {part.shape}".encode())
        digest.update(ascii(part.tolist()).encode() if part.dtype.kind in "OUS" else part.tobytes())
    return digest.digest()


def _as_numbers(part: Array) -> Array:
    # A step that shares no factor with the size reaches every row, column and channel.
    steps = itertools.count(1 + part.size // _MOST_VALUES)
    values = part.ravel()[:: next(step for step in steps if math.gcd(step, part.size) == 1)]
    if part.dtype.kind == "f":
        # Compressed, so that pixel coordinates do not drown the scores beside them.
        finite = np.nan_to_num(np.arcsinh(values, dtype=float), nan=-900, posinf=800, neginf=-800)
        return np.asarray(finite + _FLOOR)
    if part.dtype.kind not in "biu":
        values = np.array([zlib.crc32(ascii(each).encode()) for each in values.tolist()])
    return np.asarray(np.sin(2.4 * values + 1))  # One label is as far from the next as from any.


def _random_bytes(seed: bytes, count: int) -> Array:
    """Unlike numpy's generators, this is the same in every version."""
    return np.frombuffer(hashlib.shake_128(seed).digest(count), np.uint8)


def _folded(values: Array, seed: bytes) -> Array:
    padded = np.pad(values, (0, -len(values) % _BUCKETS))
    signs = np.unpackbits(_random_bytes(seed, len(padded) // 8)).view(np.int8) * 2 - 1
    return np.asarray((padded * signs).reshape(-1, _BUCKETS).sum(axis=0))


def _projected(folded: Array, seed: bytes) -> tuple[float, ...]:
    random = _random_bytes(seed, 1 + _DIRECTIONS * _BUCKETS) - 127.5
    directions, scale = random[1:].reshape(_DIRECTIONS, _BUCKETS), 2 ** (random[0] / 4)
    return tuple(float(f"{each:.7g}") for each in scale * (directions * folded).sum(axis=1))
