"""What a panel offers to choose from: files near the notebook, and a model's open sizes."""

import ast
import itertools
import os
from collections import deque
from collections.abc import Iterator
from pathlib import Path

from workbench.commands.copies.request import pipeline_file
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


class FolderStamps:
    """When the folders near the notebook last changed. Looking at that is quick."""

    def __init__(self) -> None:
        self._folders = [folder for folder, _ in itertools.islice(_folders(), _MOST_FOLDERS)]
        self._stamps = self._read()

    def _read(self) -> list[float | None]:
        stamps: list[float | None] = []
        for folder in self._folders:
            try:
                stamps.append(folder.stat().st_mtime)
            except OSError:
                stamps.append(None)
        return stamps

    def have_changed(self) -> bool:
        """Say whether a file was added to any of them, or removed."""
        return self._read() != self._stamps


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


def pipeline_named(model: str, pipeline: object, samples_too: bool) -> Path | None:
    """Return the file of the pipeline that these controls name, if they name one."""
    if not (pipeline or samples_too or model.endswith(".py")):
        return None
    try:
        named = pipeline_file(str(pipeline or model), None, None)
    except WorkbenchError:
        return None
    return named[1] if named else None


def pipeline_sizes(file: Path) -> tuple[list[str], list[str]] | None:
    """Return the whole numbers that a pipeline's functions take. Its code is read, and not run."""
    try:
        statements = ast.parse(file.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return None
    names: dict[str, None] = {}
    for statement in statements:
        if isinstance(statement, ast.FunctionDef) and statement.name in ("inputs", "pipeline"):
            names |= dict.fromkeys(_with_whole_defaults(statement.args))
    return [name for name in names if name != "steps"], []  # That has a control of its own.


def _with_whole_defaults(arguments: ast.arguments) -> Iterator[str]:
    with_defaults = arguments.args[len(arguments.args) - len(arguments.defaults) :]
    parameters = [*with_defaults, *arguments.kwonlyargs]
    for parameter, default in zip(
        parameters, [*arguments.defaults, *arguments.kw_defaults], strict=False
    ):
        if isinstance(default, ast.Constant) and type(default.value) is int:
            yield parameter.arg


def _is_downloaded(model: str) -> bool:
    from huggingface_hub import try_to_load_from_cache

    owner, repository, file = model.removeprefix("hf:").split("/", 2)
    return isinstance(try_to_load_from_cache(f"{owner}/{repository}", file), str)
