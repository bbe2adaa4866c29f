"""The cache of compiled models: keyed by content, and checked whenever it is read."""

import contextlib
import hashlib
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from workbench.files import cache_folder, cache_root, digest
from workbench.results.records import Record

MANIFEST = "workbench-manifest.json"
SWEEP_FILES = "sweep-files"  # what a cluster's worker was sent, by digest
_REMADE = ("__pycache__/", "compiled-")  # by a recipe, as it is used
_SECONDS_IN_A_DAY = 86_400


class Manifest(Record, frozen=True):
    """What an entry holds, and the key under which it was compiled."""

    model: str  # its name, which is no part of the key
    key: dict[str, Any]
    files: dict[str, str]  # path in the entry -> SHA-256
    compile_ms: float
    ep_context_nodes: int


def digests(folder: Path) -> dict[str, str]:
    """Return the digest of each file that an entry's manifest covers, by its path in the folder."""
    by_name = {}
    for file in folder.rglob("*"):
        name = file.relative_to(folder).as_posix()
        if file.is_file() and file.name != MANIFEST and not name.startswith(_REMADE):
            by_name[name] = digest(file)
    return by_name


def seal(
    folder: Path, model: str, key: Mapping[str, Any], compile_ms: float, nodes: int
) -> Manifest:
    """Write the manifest of a finished entry, and return it."""
    manifest = Manifest(
        model=model,
        key=dict(key),
        files=digests(folder),
        compile_ms=compile_ms,
        ep_context_nodes=nodes,
    )
    (folder / MANIFEST).write_bytes(msgspec.json.encode(manifest))
    return manifest


@dataclass(frozen=True)
class Entry:
    """The place of one artifact. The folder exists only once that has been verified."""

    folder: Path

    @classmethod
    def for_key(cls, key: Mapping[str, Any]) -> "Entry":
        """Return the place in the cache for this key, whether or not it exists yet."""
        name = hashlib.sha256(msgspec.json.encode(key, order="sorted")).hexdigest()[:24]
        return cls(cache_folder("compiled") / name)

    @property
    def record(self) -> Path:
        """The file that holds its manifest."""
        return self.folder / MANIFEST

    @property
    def manifest(self) -> Manifest | None:
        """Its manifest, or None if that is missing or damaged."""
        try:
            return msgspec.json.decode(self.record.read_bytes(), type=Manifest)
        except (OSError, msgspec.DecodeError, UnicodeError):
            return None

    def look_up(self, model: str, key: Mapping[str, Any]) -> tuple[Manifest | None, str]:
        """Return the manifest if the entry is intact, and why it is a hit or a miss."""
        if not self.folder.is_dir():
            return None, _why_absent(model, key)
        with contextlib.suppress(OSError):
            manifest = self.manifest
            if manifest and manifest.files == digests(self.folder):
                self.record.touch()  # Pruning goes by the last use.
                return manifest, "model, provider, options, shapes and versions are unchanged"
        return None, "the cached files were damaged"


def entries() -> Iterator[Entry]:
    """Yield every entry of the cache."""
    for folder in sorted((cache_root() / "compiled").glob("[!.]*")):
        if folder.is_dir():
            yield Entry(folder)


def prune_sweep_files(unused_days: float) -> None:
    """Remove the files that sweeps sent to this machine, if unused for that many days."""
    for file in (cache_root() / SWEEP_FILES).glob("*"):
        with contextlib.suppress(FileNotFoundError):  # Workers may share the cache.
            if file.stat().st_mtime <= time.time() - unused_days * _SECONDS_IN_A_DAY:
                file.unlink()


def _why_absent(model: str, key: Mapping[str, Any]) -> str:
    wanted = msgspec.json.decode(msgspec.json.encode(key))  # as a manifest holds it
    near_misses = []
    for entry in entries():
        manifest = entry.manifest
        if manifest is None:
            continue
        differing = [part for part in wanted if manifest.key.get(part) != wanted[part]]
        if not differing or "provider" in differing or "variant" in differing:
            continue
        if manifest.model == model or "graph" not in differing:
            near_misses.append(differing)
    if not near_misses:
        return "nothing is cached for this model on this provider"
    nearest = min(near_misses, key=len)
    return f"the most similar cached model differs in its {' and '.join(nearest)}"
