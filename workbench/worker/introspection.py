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
_MOST_ELEMENTS = 50_000
_MASKED = -1e30  # and below: an additive mask, which may be clamped without harm


def limits(probes: dict[str, arrays.Array]) -> tuple[dict[str, int], list[str] | None]:
    """It has no call for them, but names each limit when it refuses a model beyond it."""
    found = {}
    for name, model in probes.items():
        try:
            ort.InferenceSession(model.tobytes(), providers=["CPUExecutionProvider"])
        except Exception as error:
            if limit := _LIMIT.search(str(error)):
                found[name] = int(limit[1] or limit[2])
    schemas = getattr(_pybind_state, "get_all_operator_schema", None)
    operators = schemas and sorted({f"{each.domain}:{each.name}" for each in schemas()})
    return found, operators


def sample_tensors(runner: LocalRunner, inputs: File) -> Outputs:
    """Of each output its shape, and evenly spaced elements that keep its short axes whole."""
    sampled = {}
    for name, value in runner.infer(inputs)[0].items():
        if isinstance(value, np.ndarray):
            part = value
            while part.size > _MOST_ELEMENTS:
                longest = int(np.argmax(part.shape))
                part = part[(*[slice(None)] * longest, slice(None, None, 3))]
            sampled[name] = {"shape": value.shape, "values": part.copy()}
    return sampled


def largest_values(runner: LocalRunner, inputs: File) -> dict[str, float]:
    """The largest magnitude in each float input and output."""
    feeds = arrays.load(inputs)
    tensors = {**feeds, **runner.named(runner.bound(feeds)())}
    return {
        name: _largest(value)
        for name, value in tensors.items()
        if isinstance(value, np.ndarray) and value.dtype in (np.float16, np.float32)
    }


def _largest(value: arrays.Array) -> float:
    if value.dtype == np.float16:  # Here an overflow has already become infinite.
        # Without their sign the bits are in the order of size, and numpy is slow in fp16.
        bits = (value.view(np.uint16) & np.uint16(0x7FFF)).max(initial=0)
        if np.isfinite(largest := float(np.array(bits, np.uint16).view(np.float16))):
            return largest
        is_mask = (value == -np.inf).any() and (value[value != -np.inf] == 0).all()
        return 0.0 if is_mask else float(np.nanmax(np.abs(value), initial=0))
    low, high = value.min(initial=0), value.max(initial=0)
    if low > _MASKED and high < np.inf:
        return float(max(-low, high))
    return float(np.abs(value[np.isfinite(value) & (value > _MASKED)]).max(initial=0))
