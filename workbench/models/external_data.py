"""The files that a model names. Its author chose those names, so none may leave its folder."""

import os
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

import onnx

from workbench.errors import WorkbenchError
from workbench.models.uses import subgraphs, tensors


class DataRange(NamedTuple):
    location: str
    offset: int
    length: int | None


def external_tensors(model: onnx.ModelProto) -> Iterator[tuple[onnx.TensorProto, DataRange]]:
    for tensor in tensors(g for top in (model.graph, *model.functions) for g in subgraphs(top)):
        if tensor.data_location == tensor.EXTERNAL:
            entries = {entry.key: entry.value for entry in tensor.external_data}
            numbers = {key: int(text) for key, text in entries.items() if text.isdecimal()}
            location = entries.get("location", "")
            yield tensor, DataRange(location, numbers.get("offset", 0), numbers.get("length"))


def leaves_folder(location: str) -> bool:
    path = PureWindowsPath(location)  # It splits at either kind of slash.
    return bool(path.anchor) or location.startswith("/") or ".." in path.parts


def checked_location(model: Path, location: str) -> str:
    if leaves_folder(location) or not PureWindowsPath(location).parts or "\0" in location:
        raise WorkbenchError(
            f"{model} points outside its folder for weights: '{location}'.",
            "Save the model again with its external data beside it.",
        )
    return location


def data_file(model: Path, location: str) -> Path:
    """The only way to an external data file: a link must not bring in a file from elsewhere."""
    file = model.parent / checked_location(model, location)
    folder, target = (Path(os.path.realpath(each)) for each in (model.parent, file))
    # Hugging Face's cache links each snapshot to its repository's blobs, or to shared ones.
    repositories = [each.parent for each in folder.parents if each.name == "snapshots"]
    caches = [each.parent for each in repositories if each.name.startswith("models--")]
    allowed = [folder, *(each / "blobs" for each in (*repositories, *caches))]
    if not any(map(target.is_relative_to, allowed)):
        raise WorkbenchError(
            f"The weights in '{location}' are a link to {target}, outside the model's folder.",
            "If that file really holds the weights, copy it beside the model in place of the link.",
        )
    return file
