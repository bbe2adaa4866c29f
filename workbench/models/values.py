"""Seeded values that are valid for an input, and a second set that differs from the first."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto

from workbench.errors import WorkbenchError
from workbench.models.element_types import numpy_type, rounded
from workbench.models.graph import TensorInfo
from workbench.models.guesses import Guess
from workbench.models.operands import valid_values
from workbench.models.uses import Use
from workbench.results.text import dimensions, size
from workbench.worker.arrays import Array

MAX_GENERATED_BYTES = 2 * 10**9  # for one input, so that a mistyped size does not fill the memory
_WORDS = np.array(["Alpha", "beta", "Gamma", "delta", "Epsilon", "zeta"], dtype=object)
_TRIPS = 3  # of a loop: enough to carry its state along, and quick
_SHORTEST_PADDED = 4  # A quarter of a mask is padding.
# No picture or sound file is shorter than its header.
_SHORTEST_FILE = 32


@dataclass(frozen=True)
class ValueContext:
    """What the values of one input may depend on."""

    shapes: dict[str, tuple[int, ...]]  # of all inputs
    length: int  # of the model's sequence
    past: int  # the length of its cache
    guess: Guess
    random: np.random.Generator
    pads: bool  # Masks of all ones would hide a conversion that mishandles them.
    guessed: set[str]  # `generate` adds the inputs that are shapes, which it can only guess


def generate(info: TensorInfo, use: Use, context: ValueContext) -> tuple[Any, str]:
    """Return values for an input, and how they were made."""
    shape = context.shapes[info.name]
    dtype = numpy_type(info)
    needed = math.prod(shape) * dtype.itemsize
    if needed > MAX_GENERATED_BYTES:
        raise WorkbenchError(
            f"Input '{info.name}' of {dimensions(shape)} would take {size(needed)}; "
            f"at most {size(MAX_GENERATED_BYTES)} are generated.",
            "Give smaller sizes with `--dim` or `--shape`.",
        )

    def tensor() -> tuple[Array, str]:
        values, how = _values(info, use, context)
        return rounded(info, np.broadcast_to(values, shape)), how

    first, how = tensor()
    if info.holds_sequence:
        second, _ = tensor()
        return [first, second], f"two tensors of {how}"
    return first, how


def _values(info: TensorInfo, use: Use, context: ValueContext) -> tuple[Any, str]:
    """Apply the first rule that fits. The values need only broadcast to the input's shape."""
    name = info.name.lower()
    dtype = numpy_type(info)
    shape = context.shapes[info.name]
    random = context.random
    if info.element_type == TensorProto.STRING:
        return random.choice(_WORDS, shape), "random words"
    if controlling := _control_values(info, use, context):
        return controlling
    if dtype.kind == "b":
        if math.prod(shape) == 1:  # a switch, such as a decoder's `use_cache_branch`
            return bool(context.past), str(bool(context.past)).lower()
        return random.random(shape) < 0.5, "random booleans"
    is_integer = dtype.kind in "iu"
    if "position" in name and shape and is_integer:
        positions = (context.past + np.arange(shape[-1])) % (use.rows or 2**31)
        return positions, f"positions from {context.past}"
    if use.role == "index":
        rows = use.rows
        if is_integer:
            rows = min(rows, np.iinfo(dtype).max + 1)
        return random.integers(0, max(rows, 1), shape), f"random ids below {rows:,}"
    if is_integer:
        return _integers(info, use, context)
    if context.guess.floats == "unit" or shape in ((), (1,)):  # One alone is a factor.
        return random.uniform(0.1, 1, shape), "random, from 0.1 to 1"
    return random.standard_normal(shape, np.float32), "random normal"


def _control_values(info: TensorInfo, use: Use, context: ValueContext) -> tuple[Any, str] | None:
    """Return the values of an operand, a mask or a count, or those that the guess dictates."""
    if use.role == "index":
        return None
    kind = numpy_type(info).kind
    shape = context.shapes[info.name]
    # A guess at the integers applies to operands too, in case the rule is wrong for this model.
    goes_by_use = context.guess.integers == "by use"
    if use.operand and (goes_by_use or kind == "f"):
        valid = valid_values(use.operand, shape, context.shapes)
        if valid:
            return valid
    if kind in "iub" and not goes_by_use:
        fill = {"zeros": 0, "ones": 1, "length": context.length}[context.guess.integers]
        return fill, f"all {fill}"
    is_mask = "mask" in info.name.lower() or (use.role == "mask" and math.prod(shape) > 1)
    if is_mask and context.pads and len(shape) == 2 and shape[1] >= _SHORTEST_PADDED:
        return np.arange(shape[1]) < shape[1] * 3 // 4, "ones, then padding"
    if is_mask or use.role in ("scales", "count"):
        return 1, "ones"
    return None


def _integers(info: TensorInfo, use: Use, context: ValueContext) -> tuple[Any, str]:
    name = info.name.lower()
    dtype = numpy_type(info)
    shape = context.shapes[info.name]
    total_length = context.past + context.length
    if use.role in ("shape", "sizes") and len(shape) == 1 and shape[0]:
        context.guessed.add(info.name)
        return _guessed_shape(use, shape[0], context)
    if use.role == "trips":
        return _TRIPS, f"{_TRIPS} loop steps"
    if use.role == "last position":
        return total_length - 1, f"the position {total_length - 1}"
    if dtype.itemsize == 1:
        return context.random.integers(0, np.iinfo(dtype).max, shape, endpoint=True), "random bytes"
    if (use.role == "length" or "len" in name) and len(shape) <= 1:
        return total_length, f"the length {total_length}"
    if name in ("sr", "sample_rate", "sampling_rate"):
        return 16_000, "16,000"
    if len(shape) > 1:
        return context.random.integers(0, 2, shape), "random zeros and ones"
    return 1, "ones"


def _guessed_shape(use: Use, rank: int, context: ValueContext) -> tuple[Any, str]:
    image = (1, 3, context.guess.image, context.guess.image)
    subject = context.shapes.get(use.subject, image)
    if use.role == "sizes":
        padded = (1,) * rank + tuple(subject)
        return padded[-rank:], "guessed sizes"
    if use.subject in context.shapes and len(subject) == rank:
        return subject, f"a guessed shape: that of {use.subject}"
    return [1] * (rank - 1) + [-1], "a guessed shape: ones, then -1"


def _may_be_a_file(values: Array) -> bool:
    """Recognise one row of bytes, such as a PNG. Rearranged, it may crash its decoder."""
    is_one_row = values.size in values.shape
    return bool(values.dtype == np.uint8 and is_one_row and values.size >= _SHORTEST_FILE)


def vary(values: Any, use: Use, random: np.random.Generator) -> Any:
    """Return another input like the user's: within its range, with its controls untouched."""
    if isinstance(values, list):
        return [vary(item, use, random) for item in values]
    if values is None or _may_be_a_file(values):
        return values
    if use.role == "index":
        return random.permutation(values.ravel()).reshape(values.shape)
    holds_data = values.dtype.kind == "f" or (values.itemsize == 1 and values.dtype.kind != "b")
    if use.role not in ("data", "cache") or use.operand or not holds_data or values.ndim == 0:
        return values
    return np.roll(values, random.integers(1, max(values.size, 2)))
