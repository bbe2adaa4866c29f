"""Nested values with arrays in them, as one npz file. Nothing is pickled."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .messages import flatten, rebuild
from .protocol import File

Array = NDArray[Any]
GENERATED = ".generated.npz"  # the ending of such a file among a recording's plain npz files


def can_save(value: Any) -> bool:
    """Return whether the value holds only arrays and plain values."""
    try:
        flatten(value, {})
    except (TypeError, RecursionError):
        return False
    return True


def save(path: File, value: Any) -> None:
    """Write the value to an npz file."""
    arrays: dict[str, Any] = {}
    layout = json.dumps(flatten(value, arrays)).encode()
    np.savez(path, layout=np.frombuffer(layout, np.uint8), **arrays)


def load(path: File) -> Any:
    """Return the value that `save` wrote."""
    with np.load(path, allow_pickle=False) as arrays:
        return rebuild(json.loads(arrays["layout"].tobytes()), arrays)
