"""List and prune the cache of compiled models."""

import time
from typing import Annotated

from workbench.arguments import as_amount, is_unset
from workbench.commands.cache.result import Cached, CacheListing
from workbench.errors import WorkbenchError, choices
from workbench.files import cache_root, discard, folder_bytes, locked
from workbench.models.gathering import prune_hub_models
from workbench.options import Flag, Positional
from workbench.results.artifacts import MANIFEST, Entry, entries, prune_sweep_files
from workbench.results.base import current_environment
from workbench.results.output import prune_records

_DAY = 86_400


def cache(
    action: Annotated[str | None, Positional("[prune]")] = None,
    *,
    older_than: Annotated[float | str | None, Flag("DAYS")] = None,
) -> CacheListing:
    """List the compiled models in the cache, or remove them.

    Args:
        action: Remove entries. By default, they are only listed. In Python: `"prune"`.
        older_than: Remove only the entries that were not used for this many days.

    Returns:
        The entries that the cache holds, and those that were removed.
    """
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
        if action:
            prune_sweep_files(days)
            prune_hub_models(days)
            prune_records()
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
