"""The answer of `footprint`."""

from collections.abc import Iterator
from typing import Literal

from workbench.results.base import Result
from workbench.results.records import Measurement, Record
from workbench.results.text import Row, counted, size
from workbench.runtime.binaries.cuda_build import Architectures, Support
from workbench.runtime.binaries.headers import Format

_LOADING_WORDS = {"at once": "at start-up"}


class Dependency(Record, frozen=True, kw_only=True):
    name: str
    # "external": not in the build, and for another system, so it cannot be looked for here.
    state: Literal["in the build", "system", "on this machine", "missing", "external"]
    loading: Literal["at once", "delay-loaded", "on demand"] = "at once"
    file_bytes: int | None = None
    needs: tuple["Dependency", ...] = ()  # of one on this machine


class BuildLibrary(Record, frozen=True, kw_only=True):
    name: str  # its path in the build
    format: Format
    file_bytes: int
    gpu_code_bytes: int
    needs: tuple[Dependency, ...]


class Loaded(Record, frozen=True, kw_only=True):
    name: str
    file_bytes: int
    origin: Literal["the build", "a plugin or driver", "the system"]


class Footprint(Result, frozen=True, kw_only=True, tag="footprint"):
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
            needed = [each for each in self.loaded if each.origin != "the system"]
            shipped = size(sum(each.file_bytes for each in needed))
            text += (
                f"; on {self.loaded_for} the model loads {counted(len(needed), 'file')}, {shipped}"
            )
        return f"{text}."

    @property
    def context(self) -> str:
        return f"GPU code: {self.architectures}" if self.architectures else ""

    def rows(self) -> list[Row]:
        return [
            {"library": each.name, "bytes": each.file_bytes, "GPU code bytes": each.gpu_code_bytes}
            for each in self.libraries
        ]

    def measurements(self) -> list[Measurement]:
        return [self._measured("build", "file_bytes", self.total_bytes, evidence="measured")]

    def more_tables(self) -> dict[str, list[Row]]:
        return {
            "Dependencies, without system libraries": [
                row
                for each in self.libraries
                for row in _tree(each.name.rpartition("/")[2], each.needs)
            ],
            "GPUs": [
                {"GPU": name, "with this build": verdict} for name, verdict in self.gpus.items()
            ],
            "Loaded for the model": [
                {"file": each.name, "bytes": each.file_bytes, "from": each.origin}
                for each in self.loaded
            ],
        }


def _tree(parent: str, needs: tuple[Dependency, ...]) -> Iterator[Row]:
    for each in (each for each in needs if each.state != "system" or each.loading != "at once"):
        yield {
            "library": parent,
            "needs": each.name,
            "state": each.state,
            "loaded": _LOADING_WORDS.get(each.loading, each.loading),
            "bytes": each.file_bytes,
        }
        yield from _tree(f"└ {each.name}", each.needs)
