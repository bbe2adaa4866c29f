"""A table that shows itself."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.results.text import Row

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN = 40


@dataclass(frozen=True, repr=False)
class Table:
    title: str
    rows: list[Row]

    @property
    def shown(self) -> list[Row]:
        return self.rows[:_ROWS_SHOWN]

    @property
    def footnote(self) -> str:
        rest = len(self.rows) - len(self.shown)
        return f"{rest:,} more in the saved result." if rest else ""

    @property
    def frame(self) -> "pd.DataFrame":
        import pandas as pd

        frame = pd.DataFrame(self.rows)
        return frame.set_index(frame.columns[0]) if self.rows else frame

    def __repr__(self) -> str:
        from workbench.results.terminal import as_text, renderable

        return as_text(renderable("", "", [self], []))

    def _repr_html_(self) -> str:
        from workbench.results.html import summary_html

        return summary_html("", "", [self], [])
