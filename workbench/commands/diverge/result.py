"""The answer of `diverge`."""

from workbench.results.base import Result
from workbench.results.records import Agreement, Record
from workbench.results.text import Row, counted, number


class TensorError(Record, frozen=True, array_like=True):
    node: str
    operator: str
    tensor: str
    error: float | None  # relative L2; None where shapes or NaNs differ


class Divergence(Result, frozen=True, kw_only=True, tag="diverge"):
    sides: tuple[str, str]
    agreement: Agreement  # of the outputs, with the models run as usual
    first_node: str | None
    tensors: tuple[TensorError, ...]  # those that both have, in order
    is_optimized: bool = False  # The tensors are those of one side, with and without optimization.

    @property
    def headline(self) -> str:
        both, differ = " and ".join(self.sides), self.agreement.verdict == "differ"
        if self.first_node is not None:
            ending = "" if differ else ", though their outputs agree"
            if self.is_optimized:
                ending = ", when the graph is optimized"
            return f"{both} first diverge at node '{self.first_node}'{ending}."
        if differ:
            return f"{both} differ only after graph optimization. Without it, every node agrees."
        within = number(self.agreement.tolerance)
        return (
            f"{both} agree on all {counted(len(self.tensors), 'shared tensor')}, within a "
            f"relative error of {within}."
        )

    def rows(self) -> list[Row]:
        """From just before the first node that diverges."""
        first = next((n for n, each in enumerate(self.tensors) if each.node == self.first_node), 0)
        return [
            {
                "node": e.node,
                "operator": e.operator,
                "error": "shape or NaN" if e.error is None else e.error,
            }
            for e in self.tensors[max(first - 3, 0) :]
        ]
