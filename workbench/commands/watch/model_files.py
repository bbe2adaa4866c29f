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

_DIGEST_IN_NAME = 8  # characters, as in the recorder's name for a model that it did not save
_LONGEST_FOLDER_NAME = 60  # Windows limits the length of a whole path.


@dataclass(frozen=True)
class ModelFile:
    """Where a recorded model can be read."""

    name: str
    path: str  # from the recording's folder, if it is kept there
    digest: str  # empty if the file is gone or has changed

    @property
    def identity(self) -> str:
        """The best that there is to tell this model from others."""
        return self.digest or self.path or self.name


class RecordedModels:
    """Finds the file of each session's model, and moves the recorder's copies into `draft`."""

    def __init__(self, raw: Path, draft: Path) -> None:
        self._raw = raw
        self._draft = draft
        self._files: dict[str, ModelFile] = {}  # by what the recorder noted of the model
        self._copies: dict[str, ModelFile] = {}  # by the name of the recorder's folder

    def file_of(self, session: Note) -> ModelFile:
        """Return the file of the model in a session's note."""
        key = repr(session["model"])
        if key not in self._files:
            self._files[key] = self._find(session)
        return self._files[key]

    def _find(self, session: Note) -> ModelFile:
        model = session["model"]
        if not session["has_own_weights"]:
            original = _unchanged_original(model)
            if original is not None:
                return original
        if "kept" in model:
            if model["kept"] not in self._copies:
                self._copies[model["kept"]] = self._move_copy(model)
            return self._copies[model["kept"]]
        path = model.get("path", "")
        return ModelFile(model.get("unsaved") or Path(path).name, path, digest="")

    def _move_copy(self, model: Note) -> ModelFile:
        folder = self._draft / "models" / model["kept"]
        folder.parent.mkdir(exist_ok=True)
        shutil.move(self._raw / model["kept"], folder)
        if "path" in model:
            name = Path(model["path"]).name
        else:
            name = folder.name[: len("model-") + _DIGEST_IN_NAME] + _ending_for(folder / "model")
        path = rename(folder / "model", folder / name)
        if (folder / OVERRIDES).exists():
            _put_weights_in(path, folder / OVERRIDES)
        relative = path.relative_to(self._draft).as_posix()
        return ModelFile(name, relative, content_digest(path, folder))


def _unchanged_original(model: Note) -> ModelFile | None:
    """Return the program's own file, if it is still as it was when the session was made."""
    if "path" not in model:
        return None
    path = Path(model["path"])
    with contextlib.suppress(OSError):
        status = path.stat()
        if [status.st_size, status.st_mtime_ns] == model["stamp"]:
            return ModelFile(path.name, str(path), content_digest(path, path.parent))
    return None


def _ending_for(model: Path) -> str:
    with model.open("rb") as file:
        is_ort_format = file.read(8)[4:] == b"ORTM"
    return ".ort" if is_ort_format else ".onnx"


def _put_weights_in(path: Path, overrides: Path) -> None:
    """Replace a copied model's weights with those that the program gave in memory."""
    import onnx
    from google.protobuf.message import DecodeError

    with contextlib.suppress(DecodeError, ValueError), np.load(overrides) as arrays:
        model = onnx.load(path, "protobuf", load_external_data=False)
        places = {name: f"arr_{place}" for place, name in enumerate(arrays["names"].tolist())}
        for tensor in model.graph.initializer:
            if tensor.name in places:
                array = arrays[places[tensor.name]]
                tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
        onnx.save(model, path, "protobuf")
    overrides.unlink()


def folder_name(name: str) -> str:
    """Return a form of a model's name that is safe on any system, and in a link."""
    stem = re.sub(r"\.(onnx|ort)\b", "", name)
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", stem).strip("-")
    return safe[:_LONGEST_FOLDER_NAME] or "model"
