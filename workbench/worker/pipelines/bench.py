"""The commands that run a pipeline: each public method is one, named `pipeline.METHOD`."""

from __future__ import annotations

import dataclasses
import statistics
import time
from collections import deque
from typing import Any

import onnxruntime as ort

from .. import arrays, timing
from ..protocol import SessionPlan, UnavailableError
from ..sessions import LoadedProvider, assigned_nodes, profiled_placement
from . import link
from .bound import BoundRun
from .description import Loop, PipelineFile
from .memcpy import MemcpyWatch
from .memory import DeviceMemory, StagedMemory
from .models import Model
from .plain import Description, PlainRun
from .resident import CapturedRun, ResidentRun
from .transfer_log import TransferLog


@dataclasses.dataclass
class _Pace:
    """What the timed passes of one strategy cost, beyond their duration."""

    passes: int = 0
    cpu_seconds: float = 0
    tokens: int = 0
    first_token_ms: deque[float] = dataclasses.field(default_factory=lambda: deque(maxlen=1000))
    token_rates: deque[float] = dataclasses.field(default_factory=lambda: deque(maxlen=1000))


class Bench:
    description: Description

    def __init__(self, provider: LoadedProvider, sessions: dict[str, Any]) -> None:
        self.provider, self._sessions = provider, sessions
        self._device_id = int(provider.options.get("device_id", 0))

    def describe(self, file: str) -> dict[str, Any]:
        described = PipelineFile(file, {})
        return {"models": described.models, "parameters": described.defaults}

    def make_inputs(self, file: str, parameters: dict[str, int], seed: int, inputs: str) -> None:
        arrays.save(inputs, PipelineFile(file, parameters).inputs(seed))

    def plan(
        self,
        models: dict[str, str],
        memory_kind: str | None,
        file: str | None,
        parameters: dict[str, int],
        feed: dict[str, str],
    ) -> bool:
        """Start afresh. Returns whether ONNX Runtime could say where each tensor lives."""
        self.description = PipelineFile(file, parameters) if file else Loop(feed, **parameters)
        self.models = {}
        for name, path in models.items():
            if path not in self._sessions:
                self._sessions[path] = self.provider.session(path)
            prefix = f"{name}." if len(models) > 1 else ""
            self.models[name] = Model(name, path, self._sessions[path], prefix, bool(memory_kind))
        self._session = next(iter(self.models.values())).session
        self.memories: dict[str, DeviceMemory] = {}
        if memory_kind:
            self.memories["pageable"] = DeviceMemory(self._session, memory_kind, self._device_id)
        self.runners = {"run": PlainRun(self.models)}
        self._paces: dict[str, _Pace] = {}
        self._last_calls: dict[str, Any] = {}
        self._calls = 2**20  # until a pass has counted them
        return all(model.places_known for model in self.models.values())

    def prepare(self, strategy: str, options: dict[str, str], models: list[str]) -> None:
        """After plain runs, from which buffers get their sizes. `models` get the `options`."""
        if strategy == "bound":
            self.runners[strategy] = BoundRun(self.models)
            return
        memory = self.memories["pageable"]
        if strategy == "captured":
            sessions = self._sessions_with(options, models)
            self.runners[strategy] = CapturedRun(self.models, memory, sessions)
            return
        sessions = {}
        if strategy == "pinned":
            memory = self.memories["pinned"] = self._staged(self._session, None)
        elif strategy == "stream":
            try:
                stream = self._device().create_sync_stream()
            except Exception as error:
                raise UnavailableError("the device has no streams") from error
            handle = {key: text.format(stream.get_handle()) for key, text in options.items()}
            sessions = self._sessions_with(handle, list(self.models))
            memory = self._staged(next(iter(sessions.values())), stream)
        self.runners[strategy] = ResidentRun(self.models, memory, sessions)

    def _device(self) -> Any:
        name = self.provider.plan.provider
        listed = [each for each in getattr(ort, "get_ep_devices", list)() if each.ep_name == name]
        if self.provider.device is None and self._device_id >= len(listed):
            raise UnavailableError("ONNX Runtime lists no device to ask for it")
        return self.provider.device or listed[self._device_id]

    def _staged(self, session: Any, stream: Any) -> DeviceMemory:
        pinned = self._device().memory_info(ort.OrtDeviceMemoryType.HOST_ACCESSIBLE)
        if pinned is None:
            raise UnavailableError("the device offers no pinned memory")
        kind = self.memories["pageable"].kind
        return StagedMemory(session, kind, self._device_id, pinned, stream)

    def _sessions_with(self, options: dict[str, str], models: list[str]) -> dict[str, Any]:
        entries = {key: value for key, value in options.items() if "." in key}
        own = {key: value for key, value in options.items() if key not in entries}
        plan: SessionPlan = self.provider.plan
        provider = LoadedProvider(dataclasses.replace(plan, options={**plan.options, **own}))
        return {name: provider.session(self.models[name].path, entries) for name in models}

    def record(self, strategy: str, inputs: str, outputs: str, watch: bool) -> dict[str, Any]:
        """One pass, and its ledger. With `watch`, that has the Memcpy nodes too."""
        runner, self._inputs = self.runners[strategy], arrays.load(inputs)
        watches = {n: MemcpyWatch(self.provider, each) for n, each in self.models.items() if watch}

        def observe(model: Model, feeds: dict[str, Any], results: dict[str, Any]) -> None:
            self._last_calls[model.name] = {"feeds": feeds, "outputs": results}
            if watch:
                watches[model.name].see(feeds, results)

        ledger = runner.ledger = TransferLog(self._calls)
        runner.observer = observe
        try:
            arrays.save(outputs, runner(self.description, self._inputs))
        finally:
            runner.ledger = None
        self._calls = ledger.call_count
        return {**ledger.as_plain(), "memcpy": {n: each.result() for n, each in watches.items()}}

    def save_last_calls(self, calls: str) -> None:
        arrays.save(calls, self._last_calls)

    def replay(self, calls: str, outputs: str) -> None:
        """Give each model the feeds that it got in another process."""
        results = {}
        for name, call in arrays.load(calls).items():
            model = self.models[name]
            values = model.session.run(model.outputs, call["feeds"])
            results[name] = {"outputs": dict(zip(model.outputs, values))}
        arrays.save(outputs, results)

    def survey(self) -> dict[str, dict[str, Any]]:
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
            for name, call in self._last_calls.items()
            for model in [self.models[name]]
        }

    def time(self, strategy: str, seconds: float, most: int) -> list[float]:
        runner, pace = self.runners[strategy], self._paces.setdefault(strategy, _Pace())
        description, inputs, times = self.description, self._inputs, runner.token_times

        def one_pass() -> None:
            start = time.perf_counter()
            runner(description, inputs)
            if times:
                pace.tokens = len(times)
                pace.first_token_ms.append((times[0] - start) * 1000)
                if times[-1] > times[0]:
                    pace.token_rates.append((len(times) - 1) / (times[-1] - times[0]))

        before = time.process_time()
        samples = timing.time_calls(one_pass, seconds, most)
        pace.cpu_seconds += time.process_time() - before
        pace.passes += len(samples)
        return samples

    def pace(self, strategy: str) -> dict[str, Any]:
        pace = self._paces[strategy]
        return {
            "host_cpu_ms": 1000 * pace.cpu_seconds / pace.passes,
            "tokens": pace.tokens,
            "first_token_ms": statistics.median(pace.first_token_ms) if pace.tokens else None,
            "tokens_per_second": statistics.median(pace.token_rates) if pace.token_rates else None,
        }

    def transfer_ms(self, memory: str, direction: str, sizes: list[int]) -> list[float]:
        return [link.transfer_ms(self.memories[memory], direction, size) for size in sizes]

    def operator_ms(self, model: str, shapes: list[list[list[int]]]) -> list[float] | None:
        """One run at each pair of shapes, unoptimized; None if another provider has a node."""
        session = self.provider.session(model, {"graph_optimization_level": "ORT_DISABLE_ALL"})
        if set(assigned_nodes(session) or ()) - {self.provider.plan.provider}:
            return None
        memory = self.memories.get("pageable")
        return [link.bound_run_ms(session, memory, *pair) for pair in shapes]
