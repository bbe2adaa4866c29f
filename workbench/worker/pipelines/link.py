"""Time single transfers, and single operators, on a device."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort

from ..timing import time_calls
from .memory import DeviceMemory

_SECONDS_PER_SIZE = 0.02
_LEAST_SAMPLES = 3


def _median_ms(call: Callable[[], object]) -> float:
    call()
    samples = time_calls(call, _SECONDS_PER_SIZE)
    while len(samples) < _LEAST_SAMPLES:
        samples += time_calls(call, 0)
    return statistics.median(samples)


def transfer_ms(memory: DeviceMemory, direction: str, size: int) -> float:
    """The median time of one finished transfer of `size` bytes."""
    host = np.ones((size + 3) // 4, np.float32)
    device = memory.allocate(host.shape, host.dtype)
    memory.upload(host, device)
    if direction == "d2h":
        return _median_ms(lambda: memory.download(device, host))
    other = memory.allocate(host.shape, host.dtype) if direction == "d2d" else None

    def submit() -> None:
        if other is None:
            memory.upload(host, device)
        else:
            memory.copy(device, other)

    def submit_and_wait() -> None:
        submit()
        memory.wait()

    finished = _median_ms(submit_and_wait) - _median_ms(memory.wait)
    submitted = statistics.median(time_calls(submit, 1.0, most=_LEAST_SAMPLES))
    memory.wait()
    # A tiny transfer can vanish in the noise of the wait, yet costs at least its submission.
    return max(finished, submitted)


def bound_run_ms(
    session: Any, memory: DeviceMemory | None, shape: list[int], result_shape: list[int]
) -> float:
    """One finished run of a model from `x` to `y`, with no copy at its boundary."""
    binding = session.io_binding()
    x, y = (
        memory.allocate(each, np.float32)
        if memory
        else ort.OrtValue.ortvalue_from_numpy(np.ones(each, np.float32))
        for each in (shape, result_shape)
    )
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)

    def run_and_wait() -> None:
        session.run_with_iobinding(binding)
        if memory:
            memory.wait()

    return _median_ms(run_and_wait)
