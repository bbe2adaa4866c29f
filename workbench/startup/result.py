"""The answer of `compile`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

from workbench.results.base import Result
from workbench.results.records import Agreement, Comparison, Evidence, Interval, Record
from workbench.results.text import Row, duration, span

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


class Start(Record, frozen=True):
    """One fresh process, phase by phase."""

    python_ms: float
    import_ms: float
    provider_ms: float
    create_ms: float
    first_run_ms: float

    @property
    def total_ms(self) -> float:
        before_session = self.python_ms + self.import_ms + self.provider_ms
        return before_session + self.create_ms + self.first_run_ms


class Variant(Record, frozen=True, kw_only=True):
    name: str
    create_ms: float
    create_ci_ms: Interval | None
    first_result_ms: float  # from the start of the process
    first_result_ci_ms: Interval | None
    file_bytes: int
    starts: tuple[Start, ...]

    def typical(self, phase: str) -> float:
        """A phase of the median process, so that the phases add up to `first_result_ms`."""
        ranked = sorted(self.starts, key=lambda start: start.total_ms)
        middle = ranked[(len(ranked) - 1) // 2], ranked[len(ranked) // 2]
        return float(sum(getattr(start, phase) for start in middle) / 2)


class Compilation(Result, frozen=True, kw_only=True, tag="compile"):
    provider: str
    evidence: Evidence
    artifact: str | None
    ep_context_nodes: int
    cache: Literal["hit", "miss"]
    cache_reason: str
    variants: tuple[Variant, ...]
    nodes: dict[str, int]
    compile_ms: float | None = None
    agreement: Agreement | None = None  # of the compiled model with the source
    create_ratio: Comparison | None = None  # compiled over source
    first_result_ratio: Comparison | None = None

    def variant(self, name: str) -> Variant:
        return {each.name: each for each in self.variants}[name]

    @property
    def headline(self) -> str:
        source = self.variant("source")
        if self.artifact is None:
            first = duration(source.first_result_ms)
            return f"No compiled model on {self.provider}: the first result takes {first}."
        compiled = self.variant("compiled")
        return (
            f"Compiled for {self.provider}, a session takes {duration(compiled.create_ms)} "
            f"against {duration(source.create_ms)}, and the first result "
            f"{duration(compiled.first_result_ms)} against {duration(source.first_result_ms)}."
        )

    def rows(self) -> list[Row]:
        return [
            {
                "variant": each.name,
                "evidence": self.evidence,
                "session ms": each.create_ms,
                "session interval": span(each.create_ci_ms),
                "first result ms": each.first_result_ms,
                "first result interval": span(each.first_result_ci_ms),
                "processes": len(each.starts),
                "bytes on disk": each.file_bytes,
            }
            for each in self.variants
        ]

    def _drawings(self) -> dict[str, Callable[[Any], "Figure"]]:
        from workbench.startup import figures

        return {"phases": figures.phases, "session": figures.session}
