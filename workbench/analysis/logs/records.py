"""What is read from a verbose log."""

from typing import Literal

from workbench.results.records import Record


class Gap(Record, frozen=True, kw_only=True):
    """A pause between two lines of a log."""

    seconds: float
    line: int  # the one that ends it
    phase: Literal["tensorrt-builder", "tensorrt-engine-build", "tensorrt-engine-load", "other"]
    before: str
    after: str


class Placed(Record, frozen=True, kw_only=True):
    session: int  # counted from 1, in the order of the log
    provider: str
    nodes: int
    operators: dict[str, int]
