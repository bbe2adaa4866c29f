"""Figures of prepared models."""

from plotly.graph_objects import Figure

from workbench.commands.prepare.result import Preparation
from workbench.results import theme


def trade_offs(result: Preparation) -> Figure:
    steps = [each for each in result.steps if each.agreement]
    note = f"On {result.provider}, {result.evidence}. Vermilion: beyond its tolerance."
    chart = theme.bar_figure("Size, time and error", note, "MB", [each.name for each in steps])
    colours = [theme.BLUE if each.status == "ok" else theme.VERMILION for each in steps]
    columns: dict[str, list[float | None]] = {
        "MB": [(each.file_bytes or 0) / 1e6 for each in steps],
        "milliseconds a run": [each.median_ms for each in steps],
        "relative L2 error": [each.error for each in steps],
    }
    theme.add_columns(chart, columns, colours)
    return chart


def nodes(result: Preparation) -> Figure:
    steps = [each for each in result.steps if each.nodes is not None]
    note = "In the file. Shape nodes compute only with sizes, and on a GPU they stay on the CPU."
    chart = theme.bar_figure("Nodes after each step", note, "nodes", [each.name for each in steps])
    theme.add_bars(chart, "shape nodes", [each.shape_nodes for each in steps], theme.ORANGE)
    theme.add_bars(
        chart, "others", [(s.nodes or 0) - (s.shape_nodes or 0) for s in steps], theme.BLUE
    )
    theme.label_ends(chart, [s.nodes or 0 for s in steps], [f"{s.nodes:,}" for s in steps])
    return chart


VIEWS = {"trade-offs": trade_offs, "nodes": nodes}
