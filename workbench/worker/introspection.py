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


def inner_tensors(
    runner: LocalRunner, inputs: File, samples: bool
) -> tuple[dict[str, float], Outputs]:
    """The largest magnitude in each float output and, if asked, evenly spaced elements of all."""
    largest, sampled = {}, {}
    for name, value in runner.infer(inputs)[0].items():
        if not isinstance(value, np.ndarray):
            continue
        if samples:
            stride = -(-value.size // _MOST_ELEMENTS) | 1
            sampled[name] = {"shape": value.shape, "values": value.ravel()[::stride].copy()}
        if value.dtype == np.float16:  # Here an overflow has already become infinite.
            is_mask = (value == -np.inf).any() and (value[value != -np.inf] == 0).all()
            largest[name] = 0.0 if is_mask else float(np.nanmax(np.abs(value), initial=0))
        elif value.dtype == np.float32:
            counted = np.isfinite(value) & (value > _MASKED)
            largest[name] = float(np.abs(value[counted]).max(initial=0))
    return largest, sampled
