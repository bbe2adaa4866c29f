"""IO binding, with tensors that stay on the device."""

from __future__ import annotations

from typing import Any

import numpy as np

from .bound import BoundRun
from .memory import WAIT_BYTES, DeviceMemory, numpy_type, value_bytes
from .models import Layout, Model
from .tensor import Lease, Tensor

# Unfinished work holds host memory: 10,000 small steps left queued on WebGPU took 70 MB.
_MOST_CALLS_AHEAD = 64


class ResidentRun(BoundRun):
    """A tensor goes up when a device first needs it, and comes down when the host does."""

    def __init__(
        self, models: dict[str, Model], memory: DeviceMemory, sessions: dict[str, Any] | None = None
    ) -> None:
        super().__init__(models, sessions)
        self.memory = memory
        self.run_options = memory.run_options
        self.calls_ahead = 0  # that the device may not have finished

    def lease(self, layout: Layout) -> Lease:
        """Take a device buffer of that layout from its pool, or allocate one."""
        pool = self.pools[layout]
        if pool:
            return pool, pool.pop()
        return pool, self.memory.allocate(*layout)

    def to_device(self, model: Model, name: str, fed: Any) -> Tensor:
        """Return what is fed to that input as a tensor on the device. Upload it if need be."""
        label = model.labels[name]
        tensor = fed if type(fed) is Tensor else Tensor(self, label, model.as_feed(name, fed))
        if tensor.device is None:
            array = tensor.host
            layout = model.layouts.get(name)
            if layout is None:  # A pool would keep a buffer of every size.
                tensor.device = self.memory.allocate(array.shape, array.dtype)
                tensor.lease = None
            else:
                tensor.lease = self.lease(layout)
                tensor.device = tensor.lease[1]
            self.memory.upload(array, tensor.device)
            self.note_upload(label, fed, array)
        return tensor

    def to_host(self, tensor: Tensor, cause: str) -> Any:
        """Return the tensor's values, and download them if they are only on the device."""
        if tensor.host is None:
            tensor.host = np.empty(tensor.device.shape(), numpy_type(tensor.device.data_type()))
            if tensor.host.size:
                self.memory.download(tensor.device, tensor.host)
                self.calls_ahead = 0
            if self.log:
                self.log.transfer(tensor.label, "d2h", cause, tensor.host.nbytes)
        return super().to_host(tensor, cause)

    def bind_input(self, binding: Any, model: Model, name: str, value: Any) -> Any:
        """Bind an input on the device, if the model reads it there."""
        if name not in model.device_inputs:
            return super().bind_input(binding, model, name, value)
        tensor = self.to_device(model, name, value)
        binding.bind_ortvalue_input(name, tensor.device)
        return tensor

    def bind_output(self, binding: Any, model: Model, name: str) -> Tensor:
        """Bind an output on the device, if the model writes it there."""
        if name not in model.device_outputs:
            return super().bind_output(binding, model, name)
        layout = model.layouts[name]
        if layout is None:
            binding.bind_output(name, self.memory.kind, self.memory.device_id)
            return Tensor(self, model.labels[name])
        lease = self.lease(layout)
        binding.bind_ortvalue_output(name, lease[1])
        return Tensor(self, model.labels[name], None, lease[1], lease)

    def take(self, tensor: Tensor, model: Model, name: str, value: Any) -> None:
        """Fill in an output that ONNX Runtime allocated, and leave it where it is."""
        if name in model.device_outputs:
            tensor.device = value
        else:
            super().take(tensor, model, name, value)

    def after_call(self, model: Model, outputs: dict[str, Tensor]) -> None:
        """Log the call, and wait if the device is too far behind."""
        super().after_call(model, outputs)
        self.calls_ahead += 1
        if self.calls_ahead >= _MOST_CALLS_AHEAD:
            self.wait()

    def finish(self) -> None:
        """Wait for the device, and let go of this pass's tensors."""
        if self.calls_ahead:
            self.wait()
        super().finish()

    def wait(self) -> None:
        """Wait until the device has done all that was queued."""
        self.memory.wait()
        self.calls_ahead = 0
        if self.log:
            self.log.transfer("marker", "d2h", "wait", WAIT_BYTES)


class CapturedRun(ResidentRun):
    """Graph capture. The models in `sessions` replay their captured graph.

    A replay reads and writes the addresses that it was captured with. So each captured model has
    fixed slots, and tensors are copied in and out on the device.
    """

    def __init__(
        self, models: dict[str, Model], memory: DeviceMemory, sessions: dict[str, Any]
    ) -> None:
        super().__init__(models, memory, sessions)
        self.slots = {name: self._bind_slots(models[name]) for name in sessions}

    def _bind_slots(self, model: Model) -> dict[str, Any]:
        binding = self.bindings[model.name]
        slots = {}
        for name, layout in model.layouts.items():
            assert layout is not None
            slots[name] = self.memory.allocate(*layout)
            if name in model.inputs:
                binding.bind_ortvalue_input(name, slots[name])
            else:
                binding.bind_ortvalue_output(name, slots[name])
        return slots

    def call(self, model: Model, feeds: dict[str, Any]) -> dict[str, Tensor]:
        """Copy the inputs to their slots, replay, and copy the outputs out of theirs."""
        if model.name not in self.slots:
            return super().call(model, feeds)
        slots = self.slots[model.name]
        placed = self.bound[model.name]
        for name, value in feeds.items():
            if name in model.device_inputs and placed.get(name) is not value:
                placed[name] = self.to_device(model, name, value)
                self._copy(model.labels[name], placed[name].device, slots[name])
        self.sessions[model.name].run_with_iobinding(self.bindings[model.name])
        outputs = {}
        for name in model.outputs:
            layout = model.layouts[name]
            assert layout is not None
            lease = self.lease(layout)
            outputs[name] = Tensor(self, model.labels[name], None, lease[1], lease)
            self._copy(model.labels[name], slots[name], lease[1])
        self.after_call(model, outputs)
        return outputs

    def _copy(self, label: str, source: Any, target: Any) -> None:
        self.memory.copy(source, target)
        if self.log:
            self.log.transfer(label, "d2d", "capture slot", value_bytes(source))
