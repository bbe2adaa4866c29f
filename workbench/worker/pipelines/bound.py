"""IO binding, with buffers on the host."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
import onnxruntime as ort

from .memory import numpy_type, outputs_of, value_bytes
from .models import Model
from .plain import PlainRun
from .tensor import Tensor


class BoundRun(PlainRun):
    """An input is bound again only when it changes, and outputs reuse their buffers."""

    def __init__(self, models: dict[str, Model], sessions: dict[str, Any] | None = None) -> None:
        super().__init__(models)
        self.sessions = {name: model.session for name, model in models.items()}
        if sessions:  # These have options of their own.
            self.sessions.update(sessions)
        self.bindings = {name: session.io_binding() for name, session in self.sessions.items()}
        self.bound: dict[str, dict[str, Any]] = {name: {} for name in models}
        # Free buffers. A tensor returns its own when the pipeline drops it, so a loop ends up
        # swapping two, and a result that is still held is never overwritten.
        self.pools: dict[Any, list[Any]] = defaultdict(list)
        self.run_options: Any = None

    def finish(self) -> None:
        """Let go of this pass's tensors."""
        for bound in self.bound.values():
            bound.clear()

    def to_host(self, tensor: Tensor, cause: str) -> Any:
        """Return the tensor's values, which are already on the host."""
        if tensor.device is None:
            tensor.lease = None  # Host code may keep the array, so its buffer leaves the pool.
        return tensor.host

    def call(self, model: Model, feeds: dict[str, Any]) -> dict[str, Tensor]:
        """Bind the inputs that changed and all outputs, and run the model once."""
        binding = self.bindings[model.name]
        bound = self.bound[model.name]
        if len(feeds) != len(bound):  # An optional input may have gone.
            binding.clear_binding_inputs()
            bound.clear()
        for name, value in feeds.items():
            if type(value) is not Tensor or bound.get(name) is not value:
                bound[name] = self.bind_input(binding, model, name, value)
        outputs = {name: self.bind_output(binding, model, name) for name in model.outputs}
        self.sessions[model.name].run_with_iobinding(binding, self.run_options)
        if None in model.layouts.values():
            for name, value in zip(model.outputs, outputs_of(binding)):
                if model.layouts[name] is None:
                    self.take(outputs[name], model, name, value)
        self.after_call(model, outputs)
        return outputs

    def bind_input(self, binding: Any, model: Model, name: str, value: Any) -> Any:
        """Bind an input from the host, and return what must live while it is bound."""
        if type(value) is Tensor:
            array = value.host
            if array is None:
                array = self.to_host(value, "graph input")
        else:
            array = model.as_feed(name, value)
        if name in model.device_inputs:
            self.note_upload(model.labels[name], value, array)
        binding.bind_cpu_input(name, array)  # ONNX Runtime uploads now, not at each run.
        return value

    def bind_output(self, binding: Any, model: Model, name: str) -> Tensor:
        """Bind an output on the host, and return the tensor that the run will fill."""
        layout = model.layouts[name]
        label = model.labels[name]
        if layout is None:
            binding.bind_output(name)  # Its shape varies, so ONNX Runtime allocates it.
            return Tensor(self, label)
        pool = self.pools["host", layout]
        buffer = pool.pop() if pool else _host_buffer(*layout)
        array, value = buffer
        binding.bind_ortvalue_output(name, value)
        return Tensor(self, label, array, None, (pool, buffer))

    def take(self, tensor: Tensor, model: Model, name: str, value: Any) -> None:
        """Fill in an output that ONNX Runtime allocated."""
        if value_bytes(value):
            tensor.host = np.array(value.numpy())  # Some versions' view dies with the value.
        else:
            tensor.host = np.empty(value.shape(), numpy_type(value.data_type()))

    def after_call(self, model: Model, outputs: dict[str, Tensor]) -> None:
        """Log the call, and the outputs that ONNX Runtime downloaded."""
        if self.log:
            self.log.model_ran(model.name, 0)
            for name, tensor in outputs.items():
                if name in model.device_outputs and tensor.device is None:
                    self.log.transfer(tensor.label, "d2h", "graph output", tensor.host.nbytes)


def _host_buffer(shape: tuple[int, ...], dtype: Any) -> tuple[Any, Any]:
    array = np.empty(shape, dtype)
    return array, ort.OrtValue.ortvalue_from_numpy(array)
