"""The answers of `prepare` and `diverge`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from workbench.results.base import Result
from workbench.results.records import Agreement, Comparison, Evidence, Interval, Record, Rounds
from workbench.results.text import Row, counted, number

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Step(Record, frozen=True, kw_only=True):
    name: str
    status: Literal["ok", "differs", "failed"]
    note: str = ""
    path: str | None = None
    file_bytes: int | None = None
    nodes: int | None = None
    shape_nodes: int | None = None  # those that compute only with shapes
    agreement: Agreement | None = None
    cosine: float | None = None
    diverges_at: str | None = None
    median_ms: float | None = None
    ci_ms: Interval | None = None
    against_first: Comparison | None = None
    rounds: Rounds = ()

    @property
    def error(self) -> float | None:
        return self.agreement.error if self.agreement else None

    @property
    def is_lossy(self) -> bool:
        return self.name.startswith(("fp16", "int8"))


class Preparation(Result, frozen=True, kw_only=True, tag="prepare"):
    provider: str
    evidence: Evidence
    steps: tuple[Step, ...]  # the first is the original, or the first model that loads

    def step(self, name: str) -> Step:
        return {each.name: each for each in self.steps}[name]

    @property
    def headline(self) -> str:
        made = [each for each in self.steps if each.name != "original"]
        words = {"ok": "Within tolerance", "differs": "Beyond tolerance", "failed": "Failed"}
        names = {status: [s.name for s in made if s.status == status] for status in words}
        return " ".join(f"{words[key]}: {', '.join(each)}." for key, each in names.items() if each)

    @property
    def context(self) -> str:
        return f"{self._setting()} · {self.provider}, {self.evidence}"

    def rows(self) -> list[Row]:
        return [
            {
                "model": each.name,
                "status": each.status,
                "bytes": each.file_bytes,
                "nodes": each.nodes,
                "shape nodes": each.shape_nodes,
                "error": each.error,
                "cosine": None if each.cosine is None else f"{each.cosine:.4f}",
                "median ms": each.median_ms,
                "note": each.note,
            }
            for each in self.steps
        ]

    def more_tables(self) -> dict[str, list[Row]]:
        return {"Written": [{"model": s.name, "file": s.path} for s in self.steps if s.path]}

    def _drawings(self) -> dict[str, Callable[[Any], "Figure"]]:
        from workbench.commands.prepare import plots

        return {"trade-offs": plots.trade_offs, "nodes": plots.nodes}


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

    @property
    def headline(self) -> str:
        both, differ = " and ".join(self.sides), self.agreement.verdict == "differ"
        if self.first_node is not None:
            ending = "" if differ else ", though their outputs agree"
            return f"{both} first diverge at node '{self.first_node}'{ending}."
        if differ:
            return f"{both} differ only when optimized: node by node, they agree."
        within = number(self.agreement.tolerance)
        return f"{both} agree within {within} on all {counted(len(self.tensors), 'shared tensor')}."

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

    def _drawings(self) -> dict[str, Callable[[Any], "Figure"]]:
        from workbench.commands.prepare import plots

        return {"errors": plots.errors}
