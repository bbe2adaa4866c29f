"""Read one .npy or .npz file, or say what the file really is. Nothing is unpickled."""

import math
import os
import zipfile
import zlib
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.results.text import dimensions, size
from workbench.worker.arrays import Array

MAX_UNPACKED_BYTES = 8 * 10**9  # A small .npz file can unpack to far more than the memory.
HOW_TO_SAVE = "Save the inputs with `numpy.savez(file, input_name=array, …)`, as plain arrays."
UNNAMED = "arr_0"  # numpy's name for an array that was saved without one
_COPIES = 4  # as read, converted, rearranged, and in the worker
_LARGE_BYTES = 10**8  # Smaller inputs are not worth the import that asks how much memory is free.
_HEAD_BYTES = 200  # enough to recognise each format below
_ENCRYPTED = 1  # a bit in the flags of a zip archive's member
_SMALLER = "Save the inputs of one run in each file, and give `--inputs` their folder."
_AGAIN = "Save or copy it again."
_TORCH = (
    "a PyTorch file. It holds pickled objects, which are never loaded",
    "Load it in PyTorch, and save `numpy.savez(file, input_name=tensor.numpy(), …)`.",
)
_RAW_DATA = f"Preprocess it as your program does. {HOW_TO_SAVE}"
_BY_START: dict[bytes | tuple[bytes, ...], tuple[str, str]] = {
    b"\x80\x02\x8a\x0a": _TORCH,
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "a pickle. Pickled objects are never loaded",
        HOW_TO_SAVE,
    ),
    b"version https://git-lfs": ("a Git LFS pointer", "Run `git lfs pull` in its repository."),
    (b"\x89PNG", b"\xff\xd8\xff", b"GIF8"): ("an image", _RAW_DATA),
    (b"RIFF", b"fLaC", b"ID3", b"OggS"): ("a media file", _RAW_DATA),
    (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"7z\xbc\xaf"): ("compressed", "Unpack it first."),
    b"\x89HDF": ("an HDF5 file", HOW_TO_SAVE),
    b"\x00\x05\x16\x07": ("macOS's notes on another file", "Give the file without the '._'."),
}


def read_arrays(inputs: PathLike) -> dict[str, Array]:
    """Return the arrays of a file by name. That of an .npy file is called `UNNAMED`."""
    path = absolute(inputs)
    if os.path.isdir(path):  # noqa: PTH112 (pathlib raises on a name that is too long)
        raise WorkbenchError(f"{path} is a folder.", "Give one .npz file here.")
    try:
        with path.open("rb") as file:
            head = file.read(_HEAD_BYTES)
            if head.startswith(npy.MAGIC_PREFIX):
                return {UNNAMED: _read_npy(path, file, path.stat().st_size)}
            if head.startswith(b"PK"):
                return _read_npz(path, file)
    except OSError as error:
        cause = f"Cannot read {path}: {error.strerror or error}."
        raise WorkbenchError(cause, "Check its name and its permissions.") from None
    except MemoryError:
        raise WorkbenchError(f"There is not enough memory to read {path}.", _SMALLER) from None
    except (ValueError, EOFError, SyntaxError, TokenError, zipfile.BadZipFile, zlib.error):
        raise WorkbenchError(f"{path} is cut short or damaged.", _AGAIN) from None
    what, remedy = _other_format(head)
    raise WorkbenchError(f"{path} is not an .npy or .npz file: it is {what}.", remedy)


def _other_format(head: bytes) -> tuple[str, str]:
    """Return what a file that starts with these bytes is, and the remedy."""
    if not head:
        return "empty", _AGAIN
    if head[8:10] == b'{"' and b"\0" in head[:8]:
        return "a safetensors file", f"Load it with `safetensors.numpy.load_file`. {HOW_TO_SAVE}"
    for start, answer in _BY_START.items():
        if head.startswith(start):
            return answer
    if min(head) >= ord("\t"):  # Text has no control character below the tab.
        return "text", HOW_TO_SAVE
    return "in another format", HOW_TO_SAVE


def _read_npz(path: Path, file: IO[bytes]) -> dict[str, Array]:
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
        if any(member.filename.endswith("data.pkl") for member in members):
            what, remedy = _TORCH
            raise WorkbenchError(f"{path} is {what}.", remedy)
        _check_size(path, sum(member.file_size for member in members), "its arrays")
        arrays: dict[str, Array] = {}
        for member in members:
            if not member.filename.endswith(".npy") or member.flag_bits & _ENCRYPTED:
                cause = f"{path} is a zip archive, and '{member.filename}' in it is no plain array."
                raise WorkbenchError(cause, "Unpack it, and give the folder.")
            name = member.filename.removesuffix(".npy")
            if name in arrays:
                raise WorkbenchError(f"{path} has two arrays named '{name}'.", HOW_TO_SAVE)
            with archive.open(member) as content:
                arrays[name] = _read_npy(path, content, member.file_size)
        return arrays


def _read_npy(path: Path, file: Any, length: int) -> Array:
    file.seek(0)
    if npy.read_magic(file) == (1, 0):
        shape, _, dtype = npy.read_array_header_1_0(file)
    else:
        shape, _, dtype = npy.read_array_header_2_0(file)
    if dtype.hasobject:
        raise WorkbenchError(
            f"{path} holds Python objects. Pickled objects are never loaded.",
            f"{HOW_TO_SAVE} Convert text with `array.astype(str)`, and write a dict as `**feeds`.",
        )
    needed = math.prod(shape) * dtype.itemsize
    present = length - file.tell()
    if present < needed:
        cause = f"{path} is cut short: an array has {present:,} of its {needed:,} bytes."
        raise WorkbenchError(cause, _AGAIN)
    _check_size(path, needed, f"{dtype} {dimensions(shape)}")
    file.seek(0)
    array = np.asarray(npy.read_array(file, allow_pickle=False))
    if file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX:  # numpy would read only the first.
        raise WorkbenchError(f"{path} holds several arrays, one after another.", _SMALLER)
    return array


def _check_size(path: Path, needed: int, what: str) -> None:
    start = f"{path} holds {size(needed)} ({what})"
    if needed > MAX_UNPACKED_BYTES:
        cause = f"{start}; the limit for one set of inputs is {size(MAX_UNPACKED_BYTES)}."
        raise WorkbenchError(cause, _SMALLER)
    if needed > _LARGE_BYTES:
        import psutil

        free = psutil.virtual_memory().available
        if needed * _COPIES > free:
            cause = (
                f"{start}. Checking a model on it takes about {size(needed * _COPIES)} of memory, "
                f"and {size(free)} is free."
            )
            raise WorkbenchError(cause, _SMALLER)
