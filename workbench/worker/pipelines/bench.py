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

_UNCOUNTED_CALLS = 2**20  # So many are expected that the first log keeps almost no progress.
_PASSES_IN_PACE = 1000  # The token times of only the latest are kept, to bound the memory.


class OpenPipeline:
    """A pipeline with its sessions and device memory, which all strategies share."""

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
        self.provider = provider
        self._device_id = int(provider.options.get("device_id", 0))
        self.description: Description
        if file:
            self.description = PipelineFile(file, parameters)
        else:
            self.description = Loop(feed, **parameters)
        self.models = _open_models(provider, models, opened, has_memory=bool(memory_kind))
        self._session = next(iter(self.models.values())).session
        self.memories: dict[str, DeviceMemory] = {}
        if memory_kind:
            check_tensors_are_near(provider.plan)
            allocator = self._session if provider.plan.session_allocates else None
            self.memories["pageable"] = DeviceMemory(allocator, memory_kind, self._device_id)
        self.last_calls: dict[str, Any] = {}
        self.calls = _UNCOUNTED_CALLS  # of models, in one pass

    def places_known(self) -> bool:
        """Return whether ONNX Runtime could say where each tensor lives."""
        return all(model.places_known for model in self.models.values())

    def strategy(self, name: str, options: dict[str, str], models: list[str]) -> PlainRun:
        """Return the strategy of that name. `models` get the `options`.

        Plain runs must come first, as they give the buffers of the others their sizes.
        """
        if name == "run":
            return PlainRun(self.models)
        if name == "bound":
            return BoundRun(self.models)
        pageable = self.memories["pageable"]
        if name == "captured":
            return CapturedRun(self.models, pageable, self._sessions_with(options, models))
        if name == "pinned":
            self.memories["pinned"] = self._staged(self._session, stream=None)
            return ResidentRun(self.models, self.memories["pinned"])
        if name == "stream":
            return self._on_stream(options)
        return ResidentRun(self.models, pageable)

    def _on_stream(self, templates: dict[str, str]) -> ResidentRun:
        """`templates` are the options that give a session the stream's handle."""
        device = self._device()
        try:
            stream = device.create_sync_stream()
        except Exception as error:
            raise UnavailableError("the device has no streams") from error
        options = {key: text.format(stream.get_handle()) for key, text in templates.items()}
        sessions = self._sessions_with(options, list(self.models))
        memory = self._staged(next(iter(sessions.values())), stream)
        return ResidentRun(self.models, memory, sessions)

    def _device(self) -> Any:
        return self.provider.device or listed_device(self.provider.plan, self._device_id)

    def _staged(self, session: Any, stream: Any) -> DeviceMemory:
        pinned = self._device().memory_info(ort.OrtDeviceMemoryType.HOST_ACCESSIBLE)
        if pinned is None:
            raise UnavailableError("the device offers no pinned memory")
        allocate = ort.OrtValue.ortvalue_from_shape_and_type
        if "memory_info" not in inspect.signature(allocate).parameters:
            raise UnavailableError(
                f"ONNX Runtime {ort.__version__} cannot allocate pinned memory from Python"
            )
        return StagedMemory(self.memories["pageable"], session, pinned, stream)

    def _sessions_with(self, options: dict[str, str], models: list[str]) -> dict[str, Any]:
        """Make new sessions. An option with a dot is a config entry, any other the provider's."""
        config_entries = {}
        provider_options = dict(self.provider.plan.options)
        for key, value in options.items():
            if "." in key:
                config_entries[key] = value
            else:
                provider_options[key] = value
        provider = LoadedProvider(dataclasses.replace(self.provider.plan, options=provider_options))
        return {name: provider.session(self.models[name].path, config_entries) for name in models}

    def shape_ranges(self) -> dict[str, dict[str, list[list[int]]]]:
        """Return the least and the greatest shape of each tensor of each model."""
        return {name: model.ranges for name, model in self.models.items()}

    def save_last_calls(self, calls: File) -> None:
        """Write the feeds and outputs of each model's last logged call to a file."""
        arrays.save(calls, self.last_calls)

    def replay(self, calls: File) -> dict[str, Outputs]:
        """Give each model the feeds that it got in another process."""
        results = {}
        for name, call in arrays.load(calls).items():
            model = self.models[name]
            values = model.session.run(model.outputs, call["feeds"])
            results[name] = dict(zip(model.outputs, values))
        return results

    def survey(self) -> dict[str, ModelSurvey]:
        """Return for each model that ran where its nodes are, and what keeps it from capture."""
        surveys = {}
        for name, call in self.last_calls.items():
            model = self.models[name]
            placement = assigned_nodes(model.session)
            if not placement:
                placement = profiled_placement(self.provider, model.path, call["feeds"])
            on_device = model.device_inputs | model.device_outputs
            surveys[name] = ModelSurvey(
                placement=placement,
                varying=[port for port, layout in model.layouts.items() if layout is None],
                on_host=[port for port in model.layouts if port not in on_device],
            )
        return surveys

    def transfer_ms(self, memory: str, direction: str, sizes: list[int]) -> list[float]:
        """Return the time of one transfer of each size, through that kind of memory."""
        return [transfer_ms(self.memories[memory], direction, size) for size in sizes]

    def operator_ms(self, model: File, shapes: list[list[list[int]]]) -> list[float] | None:
        """Time one unoptimized run at each pair of shapes. None if another provider has a node."""
        session = self.provider.session(model, {"graph_optimization_level": "ORT_DISABLE_ALL"})
        placement = assigned_nodes(session) or {}
        if any(provider != self.provider.plan.provider for provider in placement):
            return None
        memory = self.memories.get("pageable")
        return [bound_run_ms(session, memory, *pair) for pair in shapes]


