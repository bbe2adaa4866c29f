"""The `run` that a pipeline is given, and the plainest strategy behind it."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ..protocol import UserCodeError
from ..timing import ms_since
from .models import Model
from .tensor import Tensor, as_plain
from .transfer_log import TransferLog, byte_size

Description = Callable[[Any, dict[str, Any]], Any]
Observer = Callable[[Model, dict[str, Any], dict[str, Any]], None]


class Run:
    """All that a description sees: one method for each model, and three of its own."""

    def __init__(self, runner: PlainRun) -> None:
        self._runner = runner
        for name, model in runner.models.items():
            setattr(self, name, functools.partial(_call, runner, model))

    def __getattr__(self, name: str) -> Any:
        known = ", ".join(self._runner.models)
        raise UserCodeError(f"there is no model '{name}'", f"`MODELS` has {known}.")

    def constant(self, array: Any) -> Tensor:
        """Mark an array as one that does not change, so that it need go up only once."""
        return self._runner.given("constant", as_plain(array))

    def host(self, function: Callable[..., Any], *values: Any) -> Any:
        """Call numpy code on tensors, which first come to the host."""
        arrays = [as_plain(value) for value in values]
        start = time.perf_counter()
        result = function(*arrays)
        log = self._runner.log
        if log:
            log.host_step(getattr(function, "__name__", "host step"), ms_since(start))
        return result

    def token(self, value: Any) -> Any:
        """Mark that a token is ready for its reader, and so on the host."""
        array = as_plain(value)
        self._runner.token_times.append(time.perf_counter())
        return array


def _call(runner: PlainRun, model: Model, feeds: Any = None, /, **named: Any) -> dict[str, Tensor]:
    if runner.log:
        runner.log.begin_call(model.name)
    if not feeds:
        return runner.call(model, named)
    if named:
        return runner.call(model, {**feeds, **named})
    return runner.call(model, feeds)


class PlainRun:
    """`session.run`: every input goes up and every output comes down, at every call."""

    def __init__(self, models: dict[str, Model]) -> None:
        self.models = models
        self.log: TransferLog | None = None
        self.observer: Observer | None = None
        self.token_times: list[float] = []
        self.run = Run(self)

    def __call__(self, description: Description, inputs: dict[str, Any]) -> dict[str, Any]:
        """Run one pass: from inputs on the host to results on the host, with the device at rest."""
        self.token_times.clear()
        try:
            tensors = {name: self.given(name, array) for name, array in inputs.items()}
            made = description(self.run, tensors)
            if made is None:
                raise UserCodeError("`pipeline` returns nothing", "Return a dict of results.")
            if not isinstance(made, dict):
                made = {"result": made}
            results: dict[str, Any] = self._gather(made)
        finally:
            self.finish()
        if self.log:
            self.log.result_bytes = byte_size(list(results.values()))
        return results

    def _gather(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name or "result": self._gather(item) for name, item in value.items()}
        if isinstance(value, (list, tuple)):
            return [self._gather(item) for item in value]
        if isinstance(value, Tensor):
            return self.to_host(value, "graph output")
        if not isinstance(value, (np.ndarray, np.generic, int, float, str)):
            cause = f"`pipeline` returns a {type(value).__name__}"
            raise UserCodeError(cause, "Return tensors or arrays, alone or in dicts and lists.")
        return value

    def given(self, label: str, array: Any) -> Tensor:
        """Return an array that comes from outside the pipeline as a tensor."""
        if self.log:
            self.log.given_bytes += byte_size(array)
        return Tensor(self, label, array)

    def to_host(self, tensor: Tensor, cause: str) -> Any:
        """Return the tensor's values on the host. `cause` is for the transfer log."""
        return tensor.host

    def finish(self) -> None:
        """Let go of this pass's tensors, and wait for the device."""

    def call(self, model: Model, feeds: dict[str, Any]) -> dict[str, Tensor]:
        """Run the model once, and return its outputs by name."""
        arrays = {
            name: value.host if type(value) is Tensor else model.as_feed(name, value)
            for name, value in feeds.items()
        }
        start = time.perf_counter()
        try:
            values = model.session.run(model.outputs, arrays)
        except Exception as error:  # ONNX Runtime's errors share no base class
            sources = {name: _source(value) for name, value in feeds.items()}
            raise model.explain(arrays, sources, error) from error
        if self.log:
            self._record(model, feeds, arrays, dict(zip(model.outputs, values)), ms_since(start))
        outputs = {}
        for name, value in zip(model.outputs, values):
            outputs[name] = Tensor(self, model.labels[name], value)
        return outputs

    def _record(
        self,
        model: Model,
        feeds: dict[str, Any],
        arrays: dict[str, Any],
        outputs: dict[str, Any],
        ms: float,
    ) -> None:
        assert self.log is not None
        for name, array in arrays.items():
            if name in model.device_inputs:
                self.note_upload(model.labels[name], feeds[name], array)
        self.log.model_ran(model.name, ms)
        for name, array in outputs.items():
            if name in model.device_outputs:
                self.log.transfer(model.labels[name], "d2h", "graph output", byte_size(array))
        model.learn({**arrays, **outputs})
        if self.observer:
            self.observer(model, arrays, outputs)

    def note_upload(self, label: str, fed: Any, array: Any) -> None:
        """Log that the array went to the device. `fed` is what the pipeline passed for it."""
        if not self.log:
            return
        size = byte_size(array)
        if not size:
            return
        if type(fed) is Tensor:
            self.log.transfer(label, "h2d", "graph input", size)
        else:
            self.log.transfer(label, "h2d", "host step", size)
            if not isinstance(array, list):
                self.log.made_on_host(label, array)


def _source(fed: Any) -> str:
    """Name what was fed to an input, for a message."""
    if type(fed) is Tensor:
        return f"'{fed.label}'"
    return "the host's value"
