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

_GENERAL_ROUTES = ("compiler", "keys")  # ONNX Runtime's own: its ModelCompiler, or session options
ROUTES = (
    *_GENERAL_ROUTES,
    *(provider.name for provider in PROVIDERS if provider.context_options()),
)
CONTEXT_FILE = "model_ctx.onnx"
CACHE_FOLDER = "provider-cache"
_AS_IT_IS = {"graph_optimization_level": "ORT_DISABLE_ALL"}  # for a graph that is optimized


@dataclass(frozen=True)
class StartupVariant:
    """One kind of saved model or cache: how it is made, and how it is loaded."""

    name: str
    file: str | None  # the model to load; None is the source model
    route: str | None = None  # for an EPContext model: how it is made
    embeds: bool = False  # whether the compiled binary is inside the model
    uses_cache: bool = False  # the provider's own, which it may write to at any start
    session_options: Mapping[str, Any] = field(default_factory=dict)  # for loading

    def model(self, folder: Path, source: Path) -> Path:
        """Return the model to load, if this variant's files are in that folder."""
        if self.file:
            return folder / self.file
        return source

    def loader(self, target: Target, folder: Path) -> Target:
        """Return the target with the options that load this variant from a folder."""
        options = dict(target.options)
        if self.uses_cache:
            for key, template in target.cache_options.items():
                options[key] = template.format(folder=folder / CACHE_FOLDER)
        session_options = {**target.session_options, **self.session_options}
        return dataclasses.replace(target, options=options, session_options=session_options)

    @property
    def is_own_route(self) -> bool:
        """Whether the provider writes the context as it runs, by its own options."""
        return self.route not in (None, *_GENERAL_ROUTES)


def check_route(route: str | None) -> None:
    """Refuse a route that no provider has."""
    if route is not None and route not in ROUTES:
        raise WorkbenchError(f"There is no route '{route}'.", choices(route, ROUTES))


def variants_for(target: Target, route: str | None) -> list[StartupVariant]:
    """Return the variants that this target can have, other than the source model."""
    provider = target.provider
    variants = []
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
    """The route that was asked for, or else the one that suits the provider."""
    own_route = target.provider.name if target.provider.context_options() else None
    if asked not in (None, *_GENERAL_ROUTES, own_route):
        cause = (
            f"The route '{asked}' works only with the provider of that name, not with "
            f"{target.label}."
        )
        raise WorkbenchError(cause, "Choose compiler or keys.")
    if asked:
        return asked
    if own_route:
        return own_route
    return "compiler" if target.session_plan({}).is_plugin else "keys"


def own_route_obstacle(target: Target, nodes: Mapping[str, int]) -> str | None:
    """Return why a provider cannot write its own EPContext model, or None if it can."""
    version = target.runtime.version
    if release(version) < (1, 17):
        return f"saving an EPContext model needs ONNX Runtime 1.17, and this is {version}"
    others = [name for name in nodes if name != target.provider.name]
    if others:
        return (
            "it saves an EPContext model only if it runs every node, and the nodes are on "
            f"{' and '.join(others)}"
        )
    return None
