"""Nested values with arrays in them, as one npz file. Nothing is pickled."""

from __future__ import annotations

import json
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def _flatten(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OUS":
            texts = [_text(item) for item in value.ravel().tolist()]
            return {"texts": texts, "shape": value.shape}
        key = f"array_{len(arrays)}"
        arrays[key] = value
        return {"array": key}
    if isinstance(value, dict):
        return {"map": [[_flatten(k, arrays), _flatten(v, arrays)] for k, v in value.items()]}
    if isinstance(value, (list, tuple)):
        return [_flatten(item, arrays) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    raise TypeError(f"a {type(value).__name__} cannot be sent to another process")


def _text(item: Any) -> str:
    return item.decode("utf-8", "replace") if isinstance(item, bytes) else str(item)


def _rebuild(layout: Any, arrays: Any) -> Any:
    if isinstance(layout, list):
        return [_rebuild(item, arrays) for item in layout]
    if not isinstance(layout, dict):
        return layout
    if "array" in layout:
        return arrays[layout["array"]]
    if "texts" in layout:
        return np.array(layout["texts"], dtype=object).reshape(layout["shape"])
    return {_rebuild(key, arrays): _rebuild(item, arrays) for key, item in layout["map"]}


def can_save(value: Any) -> bool:
    try:
        _flatten(value, {})
    except (TypeError, RecursionError):
        return False
    return True


def save(path: str | os.PathLike[str], value: Any) -> None:
    arrays: dict[str, Any] = {}
    layout = json.dumps(_flatten(value, arrays)).encode()
    np.savez(path, layout=np.frombuffer(layout, np.uint8), **arrays)


def load(path: str | os.PathLike[str]) -> Any:
    with np.load(path, allow_pickle=False) as arrays:
        return _rebuild(json.loads(arrays["layout"].tobytes()), arrays)
