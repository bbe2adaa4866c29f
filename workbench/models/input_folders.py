"""Which files of a folder make up which set of inputs, and which files are left over."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import msgspec

from workbench.errors import WorkbenchError, choices
from workbench.models.graph import Graph
from workbench.models.proto_files import NUMBERED
from workbench.results.text import listing

SHARES = "shares.json"  # in a folder of sets: each file's share of the real calls
_FORMS = "Give a folder of .npz files, of NAME.npy files, or of ONNX test data (input_0.pb)."
_INPUTS = (".npz", ".npy", ".pb")
_NEVER_INPUTS = (".onnx", ".ort", ".md", ".py", ".ipynb", ".yaml", ".yml", ".ini", ".db")
_NOT_INPUT_NAME = re.compile(r"output_\d+\.pb|(readme|license)(\.txt)?")
_HIDDEN = (".", "__MACOSX", "__pyc")  # what operating systems and Python leave in a folder
_MOST_SHARES_BYTES = 10**8  # Some other huge file of that name must not fill the memory.
_SHARES_FORM = 'Write it as {"a.npz": 0.9, "b.npz": 0.1}, or remove it.'


@dataclass
class Folder:
    """The files of each set of inputs, the entries that were not read, and each set's share."""

    sets: dict[str, list[Path]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)
    shares: dict[str, float] = field(default_factory=dict)


def read_folder(graph: Graph, path: Path) -> Folder:
    """Sort a folder's files into sets. It looks into the folders directly inside, and no deeper."""
    folder = Folder()
    entries = _entries(path)
    shares_file = next((entry for entry in entries if entry.name.lower() == SHARES), None)
    _add_files(folder, graph, path, [entry for entry in entries if entry != shares_file], "")
    has_top_sets = bool(folder.sets)
    for entry in entries:
        if entry.is_dir():
            _add_subfolder(folder, graph, entry, has_top_sets)
    if not folder.sets:
        only = f", only {listing(folder.unused)}" if folder.unused else ""
        raise WorkbenchError(f"{path} holds no inputs{only}.", _FORMS)
    if shares_file:
        folder.shares = _read_shares(shares_file, folder.sets)
    return folder


def _add_subfolder(folder: Folder, graph: Graph, path: Path, has_top_sets: bool) -> None:
    """Add ONNX's test data always, and other inputs only if the folder above has none."""
    prefix = f"{path.name}/"
    try:
        entries = _entries(path)
    except WorkbenchError:
        entries = []
        folder.unused.append(prefix)
    is_test_data = path.name.lower().startswith("test_data_set_")
    holds_inputs = any(entry.suffix.lower() in _INPUTS for entry in entries)
    if is_test_data and not holds_inputs:
        raise WorkbenchError(f"{path} holds no inputs.", _FORMS)
    deeper = [f"{prefix}{entry.name}/" for entry in entries if entry.is_dir()]
    if holds_inputs and (is_test_data or not has_top_sets):
        _add_files(folder, graph, path, entries, prefix)
        folder.unused += deeper
    elif holds_inputs or deeper:
        folder.unused.append(prefix)


def _entries(folder: Path) -> list[Path]:
    """List a folder in the order of the numbers in its names, without hidden entries."""
    try:
        shown = [entry for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN)]
    except OSError as error:
        cause = f"Cannot read {folder}: {error.strerror}."
        raise WorkbenchError(cause, "Check its permissions.") from None
    return sorted(shown, key=_natural_order)


def _natural_order(entry: Path) -> tuple[str, str]:
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(12), entry.name)
    return padded, entry.name


def _may_be_input(entry: Path, model_files: Collection[Path]) -> bool:
    if entry.is_dir() or entry in model_files or entry.suffix.lower() in _NEVER_INPUTS:
        return False
    return not _NOT_INPUT_NAME.fullmatch(entry.name.lower())


def _add_files(
    folder: Folder, graph: Graph, path: Path, entries: Iterable[Path], prefix: str
) -> None:
    """Add the files in `path`: as one set if each is one input, or else as a set for each file."""
    names = [info.name for info in graph.inputs]
    model_files = set(graph.files)
    files = [entry for entry in entries if _may_be_input(entry, model_files)]
    archives = [file for file in files if file.suffix.lower() == ".npz"]
    arrays = [file for file in files if file.suffix.lower() == ".npy"]
    protos = [file for file in files if file.suffix.lower() == ".pb"]
    input_protos = [file for file in protos if NUMBERED.fullmatch(file.name) or file.stem in names]
    input_arrays = [file for file in arrays if file.stem in names]

    set_name = prefix.rstrip("/") or path.name
    if input_protos:
        _check_none_is_misnamed(graph, input_protos, protos)
        sets = {set_name: input_protos}
    elif input_arrays:
        _check_none_is_misnamed(graph, input_arrays, arrays)
        sets = {set_name: input_arrays}
    else:
        if len(names) > 1 and not archives:
            _check_none_is_misnamed(graph, [], arrays)
        sets = {prefix + file.name: [file] for file in archives or arrays or protos}
    used = set[Path]().union(*sets.values())
    folder.sets |= sets
    folder.unused += [prefix + file.name for file in files if file not in used]


def _check_none_is_misnamed(graph: Graph, used: list[Path], alike: list[Path]) -> None:
    """Raise if a file is left over while an input has none: it was probably meant for that."""
    if len(used) >= len(graph.inputs):
        return
    stems = {file.stem for file in used}
    outputs = {info.name for info in graph.outputs}
    missing = [info.name for info in graph.inputs if info.name not in stems]
    for file in alike:
        if file not in used and file.stem not in outputs:
            raise WorkbenchError(
                f"{file} is named after none of the model's inputs.",
                f"Rename it, or move it out of the folder. {choices(file.stem, missing)}",
            )


def _read_shares(file: Path, sets: Collection[str]) -> dict[str, float]:
    """Return the share of each of these sets. The file must list them all, and no others."""
    # macOS stores the é of a file's name as two characters, and an editor writes one.
    on_disk = {unicodedata.normalize("NFC", name): name for name in sets}
    shares = {}
    for written, share in _parse_shares(file).items():
        shares[on_disk.get(unicodedata.normalize("NFC", written), written)] = share
    unlisted = [name for name in sets if name not in shares]
    for name in shares:
        if name not in sets:
            raise WorkbenchError(
                f"{file} gives a share to '{name}', which is not a set of inputs in that folder.",
                f"Correct or remove that entry. {choices(name, unlisted or sets)}",
            )
    if unlisted:
        cause = f"{file} gives no share to {listing(unlisted)}."
        raise WorkbenchError(cause, "Give every set a share. A set with 0 is checked, not timed.")
    if not any(shares.values()):
        raise WorkbenchError(f"Every share in {file} is 0.", _SHARES_FORM)
    return shares


def _parse_shares(file: Path) -> dict[str, float]:
    try:
        with file.open("rb") as content:
            given = json.loads(content.read(_MOST_SHARES_BYTES), object_pairs_hook=_without_repeats)
        return msgspec.convert(given, dict[str, Annotated[float, msgspec.Meta(ge=0, le=1e18)]])
    except RecursionError:
        raise WorkbenchError(f"Cannot read {file}: it is nested too deep.", _SHARES_FORM) from None
    except (OSError, ValueError, msgspec.ValidationError) as error:
        raise WorkbenchError(f"Cannot read {file}: {error}.", _SHARES_FORM) from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    shares: dict[str, Any] = {}
    for name, share in pairs:
        if name in shares:
            raise ValueError(f"'{name}' is given twice")
        shares[name] = share
    return shares
