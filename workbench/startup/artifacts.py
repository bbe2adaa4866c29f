"""The cache of compiled models: keyed by content, and checked whenever it is read."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from workbench.files import cache_folder
from workbench.results.records import Record

MODEL_FILE = "model_ctx.onnx"
_MANIFEST = "manifest.json"


class Manifest(Record, frozen=True):
    key: dict[str, Any]
    files: dict[str, str]  # path in the entry -> SHA-256
    compile_ms: float
    ep_context_nodes: int


def digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def _digests(folder: Path) -> dict[str, str]:
    files = (file for file in folder.rglob("*") if file.is_file() and file.name != _MANIFEST)
    return {file.relative_to(folder).as_posix(): digest(file) for file in files}


def seal(folder: Path, key: Mapping[str, Any], compile_ms: float, nodes: int) -> Manifest:
    manifest = Manifest(dict(key), _digests(folder), compile_ms, nodes)
    (folder / _MANIFEST).write_bytes(msgspec.json.encode(manifest))
    return manifest


@dataclass(frozen=True)
class Entry:
    """The place of one compiled model. The folder exists only once it has been verified."""

    folder: Path

    @classmethod
    def for_key(cls, key: Mapping[str, Any]) -> "Entry":
        name = hashlib.sha256(msgspec.json.encode(key, order="sorted")).hexdigest()[:24]
        return cls(cache_folder("compiled") / name)

    @property
    def model(self) -> Path:
        return self.folder / MODEL_FILE

    def look_up(self) -> tuple[Manifest | None, str]:
        """The manifest of an intact entry, and why it is a hit or a miss."""
        if not self.folder.is_dir():
            return None, "nothing is cached for this model, provider, options, sizes and versions"
        try:
            manifest = msgspec.json.decode((self.folder / _MANIFEST).read_bytes(), type=Manifest)
            if manifest.files == _digests(self.folder):
                return manifest, "model, provider, options, sizes and versions are unchanged"
        except (OSError, msgspec.DecodeError):
            pass
        return None, "the cached files were damaged"
