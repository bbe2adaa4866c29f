"""Nested values as JSON, with their arrays set apart. Nothing is pickled.

numpy is imported only where an array is met, since loading it is itself measured.
"""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable
from typing import Any

from . import protocol

Hook = Callable[[Any], Any]  # for an object that stays in the worker: to its number, and back


def _refuse(value: Any) -> Any:
    raise TypeError(f"a {type(value).__name__} cannot be sent to another process")


def flatten(value: Any, arrays: dict[str, Any], hold: Hook = _refuse) -> Any:
    """Return the value's layout, which JSON can hold, and put its numeric arrays in `arrays`."""

    def flat(item: Any) -> Any:
        return flatten(item, arrays, hold)

    np = sys.modules.get("numpy")
    if np and isinstance(value, np.ndarray):
        if value.dtype.kind in "OUS":  # objects, text or bytes
            return {"texts": [_text(item) for item in value.ravel().tolist()], "shape": value.shape}
        key = f"array_{len(arrays)}"
        arrays[key] = value
        return {"array": key}
    if np and isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, dict):
        return {"map": [[flat(key), flat(item)] for key, item in value.items()]}
    if isinstance(value, (list, tuple)):
        return [flat(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (protocol.RuntimePlan, protocol.SessionPlan)):
        return {"plan": type(value).__name__, "fields": flat(dataclasses.asdict(value))}
    return {"held": hold(value)}


def _text(item: Any) -> str:
    if isinstance(item, bytes):
        return item.decode("utf-8", "replace")
    return str(item)


def rebuild(layout: Any, arrays: Any, find: Hook = _refuse) -> Any:
    """Return the value that `flatten` took apart. Tuples come back as lists, and paths as text."""

    def rebuilt(item: Any) -> Any:
        return rebuild(item, arrays, find)

    if isinstance(layout, list):
        return [rebuilt(item) for item in layout]
    if not isinstance(layout, dict):
        return layout
    if "map" in layout:
        return {rebuilt(key): rebuilt(item) for key, item in layout["map"]}
    if "array" in layout:
        return arrays[layout["array"]]
    if "texts" in layout:
        import numpy as np

        return np.array(layout["texts"], dtype=object).reshape(layout["shape"])
    if "plan" in layout:
        plan_type = getattr(protocol, layout["plan"])
        return plan_type(**rebuilt(layout["fields"]))
    return find(layout["held"])


def pack(value: Any, file: str, hold: Hook) -> dict[str, Any]:
    """Return the value as a message. Its arrays, if it has any, go to the file."""
    arrays: dict[str, Any] = {}
    layout = flatten(value, arrays, hold)
    if arrays:
        sys.modules["numpy"].savez(file, **arrays)
    return {"layout": layout, "has_arrays": bool(arrays)}


def unpack(message: dict[str, Any], file: str, find: Hook) -> Any:
    """Return the value of a message that `pack` made."""
    if not message["has_arrays"]:
        return rebuild(message["layout"], {}, find)
    import numpy as np

    with np.load(file, allow_pickle=False) as arrays:
        return rebuild(message["layout"], arrays, find)
