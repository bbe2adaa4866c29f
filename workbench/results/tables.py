"""A table that shows itself."""

import csv
import io
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from workbench.results.text import Row, Value, plain

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 40
# Users keep the notebooks that `lab` gave them, and those ask for two tables by a former title.
_TITLES_IN_RELEASED_NOTEBOOKS = {
    "Ways to choose": "Ways to choose a provider",
    "Left out": "Not tried",
}


def _as_plain(value: Value) -> Value:
    return plain(value) if isinstance(value, str) else value


def _no_formula(value: Value) -> Value:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


@dataclass(frozen=True, repr=False)
class Table:
    title: str
    rows: list[Row]
    most_shown: int = _ROWS_SHOWN

    @property
    def shown(self) -> list[Row]:
        return self.rows[: self.most_shown]

    def head(self, count: int) -> "Table":
        """The same table, showing only its first rows."""
        return Table(self.title, self.rows, count)

    @property
    def footnote(self) -> str:
        rest = len(self.rows) - len(self.shown)
        return f"{rest:,} more rows are not shown. A saved result has them all." if rest else ""

    @property
    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame([{k: _as_plain(v) for k, v in row.items()} for row in self.rows])
        return frame.set_index(frame.columns[0]) if self.rows else frame

    def to_csv(self) -> bytes:
        text = io.StringIO()
        lines = [*self.rows[:1], *(row.values() for row in self.rows)]
        csv.writer(text).writerows(map(_no_formula, line) for line in lines)
        return text.getvalue().encode("utf-8-sig", "replace")  # Excel needs the mark.

    def __repr__(self) -> str:
        from workbench.results.terminal import summary_text

        return summary_text("", "", [self], [])

    def _repr_html_(self) -> str:
        from workbench.results.html import summary_html

        return summary_html("", "", [self], [])


class Tables(dict[str, Table]):
    """A result's tables, by title."""

    def __getitem__(self, title: str) -> Table:
        return super().__getitem__(_TITLES_IN_RELEASED_NOTEBOOKS.get(title, title))

    def get(self, title: str, default: Any = None) -> Any:
        """Return the table with this title, or `default` if the result has none."""
        return super().get(_TITLES_IN_RELEASED_NOTEBOOKS.get(title, title), default)
