"""Figures of prepared models."""

from plotly.graph_objects import Figure

from workbench.commands.prepare.result import Divergence, Preparation
from workbench.results import theme

_FLOOR = 1e-8  # where a log axis draws an error of nothing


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


def errors(result: Divergence) -> Figure:
    note = f"{' against '.join(result.sides[::-1])}. Dotted: tolerance. 10: other shapes or NaN."
    chart = theme.figure("Error, tensor by tensor", note, "tensor, in order", "relative L2 error")
    values = [10 if each.error is None else max(each.error, _FLOOR) for each in result.tensors]
    tolerance = max(result.agreement.tolerance, _FLOOR)
    chart.add_scatter(
        y=values,
        mode="markers",
        marker_color=[theme.VERMILION if value > tolerance else theme.BLUE for value in values],
        hovertext=[theme.label(each.node, 90) for each in result.tensors],
        hoverinfo="text+y",
    )
    chart.add_hline(tolerance, line={"color": theme.INK, "dash": "dot", "width": 1})
    return chart.update_yaxes(type="log", dtick=1, exponentformat="power")
