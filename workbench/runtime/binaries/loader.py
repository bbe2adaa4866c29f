"""Would the system's loader find a library, and if not, where else is it?"""

import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal

from workbench.eps import PROVIDERS
from workbench.errors import WorkbenchError
from workbench.results.records import Record
from workbench.runtime.binaries.cuda_build import dependencies
from workbench.runtime.binaries.headers import Binary, read_binary
from workbench.runtime.binaries.nvidia import is_driver, split_library

State = Literal["found", "off the path", "wrong version", "absent"]
Listing = dict[str, Path]  # the files of one folder, by their names in lower case

_SYSTEM = re.compile(
    r"lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+)\.so.*|ld-linux.*|(api|ext)-ms-win-.*|python3\d*\.dll|"
    r"(kernel32|advapi32|user32|shell32|ole32|oleaut32|ntdll|dbghelp|setupapi|dxgi|dxcore|d3d1[12]|"
    r"bcrypt|ws2_32|shlwapi|cfgmgr32|version|crypt32|iphlpapi|ucrtbase)\.dll",
    re.IGNORECASE,
)
_TOOLKITS = ("usr/local/cuda*/lib64", "usr/local/cuda*/lib", "opt/cuda/lib64", "usr/lib/wsl/lib")
_IN_PROGRAM_FILES = (
    "NVIDIA GPU Computing Toolkit/CUDA/*/bin",
    "NVIDIA GPU Computing Toolkit/CUDA/*/bin/x64",
    "NVIDIA/CUDNN/*/bin/*",
)


class Library(Record, frozen=True):
    """A library that a binary needs, and whether the loader would find it."""

    name: str
    state: State
    found: str | None = None  # the file; for a wrong version, the one that is there instead
    on_demand: bool = False  # opened only when an operator needs it

    @property
    def file(self) -> Path | None:
        """The file of that very library, on the loader's path or off it."""
        if not self.found or self.state == "wrong version":
            return None
        return Path(self.found)


def is_system(name: str) -> bool:
    """Return whether the library is part of the operating system or of Python."""
    return bool(_SYSTEM.fullmatch(name))


class Loader:
    """Looks for libraries as the system's loader does, and then where installers put them.

    `package_folders` hold an interpreter's packages, and `prefix` is its environment.
    """

    def __init__(self, package_folders: Sequence[Path] = (), prefix: Path | None = None) -> None:
        self.package_folders = package_folders
        self.prefix = prefix
        self._listing = functools.cache(_listing)

    def _listings(self, folders: Iterable[Path]) -> list[Listing]:
        return [self._listing(folder) for folder in folders]

    @functools.cached_property
    def _on_path(self) -> list[Listing]:
        if sys.platform == "win32":
            system = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
            folders = [system, *_folders_in("PATH")]
            if self.prefix:
                folders.insert(0, self.prefix)
            return self._listings(folders)
        else:
            defaults = self._listings([Path("/usr/lib64"), Path("/usr/lib")])
            return [*self._listings(_folders_in("LD_LIBRARY_PATH")), _loader_cache(), *defaults]

    @functools.cached_property
    def _off_path(self) -> list[Listing]:
        folders: list[Path] = []
        for root in self.package_folders:
            for provider in PROVIDERS:
                for pattern in provider.package_folders:
                    folders += root.glob(pattern)
        if self.prefix:
            folders += [self.prefix / "lib", self.prefix / "Library" / "bin"]
        return self._listings([*folders, *_toolkit_folders()])

    def locate(self, name: str, search_folders: Iterable[Path] = ()) -> Library:
        """Look for a library. `search_folders` are those of the binary that needs it."""
        on_path = [*self._listings(search_folders), *self._on_path]
        file = _first(on_path, name)
        if file:
            return Library(name, "found", str(file))
        file = _first(self._off_path, name)
        if file:
            return Library(name, "off the path", str(file))
        file = _other_version([*on_path, *self._off_path], name)
        if file:
            return Library(name, "wrong version", str(file))
        return Library(name, "absent")

    def closure(self, binary: Binary) -> list[Library]:
        """Return all that a provider needs beyond the system and its package, even indirectly."""
        libraries: dict[str, Library] = {}
        package = self._listing(binary.path.parent)
        pending = [binary]
        while pending:
            dependent = pending.pop(0)
            for name, loading in dependencies(dependent).items():
                # A plugin makes its short names when it is first imported.
                is_shipped = any(file.startswith(name.lower()) for file in package)
                if name in libraries or is_shipped or is_system(name):
                    continue
                located = self.locate(name, dependent.search_folders)
                on_demand = loading != "at once"
                libraries[name] = Library(name, located.state, located.found, on_demand)
                if located.file and not is_driver(name):
                    with contextlib.suppress(WorkbenchError):  # Damaged: the loader will say so.
                        dependency = read_binary(located.file)
                        if dependency:
                            pending.append(dependency)
        return list(libraries.values())


def _folders_in(variable: str) -> list[Path]:
    return [Path(entry) for entry in os.environ.get(variable, "").split(os.pathsep) if entry]


def _toolkit_folders() -> list[Path]:
    """Return the folders in which NVIDIA's installers have put libraries."""
    patterns: Sequence[str]
    if sys.platform == "win32":
        root = Path(os.environ.get("PROGRAMFILES", "C:/Program Files"))
        patterns = _IN_PROGRAM_FILES
    else:
        root = Path("/")
        patterns = _TOOLKITS
    folders = []
    for pattern in patterns:
        folders += sorted(root.glob(pattern))
    return folders


def _listing(folder: Path) -> Listing:
    try:
        return {file.name.lower(): file for file in folder.iterdir()}
    except OSError:
        return {}


def _first(listings: list[Listing], name: str) -> Path | None:
    for listing in listings:
        file = listing.get(name.lower())
        if file and file.exists():
            return file
    return None


def _other_version(listings: list[Listing], name: str) -> Path | None:
    stem, version = split_library(name.lower())
    if not version:
        return None
    for listing in listings:
        for other_name, file in listing.items():
            if stem not in other_name:  # Much quicker than splitting every name.
                continue
            other_stem, other_version = split_library(other_name)
            if other_stem == stem and other_version not in (None, version):
                return file
    return None


def _loader_cache() -> Listing:
    ldconfig = shutil.which("ldconfig") or shutil.which("/sbin/ldconfig")
    if ldconfig is None:
        return {}
    listed = subprocess.run([ldconfig, "-p"], capture_output=True, check=False).stdout
    # "(libc6)" alone is a 32-bit library.
    entries = re.findall(r"^\s*(\S+) \(libc6,[^)]*\) => (.+)$", os.fsdecode(listed), re.MULTILINE)
    return {name.lower(): Path(file) for name, file in reversed(entries)}
