"""The ladder: each way in which a provider can keep the work of a start for the next one."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.eps.options import release
from workbench.errors import WorkbenchError, choices
from workbench.measure.candidates import Target

ROUTES = ("compiler", "keys", "tensorrt")
CONTEXT_FILE = "model_ctx.onnx"
CACHE_FOLDER = "provider-cache"
_AS_IT_IS = {"graph_optimization_level": "ORT_DISABLE_ALL"}


@dataclass(frozen=True)
class StartupVariant:
    name: str
    file: str | None  # the model to load; None is the source model
    route: str | None = None  # for an EPContext model: how it is made
    embeds: bool = False
    uses_cache: bool = False  # the provider's own, which it may write to at any start
    session_options: Mapping[str, Any] = field(default_factory=dict)  # for loading

    def model(self, folder: Path, source: Path) -> Path:
        return folder / self.file if self.file else source

    def loader(self, target: Target, folder: Path) -> Target:
        """The target as it loads this rung from a folder."""
        cache = target.provider.cache_options if self.uses_cache else {}
        options = {key: text.format(folder=folder / CACHE_FOLDER) for key, text in cache.items()}
        return dataclasses.replace(
            target,
            options={**target.options, **options},
            session_options={**target.session_options, **self.session_options},
        )


def check_route(route: str | None) -> None:
    if route is not None and route not in ROUTES:
        raise WorkbenchError(f"There is no route '{route}'.", choices(route, ROUTES))


def ladder(target: Target, route: str | None) -> list[StartupVariant]:
    provider, rungs = target.provider, []
    if not provider.builds_engine:  # A graph with compiled nodes cannot be saved.
        rungs.append(StartupVariant("optimized", "model_optimized.onnx", session_options=_AS_IT_IS))
        rungs.append(StartupVariant("ort", "model.ort", session_options=_AS_IT_IS))
    if provider.cache_options:
        rungs.append(StartupVariant("provider-cache", None, uses_cache=True))
    if provider.writes_context:
        route = _route(target, route)
        rungs.append(StartupVariant("embedded", CONTEXT_FILE, route, embeds=True))
        rungs.append(StartupVariant("compiled", CONTEXT_FILE, route))
        if provider.caches_at_run_time:
            rungs.append(StartupVariant("compiled+cache", CONTEXT_FILE, route, uses_cache=True))
    return rungs


def _route(target: Target, asked: str | None) -> str:
    is_tensorrt = target.provider.name == "tensorrt"
    if asked == "tensorrt" and not is_tensorrt:
        raise WorkbenchError(
            f"The route 'tensorrt' is TensorRT's own, and this is {target.label}.",
            "Choose compiler or keys.",
        )
    is_plugin = target.session_plan({}).is_plugin
    return asked or ("tensorrt" if is_tensorrt else "compiler" if is_plugin else "keys")


def tensorrt_obstacle(version: str, nodes: Mapping[str, int]) -> str | None:
    if release(version) < (1, 17):
        return f"dumping a context model needs ONNX Runtime 1.17, and this is {version}"
    if others := [name for name in nodes if name != "tensorrt"]:
        return f"it dumps only a model that it runs whole, and nodes are on {' and '.join(others)}"
    return None


def tensorrt_options(output: Path, embeds: bool) -> dict[str, str]:
    return {
        "trt_dump_ep_context_model": "True",
        "trt_ep_context_file_path": str(output),
        "trt_ep_context_embed_mode": str(int(embeds)),
        "trt_engine_cache_enable": "True",
        "trt_engine_cache_path": "engines",  # It must be relative, and lands beside the model.
    }
