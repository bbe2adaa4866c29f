"""What this ONNX Runtime can load, and what is inside a model as it runs."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import onnxruntime as ort
from onnxruntime.capi import _pybind_state

from . import arrays

_LIMIT = re.compile(r"max supported IR version: (\d+)|is till opset (\d+)")
_MOST_ELEMENTS = 50_000
_MASKED = -1e30  # and below: an additive mask, which may be clamped without harm


def limits(probes: str) -> dict[str, Any]:
    """It has no call for them, but names each limit when it refuses a model beyond it."""
    found = {}
    for name, model in arrays.load(probes).items():
        try:
            ort.InferenceSession(model.tobytes(), providers=["CPUExecutionProvider"])
        except Exception as error:
            if limit := _LIMIT.search(str(error)):
                found[name] = int(limit[1] or limit[2])
    schemas = getattr(_pybind_state, "get_all_operator_schema", None)
    operators = schemas and sorted({f"{each.domain}:{each.name}" for each in schemas()})
    return {"versions": found, "operators": operators}


def inner_tensors(session: Any, inputs: str, samples: str | None) -> dict[str, float]:
    """The largest magnitude in each float output; `samples` gets evenly spaced elements of all."""
    names = [each.name for each in session.get_outputs()]
    largest, sampled = {}, {}
    for name, value in zip(names, session.run(names, arrays.load(inputs))):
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
    if samples:
        arrays.save(samples, sampled)
    return largest
