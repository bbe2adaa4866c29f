"""Read a fed value without changing it: an array, a list, an OrtValue or a bound pointer."""

from __future__ import annotations

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from .interception import tolerating

NUMERIC_KINDS = "biuf"  # numpy's `dtype.kind` of booleans, integers and floats
# Reading more of a large array would tell more arrays apart, but delay the program longer.
_MOST_BYTES_HASHED_WHOLE = 2**20
_ELEMENTS_HASHED = 2**15
_ELEMENTS_COMPARED = 256
# Before its padding, a row has few zeros. One with more is sparse data.
_LEAST_NONZERO_SHARE = 0.9
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}


class Pointer(NamedTuple):
    """What `IOBinding.bind_input` is given. The program may free that memory at any time."""

    device_type: str
    device_id: int
    element_type: Any
    shape: Any
    buffer_ptr: int


def numpy_type(declared: str) -> Any:
    """Return the dtype for a type such as `tensor(float)`, or None where numpy has none."""
    name = declared.rpartition("(")[2].rstrip(")")
    try:
        return np.dtype(_NUMPY_NAMES.get(name, name))
    except TypeError:
        return None


def shape_of(value: Any) -> tuple[int, ...]:
    """Return the shape of a value. In nested lists, the first item stands for all."""
    if isinstance(value, (list, tuple)) and not isinstance(value, Pointer):
        if not value:
            return (0,)
        return (len(value), *shape_of(value[0]))
    if hasattr(value, "is_tensor"):  # an OrtValue
        if not value.is_tensor():
            return ()
        return tuple(value.shape())
    return tuple(map(int, getattr(value, "shape", ())))


def bytes_of(value: Any, dtype: Any = None) -> int:
    """Return the size of a value, or 0 if its type is unknown. A list or pointer needs `dtype`."""
    if hasattr(value, "is_tensor"):
        dtype = numpy_type(value.data_type())
    elif isinstance(value, np.ndarray):
        return int(value.nbytes)
    if dtype is None:
        return 0
    return math.prod(shape_of(value)) * int(dtype.itemsize)


def is_on_host(value: Any) -> bool:
    """Return False for an OrtValue in a device's memory, and True for any other value."""
    return not hasattr(value, "device_name") or bool(value.device_name() == "cpu")


def holds_objects(value: Any) -> bool:
    """Return whether a value's items are Python objects, as in a list, and not plain bytes."""
    if isinstance(value, np.ndarray):
        return bool(value.dtype.hasobject)
    return isinstance(value, list)


def as_array(value: Any, dtype: Any) -> Any:
    """Return a value as an array, or None if it cannot be read safely, as a pointer cannot."""
    if isinstance(value, Pointer):
        return None
    if hasattr(value, "is_tensor"):
        value = _content_of(value)
    if value is None or dtype is None or isinstance(value, dict):
        return None
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError):  # a sequence of tensors that differ in shape
        return None


def _content_of(ort_value: Any) -> Any:
    # A value that a session owns can be read only through a binding, which is the program's.
    if ort_value.is_tensor() and getattr(ort_value, "_session", None) is None:
        with tolerating(Exception):
            return ort_value.numpy()
    return None


def _spread_elements(array: Any, count: int) -> Any:
    """Return about that many elements, evenly spread."""
    step = (array.size // count) | 1  # An odd step is never 0, nor a multiple of an even row.
    return array.flat[::step]


def fingerprint(array: Any) -> tuple[Any, ...]:
    """Return a value that is equal for equal arrays. Of a large one, only a part is read."""
    part = array
    if array.nbytes > _MOST_BYTES_HASHED_WHOLE:
        part = _spread_elements(array, _ELEMENTS_HASHED)
    return array.shape, array.dtype.str, zlib.crc32(part.tobytes())


def may_be_tokens(name: str, dtype: Any, rank: int) -> bool:
    """Return whether an input may be a batch of token sequences, as ids or as embeddings."""
    if "embed" in name.lower():
        return rank == 3
    return rank == 2 and dtype is not None and dtype.kind in "iu"


def is_uniform(array: Any) -> bool:
    """Return whether a sample of an array's elements are all the same."""
    part = _spread_elements(array, _ELEMENTS_COMPARED)
    if not part.size:
        return True
    return bool((part == part[0]).all())


class Padding(NamedTuple):
    """Counts of an input's positions. All are 0 if its padding is not known."""

    padded: int = 0
    positions: int = 0
    beyond_longest: int = 0  # those of the padded that even the longest row does not reach


def padding_of(name: str, array: Any) -> Padding:
    """Return how much of an input is padding."""
    if array.ndim < 2 or array.size == 0:
        return Padding()
    # One row for each item of the batch: along the last axis, through the middle of any others.
    middles = [side // 2 for side in array.shape[1:-1]]
    rows = array[(slice(None), *middles)]
    if "mask" not in name.lower():
        return _zeros_at_ends(rows)
    if array.ndim == 2:
        return _masked_positions(rows)
    return Padding()


def _masked_positions(rows: Any) -> Padding:
    """Count the zeros of a mask, which holds only 0 and 1, and has a 1 in each row."""
    is_used = rows != 0
    is_mask = ((rows == 1) == is_used).all() and is_used.any(axis=1).all()
    if not is_mask:
        return Padding()
    return _counted((~is_used).sum(axis=1), is_used.size)


def _counted(padded_by_row: Any, positions: int) -> Padding:
    beyond_longest = int(padded_by_row.min()) * len(padded_by_row)
    return Padding(int(padded_by_row.sum()), positions, beyond_longest)


def _zeros_at_ends(rows: Any) -> Padding:
    """Count the zeros that end those rows which look like data followed by padding."""
    is_used = rows != 0
    trailing_zeros = is_used[:, ::-1].argmax(axis=1)
    data_lengths = is_used.shape[1] - trailing_zeros
    is_dense = is_used.sum(axis=1) >= _LEAST_NONZERO_SHARE * data_lengths
    is_padded = is_dense & is_used[:, 0]
    if not is_padded.any():
        return Padding()
    return _counted(trailing_zeros * is_padded, is_used.size)
