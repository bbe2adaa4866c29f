"""The answer of `diverge`."""

from workbench.results.base import Result
from workbench.results.records import Agreement, Record
from workbench.results.text import Row, counted, number

_ROWS_BEFORE = 3  # They show how small the error is before the node that diverges.


class TensorError(Record, frozen=True, array_like=True):
    """How far one tensor of the second side is from that of the first."""

    node: str
    operator: str
    tensor: str
    error: float | None  # relative L2; None where shapes or NaNs differ


class Divergence(Result, frozen=True, kw_only=True, tag="diverge"):
    """Where two models or providers first disagree, and the error of each tensor."""

    sides: tuple[str, str]
    agreement: Agreement  # of the outputs, with the models run as usual
    first_node: str | None
    tensors: tuple[TensorError, ...]  # those that both have, in order
    is_optimized: bool = False  # The tensors are those of one side, with and without optimization.

    @property
    def headline(self) -> str:
        """The first node at which the sides diverge, or that there is none."""
        both = " and ".join(self.sides)
        differ = self.agreement.verdict == "differ"
        if self.first_node is not None:
            ending = ""
            if self.is_optimized:
                ending = ", when the graph is optimized"
            elif not differ:
                ending = ", though their outputs agree"
            return f"{both} first diverge at node '{self.first_node}'{ending}."
        if differ:
            return f"{both} differ only after graph optimization. Without it, every node agrees."
        within = number(self.agreement.tolerance)
        return (
            f"{both} agree on all {counted(len(self.tensors), 'shared tensor')}, within a "
            f"relative error of {within}."
        )

    def rows(self) -> list[Row]:
        """Return a row for each tensor, from just before the first node that diverges."""
        nodes = [tensor.node for tensor in self.tensors]
        start = 0
        if self.first_node is not None and self.first_node in nodes:
            start = max(nodes.index(self.first_node) - _ROWS_BEFORE, 0)
        rows: list[Row] = []
        for tensor in self.tensors[start:]:
            error = "shape or NaN" if tensor.error is None else tensor.error
            rows.append({"node": tensor.node, "operator": tensor.operator, "error": error})
        return rows
