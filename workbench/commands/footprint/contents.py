"""The libraries of a wheel, a folder or a single file, and what each needs."""

import contextlib
import functools
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from workbench.commands.footprint.result import BuildLibrary, Dependency
from workbench.errors import WorkbenchError
from workbench.files import scratch_folder
from workbench.results.text import size
from workbench.runtime.binaries.cuda_build import dependencies
from workbench.runtime.binaries.headers import Binary, read_binary
from workbench.runtime.binaries.loader import Loader, is_system

MAX_UNPACKED_BYTES = 8 * 10**9
MAX_FILES = 50_000
_MAX_DEPTH = 4
REMEDY = "Give an ONNX Runtime wheel or zip file, its folder, or one library."


def _is_library(name: str) -> bool:
    return name.lower().endswith((".dll", ".pyd", ".so", ".dylib")) or ".so." in name


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[dict[str, Binary], int]]:
    """The libraries by their path in the build, and the size of all its files."""
    if not path.exists():
        raise WorkbenchError(f"There is no file or folder {path}.", REMEDY)
    with scratch_folder() as scratch:
        if path.is_dir():
            files, total = _in_folder(path)
        elif path.suffix in (".whl", ".zip", ".nupkg") or not _is_library(path.name):
            files, total = _unpacked(path, scratch)
        else:
            files, total = {path.name: path}, path.stat().st_size
        binaries = {name: binary for name, file in files.items() if (binary := read_binary(file))}
        if not binaries:
            raise WorkbenchError(f"{path} holds no library.", REMEDY)
        yield binaries, total


def _too_much(path: Path) -> WorkbenchError:
    limits = f"{MAX_FILES:,} files or {size(MAX_UNPACKED_BYTES)} unpacked"
    return WorkbenchError(f"{path} holds more than {limits}, the limit.", REMEDY)


def _in_folder(folder: Path) -> tuple[dict[str, Path], int]:
    inner = folder / "onnxruntime"  # as in site-packages
    root, files, total = inner if (inner / "capi").is_dir() else folder, {}, 0
    for count, file in enumerate(root.rglob("*")):
        if count > MAX_FILES:
            raise _too_much(folder)
        if file.suffix != ".pyc" and file.is_file() and not file.is_symlink():
            total += file.stat().st_size
            if _is_library(file.name):
                files[file.relative_to(folder).as_posix()] = file
    return files, total


def _unpacked(path: Path, scratch: Path) -> tuple[dict[str, Path], int]:
    files = {}
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            total = sum(each.file_size for each in members)
            if len(members) > MAX_FILES or total > MAX_UNPACKED_BYTES:
                raise _too_much(path)
            for place, member in enumerate(members):
                # A member's own path is never used for writing.
                name = PurePosixPath(member.filename.replace("\\", "/")).name.replace(":", "_")
                if _is_library(name) and not member.is_dir():
                    files[member.filename] = file = scratch / f"{place}-{name[-100:]}"
                    with archive.open(member) as source, file.open("wb") as target:
                        shutil.copyfileobj(source, target, 2**20)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise WorkbenchError(f"Cannot read {path} as a wheel: {error}.", REMEDY) from None
    return files, total


def describe(binaries: dict[str, Binary], loader: Loader) -> tuple[BuildLibrary, ...]:
    shipped = {
        each.lower(): binary.path.stat().st_size
        for name, binary in binaries.items()
        for each in (PurePosixPath(name).name, binary.soname or "")
    }
    libraries = (
        BuildLibrary(
            name=name,
            format=binary.format,
            file_bytes=binary.path.stat().st_size,
            gpu_code_bytes=binary.gpu_code[1] if binary.gpu_code else 0,
            needs=_needs(binary, shipped, loader, 0),
        )
        for name, binary in binaries.items()
    )
    return tuple(sorted(libraries, key=lambda each: -each.file_bytes))


def _needs(
    binary: Binary, shipped: dict[str, int], loader: Loader, depth: int
) -> tuple[Dependency, ...]:
    is_for_here = binary.format == {"win32": "PE", "linux": "ELF"}.get(sys.platform)
    found = []
    for name, loading in dependencies(binary).items():
        dependency = functools.partial(Dependency, name=name, loading=loading)
        if name.lower() in shipped:
            found.append(dependency(state="in the build", file_bytes=shipped[name.lower()]))
        elif is_system(name) or not is_for_here:
            found.append(dependency(state="system" if is_system(name) else "external"))
        elif file := loader.locate(name, binary.search_folders).file:
            deeper = read_binary(file) if depth < _MAX_DEPTH else None
            needs = _needs(deeper, shipped, loader, depth + 1) if deeper else ()
            length = file.stat().st_size
            found.append(dependency(state="on this machine", file_bytes=length, needs=needs))
        else:
            found.append(dependency(state="missing"))
    return tuple(found)
