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

_SYSTEM = re.compile(
    r"lib(c|m|dl|rt|pthread|util|gcc_s|stdc\+\+)\.so.*|ld-linux.*|(api|ext)-ms-win-.*|python3\d*\.dll|"
    r"(kernel32|advapi32|user32|shell32|ole32|oleaut32|ntdll|dbghelp|setupapi|dxgi|dxcore|d3d1[12]|"
    r"bcrypt|ws2_32|shlwapi|cfgmgr32|version|crypt32|iphlpapi|ucrtbase)\.dll",
    re.IGNORECASE,
)
_IN_PACKAGES = [folder for provider in PROVIDERS for folder in provider.package_folders]
_TOOLKITS = ("usr/local/cuda*/lib64", "usr/local/cuda*/lib", "opt/cuda/lib64", "usr/lib/wsl/lib")
_IN_PROGRAM_FILES = (
    "NVIDIA GPU Computing Toolkit/CUDA/*/bin",
    "NVIDIA GPU Computing Toolkit/CUDA/*/bin/x64",
    "NVIDIA/CUDNN/*/bin/*",
)


class Library(Record, frozen=True):
    name: str
    state: State
    found: str | None = None  # the file; for a wrong version, the one that is there instead
    on_demand: bool = False  # opened only when an operator needs it

    @property
    def file(self) -> Path | None:
        return Path(self.found) if self.found and self.state != "wrong version" else None


def is_system(name: str) -> bool:
    return bool(_SYSTEM.fullmatch(name))


class Loader:
    def __init__(self, package_folders: Sequence[Path] = (), prefix: Path | None = None) -> None:
        self.package_folders, self.prefix = package_folders, prefix
        self._listing = functools.cache(_listing)

    @functools.cached_property
    def _on_path(self) -> list[dict[str, Path]]:
        variable = "PATH" if sys.platform == "win32" else "LD_LIBRARY_PATH"
        folders = [Path(each) for each in os.environ.get(variable, "").split(os.pathsep) if each]
        if sys.platform == "win32":
            system = Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "System32")
            return [*map(self._listing, (*filter(None, [self.prefix]), system, *folders))]
        else:
            defaults = [self._listing(Path(each)) for each in ("/usr/lib64", "/usr/lib")]
            return [*map(self._listing, folders), _loader_cache(), *defaults]

    @functools.cached_property
    def _off_path(self) -> list[dict[str, Path]]:
        folders = [f for root in self.package_folders for p in _IN_PACKAGES for f in root.glob(p)]
        folders += [self.prefix / "lib", self.prefix / "Library" / "bin"] if self.prefix else []
        is_windows = sys.platform == "win32"
        root = Path(os.environ.get("PROGRAMFILES", "C:/Program Files") if is_windows else "/")
        patterns = _IN_PROGRAM_FILES if is_windows else _TOOLKITS
        folders += [folder for pattern in patterns for folder in sorted(root.glob(pattern))]
        return [self._listing(folder) for folder in folders]

    def locate(self, name: str, own_folders: Iterable[Path] = ()) -> Library:
        on_path = [*map(self._listing, own_folders), *self._on_path]
        if file := _first(on_path, name):
            return Library(name, "found", str(file))
        if file := _first(self._off_path, name):
            return Library(name, "off the path", str(file))
        stem, version = split_library(name.lower())
        for listing in (*on_path, *self._off_path) if version else ():
            for other in (each for each in listing if stem in each):
                other_stem, other_version = split_library(other)
                if other_stem == stem and other_version not in (None, version):
                    return Library(name, "wrong version", str(listing[other]))
        return Library(name, "absent")

    def closure(self, binary: Binary) -> list[Library]:
        """All that a provider needs beyond the system and its own package, however indirectly."""
        libraries: dict[str, Library] = {}
        pending, package = [binary], self._listing(binary.path.parent)
        for each in pending:
            for name, loading in dependencies(each).items():
                # A plugin makes its short names when it is first imported.
                is_shipped = any(file.startswith(name.lower()) for file in package)
                if name in libraries or is_shipped or is_system(name):
                    continue
                found = self.locate(name, each.search_folders)
                libraries[name] = Library(name, found.state, found.found, loading != "at once")
                if found.file and not is_driver(name):
                    with contextlib.suppress(WorkbenchError):  # Damaged: the loader will say so.
                        pending += filter(None, [read_binary(found.file)])
        return list(libraries.values())


def _listing(folder: Path) -> dict[str, Path]:
    try:
        return {file.name.lower(): file for file in folder.iterdir()}
    except OSError:
        return {}


def _first(listings: list[dict[str, Path]], name: str) -> Path | None:
    files = (listing.get(name.lower()) for listing in listings)
    return next((file for file in files if file and file.exists()), None)


def _loader_cache() -> dict[str, Path]:
    ldconfig = shutil.which("ldconfig") or shutil.which("/sbin/ldconfig")
    if ldconfig is None:
        return {}
    listed = subprocess.run([ldconfig, "-p"], capture_output=True, check=False).stdout
    # "(libc6)" alone is a 32-bit library.
    entries = re.findall(r"^\s*(\S+) \(libc6,[^)]*\) => (.+)$", os.fsdecode(listed), re.MULTILINE)
    return {name.lower(): Path(file) for name, file in reversed(entries)}
