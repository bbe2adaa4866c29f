"""Read arguments as Python, the command line and papermill each spell them.

`{"batch": 1}`, `["batch=1"]`, `"batch=1,sequence=16"` and `'{"batch": 1}'` all mean a mapping.
"""

import ast
import json
import math
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from workbench.errors import WorkbenchError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None
Names = str | Sequence[str] | None
Pairs = str | Sequence[str] | Mapping[str, Any] | None


def is_unset(value: object) -> bool:
    """Say whether this means "not given": None, or what a shell or papermill makes of it."""
    if isinstance(value, str):
        return value.strip() in ("", "None", "null")
    return value is None


def _literal(value: Any) -> Any:
    """Turn text that spells a list or a mapping into one. Anything else stays."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        for parse in (json.loads, ast.literal_eval):
            try:
                return parse(value.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError):
                continue
    return value


def as_list(value: Any) -> list[Any]:
    """Read one item or many. Text is split at commas and spaces."""
    if is_unset(value):
        return []
    parsed = _literal(value)
    if not isinstance(parsed, list | tuple | set):
        parsed = [parsed]
    items: list[Any] = []
    for item in parsed:
        if isinstance(item, str):
            items += re.findall(r"[^,\s\[\]]+", item)
        else:
            items.append(item)
    return items


def as_paths(value: Paths) -> list[str]:
    """Read one path or many. Text is not split, since a path may hold commas and spaces."""
    if is_unset(value):
        return []
    parsed = _literal(value)
    if isinstance(parsed, list | tuple):
        return [str(path) for path in parsed]
    return [str(parsed)]


def as_pairs(value: Pairs, form: str) -> dict[str, Any]:
    """Read a mapping from any spelling of one. `form` shows the right spelling in errors."""
    if is_unset(value):
        return {}
    parsed = _literal(value)
    if isinstance(parsed, Mapping):
        return {str(key): item for key, item in parsed.items()}
    if isinstance(parsed, str) or not isinstance(parsed, Sequence):
        parsed = [parsed]

    texts = []
    for item in parsed:
        # A comma separates pairs only where another `name=` follows it.
        texts += re.split(r",\s*(?=[^,=]+=)", str(item))
    pairs: dict[str, Any] = {}
    for text in texts:
        key, equals, item = map(str.strip, text.partition("="))
        if not (key and equals):
            raise WorkbenchError(f"Cannot read '{text}'.", f"Write it as {form}.")
        if key in pairs and pairs[key] != item:
            raise WorkbenchError(f"'{key}' is given twice, with two values.", "Keep one of them.")
        pairs[key] = item
    return pairs


def as_count(value: Any, what: str, least: int = 1, most: int = 2**31) -> int:
    """Read a whole number from `least` to `most`. `what` names it in the error."""
    if not re.fullmatch(r"\s*\d{1,12}\s*", str(value)) or not least <= int(value) <= most:
        raise WorkbenchError(
            f"{what} cannot be '{value}'.", f"Give a whole number from {least} to {most:,}."
        )
    return int(value)


def as_amount(value: Any, what: str, *, zero_allowed: bool = False) -> float:
    """Read a finite number above zero. `what` names it in the error."""
    try:
        amount = float(value)
    except (TypeError, ValueError):
        amount = math.nan
    if not math.isfinite(amount) or amount < 0 or (amount == 0 and not zero_allowed):
        wanted = "0 or more" if zero_allowed else "above 0"
        raise WorkbenchError(f"{what} cannot be '{value}'.", f"Give a number {wanted}.")
    return amount


def as_shape(value: Any, what: str) -> tuple[int, ...]:
    """Read one shape, such as `1x3x224x224` or `(1, 3)`. `what` names it in the error."""
    sizes = re.findall(r"[^xX×,\s()\[\]]+", value) if isinstance(value, str) else as_list(value)
    return tuple(as_count(size, f"A size in {what}", least=0) for size in sizes)


def as_shapes(shapes: Pairs) -> dict[str, tuple[int, ...]]:
    """Read the shapes of inputs, by their names."""
    pairs = as_pairs(shapes, "INPUT=1x3x224x224")
    return {name: as_shape(value, f"the shape of '{name}'") for name, value in pairs.items()}


def as_dims(dims: Pairs) -> dict[str, int]:
    """Read the sizes of dimensions, by their names."""
    pairs = as_pairs(dims, "NAME=SIZE")
    return {name: _as_size(name, size) for name, size in pairs.items()}


def as_dim_ranges(dims: Pairs) -> dict[str, int | tuple[int, int]]:
    """Read the sizes of dimensions, of which any may be a range, such as 8..128."""
    pairs = as_pairs(dims, "NAME=SIZE")
    return {name: _as_size_or_range(name, size) for name, size in pairs.items()}


def _as_size(dimension: str, size: Any) -> int:
    return as_count(size, f"Dimension '{dimension}'", least=0)


def _as_size_or_range(dimension: str, given: Any) -> int | tuple[int, int]:
    ends = given if isinstance(given, list | tuple) else str(given).split("..")
    sizes = [_as_size(dimension, end) for end in ends or [""]]
    low = sizes[0]
    high = sizes[-1]
    if len(sizes) > 2 or high < low:
        cause = f"Dimension '{dimension}' cannot be '{given}'."
        raise WorkbenchError(cause, "Give one size, or a range such as 8..128.")
    if low == high:
        return low
    return low, high


def as_regression(given: float | str | None) -> float | None:
    """Read `--max-regression` as a fraction, from a percentage or from a fraction below 1."""
    if is_unset(given):
        return None
    text = str(given).strip()
    amount = as_amount(text.removesuffix("%"), "The maximum regression", zero_allowed=True)
    if text.endswith("%"):
        return amount / 100
    if amount >= 1:
        cause = f"A regression of '{text}' could be a percentage or a fraction."
        raise WorkbenchError(cause, f"Write {text}%, or a fraction below 1.")
    return amount