def _open_models(
    provider: LoadedProvider, files: dict[str, Path], opened: OfSession | None, has_memory: bool
) -> dict[str, Model]:
    """Models that have the same file share one session."""
    sessions = {}
    if opened:
        sessions[opened.model] = opened.session
    models = {}
    for name, file in files.items():
        path = str(file)
        if path not in sessions:
            sessions[path] = provider.session(path)
        prefix = f"{name}." if len(files) > 1 else ""
        models[name] = Model(name, path, sessions[path], prefix, has_memory)
    return models


class OfPipeline(LocalRunner):
    """Runs whole passes under one strategy. `infer` logs its transfers, and `time` does not."""

    def __init__(
        self, pipeline: OpenPipeline, name: str, options: dict[str, str], models: list[str]
    ) -> None:
        self._pipeline = pipeline
        self._run = pipeline.strategy(name, options, models)
        self._watches: dict[str, MemcpyWatch] = {}
        self._passes = 0
        self._cpu_seconds = 0.0
        self._tokens = 0
        self._first_token_ms: deque[float] = deque(maxlen=_PASSES_IN_PACE)
        self._token_rates: deque[float] = deque(maxlen=_PASSES_IN_PACE)

    def bound(self, feeds: Feeds) -> Callable[[], Any]:
        """Return a call that is one pass on these inputs."""
        return functools.partial(self._pass, feeds)

    def named(self, values: Any) -> Outputs:
        """Return the pipeline's results, which already have names."""
        return dict(values)

    def _pass(self, feeds: Feeds) -> Outputs:
        start = time.perf_counter()
        times = self._run.token_times  # The pass fills this list.
        results = self._run(self._pipeline.description, feeds)
        if times and not self._run.log:
            self._tokens = len(times)
            self._first_token_ms.append((times[0] - start) * 1000)
            if times[-1] > times[0]:
                self._token_rates.append((len(times) - 1) / (times[-1] - times[0]))
        return results

    def infer(self, inputs: File) -> tuple[Outputs, float]:
        """Run one pass with a transfer log. The last inputs given here are the timed ones."""
        self._log = TransferLog(self._pipeline.calls)
        self._run.log = self._log
        self._run.observer = self._observe
        self.feeds = None
        try:
            return super().infer(inputs)
        finally:
            self._run.log = None
            self._pipeline.calls = self._log.call_count

    def _observe(self, model: Model, feeds: Feeds, results: Outputs) -> None:
        self._pipeline.last_calls[model.name] = {"feeds": feeds, "outputs": results}
        if self._watches:
            self._watches[model.name].see(feeds, results)

    def transfer_log(self) -> PassLog:
        """Return the log of the last `infer`."""
        return self._log.as_plain()

    def memcpy_nodes(self, inputs: File) -> dict[str, WatchedCopies]:
        """Run one more pass, and return the copies inside each model."""
        watches = {}
        for name, model in self._pipeline.models.items():
            watches[name] = MemcpyWatch(self._pipeline.provider, model)
        self._watches = watches
        self.infer(inputs)
        self._watches = {}
        return {name: watch.result() for name, watch in watches.items()}

    def time(self, seconds: float, most: int | None = None) -> list[float]:
        """Return the milliseconds of each pass, and note the CPU time for `pace`."""
        before = time.process_time()
        samples = super().time(seconds, most)
        self._cpu_seconds += time.process_time() - before
        self._passes += len(samples)
        return samples

    def pace(self) -> Pace:
        """Return the host's CPU time and the pace of tokens, over the passes that were timed."""
        pace = Pace(
            host_cpu_ms=1000 * self._cpu_seconds / self._passes,
            tokens=self._tokens,
            first_token_ms=None,
            tokens_per_second=None,
        )
        if self._tokens:
            pace["first_token_ms"] = statistics.median(self._first_token_ms)
        if self._token_rates:
            pace["tokens_per_second"] = statistics.median(self._token_rates)
        return pace
