"""The answer of `cache`."""

from workbench.results.base import Result
from workbench.results.records import Record
from workbench.results.text import Row, counted, size

_SHOWN_OF_PATH = 24  # All entries are in one folder, so only the end of a path differs.


class Cached(Record, frozen=True, kw_only=True):
    """One compiled model in the cache."""

    path: str
    model: str | None  # None: its manifest is unreadable
    provider: str | None
    variant: str | None
    file_bytes: int
    unused_days: float


class CacheListing(Result, frozen=True, kw_only=True, tag="cache"):
    """What the cache holds, and what was just removed from it."""

    folder: str
    entries: tuple[Cached, ...]
    removed: tuple[Cached, ...] = ()

    @property
    def headline(self) -> str:
        held = f"The cache holds {_amount(self.entries)}."
        if self.removed:
            return f"Removed {_amount(self.removed)}. {held}"
        return held

    @property
    def context(self) -> str:
        return self.folder

    def rows(self) -> list[Row]:
        return [_row(entry) for entry in self.entries]


def _amount(entries: tuple[Cached, ...]) -> str:
    total_bytes = sum(entry.file_bytes for entry in entries)
    return f"{counted(len(entries), 'artifact')}, {size(total_bytes)}"


def _row(entry: Cached) -> Row:
    return {
        "entry": entry.path[-_SHOWN_OF_PATH:],
        "model": entry.model,
        "provider": entry.provider,
        "variant": entry.variant,
        "bytes": entry.file_bytes,
        "days unused": entry.unused_days,
    }
