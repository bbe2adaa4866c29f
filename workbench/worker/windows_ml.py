"""The catalog of Windows ML, which finds and downloads providers for this machine's hardware."""

from __future__ import annotations

import importlib

from .protocol import UnavailableError


def provider_states() -> dict[str, str]:
    """Name -> Ready, NotReady (installed) or NotPresent (would be downloaded)."""
    with importlib.import_module("windowsml").EpCatalog() as catalog:
        return {each.name: each.ready_state.name for each in catalog.find_all_providers()}


def ready_library(name: str) -> str:
    """The provider's library. Every process that loads it must first make it ready itself."""
    with importlib.import_module("windowsml").EpCatalog() as catalog:
        for each in catalog.find_all_providers():
            if each.name == name:
                try:
                    each.ensure_ready()
                except OSError as error:
                    raise UnavailableError(f"Windows ML cannot make it ready: {error}") from error
                if each.library_path:
                    return str(each.library_path)
    raise UnavailableError("Windows ML has no library for it on this machine")
