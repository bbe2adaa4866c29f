"""The files that a model names. Its author chose those names, so none may leave its folder."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import onnx

from workbench.errors import WorkbenchError
from workbench.models.uses import all_bodies, tensors


class DataRange(NamedTuple):
    """Where a tensor's bytes lie. A length of None means up to the end of the file."""

    location: str
    offset: int
    length: int | None


def external_tensors(model: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, DataRange]]:
    """Yield each tensor whose values are in another file, and their place there."""
    for tensor in tensors(all_bodies(model)):
        if tensor.data_location != tensor.EXTERNAL:
            continue
        entries = {entry.key: entry.value for entry in tensor.external_data}
        numbers = {key: int(text) for key, text in entries.items() if text.isdecimal()}
        location = entries.get("location", "")
        yield tensor, DataRange(location, numbers.get("offset", 0), numbers.get("length"))


def leaves_folder(location: str) -> bool:
    """Say whether a path is absolute or goes up, on any operating system."""
    path = PureWindowsPath(location)  # It splits at either kind of slash.
    return bool(path.anchor) or location.startswith("/") or ".." in path.parts


def checked_location(model: Path, location: str) -> str:
    """Return the location, or raise if it is no name within the model's folder."""
    if leaves_folder(location) or not PureWindowsPath(location).parts or "\0" in location:
        raise WorkbenchError(
            f"{model} points outside its folder for weights: '{location}'.",
            "Save the model again with its external data beside it.",
        )
    return location


def data_file(model: Path, location: str) -> Path:
    """Return the path of an external data file.

    Always go through this function: it refuses a link that brings in a file from elsewhere.
    """
    file = model.parent / checked_location(model, location)
    target = Path(os.path.realpath(file))
    if not any(target.is_relative_to(folder) for folder in _allowed_folders(model)):
        raise WorkbenchError(
            f"The weights in '{location}' are a link to {target}, outside the model's folder.",
            "If that file really holds the weights, copy it beside the model in place of the link.",
        )
    return file


def _allowed_folders(model: Path) -> list[Path]:
    folder = Path(os.path.realpath(model.parent))
    allowed = [folder]
    # Hugging Face's cache links each snapshot to its repository's blobs, or to shared ones.
    for ancestor in folder.parents:
        if ancestor.name == "snapshots":
            repository = ancestor.parent
            allowed.append(repository / "blobs")
            if repository.name.startswith("models--"):
                allowed.append(repository.parent / "blobs")
    return allowed
