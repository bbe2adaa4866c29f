"""Read a fed value without changing it: an array, a list, an OrtValue or a bound pointer."""

from __future__ import annotations

import math
import zlib
from typing import Any, NamedTuple

import numpy as np

from .interception import tolerating

_HASHED_WHOLE, _ELEMENTS_HASHED = 2**20, 2**15
_NUMPY_NAMES = {"float": "float32", "double": "float64", "string": "str"}


class Pointer(NamedTuple):
    """What `IOBinding.bind_input` is given. The program may free that memory at any time."""

    device_type: str
    device_id: int
    element_type: Any
    shape: Any
    buffer_ptr: int


def numpy_type(declared: str) -> Any:
    """For ONNX Runtime's name of a type, such as `tensor(float)`; None where numpy has none."""
    name = declared.rpartition("(")[2].rstrip(")")
    try:
        return np.dtype(_NUMPY_NAMES.get(name, name))
    except TypeError:
        return None


def shape_of(value: Any) -> tuple[int, ...]:
    if isinstance(value, (list, tuple)) and not isinstance(value, Pointer):
        return (len(value), *shape_of(value[0])) if value else (0,)
    if hasattr(value, "is_tensor"):
        return tuple(value.shape()) if value.is_tensor() else ()
    return tuple(map(int, getattr(value, "shape", ())))


def bytes_of(value: Any, dtype: Any = None) -> int:
    if hasattr(value, "is_tensor"):
        dtype = numpy_type(value.data_type())
    elif isinstance(value, np.ndarray):
        return int(value.nbytes)
    return 0 if dtype is None else math.prod(shape_of(value)) * int(dtype.itemsize)


def is_on_host(value: Any) -> bool:
    return not hasattr(value, "device_name") or bool(value.device_name() == "cpu")


def as_array(value: Any, dtype: Any) -> Any:
    """None for what cannot be read safely, such as a pointer."""
    if isinstance(value, Pointer):
        return None
    if hasattr(value, "is_tensor"):
        # A value that a session owns can be read only through a binding, which is the program's.
        is_readable = value.is_tensor() and getattr(value, "_session", None) is None
        source, value = value, None
        with tolerating(Exception):
            value = source.numpy() if is_readable else None
    if value is None or dtype is None or isinstance(value, dict):
        return None
    try:
        return np.asarray(value, dtype)
    except (TypeError, ValueError):  # a sequence of tensors that differ in shape
        return None


def fingerprint(array: Any) -> tuple[Any, ...]:
    """Equal for equal arrays. Of a large one, evenly spread elements stand for the whole."""
    if array.nbytes > _HASHED_WHOLE:
        part = array.flat[:: array.size // _ELEMENTS_HASHED | 1]
    else:
        part = array
    return array.shape, array.dtype.str, zlib.crc32(part.tobytes())


def is_uniform(array: Any) -> bool:
    part = array.flat[:: array.size // 256 | 1]
    return bool((part == part[0]).all()) if part.size else True


def padding_of(name: str, array: Any) -> tuple[int, int]:
    """How many positions are padding, of how many: by a mask, or by zeros that end the rows."""
    if array.ndim < 2 or array.size == 0:
        return 0, 0
    rows = array[(slice(None), *(side // 2 for side in array.shape[1:-1]))]
    used = rows != 0
    if "mask" in name.lower():
        is_mask = array.ndim == 2 and ((rows == 1) == used).all() and used.any(axis=1).all()
        return (int(used.size - used.sum()), used.size) if is_mask else (0, 0)
    ends = used[:, ::-1].argmax(axis=1)
    is_padded = (used.sum(axis=1) >= 0.9 * (used.shape[1] - ends)) & used[:, 0]
    return int(ends[is_padded].sum()), used.size if is_padded.any() else 0
