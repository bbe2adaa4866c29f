"""Each way in which a provider can keep the work of a start for the next one."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from workbench.eps import PROVIDERS
from workbench.eps.options import release
from workbench.errors import WorkbenchError, choices
from workbench.measure.candidates import Target

ROUTES = ("compiler", "keys", *(each.name for each in PROVIDERS if each.context_options()))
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
        """The target as it loads this variant from a folder."""
        cache = target.cache_options if self.uses_cache else {}
        options = {key: text.format(folder=folder / CACHE_FOLDER) for key, text in cache.items()}
        return dataclasses.replace(
            target,
            options={**target.options, **options},
            session_options={**target.session_options, **self.session_options},
        )

    @property
    def is_own_route(self) -> bool:
        """The provider writes the context as it runs, by its own options."""
        return self.route not in (None, "compiler", "keys")


def check_route(route: str | None) -> None:
    if route is not None and route not in ROUTES:
        raise WorkbenchError(f"There is no route '{route}'.", choices(route, ROUTES))


def variants_for(target: Target, route: str | None) -> list[StartupVariant]:
    provider, variants = target.provider, []
    if not provider.builds_engine:  # A graph with compiled nodes cannot be saved.
        variants.append(
            StartupVariant("optimized", "model_optimized.onnx", session_options=_AS_IT_IS)
        )
        variants.append(StartupVariant("ort", "model.ort", session_options=_AS_IT_IS))
    if target.cache_options:
        variants.append(StartupVariant("provider-cache", None, uses_cache=True))
    if provider.writes_context:
        route = _route(target, route)
        variants.append(StartupVariant("embedded", CONTEXT_FILE, route, embeds=True))
        variants.append(StartupVariant("compiled", CONTEXT_FILE, route))
        if provider.caches_at_run_time:
            variants.append(StartupVariant("compiled+cache", CONTEXT_FILE, route, uses_cache=True))
    return variants


def _route(target: Target, asked: str | None) -> str:
    own = target.provider.name if target.provider.context_options() else None
    if asked not in (None, "compiler", "keys", own):
        cause = (
            f"The route '{asked}' works only with the provider of that name, not with "
            f"{target.label}."
        )
        raise WorkbenchError(cause, "Choose compiler or keys.")
    return asked or own or ("compiler" if target.session_plan({}).is_plugin else "keys")


def own_route_obstacle(target: Target, nodes: Mapping[str, int]) -> str | None:
    version = target.runtime.version
    if release(version) < (1, 17):
        return f"saving an EPContext model needs ONNX Runtime 1.17, and this is {version}"
    if others := [name for name in nodes if name != target.provider.name]:
        return (
            "it saves an EPContext model only if it runs every node, and the nodes are on "
            f"{' and '.join(others)}"
        )
    return None
