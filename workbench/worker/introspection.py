"""What this ONNX Runtime can load, and what is inside a model as it runs."""

from __future__ import annotations

import re

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import _pybind_state

from . import arrays
from .protocol import File, Outputs
from .runners import LocalRunner

_LIMIT = re.compile(r"max supported IR version: (\d+)|is till opset (\d+)")
_MOST_ELEMENTS = 50_000  # of one tensor's sample: more compare better, but every tensor is sent
_THINNING = 3  # Each step keeps one in this many along the longest axis.
_WITHOUT_FP16_SIGN = np.uint16(0x7FFF)
_MASKED = -1e30  # and below: an additive mask, which may be clamped without harm


def limits(probes: dict[str, arrays.Array]) -> tuple[dict[str, int], list[str] | None]:
    """Return the limit that each probe exceeds, and the known operators if they can be listed.

    ONNX Runtime has no call for its limits, but names one when it refuses a model beyond it.
    """
    exceeded = {}
    for name, model in probes.items():
        try:
            ort.InferenceSession(model.tobytes(), providers=["CPUExecutionProvider"])
        except Exception as error:
            limit = _LIMIT.search(str(error))
            if limit:
                exceeded[name] = int(limit[1] or limit[2])
    list_schemas = getattr(_pybind_state, "get_all_operator_schema", None)
    if list_schemas is None:
        return exceeded, None
    return exceeded, sorted({f"{schema.domain}:{schema.name}" for schema in list_schemas()})


def sample_tensors(runner: LocalRunner, inputs: File) -> Outputs:
    """Return each output's shape, and evenly spaced elements that keep its short axes whole."""
    outputs, _ = runner.infer(inputs)
    sampled = {}
    for name, value in outputs.items():
        if isinstance(value, np.ndarray):
            sampled[name] = {"shape": value.shape, "values": _thinned(value)}
    return sampled


def _thinned(array: arrays.Array) -> arrays.Array:
    while array.size > _MOST_ELEMENTS:
        index = [slice(None)] * array.ndim
        index[int(np.argmax(array.shape))] = slice(None, None, _THINNING)
        array = array[tuple(index)]
    return array.copy()


def largest_values(runner: LocalRunner, inputs: File) -> dict[str, float]:
    """Return the largest magnitude in each float input and output."""
    feeds = arrays.load(inputs)
    outputs = runner.named(runner.bound(feeds)())
    largest = {}
    for name, value in {**feeds, **outputs}.items():
        if not isinstance(value, np.ndarray):
            continue
        if value.dtype == np.float16:
            largest[name] = _largest_fp16(value)
        elif value.dtype == np.float32:
            largest[name] = _largest_fp32(value)
    return largest


def _largest_fp16(value: arrays.Array) -> float:
    """Here an overflow has already become infinite, so infinity counts unless it is a mask's."""
    # Without their sign the bits are in the order of size, and numpy is slow in fp16.
    bits = (value.view(np.uint16) & _WITHOUT_FP16_SIGN).max(initial=0)
    largest = float(np.array(bits, np.uint16).view(np.float16))
    if np.isfinite(largest):
        return largest
    is_masked = value == -np.inf
    if is_masked.any() and (value[~is_masked] == 0).all():
        return 0.0
    return float(np.nanmax(np.abs(value), initial=0))


def _largest_fp32(value: arrays.Array) -> float:
    low = value.min(initial=0)
    high = value.max(initial=0)
    if low > _MASKED and high < np.inf:
        return float(max(-low, high))
    ordinary = value[np.isfinite(value) & (value > _MASKED)]
    return float(np.abs(ordinary).max(initial=0))
