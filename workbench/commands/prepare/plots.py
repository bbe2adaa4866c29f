"""Plots of prepared models."""

from workbench.commands.prepare.result import Preparation
from workbench.results import theme
from workbench.results.theme import Plot


def trade_offs(result: Preparation) -> Plot:
    """Plot the size, the time and the error of each step's model."""
    steps = [step for step in result.steps if step.agreement]
    note = f"On {result.provider}, {result.evidence}. Red: the error is too large, or not proven."
    chart = theme.bar_plot("Size, time and error", note, "MB", [step.name for step in steps])
    columns: dict[str, theme.Values] = {
        "MB": [(step.file_bytes or 0) / 1e6 for step in steps],
        "ms per run": [step.median_ms for step in steps],
        "error": [step.error for step in steps],
    }
    colours = [theme.BLUE if step.status == "ok" else theme.VERMILION for step in steps]
    return chart.columns(columns, colours)


def nodes(result: Preparation) -> Plot:
    """Plot how many nodes each step's model has, and how many of them only compute sizes."""
    steps = [step for step in result.steps if step.nodes is not None]
    note = "Counted in the file. Shape nodes only compute sizes, and a GPU leaves them to the CPU."
    chart = theme.bar_plot("Nodes after each step", note, "nodes", [step.name for step in steps])
    chart.bars([step.shape_nodes for step in steps], theme.ORANGE, "shape nodes")
    others = [(step.nodes or 0) - (step.shape_nodes or 0) for step in steps]
    chart.bars(others, theme.BLUE, "others")
    return chart.label_ends(f"{step.nodes:,}" for step in steps)


VIEWS = {"trade-offs": trade_offs, "nodes": nodes}
