"""The catalog of Windows ML, which finds and downloads providers for this machine's hardware."""

from __future__ import annotations

import importlib

from .protocol import UnavailableError


def provider_states() -> dict[str, str]:
    """Return each provider's state: Ready, NotReady (installed) or NotPresent (to download)."""
    with importlib.import_module("windowsml").EpCatalog() as catalog:
        return {entry.name: entry.ready_state.name for entry in catalog.find_all_providers()}


def ready_library(name: str) -> str:
    """Make the provider ready and return its library. Every process that loads it must do so."""
    with importlib.import_module("windowsml").EpCatalog() as catalog:
        for entry in catalog.find_all_providers():
            if entry.name != name:
                continue
            try:
                entry.ensure_ready()
            except OSError as error:
                raise UnavailableError(f"Windows ML cannot make it ready: {error}") from error
            if entry.library_path:
                return str(entry.library_path)
    raise UnavailableError("Windows ML has no library for it on this machine")
