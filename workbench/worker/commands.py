"""What a worker can be asked. Each public method is a command; arrays cross as npz paths.

numpy and onnxruntime are imported inside the commands, since loading them is itself measured.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import linecache
import platform
import runpy
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import installation, nvidia, processes, runtime, timing, vulkan, windows_ml
from .protocol import RuntimePlan, SessionPlan

if TYPE_CHECKING:
    from .pipelines.bench import Bench
    from .recipes import RecipeBench
    from .sessions import LoadedProvider


def _elapsed_ms(start: float) -> float:
    return (time.perf_counter() - start) * 1000


class Commands:
    provider: LoadedProvider
    model: str
    session: Any
    feeds: dict[str, Any]

    def ping(self) -> None:
        return None

    def import_numpy(self) -> None:
        """Load what every worker has that is not ONNX Runtime's doing."""
        for module in ("numpy", "zipfile"):
            importlib.import_module(module)

    def python_version(self) -> str:
        return platform.python_version()

    def locate_modules(self, names: list[str]) -> dict[str, str]:
        return runtime.locate_modules(names)

    def hardware_gpus(self) -> list[str]:
        return vulkan.hardware_gpus()

    def windows_ml_providers(self) -> dict[str, str]:
        return windows_ml.provider_states()

    def windows_ml_fetch(self, name: str) -> str:
        return windows_ml.ready_library(name)

    def describe_installation(self) -> dict[str, Any]:
        return installation.describe()

    def nvidia_driver(self) -> dict[str, Any] | None:
        return nvidia.describe_driver()

    def plugin_names(self, library: str) -> list[str]:
        from .plugins import names_in

        return names_in(library)

    def kernels(self, provider: str, library: str | None) -> list[dict[str, Any]]:
        from .node_survey import kernels

        return kernels(provider, library)

    def save_unpartitioned(self, model: str, graph: str) -> None:
        from .node_survey import save_unpartitioned

        save_unpartitioned(self.provider, model, graph)

    def survey_nodes(self, model: str, inputs: str, graph: str | None) -> list[dict[str, Any]]:
        from . import arrays
        from .node_survey import survey

        return survey(self.provider, model, arrays.load(inputs), graph)

    def list_devices(self) -> list[dict[str, Any]]:
        from .choices import list_devices

        return list_devices()

    def choose(self, model: str, way: str, value: Any) -> dict[str, Any]:
        from .choices import choose

        return choose(model, way, value)

    def load_runtime(self, plan: dict[str, Any]) -> dict[str, Any]:
        start = time.perf_counter()
        runtime.load_runtime(RuntimePlan(**plan))
        return {"ms": _elapsed_ms(start), **runtime.describe_runtime()}

    def load_provider(self, plan: dict[str, Any]) -> dict[str, Any]:
        from .sessions import LoadedProvider

        start = time.perf_counter()
        self.provider = LoadedProvider(SessionPlan(**plan))
        elapsed, device = _elapsed_ms(start), self.provider.describe_device()
        return {"ms": elapsed, "device": device, "options": self.provider.options}

    def create_session(self, model: str, options: dict[str, Any]) -> float:
        start = time.perf_counter()
        self.model, self.session = model, self.provider.session(model, options)
        return _elapsed_ms(start)

    def compile(self, model: str, output: str, route: str, embeds: bool) -> float:
        from . import compilation

        start = time.perf_counter()
        compilation.ROUTES[route](self.provider, model, output, embeds)
        return _elapsed_ms(start)

    def compile_shared(self, models: list[str], outputs: list[str]) -> float:
        from . import compilation

        start = time.perf_counter()
        compilation.sharing_weights(self.provider, models, outputs)
        return _elapsed_ms(start)

    def compatibility(self, note: str) -> str | None:
        from . import compilation

        return compilation.compatibility(self.provider, note)

    def close_session(self) -> None:
        del self.session

    def peak_memory(self) -> int | None:
        return processes.peak_memory()

    def run(self, inputs: str, outputs: str) -> float:
        from . import arrays

        self.feeds = arrays.load(inputs)
        names = [output.name for output in self.session.get_outputs()]
        start = time.perf_counter()
        values = self.session.run(None, self.feeds)
        elapsed = _elapsed_ms(start)
        arrays.save(outputs, dict(zip(names, values)))
        return elapsed

    def limits(self, probes: str) -> dict[str, Any]:
        from .introspection import limits

        return limits(probes)

    def inner_tensors(self, inputs: str, samples: str | None) -> dict[str, float]:
        from .introspection import inner_tensors

        return inner_tensors(self.session, inputs, samples)

    def call_function(self, module: str, function: str, arguments: dict[str, Any]) -> Any:
        """For work that needs more than numpy and ONNX Runtime, such as converting a model."""
        names = (
            runpy.run_path(module)
            if module.endswith(".py")
            else vars(importlib.import_module(module))
        )
        return names[function](**arguments)

    def placement(self) -> dict[str, dict[str, int]]:
        """Where the nodes run. On an old ONNX Runtime this needs one earlier `run`."""
        from .sessions import assigned_nodes, profiled_placement

        assigned = assigned_nodes(self.session)
        if assigned:  # Nothing is recorded for a model in the .ort format.
            return assigned
        return profiled_placement(self.provider, self.model, self.feeds)

    def time(self, seconds: float, most: int | None) -> list[float]:
        """Time plain runs on the inputs of the last `run`."""
        run, feeds = self.session.run, self.feeds
        return timing.time_calls(lambda: run(None, feeds), seconds, most)

    def rest(self) -> None:
        timing.wait_until_quiet()

    def end_profiling(self) -> str:
        return str(self.session.end_profiling())

    @functools.cached_property
    def pipeline(self) -> Bench:
        from .pipelines.bench import Bench

        return Bench(self.provider, {self.model: self.session} if hasattr(self, "session") else {})

    @functools.cached_property
    def recipe(self) -> RecipeBench:
        from .recipes import RecipeBench

        return RecipeBench()

    def execute(self, code: str, variables: str, printed: str, definitions: str = "") -> None:
        """Run a notebook cell. What it prints is in the file even if it then crashes."""
        from . import arrays

        namespace = {**arrays.load(variables), "scratch": Path(printed).parent}
        namespace["__name__"] = "__main__"
        linecache.cache["<cell>"] = (len(code), None, code.splitlines(True), "<cell>")
        file = Path(printed).open("w", buffering=1, encoding="utf-8")  # noqa: SIM115
        with file, contextlib.redirect_stdout(file):
            exec(compile(definitions, "<functions>", "exec"), namespace)
            exec(compile(code, "<cell>", "exec"), namespace)
