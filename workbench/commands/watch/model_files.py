"""The file of each recorded model: the program's own, or else the recorder's copy."""

import contextlib
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from workbench.commands.watch.journals import Note
from workbench.recorder.held_files import rename
from workbench.recorder.interception import content_digest
from workbench.recorder.journal import OVERRIDES


@dataclass(frozen=True)
class ModelFile:
    name: str
    path: str  # from the recording's folder, if it is kept there
    digest: str

    @property
    def identity(self) -> str:
        return self.digest or self.path or self.name


class RecordedModels:
    def __init__(self, raw: Path, draft: Path) -> None:
        self._raw, self._draft, self._found = raw, draft, dict[str, ModelFile]()

    def of(self, session: Note) -> ModelFile:
        model = session["model"]
        if (key := repr(model)) not in self._found:
            original = None if session["has_own_weights"] else self._original(model)
            path = model.get("path", "")
            gone = ModelFile(model.get("unsaved") or Path(path).name, path, "")
            self._found[key] = original or (self._kept(model) if "kept" in model else gone)
        return self._found[key]

    def _original(self, model: Note) -> ModelFile | None:
        with contextlib.suppress(OSError, KeyError):
            status = (path := Path(model["path"])).stat()
            if [status.st_size, status.st_mtime_ns] == model["stamp"]:
                return ModelFile(path.name, str(path), content_digest(path, path.parent))
        return None

    def _kept(self, model: Note) -> ModelFile:
        if (key := model["kept"]) not in self._found:
            folder = self._draft / "models" / key
            folder.parent.mkdir(exist_ok=True)
            shutil.move(self._raw / key, folder)
            with (folder / "model").open("rb") as file:
                ending = ".ort" if file.read(8)[4:] == b"ORTM" else ".onnx"
            name = Path(model["path"]).name if "path" in model else key[:14] + ending
            path = rename(folder / "model", folder / name)
            if (folder / OVERRIDES).exists():
                _put_weights_in(path, folder / OVERRIDES)
            relative = path.relative_to(self._draft).as_posix()
            self._found[key] = ModelFile(name, relative, content_digest(path, folder))
        return self._found[key]


def _put_weights_in(path: Path, overrides: Path) -> None:
    import onnx
    from google.protobuf.message import DecodeError

    with contextlib.suppress(DecodeError, ValueError), np.load(overrides) as arrays:
        model = onnx.load(path, "protobuf", load_external_data=False)
        places = {name: f"arr_{place}" for place, name in enumerate(arrays["names"].tolist())}
        for tensor in (each for each in model.graph.initializer if each.name in places):
            tensor.CopyFrom(onnx.numpy_helper.from_array(arrays[places[tensor.name]], tensor.name))
        onnx.save(model, path, "protobuf")
    overrides.unlink()


def folder_name(name: str) -> str:
    """Safe on any system, and in a link."""
    return (
        re.sub(r"[^A-Za-z0-9_-]+", "-", re.sub(r"\.(onnx|ort)\b", "", name)).strip("-")[:60]
        or "model"
    )
