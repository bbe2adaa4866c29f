"""A table that shows itself."""

import csv
import io
from typing import TYPE_CHECKING, Any

from workbench.results.records import TitledRows
from workbench.results.text import Value, plain

if TYPE_CHECKING:
    import pandas as pd

# Users keep the notebooks that `lab` gave them, and those ask for two tables by a former title.
_TITLES_IN_RELEASED_NOTEBOOKS = {
    "Ways to choose": "Ways to choose a provider",
    "Left out": "Not tried",
}


class Table(TitledRows):
    """A table that shows itself in a terminal and in a notebook."""

    def head(self, count: int) -> "Table":
        """Return the same table, showing only its first rows."""
        return Table(self.title, self.rows, count)

    @property
    def frame(self) -> "pd.DataFrame":
        """The table as a pandas DataFrame, with its first column as the index."""
        import pandas as pd

        rows = []
        for row in self.rows:
            rows.append({column: _plain_value(value) for column, value in row.items()})
        frame = pd.DataFrame(rows)
        if not rows:
            return frame
        return frame.set_index(frame.columns[0])

    def to_csv(self) -> bytes:
        """Return the table as the content of a CSV file."""
        text = io.StringIO()
        writer = csv.writer(text)
        if self.rows:
            writer.writerow(_no_formula(column) for column in self.rows[0])
        for row in self.rows:
            writer.writerow(_no_formula(value) for value in row.values())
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


def _plain_value(value: Value) -> Value:
    return plain(value) if isinstance(value, str) else value


def _no_formula(value: Value) -> Value:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    text = plain(value)
    if text.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{text}"
    return text
