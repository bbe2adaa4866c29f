"""List and prune the cache of compiled models."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from workbench.arguments import as_amount, is_unset
from workbench.errors import WorkbenchError, choices
from workbench.files import cache_root, discard, folder_bytes, locked
from workbench.results.artifacts import MANIFEST, Entry, entries
from workbench.results.base import Result, current_environment
from workbench.results.records import Record
from workbench.results.text import Row, counted, size

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_DAY = 86_400


class Cached(Record, frozen=True, kw_only=True):
    path: str
    model: str | None  # None: its manifest is unreadable
    provider: str | None
    variant: str | None
    file_bytes: int
    unused_days: float


class CacheListing(Result, frozen=True, kw_only=True, tag="cache"):
    folder: str
    entries: tuple[Cached, ...]
    removed: tuple[Cached, ...] = ()

    @property
    def headline(self) -> str:
        def amount(each: tuple[Cached, ...]) -> str:
            return f"{counted(len(each), 'artifact')}, {size(sum(e.file_bytes for e in each))}"

        removed = f"Removed {amount(self.removed)}. " * bool(self.removed)
        return f"{removed}The cache holds {amount(self.entries)}."

    @property
    def context(self) -> str:
        return self.folder

    def rows(self) -> list[Row]:
        return [
            {
                "entry": each.path[-24:],
                "model": each.model,
                "provider": each.provider,
                "variant": each.variant,
                "bytes": each.file_bytes,
                "days unused": each.unused_days,
            }
            for each in self.entries
        ]

    def _drawings(self) -> dict[str, Callable[[Any], "Figure"]]:
        from workbench.results.theme import table_figure

        return {"table": lambda result: table_figure(result.headline, result.rows())}


def cache(action: str | None = None, *, older_than: float | str | None = None) -> CacheListing:
    """List the compiled artifacts. `cache("prune")` removes all, or those unused for some days."""
    if action not in (None, "prune"):
        raise WorkbenchError(f"There is no action '{action}'.", choices(action or "", ["prune"]))
    days = 0 if is_unset(older_than) else as_amount(older_than, "--older-than", zero_allowed=True)
    root, kept, removed = cache_root() / "compiled", [], []
    try:
        for entry in entries():
            cached = _describe(entry)
            if action and (cached.unused_days >= days or cached.model is None):
                with locked(entry.folder):
                    discard(entry.folder)
                removed.append(cached)
            else:
                kept.append(cached)
        for abandoned in root.glob(".*.part") if action else ():
            with locked(root / abandoned.name.split(".")[1]):  # Taking the lock clears them.
                pass
    except OSError as error:
        remedy = "Close the programs that use it, then try again."
        raise WorkbenchError(f"Cannot read or change {root}: {error.strerror}.", remedy) from None
    return CacheListing(
        environment=current_environment(),
        folder=str(root),
        entries=tuple(kept),
        removed=tuple(removed),
    )


def _describe(entry: Entry) -> Cached:
    manifest = entry.manifest
    used = (entry.folder / MANIFEST if manifest else entry.folder).stat().st_mtime
    return Cached(
        path=str(entry.folder),
        model=manifest.model if manifest else None,
        provider=manifest.key.get("provider") if manifest else None,
        variant=manifest.key.get("variant") if manifest else None,
        file_bytes=folder_bytes(entry.folder),
        unused_days=round(max(time.time() - used, 0) / _DAY, 2),
    )
