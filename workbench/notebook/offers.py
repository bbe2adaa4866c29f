"""What a panel offers to choose from: files near the notebook, and a model's open sizes."""

import itertools
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.models.locate import open_model, sample_names

# A notebook may lie in a home folder, and its panel must still appear at once.
_DEEPEST = 3
_MOST_FOLDERS = 300
_MOST_FILES_A_FOLDER = 1000
_MOST_OFFERED = 100  # Nobody would scroll through more. Any other path can be typed.
_NOT_SEARCHED = ("node_modules", "site-packages", "__pycache__")
_MODELS = (".onnx", ".ort")
_ARRAYS = (".npz", ".npy")
_SUFFIXES = {
    "model": _MODELS,
    "other": _MODELS,
    "others": _MODELS,
    "share_with": _MODELS,
    "inputs": _ARRAYS,
    "calibration": _ARRAYS,
    "before": (".json",),
    "after": (".json",),
    "pipeline": (".py",),
}


def _folders() -> Iterator[tuple[Path, list[str]]]:
    """Give each folder with the names of its files, the nearest first."""
    pending = deque([Path()])
    while pending:
        folder = pending.popleft()
        _, subfolders, files = next(os.walk(folder), ("", [], []))
        if "pyvenv.cfg" in files:  # a virtual environment
            continue
        yield folder, sorted(files)
        if len(folder.parts) < _DEEPEST:
            for name in sorted(subfolders):
                if not name.startswith(".") and name not in _NOT_SEARCHED:
                    pending.append(folder / name)


def files_nearby() -> list[Path]:
    """List the files in and below the notebook's folder, the nearest first."""
    files = []
    for folder, names in itertools.islice(_folders(), _MOST_FOLDERS):
        for name in names[:_MOST_FILES_A_FOLDER]:
            if not name.startswith("."):
                files.append(folder / name)
    return files


def suggestions(option: str, files: list[Path]) -> list[str]:
    """Return those of the files that suit that option. For `model`, the samples follow."""
    suffixes = _SUFFIXES.get(option, ())
    suitable = [file.as_posix() for file in files if file.suffix.lower() in suffixes]
    offered = suitable[:_MOST_OFFERED]
    if option == "model":
        offered += sample_names()
    return offered


def open_sizes(model: str) -> tuple[list[str], list[str]] | None:
    """Return the named open dimensions, and the inputs with unnamed ones.

    Return None if the model cannot be read, or would first have to be downloaded.
    """
    try:
        if model.startswith("hf:") and not _is_downloaded(model):
            return None
        graph = open_model(model, whole=False)
    except (WorkbenchError, OSError, ValueError):
        return None
    with_unnamed = []
    for port in graph.inputs:
        if port.container == "tensor" and None in (port.shape or ()):
            with_unnamed.append(port.name)
    return graph.dim_names, with_unnamed


def _is_downloaded(model: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    owner, repository, file = model.removeprefix("hf:").split("/", 2)
    return isinstance(try_to_load_from_cache(f"{owner}/{repository}", file), str)
