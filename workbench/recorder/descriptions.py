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

# The recorder's folder, and the tuned.py of `workbench run`.
_OURS = (str(Path(__file__).parent), os.environ.get("WORKBENCH_TUNED") or __file__)


def plugins(ort: Any, built_in: list[str]) -> list[str]:
    """Return the providers that the program has registered as plugins."""
    return [name for name in ort.get_available_providers() if name not in built_in]


def nodes_by_provider(session: Any) -> dict[str, int] | None:
    """Return how many nodes each provider runs, or None if ONNX Runtime does not say."""
    counts: dict[str, int] = {}
    with tolerating(Exception):  # An older ONNX Runtime does not say.
        for part in session.get_provider_graph_assignment_info():
            counts[part.ep_name] = counts.get(part.ep_name, 0) + len(part.get_nodes())
    return counts or None


def call_sites(ort: Any) -> list[str]:
    """Return the line that makes the session and, if that is a library's, the program's line."""
    lines = _calling_lines(ort)
    standard_library = str(Path(os.__file__).parent)
    sites = lines[:1]
    for line in lines:
        is_in_library = "-packages" in line or line.startswith(standard_library)
        if not is_in_library:
            if line not in sites:
                sites.append(line)
            break
    return sites


def _calling_lines(ort: Any) -> list[str]:
    """Return FILE:LINE for the stack from the innermost, without ONNX Runtime's frames or ours."""
    skipped = (str(Path(ort.__file__).parent) + os.sep, *_OURS, "<frozen")
    lines = []
    frame: Any = sys._getframe()
    while frame:
        file = frame.f_code.co_filename
        if not file.startswith(skipped) and Path(file).name not in ("tuned.py", "contextlib.py"):
            lines.append(f"{file}:{frame.f_lineno}")
        frame = frame.f_back
    return lines


class ModelFiles:
    """Says where each session's model is, and keeps a copy of one that may not last.

    A model from bytes, or from a file that the program wrote and may delete, is the program's
    data. It is copied only if `may_copy`.
    """

    def __init__(self, journal: Journal, began_ns: int, may_copy: bool) -> None:
        self._journal = journal
        self._began_ns = began_ns
        self._may_copy = may_copy
        self._kept: dict[Any, str] = {}  # the folder of each copy, by the file's path and stamp

    def describe(self, session: Any, calls: list[OptionCall]) -> dict[str, Any]:
        """Return where a session's model can be found.

        That is its `path` and `stamp`, the folder in which a copy is `kept`, or both. A model with
        neither has only a name, under `unsaved`.
        """
        weight_calls = [(name, arguments) for name, arguments in calls if "initializer" in name]
        if session._model_path:
            return self._describe_file(Path(session._model_path).absolute(), weight_calls)
        if not session._model_bytes:
            # ONNX Runtime does not say which file of a model package it chose.
            return {"unsaved": f"package-{session.get_modelmeta().graph_name}"}
        folder = Path(config_entries(calls).get(WEIGHTS_FOLDER, ""))
        if not self._may_copy:
            return {"unsaved": f"model-{content_digest(session._model_bytes, folder)[:8]}"}
        return {"kept": self._keep(session._model_bytes, folder, weight_calls)}

    def _describe_file(self, path: Path, weight_calls: list[OptionCall]) -> dict[str, Any]:
        try:
            status = path.stat()
        except OSError:  # It was deleted after the session was made.
            return {"unsaved": path.name}
        stamp = [status.st_size, status.st_mtime_ns]
        description: dict[str, Any] = {"path": str(path), "stamp": stamp}
        is_new = max(status.st_mtime_ns, status.st_ctime_ns) > self._began_ns
        if self._may_copy and (weight_calls or is_new):
            key = (path, *stamp)
            if weight_calls or key not in self._kept:
                self._kept[key] = self._keep(path, path.parent, weight_calls)
            description["kept"] = self._kept[key]
        return description

    def _keep(self, model: Path | bytes, folder: Path, weight_calls: list[OptionCall]) -> str:
        """Copy a model with its weights, unless that is done, and return the name of its folder."""
        files, arrays = _given_in_memory(weight_calls)
        digest = hashlib.sha256(content_digest(model, folder).encode())
        for content in files.values():
            digest.update(content)
        for array in arrays.values():
            digest.update(array.tobytes())
        destination = self._journal.folder.parent / f"model-{digest.hexdigest()[:16]}"
        if destination.exists():
            return destination.name

        parts: dict[str, Path | bytes] = {}
        for name in data_files(model):
            parts[name] = files.get(name, folder / name)
        parts["model"] = model
        draft = self._journal.folder / destination.name
        for name, part in parts.items():
            self._write(draft / name, part)
        if arrays:
            np.savez(draft / OVERRIDES, *arrays.values(), names=np.array(list(arrays)))
        with tolerating(OSError):  # Another process came first.
            rename(draft, destination)
        return destination.name

    def _write(self, target: Path, part: Path | bytes) -> None:
        # One by one, since `mkdir(parents=True)` would make only the last of them private.
        missing_folders = [folder for folder in target.parents if not folder.exists()]
        for folder in reversed(missing_folders):
            folder.mkdir(PRIVATE_FOLDER)
        if isinstance(part, bytes):
            self._journal.check_room(len(part))
            target.write_bytes(part)
        elif part.is_file():
            self._journal.check_room(part.stat().st_size)
            shutil.copyfile(part, target)


def _given_in_memory(weight_calls: list[OptionCall]) -> tuple[dict[str, bytes], dict[str, Any]]:
    """Return the files of weights, and the single weights, that these calls gave by name."""
    files = {}
    arrays = {}
    for method, arguments in weight_calls:
        if method.endswith("files_in_memory"):
            for name, buffer, length in zip(*arguments):
                files[name] = bytes(memoryview(buffer).cast("B")[:length])
        elif method == "add_initializer":
            name, value = arguments
            arrays[name] = value.numpy()
        else:
            for name, value in zip(*arguments):
                arrays[name] = value.numpy()
    return files, arrays
