"""What a session is, beyond its arguments: its model, its nodes, and the line that made it."""

from __future__ import annotations

import hashlib
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

from .held_files import rename
from .interception import (
    WEIGHTS_FOLDER,
    OptionCall,
    config_entries,
    content_digest,
    data_files,
    tolerating,
)
from .journal import OVERRIDES, PRIVATE_FOLDER, Journal

_OURS = (str(Path(__file__).parent), os.environ.get("WORKBENCH_TUNED") or __file__)


def plugins(ort: Any, built_in: list[str]) -> list[str]:
    return [each for each in ort.get_available_providers() if each not in built_in]


def nodes_by_provider(session: Any) -> dict[str, int] | None:
    counts: dict[str, int] = {}
    with tolerating(Exception):  # An older ONNX Runtime does not say.
        for part in session.get_provider_graph_assignment_info():
            counts[part.ep_name] = counts.get(part.ep_name, 0) + len(part.get_nodes())
    return counts or None


def call_sites(ort: Any) -> list[str]:
    """The line that makes the session and, if that is a library's, the program's own above it."""
    skipped = (str(Path(ort.__file__).parent) + os.sep, *_OURS, "<frozen")
    frame: Any = sys._getframe()
    lines = []
    while frame:
        file, frame, line = frame.f_code.co_filename, frame.f_back, frame.f_lineno
        if not file.startswith(skipped) and Path(file).name not in ("tuned.py", "contextlib.py"):
            lines.append(f"{file}:{line}")
    standard = str(Path(os.__file__).parent)
    own = (each for each in lines if "-packages" not in each and not each.startswith(standard))
    return list(dict.fromkeys([*lines[:1], *[*own][:1]]))


class ModelFiles:
    """A model from bytes, or from a file that the program wrote and may delete, is the program's
    data. It is copied only if `may_copy`."""

    def __init__(self, journal: Journal, began_ns: int, may_copy: bool) -> None:
        self._journal = journal
        self._began_ns = began_ns
        self._may_copy = may_copy
        self._kept: dict[Any, str] = {}

    def describe(self, session: Any, calls: list[OptionCall]) -> dict[str, Any]:
        weights = [(name, given) for name, given in calls if "initializer" in name]
        if not (session._model_path or session._model_bytes):
            # ONNX Runtime does not say which file of a model package it chose.
            return {"unsaved": f"package-{session.get_modelmeta().graph_name}"}
        if not session._model_path:
            folder = Path(config_entries(calls).get(WEIGHTS_FOLDER, ""))
            if not self._may_copy:
                return {"unsaved": f"model-{content_digest(session._model_bytes, folder)[:8]}"}
            return {"kept": self._keep(session._model_bytes, folder, weights)}
        path = Path(session._model_path).absolute()
        try:
            status = path.stat()
        except OSError:  # It was deleted after the session was made.
            return {"unsaved": path.name}
        found: dict[str, Any] = {"path": str(path), "stamp": [status.st_size, status.st_mtime_ns]}
        is_new = max(status.st_mtime_ns, status.st_ctime_ns) > self._began_ns
        if self._may_copy and (weights or is_new):
            key = (path, *found["stamp"])
            if weights or key not in self._kept:
                self._kept[key] = self._keep(path, path.parent, weights)
            found["kept"] = self._kept[key]
        return found

    def _keep(self, model: Path | bytes, folder: Path, weights: list[OptionCall]) -> str:
        files, arrays = _given_in_memory(weights)
        digest = hashlib.sha256(content_digest(model, folder).encode())
        for content in (*files.values(), *(each.tobytes() for each in arrays.values())):
            digest.update(content)
        place = self._journal.folder.parent / f"model-{digest.hexdigest()[:16]}"
        if not place.exists():
            parts: dict[str, Any] = {name: folder / name for name in data_files(model)}
            parts = {name: files.get(name, part) for name, part in parts.items()}
            draft = self._journal.folder / place.name
            for name, part in {**parts, "model": model}.items():
                self._write(draft / name, part)
            if arrays:
                np.savez(draft / OVERRIDES, *arrays.values(), names=np.array([*arrays]))
            with tolerating(OSError):  # Another process came first.
                rename(draft, place)
        return place.name

    def _write(self, target: Path, part: Path | bytes) -> None:
        for folder in reversed([each for each in target.parents if not each.exists()]):
            folder.mkdir(PRIVATE_FOLDER)
        if isinstance(part, bytes):
            self._journal.check_room(len(part))
            target.write_bytes(part)
        elif part.is_file():
            self._journal.check_room(part.stat().st_size)
            shutil.copyfile(part, target)


def _given_in_memory(weights: list[OptionCall]) -> tuple[dict[str, bytes], dict[str, Any]]:
    files, arrays = {}, {}
    for name, given in weights:
        if name.endswith("files_in_memory"):
            files.update(
                {file: bytes(memoryview(part).cast("B")[:n]) for file, part, n in zip(*given)}
            )
        else:
            pairs = [given] if name == "add_initializer" else zip(*given)
            arrays.update({key: value.numpy() for key, value in pairs})
    return files, arrays
