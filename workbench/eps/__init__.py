"""One module for each execution provider. Any module here that defines `PROVIDER` is found."""

import importlib
import pkgutil
from collections.abc import Iterable

from workbench.eps.provider import Provider as Provider
from workbench.errors import WorkbenchError, choices


def _discover() -> list[Provider]:
    providers = []
    for entry in pkgutil.iter_modules(__path__):
        module = importlib.import_module(f"{__name__}.{entry.name}")
        if hasattr(module, "PROVIDER"):
            providers.append(module.PROVIDER)
    return sorted(providers, key=lambda provider: provider.rank)


def _stem(name: str) -> str:
    return name.strip().lower().removesuffix("executionprovider")


def _by_spelling(providers: list[Provider]) -> dict[str, Provider]:
    table = {}
    for provider in providers:
        for spelling in (provider.name, provider.ort_name, *provider.aliases):
            table[_stem(spelling)] = provider
    return table


def _names_by_recorder(providers: list[Provider]) -> dict[str, str]:
    table = {}
    for provider in providers:
        for source in provider.recorded_by:
            table[source] = provider.name
    return table


PROVIDERS = _discover()
CPU = PROVIDERS[0]
RECORDED_BY = _names_by_recorder(PROVIDERS)
_BY_SPELLING = _by_spelling(PROVIDERS)


def describe_provider(ort_name: str) -> Provider:
    """Return the provider that ORT named. Such names are an open set, so this never fails."""
    stem = _stem(ort_name)
    if stem in _BY_SPELLING:
        return _BY_SPELLING[stem]
    return Provider(name=stem, ort_name=ort_name, title=ort_name[: len(stem)])


def find_provider(name: str, listed: Iterable[str] = ()) -> Provider:
    """Return the provider that the user named. `listed` is what their ORT build lists."""
    known = {_stem(ort_name): describe_provider(ort_name) for ort_name in listed}
    known.update(_BY_SPELLING)
    if _stem(name) not in known:
        names = [provider.name for provider in known.values() if not provider.skip]
        raise WorkbenchError(f"There is no provider '{name}'.", choices(_stem(name), names))
    return known[_stem(name)]


def runs_on(type_name: str) -> str | None:
    """List the providers that take weights of that type. Only `select` proves it for a model."""
    entries = {}
    for provider in PROVIDERS:
        for prefix, note in provider.weight_types.items():
            if type_name.removeprefix("u").startswith(prefix):
                entries[provider.name] = f"{provider.name} ({note})" if note else provider.name
    listed = ", ".join(entries.values())
    if type_name == "float32":
        return f"all; {listed}"
    return listed or None
