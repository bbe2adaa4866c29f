"""Tensors in a device's own memory, and the ways to move them there and back."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime as ort

from ..arrays import Array
from ..protocol import UnavailableError
from ..sessions import allocator_of

WAIT_BYTES = 4  # Waiting for a device downloads one float32.
_MOST_STAGED_LAYOUTS = 256  # A growing tensor leaves a buffer of every size.
_TYPE_NAMES = {"float": "float32", "double": "float64", "string": "object"}


def numpy_type(ort_type: str) -> np.dtype[Any]:
    """Return the dtype for a type as ONNX Runtime writes it, such as `tensor(float)`."""
    name = ort_type.rpartition("(")[2].rstrip(")")
    return np.dtype(_TYPE_NAMES.get(name, name))


def value_bytes(value: Any) -> int:
    """Return the size of an OrtValue."""
    return int(math.prod(value.shape())) * numpy_type(value.data_type()).itemsize


def outputs_of(binding: Any) -> list[Any]:
    """Return the bound outputs as OrtValues that the next run leaves alone."""
    if [*map(int, ort.__version__.split(".")[:2])] > [1, 26]:
        return list(binding.get_outputs())
    # Up to ONNX Runtime 1.26, `get_outputs` gives references, which the next run changes.
    values = binding.get_outputs_as_ortvaluevector()
    return [ort.OrtValue(values[place]) for place in range(len(values))]


class DeviceMemory:
    """A device's memory. `kind` is ORT's `device_type`; a `session` is given where it allocates."""

    run_options: Any = None

    def __init__(self, session: Any, kind: str, device_id: int) -> None:
        self.session = session
        self.kind = kind
        self.device_id = device_id
        self._marker_on_host = np.zeros(1, np.float32)
        self._marker = self.allocate([1], np.float32)

    def allocate(self, shape: Sequence[int], dtype: Any) -> Any:
        """Return a new OrtValue on the device."""
        create = allocator_of(self.session)
        return create(list(shape), np.dtype(dtype).type, self.kind, self.device_id)

    def upload(self, array: Array, value: Any) -> None:
        """Copy an array from the host into an OrtValue on the device."""
        if array.size:
            value.update_inplace(array)

    def download(self, value: Any, into: Array) -> None:
        """Copy an OrtValue from the device into an array on the host."""
        if self.session is not None:
            ort.copy_tensors([value], [ort.OrtValue.ortvalue_from_numpy(into)])
        else:
            np.copyto(into, value.numpy())

    def copy(self, source: Any, target: Any) -> None:
        """Copy one OrtValue on the device into another."""
        try:
            target.update_inplace(source)
        except (TypeError, AttributeError) as error:  # Up to 1.25 it takes only arrays.
            cause = f"ONNX Runtime {ort.__version__} cannot copy between device tensors; 1.26 can"
            raise UnavailableError(cause) from error

    def wait(self) -> None:
        """Wait until the device has done all that was queued."""
        # synchronize_outputs() does not wait on WebGPU. A download does, everywhere.
        self.download(self._marker, self._marker_on_host)


class StagedMemory(DeviceMemory):
    """Transfers pass through host buffers from `staging`, which a device offers as pinned.

    With a `stream`, uploads and runs are only queued, and the host waits at a download.
    """

    def __init__(self, plain: DeviceMemory, session: Any, staging: Any, stream: Any) -> None:
        allocating_session = None if plain.session is None else session
        super().__init__(allocating_session, plain.kind, plain.device_id)
        self._staging = staging
        self._stream = stream
        self._binding = session.io_binding()
        self._free: dict[Any, list[tuple[Any, Array]]] = {}
        self._in_flight: list[tuple[Any, Array]] = []
        if stream is not None:
            self.run_options = ort.RunOptions()
            self.run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def _stage(self, like: Array) -> tuple[Any, Array]:
        """Return a pinned buffer, as an OrtValue and as an array on the same memory."""
        free = self._free.get((like.shape, like.dtype))
        if free:
            return free.pop()
        value = ort.OrtValue.ortvalue_from_shape_and_type(
            list(like.shape), like.dtype.type, memory_info=self._staging
        )
        raw = (ctypes.c_char * like.nbytes).from_address(value.data_ptr())
        return value, np.frombuffer(memoryview(raw), like.dtype).reshape(like.shape)

    def upload(self, array: Array, value: Any) -> None:
        """Copy an array to the device, through a pinned buffer."""
        if array.size:
            stage = self._stage(array)
            self._in_flight.append(stage)
            pinned_value, pinned_array = stage
            np.copyto(pinned_array, array)
            ort.copy_tensors([pinned_value], [value], self._stream)

    def download(self, value: Any, into: Array) -> None:
        """Copy an OrtValue to the host, through a pinned buffer, and wait for it."""
        stage = self._stage(into)
        self._in_flight.append(stage)
        pinned_value, pinned_array = stage
        ort.copy_tensors([value], [pinned_value], self._stream)
        if self._stream is not None:
            self._binding.synchronize_outputs()  # A stream has no way to wait of its own.
        np.copyto(into, pinned_array)
        self._release()

    def _release(self) -> None:
        """Free the staged buffers for reuse. Only after a download is the device done with them."""
        if len(self._free) > _MOST_STAGED_LAYOUTS:
            self._free.clear()
        for stage in self._in_flight:
            _, array = stage
            self._free.setdefault((array.shape, array.dtype), []).append(stage)
        self._in_flight.clear()
