"""The answer of `compile`."""

from statistics import median
from typing import Any, Literal

from workbench.results.base import Result
from workbench.results.gains import (
    Gain,
    GainContext,
    ModelCosts,
    as_fast,
    proven_speedup,
    quality_text,
)
from workbench.results.records import Agreement, Comparison, Evidence, Interval, Measurement, Record
from workbench.results.text import Row, duration, span


class Start(Record, frozen=True):
    """One fresh process. The first five phases make the time to its first result."""

    python_ms: float
    import_ms: float
    provider_ms: float
    create_ms: float
    first_run_ms: float
    new_shape_ms: float | None = None
    peak_bytes: int | None = None  # of host memory, up to the first result

    @property
    def building_ms(self) -> float:
        """An engine may be built in either phase."""
        return self.create_ms + self.first_run_ms

    @property
    def total_ms(self) -> float:
        before_session = self.python_ms + self.import_ms + self.provider_ms
        return before_session + self.create_ms + self.first_run_ms


class Creation(Record, frozen=True):
    """One session, created with its log and profiler on."""

    total_ms: float
    read_ms: float
    optimize_ms: float
    partition_ms: float

    @property
    def shares(self) -> tuple[float, ...]:
        """Of reading, optimizing, partitioning, and the rest."""
        parts = self.read_ms, self.optimize_ms, self.partition_ms
        whole = max(self.total_ms, sum(parts))
        return (*(part / whole for part in parts), 1 - sum(parts) / whole)


class Phase(Record, frozen=True):
    name: str
    ms: float
    ci_ms: Interval | None
    estimated: bool = False  # a share of a traced creation, times the timed one


def is_known(phase: Phase) -> bool:
    """ONNX Runtime does not time every part of a creation, such as reading an .ort file."""
    return phase.ms > 0 or not phase.estimated


class Variant(Record, frozen=True, kw_only=True):
    name: str
    create_ms: float
    create_ci_ms: Interval | None
    first_result_ms: float  # from the start of the process
    first_result_ci_ms: Interval | None
    new_shape_ms: float | None = None
    peak_bytes: int | None = None
    file_bytes: int
    phases: tuple[Phase, ...]  # they add up to first_result_ms
    starts: tuple[Start, ...]
    creations: tuple[Creation, ...] = ()
    # The rest is for all but the source.
    artifact: str | None = None
    route: str | None = None
    cache: Literal["hit", "miss"] | None = None
    cache_reason: str = ""
    compile_ms: float | None = None
    agreement: Agreement | None = None  # with the source
    create_ratio: Comparison | None = None  # over the source
    first_result_ratio: Comparison | None = None
    saved_ms: float | None = None  # at each start; None unless it is surely faster
    pays_after_starts: int | None = None
    load_with: dict[str, Any] = {}  # the options that it needs

    @property
    def costs(self) -> ModelCosts:
        """What it costs to start with this variant."""
        return ModelCosts(
            start_ms=self.first_result_ms, peak_bytes=self.peak_bytes, file_bytes=self.file_bytes
        )


def broken_down(variants: tuple[Variant, ...]) -> list[Variant]:
    """The variants whose phases are listed: the source, and any whose creation was traced."""
    return [each for each in variants if each.creations or each.name == "source"]


def typical(starts: list[Start], phase: str) -> float:
    """Each phase has its own median, and the time to the first result is their sum."""
    return float(median(getattr(start, phase) for start in starts))


class Sharing(Record, frozen=True, kw_only=True):
    models: tuple[str, ...]
    separate_bytes: int
    shared_bytes: int
    artifact: str | None


