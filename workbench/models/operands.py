"""Inputs that steer one operator, such as axes or sizes. Only a few values are valid for them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# Where the model declares nothing, any small size is valid.
_CLASSES = 4
_SIDE = 8


@dataclass(frozen=True)
class Operand:
    """An input's place in the node that reads it, and what the model declares of that node."""

    word: str  # such as "Slice:3"
    subject: str  # the node's first input
    axis: int | None
    subject_shape: tuple[int, ...] | None  # None: not declared, or not fixed
    result_shape: tuple[int, ...] | None


@dataclass(frozen=True)
class _Known:
    """What a rule may use to choose an operand's values."""

    count: int  # of the operand's values
    axis: int | None
    subject: tuple[int, ...] | None
    result: tuple[int, ...] | None


def _first_axes(known: _Known) -> Any:
    return np.arange(known.count)


def _axes_of_size_one(known: _Known) -> Any:
    if known.subject is None:
        return None
    axes = [axis for axis, side in enumerate(known.subject) if side == 1]
    return axes[: known.count]


def _even_parts(known: _Known) -> Any:
    if not known.subject or known.count < 2:
        return None
    share, rest = divmod(known.subject[known.axis or 0], known.count)
    return [share + 1] * rest + [share] * (known.count - rest)


def _depth(known: _Known) -> Any:
    if not known.result:
        return [_CLASSES]
    axis = -1 if known.axis is None else known.axis
    return [known.result[axis]]


def _declared(known: _Known) -> Any:
    if known.result and all(known.result):
        return known.result
    return None


def _grid_size(known: _Known) -> Any:
    if not known.subject:
        return None
    sides = known.result[1:-1] if known.result else (_SIDE,) * (known.count - 2)
    return (known.subject[0], 1, *sides)


_SHAPES = ("Reshape:1", "Expand:1", "ConstantOfShape:0", "MaxUnpool:2")
_RULES: dict[str, tuple[Callable[[_Known], Any], str]] = {
    **dict.fromkeys(("Slice:3", "Unsqueeze:1", "Pad:3"), (_first_axes, "the first axes")),
    **dict.fromkeys(("Split:1", "SplitToSequence:1"), (_even_parts, "even parts")),
    **dict.fromkeys(_SHAPES, (_declared, "the declared shape of the result")),
    "Squeeze:1": (_axes_of_size_one, "axes of size 1"),
    "Slice:1": (lambda known: [0] * known.count, "zeros"),
    "OneHot:1": (_depth, "a number of classes"),
    "OneHot:2": (lambda _: [0, 1], "0 and 1"),
    "AffineGrid:1": (_grid_size, "a guessed size"),
}
STEERING = frozenset(_RULES)


def valid_values(
    operand: Operand, shape: tuple[int, ...], shapes: dict[str, tuple[int, ...]]
) -> tuple[Any, str] | None:
    """Return values of that shape and how they were made, or None if too little is known."""
    rule, how = _RULES[operand.word]
    subject = shapes.get(operand.subject, operand.subject_shape)
    known = _Known(math.prod(shape), operand.axis, subject, operand.result_shape)
    try:
        values = rule(known)
    except IndexError:  # The axis is not valid, which ONNX Runtime will report.
        return None
    if values is None or len(values) != known.count:
        return None
    return np.reshape(values, shape), how
