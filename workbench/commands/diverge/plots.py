"""The plot of a divergence."""

from plotly.graph_objects import Figure

from workbench.commands.diverge.result import Divergence
from workbench.results import theme

_FLOOR = 1e-8  # where a log axis draws an error of nothing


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


VIEWS = {"errors": errors}
