"""Three ways to run a model in a loop, each noting the tensors that it makes cross."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnxruntime as ort

from .arrays import Array
from .memory import DeviceMemory

Tensors = dict[str, Any]


@dataclass
class Loop:
    """What every strategy shares. `feed` maps an output to the input that it becomes."""

    feed: dict[str, str]
    steps: int
    on_device: set[str]
    # Learnt from plain runs: every (shape, dtype) that each output has had.
    layouts: dict[str, set[tuple[tuple[int, ...], str]]] = field(default_factory=dict)
    # While recording: (tensor, direction, cause, bytes) -> how often.
    ledger: Counter[tuple[str, str, str, int]] | None = None

    def note(self, name: str, direction: str, value: Any) -> None:
        if self.ledger is not None and name in self.on_device:
            cause = "graph input" if direction == "h2d" else "graph output"
            if size := _byte_size(value):
                self.ledger[name, direction, cause, size] += 1

    def keeps_shapes(self) -> bool:
        return all(len(seen) == 1 for seen in self.layouts.values())


def _byte_size(value: Any) -> int:
    if isinstance(value, list):
        return sum(_byte_size(item) for item in value)
    if isinstance(value, np.ndarray):
        return value.nbytes
    if isinstance(value, ort.OrtValue):
        return int(np.prod(value.shape())) * _dtype_of(value).itemsize
    return 0


def _dtype_of(value: Any) -> np.dtype[Any]:
    name = value.data_type()[len("tensor(") : -1]
    return np.dtype({"float": "float32", "double": "float64"}.get(name, name))


class PlainRun:
    """`session.run`: every input goes up and every output comes down, at every step."""

    def __init__(self, session: Any, loop: Loop) -> None:
        self.session, self.loop = session, loop
        self.names = [output.name for output in session.get_outputs()]

    def __call__(self, inputs: Tensors) -> Tensors:
        inputs, outputs = dict(inputs), {}
        for _ in range(self.loop.steps):
            outputs = dict(zip(self.names, self.session.run(self.names, inputs)))
            if self.loop.ledger is not None:
                self._record(inputs, outputs)
            for source, target in self.loop.feed.items():
                inputs[target] = outputs[source]
        return outputs

    def _record(self, inputs: Tensors, outputs: Tensors) -> None:
        for name, value in inputs.items():
            self.loop.note(name, "h2d", value)
        for name, value in outputs.items():
            self.loop.note(name, "d2h", value)
            if isinstance(value, np.ndarray):
                self.loop.layouts.setdefault(name, set()).add((value.shape, value.dtype.str))


class BoundRun:
    """IO binding. With `memory`, tensors stay on the device; without, buffers are the host's."""

    def __init__(self, session: Any, loop: Loop, memory: DeviceMemory | None) -> None:
        self.session, self.loop, self.memory = session, loop, memory
        self.binding = session.io_binding()
        self.names = [output.name for output in session.get_outputs()]
        self.resident = loop.on_device if memory else set()
        self.input_buffers: Tensors = {}
        # Two sets, because a step must not write to the buffer that it reads.
        self.output_buffers = [self._allocate_outputs() for _ in range(min(2, loop.steps))]

    def _allocate_outputs(self) -> Tensors:
        if not self.loop.keeps_shapes():
            return {}  # ORT allocates them, step by step.
        return {name: self._allocate(name, *min(self.loop.layouts[name])) for name in self.names}

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: Any) -> Any:
        if self.memory and name in self.resident:
            return self.memory.allocate(shape, dtype)
        return ort.OrtValue.ortvalue_from_numpy(np.empty(shape, dtype))

    def __call__(self, inputs: Tensors) -> Tensors:
        for name, array in inputs.items():
            self._bind_first_input(name, array)
        outputs = self._step(0)
        for step in range(1, self.loop.steps):
            for source, target in self.loop.feed.items():
                self._carry(source, target, outputs[source])
            outputs = self._step(step)
        return {name: self._to_host(name, value) for name, value in outputs.items()}

    def _bind_first_input(self, name: str, array: Array) -> None:
        self.loop.note(name, "h2d", array)
        if name not in self.resident:
            self.binding.bind_cpu_input(name, array)  # ORT uploads now, not at each run.
            return
        if name not in self.input_buffers:
            self.input_buffers[name] = self._allocate(name, array.shape, array.dtype)
        self.input_buffers[name].update_inplace(array)
        self.binding.bind_ortvalue_input(name, self.input_buffers[name])

    def _carry(self, source: str, target: str, value: Any) -> None:
        if source not in self.resident:
            self.loop.note(target, "h2d", value)
        elif target not in self.resident:
            self.loop.note(source, "d2h", value)  # A CPU node reads it.
        self.binding.bind_ortvalue_input(target, value)

    def _step(self, step: int) -> Tensors:
        buffers = self.output_buffers[step % 2]
        for name in self.names:
            if buffers:
                self.binding.bind_ortvalue_output(name, buffers[name])
            elif self.memory and name in self.resident:
                self.binding.bind_output(name, self.memory.kind, self.memory.device_id)
            else:
                self.binding.bind_output(name)
        self.session.run_with_iobinding(self.binding)
        outputs = buffers or dict(zip(self.names, self.binding.get_outputs()))
        if self.loop.ledger is not None:
            for name in set(self.names) - self.resident:
                self.loop.note(name, "d2h", outputs[name])
        return outputs

    def _to_host(self, name: str, value: Any) -> Array:
        if self.memory and name in self.resident:
            self.loop.note(name, "d2h", value)
            array = np.empty(value.shape(), _dtype_of(value))
            self.memory.download(value, array)
            return array
        on_host: Array = value.numpy()
        return on_host
