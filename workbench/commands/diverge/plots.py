"""The plot of a divergence."""

from workbench.commands.diverge.result import Divergence
from workbench.results import theme
from workbench.results.theme import Plot

_FLOOR = 1e-8  # where a log axis draws an error of nothing
_INCOMPARABLE = 10  # where it draws a tensor whose shape or NaNs differ
_LONGEST_LABEL = 90


def errors(result: Divergence) -> Plot:
    """Plot the error of each tensor, in the order of the graph."""
    first, second = result.sides
    note = (
        f"{second} against {first}. The dotted line is the tolerance. "
        f"An error of {_INCOMPARABLE} marks a different shape or NaN."
    )
    chart = theme.plot("Error, tensor by tensor", note, "tensor, in order", "relative L2 error")
    values = [_height(tensor.error) for tensor in result.tensors]
    tolerance = _height(result.agreement.tolerance)
    colours = [theme.VERMILION if value > tolerance else theme.BLUE for value in values]
    texts = [theme.label(tensor.node, _LONGEST_LABEL) for tensor in result.tensors]
    chart.dots(None, values, colours, hovertext=texts, hoverinfo="text+y").rule("y", tolerance)
    return chart.styled(yaxis={"type": "log", "dtick": 1, "exponentformat": "power"})


def _height(error: float | None) -> float:
    if error is None:
        return _INCOMPARABLE
    return max(error, _FLOOR)


VIEWS = {"errors": errors}
