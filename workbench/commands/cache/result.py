"""The answer of `cache`."""

from workbench.results.base import Result
from workbench.results.records import Record
from workbench.results.text import Row, counted, size


class Cached(Record, frozen=True, kw_only=True):
    path: str
    model: str | None  # None: its manifest is unreadable
    provider: str | None
    variant: str | None
    file_bytes: int
    unused_days: float


class CacheListing(Result, frozen=True, kw_only=True, tag="cache"):
    folder: str
    entries: tuple[Cached, ...]
    removed: tuple[Cached, ...] = ()

    @property
    def headline(self) -> str:
        def amount(each: tuple[Cached, ...]) -> str:
            return f"{counted(len(each), 'artifact')}, {size(sum(e.file_bytes for e in each))}"

        removed = f"Removed {amount(self.removed)}. " if self.removed else ""
        return f"{removed}The cache holds {amount(self.entries)}."

    @property
    def context(self) -> str:
        return self.folder

    def rows(self) -> list[Row]:
        return [
            {
                "entry": each.path[-24:],
                "model": each.model,
                "provider": each.provider,
                "variant": each.variant,
                "bytes": each.file_bytes,
                "days unused": each.unused_days,
            }
            for each in self.entries
        ]
