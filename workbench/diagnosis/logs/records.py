"""What is read from a log."""

from typing import Literal

from workbench.results.records import Record

ErrorPhase = Literal["import", "load", "session creation", "run"]
GapPhase = Literal["tensorrt-builder", "tensorrt-engine-build", "tensorrt-engine-load", "other"]


class VendorCode(Record, frozen=True):
    """An error code of a vendor's library, by number, by name, or both."""

    library: str
    code: str | None
    name: str | None

    def __str__(self) -> str:
        if self.code and self.name:
            return f"{self.library} error {self.code} ({self.name})"
        return f"{self.library} error {self.code or self.name}"


class ParsedError(Record, frozen=True, kw_only=True):
    """What one error says of itself. A field is None where the text does not tell."""

    line: int
    ended_the_run: bool = False
    status: str | None = None
    phase: ErrorPhase | None = None
    provider: str | None = None
    source: str | None = None  # a file of ONNX Runtime, with its line
    operator: str | None = None
    node: str | None = None
    shapes: tuple[tuple[int, ...], ...] = ()
    types: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    platform: str | None = None
    vendor: VendorCode | None = None
    detail: str = ""  # its own words, without all of the above


class Gap(Record, frozen=True, kw_only=True):
    """A pause between two lines of a log."""

    seconds: float
    line: int  # the one that ends it
    phase: GapPhase
    before: str
    after: str


class Placed(Record, frozen=True, kw_only=True):
    """The nodes of one session that a verbose log places on one provider."""

    session: int  # counted from 1, in the order of the log
    provider: str
    nodes: int
    operators: dict[str, int]
