"""The answer of `footprint`."""

from collections.abc import Iterator
from typing import Literal

from workbench.results.base import Result
from workbench.results.records import Measurement, Record
from workbench.results.text import Row, counted, size
from workbench.runtime.binaries.cuda_build import Architectures, Support
from workbench.runtime.binaries.headers import Format

Origin = Literal["the build", "a plugin or driver", "the system"]

_GENERATIONS = {
    61: "GTX 10", 70: "V100", 75: "T4, RTX 20", 80: "A100", 86: "RTX 30", 89: "RTX 40, L4",
    90: "H100", 100: "B200", 120: "RTX 50", 121: "GB10",
}  # fmt: skip
_LOADING_WORDS = {"at once": "at start-up"}


class Dependency(Record, frozen=True, kw_only=True):
    """A library that another one needs, and where it was found."""

    name: str
    # "external": not in the build, and for another system, so it cannot be looked for here.
    state: Literal["in the build", "system", "on this machine", "missing", "external"]
    loading: Literal["at once", "delay-loaded", "on demand"] = "at once"
    file_bytes: int | None = None
    needs: tuple["Dependency", ...] = ()  # of one on this machine


class BuildLibrary(Record, frozen=True, kw_only=True):
    """One library of the build."""

    name: str  # its path in the build
    format: Format
    file_bytes: int
    gpu_code_bytes: int
    needs: tuple[Dependency, ...]

    @property
    def file_name(self) -> str:
        """Its name without its folders."""
        return self.name.rpartition("/")[2]


class Loaded(Record, frozen=True, kw_only=True):
    """A library that was in memory after the model had run."""

    name: str
    file_bytes: int
    origin: Origin


class Footprint(Result, frozen=True, kw_only=True, tag="footprint"):
    """What a build contains, which GPUs it suits, and what must ship with it."""

    source: str
    total_bytes: int
    libraries: tuple[BuildLibrary, ...]  # largest first
    missing: tuple[str, ...]  # needed, and neither in the build nor found here
    architectures: Architectures | None
    gpus: dict[str, Support]
    build_command: str | None
    loaded: tuple[Loaded, ...] = ()
    loaded_for: str | None = None
    # What the named providers, or else all, need beyond the build, wherever it is installed.
    to_ship: tuple[str, ...] = ()

    @property
    def headline(self) -> str:
        count = "1 library" if len(self.libraries) == 1 else f"{len(self.libraries)} libraries"
        text = f"{self.source} is {size(self.total_bytes)}, with {count}"
        if self.loaded:
            needed = [library for library in self.loaded if library.origin != "the system"]
            files = counted(len(needed), "file")
            shipped = size(sum(library.file_bytes for library in needed))
            text += f"; on {self.loaded_for} the model loads {files}, {shipped}"
        return f"{text}."

    @property
    def context(self) -> str:
        if self.architectures:
            return f"GPU code: {self.architectures}"
        return ""

    @property
    def support_by_generation(self) -> dict[str, Support]:
        """How the build runs on each generation of NVIDIA's GPUs. It is empty without CUDA."""
        code = self.architectures
        if code is None:
            return {}
        return {f"{name} ({gpu / 10})": code.support(gpu) for gpu, name in _GENERATIONS.items()}

    def rows(self) -> list[Row]:
        return [_library_row(library) for library in self.libraries]

    def measurements(self) -> list[Measurement]:
        return [self._measured("build", "file_bytes", self.total_bytes, evidence="measured")]

    def more_tables(self) -> dict[str, list[Row]]:
        dependencies: list[Row] = []
        for library in self.libraries:
            dependencies += _tree(library.file_name, library.needs)
        support = self.gpus or self.support_by_generation
        gpus: list[Row] = [{"GPU": gpu, "with this build": how} for gpu, how in support.items()]
        return {
            "Dependencies, without system libraries": dependencies,
            "GPUs": gpus,
            "Loaded for the model": [_loaded_row(library) for library in self.loaded],
        }


def _library_row(library: BuildLibrary) -> Row:
    return {
        "library": library.name,
        "bytes": library.file_bytes,
        "GPU code bytes": library.gpu_code_bytes,
    }


def _loaded_row(library: Loaded) -> Row:
    return {"file": library.name, "bytes": library.file_bytes, "from": library.origin}


def _tree(parent: str, needs: tuple[Dependency, ...]) -> Iterator[Row]:
    for need in needs:
        if need.state == "system" and need.loading == "at once":
            continue
        yield {
            "library": parent,
            "needs": need.name,
            "state": need.state,
            "loaded": _LOADING_WORDS.get(need.loading, need.loading),
            "bytes": need.file_bytes,
        }
        yield from _tree(f"└ {need.name}", need.needs)
