"""Tensors in a device's own memory, and what moving them costs."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnxruntime as ort

from .arrays import Array
from .timing import time_calls

_SECONDS_PER_SIZE = 0.03


class DeviceMemory:
    """The memory of the device that a session runs on; `kind` is ORT's `device_type`."""

    def __init__(self, session: Any, kind: str, device_id: int) -> None:
        self.session, self.kind, self.device_id = session, kind, device_id
        self._marker_on_host = np.zeros(1, np.float32)
        self._marker = self.allocate([1], np.float32)

    def allocate(self, shape: Sequence[int], dtype: Any) -> Any:
        if self.kind == "webgpu":
            create = self.session.create_ortvalue_from_shape_and_type
        else:
            create = ort.OrtValue.ortvalue_from_shape_and_type
        return create(list(shape), np.dtype(dtype).type, self.kind, self.device_id)

    def download(self, value: Any, into: Array) -> None:
        if self.kind == "webgpu":
            ort.copy_tensors([value], [ort.OrtValue.ortvalue_from_numpy(into)])
        else:
            np.copyto(into, value.numpy())

    def wait(self) -> None:
        # synchronize_outputs() does not wait on WebGPU. A download does, everywhere.
        self.download(self._marker, self._marker_on_host)

    def transfer_ms(self, direction: str, size: int) -> float:
        """The median time of one finished transfer of `size` bytes."""
        host = np.ones((size + 3) // 4, np.float32)
        device = self.allocate(host.shape, host.dtype)
        device.update_inplace(host)
        if direction == "d2h":
            return _median_ms(lambda: self.download(device, host))

        def upload_and_wait() -> None:
            device.update_inplace(host)
            self.wait()

        finished = _median_ms(upload_and_wait) - _median_ms(self.wait)
        submitted = statistics.median(time_calls(lambda: device.update_inplace(host), 1.0, most=5))
        self.wait()
        # A tiny upload can vanish in the noise of the wait, yet costs at least its submission.
        return max(finished, submitted)


def _median_ms(call: Callable[[], object]) -> float:
    call()
    return statistics.median(time_calls(call, _SECONDS_PER_SIZE))


def names_on_device(session: Any) -> set[str] | None:
    """The inputs and outputs that live in device memory; None where ORT is too old to say."""
    if not hasattr(session, "get_input_memory_infos"):
        return None
    tensors = [*session.get_inputs(), *session.get_outputs()]
    places = [*session.get_input_memory_infos(), *session.get_output_memory_infos()]
    return {
        tensor.name
        for tensor, place in zip(tensors, places)
        if place is not None and place.name != "Cpu" and "Pinned" not in place.name
    }
