"""The libraries of a wheel, a folder or a single file, and what each needs."""

import contextlib
import shutil
import sys
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from msgspec.structs import replace

from workbench.commands.footprint.result import BuildLibrary, Dependency
from workbench.errors import WorkbenchError
from workbench.files import scratch_folder
from workbench.results.text import size
from workbench.runtime.binaries.cuda_build import dependencies
from workbench.runtime.binaries.headers import Binary, read_binary
from workbench.runtime.binaries.loader import Loader, is_system

# No build comes near these. They stop a zip bomb, or a folder that was given by mistake.
MAX_UNPACKED_BYTES = 8 * 10**9
MAX_FILES = 50_000
_MAX_DEPTH = 4  # of the dependencies of dependencies, which may also form a circle
_LONGEST_NAME = 100  # of an unpacked file, so that its path stays within the system's limit
_NATIVE_FORMATS = {"win32": "PE", "linux": "ELF"}
REMEDY = "Give an ONNX Runtime wheel or zip file, its folder, or one library."


def _is_library(name: str) -> bool:
    return name.lower().endswith((".dll", ".pyd", ".so", ".dylib")) or ".so." in name


@contextlib.contextmanager
def opened(path: Path) -> Iterator[tuple[dict[str, Binary], int]]:
    """Lend the libraries by their path in the build, and the size of all its files."""
    if not path.exists():
        raise WorkbenchError(f"There is no file or folder {path}.", REMEDY)
    with scratch_folder() as scratch:
        if path.is_dir():
            files, total = _in_folder(path)
        elif path.suffix in (".whl", ".zip", ".nupkg") or not _is_library(path.name):
            files, total = _unpacked(path, scratch)
        else:
            files = {path.name: path}
            total = path.stat().st_size
        binaries = {}
        for name, file in files.items():
            if binary := read_binary(file):
                binaries[name] = binary
        if not binaries:
            raise WorkbenchError(f"{path} holds no library.", REMEDY)
        yield binaries, total


def _too_much(path: Path) -> WorkbenchError:
    limits = f"{MAX_FILES:,} files or {size(MAX_UNPACKED_BYTES)} unpacked"
    return WorkbenchError(f"{path} holds more than {limits}, the limit.", REMEDY)


def _in_folder(folder: Path) -> tuple[dict[str, Path], int]:
    root = folder
    if (folder / "onnxruntime" / "capi").is_dir():  # as in site-packages
        root = folder / "onnxruntime"
    files = {}
    total = 0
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
            total = sum(member.file_size for member in members)
            if len(members) > MAX_FILES or total > MAX_UNPACKED_BYTES:
                raise _too_much(path)
            for place, member in enumerate(members):
                # A member's own path is never used for writing.
                name = PurePosixPath(member.filename.replace("\\", "/")).name.replace(":", "_")
                if _is_library(name) and not member.is_dir():
                    file = scratch / f"{place}-{name[-_LONGEST_NAME:]}"
                    files[member.filename] = file
                    with archive.open(member) as source, file.open("wb") as target:
                        shutil.copyfileobj(source, target, length=2**20)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise WorkbenchError(f"Cannot read {path} as a wheel: {error}.", REMEDY) from None
    return files, total


def describe(binaries: dict[str, Binary], loader: Loader) -> tuple[BuildLibrary, ...]:
    """Describe each library with what it needs, the largest first."""
    shipped_bytes = {}  # by each name under which another library may ask for it
    for name, binary in binaries.items():
        for alias in (PurePosixPath(name).name, binary.soname or ""):
            shipped_bytes[alias.lower()] = binary.path.stat().st_size
    libraries = []
    for name, binary in binaries.items():
        library = BuildLibrary(
            name=name,
            format=binary.format,
            file_bytes=binary.path.stat().st_size,
            gpu_code_bytes=binary.gpu_code[1] if binary.gpu_code else 0,
            needs=_needs(binary, shipped_bytes, loader, depth=0),
        )
        libraries.append(library)
    return tuple(sorted(libraries, key=lambda library: -library.file_bytes))


def _needs(
    binary: Binary, shipped_bytes: dict[str, int], loader: Loader, depth: int
) -> tuple[Dependency, ...]:
    needs = []
    for name, loading in dependencies(binary).items():
        need = Dependency(name=name, loading=loading, state="missing")
        if name.lower() in shipped_bytes:
            need = replace(need, state="in the build", file_bytes=shipped_bytes[name.lower()])
        elif is_system(name):
            need = replace(need, state="system")
        elif binary.format != _NATIVE_FORMATS.get(sys.platform):
            need = replace(need, state="external")
        elif file := loader.locate(name, binary.search_folders).file:
            need = replace(need, state="on this machine", file_bytes=file.stat().st_size)
            deeper = read_binary(file) if depth < _MAX_DEPTH else None
            if deeper:
                need = replace(need, needs=_needs(deeper, shipped_bytes, loader, depth + 1))
        needs.append(need)
    return tuple(needs)
