"""A pipeline's sessions and device memory, and a runner for each strategy."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import statistics
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime as ort

from .. import arrays
from ..plugins import check_tensors_are_near, listed_device
from ..protocol import (
    Feeds,
    File,
    ModelSurvey,
    Outputs,
    Pace,
    PassLog,
    UnavailableError,
    WatchedCopies,
)
from ..runners import LocalRunner, OfSession
from ..sessions import LoadedProvider, assigned_nodes, profiled_placement
from .bound import BoundRun
from .description import Loop, PipelineFile
from .link import bound_run_ms, transfer_ms
from .memcpy import MemcpyWatch
from .memory import DeviceMemory, StagedMemory
from .models import Model
from .plain import Description, PlainRun
from .resident import CapturedRun, ResidentRun
from .transfer_log import TransferLog


class OpenPipeline:
    def __init__(
        self,
        provider: LoadedProvider,
        models: dict[str, Path],
        memory_kind: str | None,
        description: tuple[File | None, dict[str, int], dict[str, str]],
        opened: OfSession | None,
    ) -> None:
        """`description` is its file, its parameters and its feed; `opened` saves a session."""
        file, parameters, feed = description
        self.provider, self._device_id = provider, int(provider.options.get("device_id", 0))
        self.description: Description = (
            PipelineFile(file, parameters) if file else Loop(feed, **parameters)
        )
        sessions, self.models = {opened.model: opened.session} if opened else {}, {}
        for name, path in ((name, str(path)) for name, path in models.items()):
            if path not in sessions:
                sessions[path] = provider.session(path)
            prefix = f"{name}." if len(models) > 1 else ""
            self.models[name] = Model(name, path, sessions[path], prefix, bool(memory_kind))
        self._session = next(iter(self.models.values())).session
        self.memories: dict[str, DeviceMemory] = {}
        if memory_kind:
            check_tensors_are_near(provider.plan)
            allocator = self._session if provider.plan.session_allocates else None
            self.memories["pageable"] = DeviceMemory(allocator, memory_kind, self._device_id)
        self.last_calls: dict[str, Any] = {}
        self.calls = 2**20  # until a pass has counted them

    def places_known(self) -> bool:
        """Whether ONNX Runtime could say where each tensor lives."""
        return all(model.places_known for model in self.models.values())

    def strategy(self, name: str, options: dict[str, str], models: list[str]) -> PlainRun:
        """Plain runs come first, as they give buffers their sizes. `models` get the `options`."""
        if name in ("run", "bound"):
            return BoundRun(self.models) if name == "bound" else PlainRun(self.models)
        memory, sessions = self.memories["pageable"], {}
        if name == "captured":
            return CapturedRun(self.models, memory, self._sessions_with(options, models))
        if name == "pinned":
            memory = self.memories["pinned"] = self._staged(self._session, None)
        elif name == "stream":
            device = self._device()
            try:
                stream = device.create_sync_stream()
            except Exception as error:
                raise UnavailableError("the device has no streams") from error
            handle = {key: text.format(stream.get_handle()) for key, text in options.items()}
            sessions = self._sessions_with(handle, list(self.models))
            memory = self._staged(next(iter(sessions.values())), stream)
        return ResidentRun(self.models, memory, sessions)

    def _device(self) -> Any:
        return self.provider.device or listed_device(self.provider.plan, self._device_id)

    def _staged(self, session: Any, stream: Any) -> DeviceMemory:
        pinned = self._device().memory_info(ort.OrtDeviceMemoryType.HOST_ACCESSIBLE)
        if pinned is None:
            raise UnavailableError("the device offers no pinned memory")
        if (
            "memory_info"
            not in inspect.signature(ort.OrtValue.ortvalue_from_shape_and_type).parameters
        ):
            raise UnavailableError(
                f"ONNX Runtime {ort.__version__} cannot allocate pinned memory from Python"
            )
        return StagedMemory(self.memories["pageable"], session, pinned, stream)

    def _sessions_with(self, options: dict[str, str], models: list[str]) -> dict[str, Any]:
        entries = {key: value for key, value in options.items() if "." in key}
        own = {key: value for key, value in options.items() if key not in entries}
        plan = self.provider.plan
        provider = LoadedProvider(dataclasses.replace(plan, options={**plan.options, **own}))
        return {name: provider.session(self.models[name].path, entries) for name in models}

    def shape_ranges(self) -> dict[str, dict[str, list[list[int]]]]:
        return {name: model.ranges for name, model in self.models.items()}

    def save_last_calls(self, calls: File) -> None:
        arrays.save(calls, self.last_calls)

    def replay(self, calls: File) -> dict[str, Outputs]:
        """Give each model the feeds that it got in another process."""
        results = {}
        for name, call in arrays.load(calls).items():
            model = self.models[name]
            results[name] = dict(
                zip(model.outputs, model.session.run(model.outputs, call["feeds"]))
            )
        return results

    def survey(self) -> dict[str, ModelSurvey]:
        """For each model that ran: where its nodes are, and what would keep it from capture."""
        return {
            name: {
                "placement": assigned_nodes(model.session)
                or profiled_placement(self.provider, model.path, call["feeds"]),
                "varying": [port for port, layout in model.layouts.items() if layout is None],
                "on_host": [
                    port
                    for port in model.layouts
                    if port not in model.device_inputs | model.device_outputs
                ],
            }
            for name, call in self.last_calls.items()
            for model in [self.models[name]]
        }

    def transfer_ms(self, memory: str, direction: str, sizes: list[int]) -> list[float]:
        return [transfer_ms(self.memories[memory], direction, size) for size in sizes]

    def operator_ms(self, model: File, shapes: list[list[list[int]]]) -> list[float] | None:
        """One run at each pair of shapes, unoptimized; None if another provider has a node."""
        session = self.provider.session(model, {"graph_optimization_level": "ORT_DISABLE_ALL"})
        if set(assigned_nodes(session) or ()) - {self.provider.plan.provider}:
            return None
        memory = self.memories.get("pageable")
        return [bound_run_ms(session, memory, *pair) for pair in shapes]


class OfPipeline(LocalRunner):
    """Whole passes under one strategy. `infer` logs its transfers, and `time` does not."""

    def __init__(
        self, pipeline: OpenPipeline, name: str, options: dict[str, str], models: list[str]
    ) -> None:
        self._pipeline, self._run = pipeline, pipeline.strategy(name, options, models)
        self._watches: dict[str, MemcpyWatch] = {}
        self._passes, self._cpu_seconds, self._tokens = 0, 0.0, 0
        self._first_token_ms, self._token_rates = (deque[float](maxlen=1000) for _ in range(2))

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        return functools.partial(self._pass, feeds)

    def named(self, values: Any) -> Outputs:
        return dict(values)

    def _pass(self, feeds: Feeds) -> Outputs:
        start, times = time.perf_counter(), self._run.token_times
        results = self._run(self._pipeline.description, feeds)
        if times and not self._run.log:
            self._tokens = len(times)
            self._first_token_ms.append((times[0] - start) * 1000)
            if times[-1] > times[0]:
                self._token_rates.append((len(times) - 1) / (times[-1] - times[0]))
        return results

    def infer(self, inputs: File) -> tuple[Outputs, float]:
        """The last inputs are the timed ones."""
        self._log = self._run.log = TransferLog(self._pipeline.calls)
        self._run.observer, self.feeds = self._observe, None
        try:
            return super().infer(inputs)
        finally:
            self._run.log, self._pipeline.calls = None, self._log.call_count

    def _observe(self, model: Model, feeds: Feeds, results: Outputs) -> None:
        self._pipeline.last_calls[model.name] = {"feeds": feeds, "outputs": results}
        if self._watches:
            self._watches[model.name].see(feeds, results)

    def transfer_log(self) -> PassLog:
        return self._log.as_plain()

    def memcpy_nodes(self, inputs: File) -> dict[str, WatchedCopies]:
        """One more pass, for the copies inside each model."""
        provider, models = self._pipeline.provider, self._pipeline.models
        watches = self._watches = {n: MemcpyWatch(provider, each) for n, each in models.items()}
        self.infer(inputs)
        self._watches = {}
        return {name: each.result() for name, each in watches.items()}

    def time(self, seconds: float, most: int | None = None) -> list[float]:
        before = time.process_time()
        samples = super().time(seconds, most)
        self._cpu_seconds += time.process_time() - before
        self._passes += len(samples)
        return samples

    def pace(self) -> Pace:
        return Pace(
            host_cpu_ms=1000 * self._cpu_seconds / self._passes,
            tokens=self._tokens,
            first_token_ms=statistics.median(self._first_token_ms) if self._tokens else None,
            tokens_per_second=statistics.median(self._token_rates) if self._token_rates else None,
        )
