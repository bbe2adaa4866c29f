"""List and prune the cache of compiled models."""

import time
from pathlib import Path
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

_SECONDS_A_DAY = 86_400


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
    days = 0.0
    if not is_unset(older_than):
        days = as_amount(older_than, "--older-than", zero_allowed=True)

    root = cache_root() / "compiled"
    kept = []
    removed = []
    try:
        for entry in entries():
            cached = _describe(entry)
            if action == "prune" and (cached.unused_days >= days or cached.model is None):
                with locked(entry.folder):
                    discard(entry.folder)
                removed.append(cached)
            else:
                kept.append(cached)
        if action == "prune":
            _prune_unlisted(root, days)
    except OSError as error:
        remedy = "Close the programs that use it, then try again."
        raise WorkbenchError(f"Cannot read or change {root}: {error.strerror}.", remedy) from None
    return CacheListing(
        environment=current_environment(),
        folder=str(root),
        entries=tuple(kept),
        removed=tuple(removed),
    )


def _prune_unlisted(root: Path, days: float) -> None:
    """Remove what the cache holds besides its compiled models."""
    for abandoned in root.glob(".*.part"):
        with locked(root / abandoned.name.split(".")[1]):  # Taking the lock clears them.
            pass
    prune_sweep_files(days)
    prune_hub_models(days)
    prune_records()


def _describe(entry: Entry) -> Cached:
    model = provider = variant = None
    touched_on_use = entry.folder
    if manifest := entry.manifest:
        model = manifest.model
        provider = manifest.key.get("provider")
        variant = manifest.key.get("variant")
        touched_on_use = entry.folder / MANIFEST
    unused_seconds = max(time.time() - touched_on_use.stat().st_mtime, 0)
    return Cached(
        path=str(entry.folder),
        model=model,
        provider=provider,
        variant=variant,
        file_bytes=folder_bytes(entry.folder),
        unused_days=round(unused_seconds / _SECONDS_A_DAY, 2),
    )
