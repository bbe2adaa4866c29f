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
        """An array that does not change, so that it need go up only once."""
        return self._runner.given("constant", as_plain(array))

    def host(self, function: Callable[..., Any], *values: Any) -> Any:
        """Call numpy code on tensors, which first come to the host."""
        arrays, start = [as_plain(value) for value in values], time.perf_counter()
        result = function(*arrays)
        if log := self._runner.log:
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
    return runner.call(model, {**feeds, **named} if feeds and named else feeds or named)


class PlainRun:
    """`session.run`: every input goes up and every output comes down, at every call."""

    def __init__(self, models: dict[str, Model]) -> None:
        self.models = models
        self.log: TransferLog | None = None
        self.observer: Observer | None = None
        self.token_times: list[float] = []
        self.run = Run(self)

    def __call__(self, description: Description, inputs: dict[str, Any]) -> dict[str, Any]:
        """From inputs on the host to results on the host, with the device at rest."""
        self.token_times.clear()
        try:
            made = description(self.run, {n: self.given(n, each) for n, each in inputs.items()})
            if made is None:
                raise UserCodeError("`pipeline` returns nothing", "Return a dict of results.")
            results: dict[str, Any] = self._gather(made if isinstance(made, dict) else {"": made})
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
        if self.log:
            self.log.given_bytes += byte_size(array)
        return Tensor(self, label, array)

    def to_host(self, tensor: Tensor, cause: str) -> Any:
        return tensor.host

    def finish(self) -> None:
        """Let go of this pass's tensors, and wait for the device."""

    def call(self, model: Model, feeds: dict[str, Any]) -> dict[str, Tensor]:
        arrays = {
            name: value.host if type(value) is Tensor else model.as_feed(name, value)
            for name, value in feeds.items()
        }
        start = time.perf_counter()
        try:
            values = model.session.run(model.outputs, arrays)
        except Exception as error:  # ONNX Runtime's errors share no base class
            sources = {
                name: f"'{value.label}'" if type(value) is Tensor else "the host's value"
                for name, value in feeds.items()
            }
            raise model.explain(arrays, sources, error) from error
        if self.log:
            self._record(model, feeds, arrays, dict(zip(model.outputs, values)), ms_since(start))
        return {n: Tensor(self, model.labels[n], each) for n, each in zip(model.outputs, values)}

    def _record(
        self,
        model: Model,
        feeds: dict[str, Any],
        arrays: dict[str, Any],
        outputs: dict[str, Any],
        ms: float,
    ) -> None:
        assert self.log is not None
        for name in (name for name in arrays if name in model.device_inputs):
            self.note_upload(model.labels[name], feeds[name], arrays[name])
        self.log.model_ran(model.name, ms)
        for name in (name for name in outputs if name in model.device_outputs):
            self.log.transfer(model.labels[name], "d2h", "graph output", byte_size(outputs[name]))
        model.learn({**arrays, **outputs})
        if self.observer:
            self.observer(model, arrays, outputs)

    def note_upload(self, label: str, fed: Any, array: Any) -> None:
        if self.log and (size := byte_size(array)):
            from_host_code = type(fed) is not Tensor
            self.log.transfer(label, "h2d", "host step" if from_host_code else "graph input", size)
            if from_host_code and not isinstance(array, list):
                self.log.made_on_host(label, array)
