"""The answer of `doctor`."""

from workbench.results.base import Result
from workbench.results.records import Record
from workbench.results.text import Row, counted
from workbench.runtime.binaries.loader import Library

_STATE_WORDS = {"absent": "not installed", "off the path": "not on the library path"}


class Gpu(Record, frozen=True):
    """An NVIDIA GPU, with its compute capability."""

    name: str
    capability: int  # 86 is 8.6

    @property
    def version(self) -> float:
        """The compute capability as NVIDIA writes it."""
        return self.capability / 10


class Driver(Record, frozen=True):
    """What the NVIDIA driver says of itself."""

    cuda: tuple[int, int] | None  # the newest CUDA that it runs
    status: int = 0  # of cuInit
    gpus: tuple[Gpu, ...] = ()


class Diagnosis(Result, frozen=True, kw_only=True, tag="doctor"):
    """What an interpreter has installed, and what is wrong with that."""

    facts: dict[str, str]
    libraries: dict[str, tuple[Library, ...]]  # by provider; the system's own are left out
    driver: Driver | None

    @property
    def headline(self) -> str:
        """The number of problems, and the start of the most urgent one."""
        problems = [finding for finding in self.findings if finding.severity != "info"]
        if not problems:
            return "Nothing is wrong with this installation."
        return f"{counted(len(problems), 'problem')} to fix. {_abridged(problems[0].message)}"

    def rows(self) -> list[Row]:
        """Return a row for each thing that was checked."""
        return [{"checked": name, "found": value} for name, value in self.facts.items()]

    def more_tables(self) -> dict[str, list[Row]]:
        """Return the libraries that each provider needs."""
        rows: list[Row] = []
        for provider, libraries in self.libraries.items():
            for library in libraries:
                row: Row = {
                    "provider": provider,
                    "library": library.name,
                    "state": _STATE_WORDS.get(library.state, library.state),
                    "found": library.found,
                }
                rows.append(row)
        return {"Libraries": rows}


def _abridged(message: str) -> str:
    """Return the first sentence, whatever it says."""
    return message.partition(". ")[0].rstrip(".") + "."
