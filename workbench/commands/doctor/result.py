"""The answer of `doctor`."""

from workbench.results.base import Result
from workbench.results.records import Record
from workbench.results.text import Row, counted
from workbench.runtime.binaries.loader import Library

_STATE_WORDS = {"absent": "not installed", "off the path": "not on the library path"}


class Gpu(Record, frozen=True):
    name: str
    capability: int  # 86 is 8.6


class Driver(Record, frozen=True):
    cuda: tuple[int, int] | None  # the newest CUDA that it runs
    status: int = 0  # of cuInit
    gpus: tuple[Gpu, ...] = ()


class Diagnosis(Result, frozen=True, kw_only=True, tag="doctor"):
    facts: dict[str, str]
    libraries: dict[str, tuple[Library, ...]]  # by provider; the system's own are left out
    driver: Driver | None

    @property
    def headline(self) -> str:
        faults = [each for each in self.findings if each.severity != "info"]
        if not faults:
            return "Nothing is wrong with this installation."
        first = faults[0].message.split(". ")[0].rstrip(".")
        return f"{counted(len(faults), 'problem')} to fix. {first}."

    def rows(self) -> list[Row]:
        return [{"checked": name, "found": value} for name, value in self.facts.items()]

    def more_tables(self) -> dict[str, list[Row]]:
        rows: list[Row] = [
            {
                "provider": name,
                "library": each.name,
                "state": _STATE_WORDS.get(each.state, each.state),
                "found": each.found,
            }
            for name, libraries in self.libraries.items()
            for each in libraries
        ]
        return {"Libraries": rows}
