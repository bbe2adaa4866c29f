"""A few numbers that show whether a model's outputs changed, and give away no data.

Each output is projected on random directions, which keeps distances: rounding moves the projection
little, and other weights move it far. The directions and the scale come from a key that only the
inputs give, and that is not saved.

Fingerprints are saved and compared across releases, so the numbers here cannot change.
"""

import hashlib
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

# Every command pays for the fingerprint, so it reads only so many sets, and values of a tensor.
_MOST_SETS = 64
_MOST_VALUES = 250_000
# An output is folded into this many sums first, which keeps the random directions short.
_BUCKETS = 256
# The numbers that are saved for an output. More would give distances better, and larger results.
_DIRECTIONS = 16
_FLOOR = 1e-3  # An output that is only rounding noise has no scale of its own.
_LABEL_TOLERANCE = 0.1  # about one label in 200, as ties may fall either way


def fingerprint(reference: Reference, tolerance: float) -> Fingerprint:
    """Return the fingerprint of the reference's outputs."""
    sums: dict[str, Array] = {}
    label_outputs = set()
    set_keys = []
    for place in _places_to_use(reference):
        set_key = feeds_digest(arrays.load(reference.sets[place].file))
        set_keys.append(set_key)
        for name, value in reference.outputs[place].items():
            if name in reference.random:
                continue
            for number, tensor in enumerate(_leaves(value)):
                seed = set_key + f"{name} {number} {tensor.shape}".encode()
                sums[name] = sums.get(name, 0) + _folded(_as_numbers(tensor), seed)
                if tensor.dtype.kind != "f":
                    label_outputs.add(name)

    key = b"".join(sorted(set_keys))
    projections = {}
    for name, folded in sums.items():
        allowed = _LABEL_TOLERANCE if name in label_outputs else tolerance
        projections[name] = Projection(_projected(folded, key + name.encode()), allowed)
    return Fingerprint(
        inputs=hashlib.sha256(key).hexdigest()[:16],
        outputs=projections,
        random=tuple(sorted(reference.random)),
    )


def changed_outputs(before: Fingerprint, after: Fingerprint) -> list[str]:
    """Name the outputs that differ for equal inputs. One that only one side has differs too."""
    names = (before.outputs | after.outputs).keys() - {*before.random, *after.random}
    changed = []
    for name in sorted(names):
        if not _is_same(before.outputs.get(name), after.outputs.get(name)):
            changed.append(name)
    return changed


def feeds_digest(feeds: Mapping[str, Any]) -> bytes:
    """Return a hash of the names, shapes and values of one set of inputs."""
    digest = hashlib.sha256()
    for name in sorted(feeds):
        for tensor in _leaves(feeds[name]):
            digest.update(f"{name} {tensor.shape}".encode())
            if tensor.dtype.kind in "OUS":
                digest.update(ascii(tensor.tolist()).encode())
            else:
                digest.update(tensor.tobytes())
    return digest.digest()


def _places_to_use(reference: Reference) -> list[int]:
    """The places of sets that every command has. Some commands generate further ones."""
    places = []
    for place, input_set in enumerate(reference.sets):
        if input_set.is_supplied or input_set.is_typical:
            places.append(place)
    order = by_coverage([reference.sets[place] for place in places])
    return [places[position] for position in order[:_MOST_SETS]]


def _is_same(old: Projection | None, new: Projection | None) -> bool:
    if old is None or new is None:
        return False
    allowed = min(old.tolerance, new.tolerance) * math.hypot(*old.values)
    return math.dist(old.values, new.values) <= allowed


def _leaves(value: Any) -> Iterator[Array]:
    """The tensors in a value. A map is the vector of its values."""
    if isinstance(value, Mapping):
        yield np.array([value[key] for key in sorted(value)])
    elif isinstance(value, list):
        for item in value:
            yield from _leaves(item)
    else:
        yield np.asarray(value)


def _as_numbers(tensor: Array) -> Array:
    """A sample of the tensor's values, as finite floats."""
    # A step that shares no factor with the size reaches every row, column and channel.
    step = 1 + tensor.size // _MOST_VALUES
    while math.gcd(step, tensor.size) != 1:
        step += 1
    values = tensor.ravel()[::step]
    if tensor.dtype.kind == "f":
        # Compressed, so that pixel coordinates do not drown the scores beside them.
        compressed = np.arcsinh(values, dtype=float)
        # The arcsinh of any finite float64 lies well within these.
        finite = np.nan_to_num(compressed, nan=-900, posinf=800, neginf=-800)
        return np.asarray(finite + _FLOOR)
    if tensor.dtype.kind not in "biu":
        values = np.array([zlib.crc32(ascii(text).encode()) for text in values.tolist()])
    return np.asarray(np.sin(2.4 * values + 1))  # One label is as far from the next as from any.


def _random_bytes(seed: bytes, count: int) -> Array:
    """Unlike numpy's generators, this is the same in every version."""
    return np.frombuffer(hashlib.shake_128(seed).digest(count), np.uint8)


def _folded(values: Array, seed: bytes) -> Array:
    """The values with random signs, summed into the buckets."""
    padded = np.pad(values, (0, -len(values) % _BUCKETS))
    bits = np.unpackbits(_random_bytes(seed, len(padded) // 8))
    signs = bits.view(np.int8) * 2 - 1
    return np.asarray((padded * signs).reshape(-1, _BUCKETS).sum(axis=0))


def _projected(folded: Array, seed: bytes) -> tuple[float, ...]:
    """The buckets along random directions, at a random scale that hides the output's size."""
    centred = _random_bytes(seed, 1 + _DIRECTIONS * _BUCKETS) - 127.5
    scale = 2 ** (centred[0] / 4)
    directions = centred[1:].reshape(_DIRECTIONS, _BUCKETS)
    projection = scale * (directions * folded).sum(axis=1)
    return tuple(float(f"{value:.7g}") for value in projection)
