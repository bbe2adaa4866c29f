"""Time single transfers, and single operators, on a device."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from typing import Any

import numpy as np
import onnxruntime as ort

from ..timing import time_calls
from .memory import DeviceMemory

_SECONDS_PER_SIZE = 0.02  # Longer would be steadier, but many sizes are timed.
_LEAST_SAMPLES = 3  # the fewest whose median leaves out one outlier
_SUBMITTING_SECONDS = 1.0  # only a limit: the least number of samples ends it first


def _median_ms(call: Callable[[], object]) -> float:
    call()
    samples = time_calls(call, _SECONDS_PER_SIZE)
    while len(samples) < _LEAST_SAMPLES:
        samples += time_calls(call, 0)
    return statistics.median(samples)


def transfer_ms(memory: DeviceMemory, direction: str, size: int) -> float:
    """Return the median time of one finished transfer of `size` bytes."""
    host = np.ones((size + 3) // 4, np.float32)
    device = memory.allocate(host.shape, host.dtype)
    memory.upload(host, device)
    if direction == "d2h":
        return _median_ms(lambda: memory.download(device, host))
    target = None
    if direction == "d2d":
        target = memory.allocate(host.shape, host.dtype)

    def submit() -> None:
        if target is None:
            memory.upload(host, device)
        else:
            memory.copy(device, target)

    def submit_and_wait() -> None:
        submit()
        memory.wait()

    finished_ms = _median_ms(submit_and_wait) - _median_ms(memory.wait)
    submitted_ms = statistics.median(time_calls(submit, _SUBMITTING_SECONDS, most=_LEAST_SAMPLES))
    memory.wait()
    # A tiny transfer can vanish in the noise of the wait, yet costs at least its submission.
    return max(finished_ms, submitted_ms)


def bound_run_ms(
    session: Any, memory: DeviceMemory | None, shape: list[int], result_shape: list[int]
) -> float:
    """Return the time of one finished run from `x` to `y`, with no copy at the model's boundary."""
    binding = session.io_binding()
    given = _float_tensor(memory, shape)
    result = _float_tensor(memory, result_shape)
    binding.bind_ortvalue_input("x", given)
    binding.bind_ortvalue_output("y", result)

    def run_and_wait() -> None:
        session.run_with_iobinding(binding)
        if memory:
            memory.wait()

    return _median_ms(run_and_wait)


def _float_tensor(memory: DeviceMemory | None, shape: list[int]) -> Any:
    if memory:
        return memory.allocate(shape, np.float32)
    return ort.OrtValue.ortvalue_from_numpy(np.ones(shape, np.float32))
