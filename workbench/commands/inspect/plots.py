"""The plots of a model's contents."""

from collections import Counter

from workbench.commands.inspect.result import Inspection
from workbench.results import theme
from workbench.results.base import table_view
from workbench.results.theme import Plot

_MOST_OPERATORS = 12  # More bars would crowd the plot, and the table has them all.


def operators(result: Inspection) -> Plot:
    """Draw how often the most frequent operators occur."""
    title = "The most frequent operators"
    counts = dict(Counter(result.operators).most_common(_MOST_OPERATORS))
    if not counts:
        return theme.empty_plot(title, "The model has no nodes.")
    note = "Counted in the file. ONNX Runtime fuses and removes some of them."
    chart = theme.bar_plot(title, note, "nodes", list(counts))
    chart.bars(list(counts.values()), [theme.BLUE] * len(counts))
    return chart.label_ends(f"{count:,}" for count in counts.values())


VIEWS = {"table": table_view, "operators": operators}
MAIN_VIEWS = ("operators",)
