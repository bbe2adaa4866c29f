"""One module for each execution provider. Any module here that defines `PROVIDER` is found."""

import importlib
import pkgutil
from collections.abc import Iterable

from workbench.eps.provider import Provider as Provider
from workbench.errors import WorkbenchError, choices

_modules = [importlib.import_module(f"{__name__}.{m.name}") for m in pkgutil.iter_modules(__path__)]
PROVIDERS: list[Provider] = [each.PROVIDER for each in _modules if hasattr(each, "PROVIDER")]
PROVIDERS.sort(key=lambda provider: provider.rank)
CPU = PROVIDERS[0]
RECORDED_BY = {source: each.name for each in PROVIDERS for source in each.recorded_by}


def _stem(name: str) -> str:
    return name.strip().lower().removesuffix("executionprovider")


_BY_SPELLING = {
    _stem(spelling): provider
    for provider in PROVIDERS
    for spelling in (provider.name, provider.ort_name, *provider.aliases)
}


def describe_provider(ort_name: str) -> Provider:
    """The entry for a name that ORT gave. Such names are an open set, so this never fails."""
    stem = _stem(ort_name)
    return _BY_SPELLING.get(stem) or Provider(stem, ort_name, ort_name[: len(stem)])


def find_provider(name: str, listed: Iterable[str] = ()) -> Provider:
    """The entry for a name that the user gave; `listed` is what their ORT build lists."""
    known = {**{_stem(each): describe_provider(each) for each in listed}, **_BY_SPELLING}
    if _stem(name) not in known:
        names = [provider.name for provider in known.values() if not provider.skip]
        raise WorkbenchError(f"There is no provider '{name}'.", choices(_stem(name), names))
    return known[_stem(name)]


def runs_on(type_name: str) -> str | None:
    """The providers that take weights of that type. Only `select` proves it for a model."""
    notes = {
        provider.name: f" ({note})" if note else ""
        for provider in PROVIDERS
        for prefix, note in provider.weight_types.items()
        if type_name.removeprefix("u").startswith(prefix)
    }
    listed = ", ".join(name + note for name, note in notes.items())
    return f"all; {listed}" if type_name == "float32" else listed or None