class Compilation(Result, frozen=True, kw_only=True, tag="compile"):
    provider: str
    evidence: Evidence
    artifact: str | None  # the EPContext model; other variants have theirs in `variants`
    ep_context_nodes: int
    cache: Literal["hit", "miss"]
    cache_reason: str
    variants: tuple[Variant, ...]
    nodes: dict[str, int]
    best: str  # the variant to load
    file_cache: Literal["warm"] = "warm"  # Every file has just been read or written.
    exported: str | None = None
    sharing: Sharing | None = None

    def variant(self, name: str) -> Variant:
        return {each.name: each for each in self.variants}[name]

    @property
    def headline(self) -> str:
        source, best = self.variant("source"), self.variant(self.best)
        if best is source:
            first = duration(source.first_result_ms)
            return (
                f"On {self.provider}, no saved variant starts clearly faster than the original "
                f"model, which takes {first} to its first result."
            )
        return (
            f"With the {best.name} variant on {self.provider}, creating the session takes "
            f"{duration(best.create_ms)} instead of {duration(source.create_ms)}. The first "
            f"result arrives after {duration(best.first_result_ms)} instead of "
            f"{duration(source.first_result_ms)}."
        )

    def rows(self) -> list[Row]:
        return [
            {
                "variant": each.name,
                "session creation (ms)": each.create_ms,
                f"first result (ms, {self.evidence})": each.first_result_ms,
                "95% interval": span(each.first_result_ci_ms),
                "first run at a new shape (ms)": each.new_shape_ms,
                "peak memory (MB)": each.peak_bytes and each.peak_bytes / 1e6,
                "size on disk (MB)": each.file_bytes / 1e6,
                "compile time (ms)": each.compile_ms,
                "starts to break even": each.pays_after_starts,
            }
            for each in self.variants
        ]

    def measurements(self) -> list[Measurement]:
        found, real = [], {"evidence": "measured", "nodes": self.nodes}  # even on a software device
        for v in self.variants:
            made = tuple((start.create_ms,) for start in v.starts)
            whole = tuple((start.total_ms,) for start in v.starts)
            ms, ci = v.create_ms, v.create_ci_ms
            found.append(self._timed(v.name, "create_ms", ms, ci, made, **real))
            ms, ci = v.first_result_ms, v.first_result_ci_ms
            found.append(self._timed(v.name, "first_result_ms", ms, ci, whole))
        return found

    def unchanged_costs(self, provider: str) -> ModelCosts:
        """Return what it costs to start the original model, if it was timed on that provider."""
        if self.evidence != "measured" or self.provider != provider:
            return ModelCosts()
        source = self.variant("source")
        return ModelCosts(start_ms=source.first_result_ms, peak_bytes=source.peak_bytes)

    def measured_gain(self, context: GainContext) -> Gain | None:
        """Return the gain of loading the best variant, if it is right and starts faster."""
        if self.evidence != "measured" or self.best == "source":
            return None
        source = self.variant("source")
        best = self.variant(self.best)
        is_right = best.agreement is not None and best.agreement.verdict == "match"
        if not (is_right and proven_speedup(best.first_result_ratio)):
            return None
        return Gain(
            advice=f"Load the {best.name} model on {self.provider}, from `workbench compile`.",
            text=as_fast("Start-up", source.first_result_ms, best.first_result_ms),
            speedup=source.first_result_ms / best.first_result_ms,
            changes="loading",
            shortens="start-up",
            section=context.section,
            provider=self.provider,
            before=source.costs,
            after=best.costs,
            quality=quality_text(best.agreement),
            caveat="Compile it once on each kind of machine.",
            create_speedup=source.create_ms / best.create_ms,
        )

    def more_tables(self) -> dict[str, list[Row]]:
        phases: list[Row] = [
            {
                "variant": each.name,
                "phase": phase.name,
                "time (ms)": phase.ms if is_known(phase) else None,
                "95% interval": span(phase.ci_ms if is_known(phase) else None),
                "estimated": phase.estimated,
            }
            for each in broken_down(self.variants)
            for phase in each.phases
        ]
        cache: list[Row] = [
            {"variant": each.name, "cache": each.cache, "reason": each.cache_reason}
            for each in self.variants
            if each.cache
        ]
        return {"Start-up phases, with a warm file cache": phases, "Cache": cache}
