"""The answer of `compile`."""

from collections.abc import Sequence
from statistics import median
from typing import Any, Literal

from workbench.results.base import Result
from workbench.results.gains import (
    Gain,
    GainContext,
    ModelCosts,
    as_fast,
    quality_text,
)
from workbench.results.records import Agreement, Comparison, Evidence, Interval, Measurement, Record
from workbench.results.text import Row, duration, span

# The fields of `Start` that add up to the first result, in their order, and their phases' names.
TIMED_PHASES = {
    "python_ms": "start Python",
    "import_ms": "import ONNX Runtime",
    "provider_ms": "load the provider",
    "create_ms": "create the session",
    "first_run_ms": "first run",
}
# A smaller gain in the time to the first result is not worth making and shipping another model.
_WORTH_A_SECOND_FILE = 1.1
LIBRARY_PHASES = (TIMED_PHASES["import_ms"], TIMED_PHASES["provider_ms"])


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
        """The time to create the session and run it once: an engine may be built in either."""
        return self.create_ms + self.first_run_ms

    @property
    def total_ms(self) -> float:
        """The time from the start of the process to its first result."""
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
        """The shares of reading, optimizing, partitioning, and the rest."""
        parts = (self.read_ms, self.optimize_ms, self.partition_ms)
        whole = max(self.total_ms, sum(parts))
        known = [part / whole for part in parts]
        return (*known, 1 - sum(parts) / whole)


class Phase(Record, frozen=True):
    """One part of the time to the first result."""

    name: str
    ms: float
    ci_ms: Interval | None
    estimated: bool = False  # a share of a traced creation, times the timed one

    @property
    def is_known(self) -> bool:
        """Whether it has a time. ONNX Runtime does not time all, such as reading an .ort file."""
        return self.ms > 0 or not self.estimated


class Variant(Record, frozen=True, kw_only=True):
    """The source model, or one way to save its start-up work, with the times of its starts."""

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


def typical(starts: Sequence[Start], phase: str) -> float:
    """Return the median of one phase. The time to the first result is the sum of these."""
    return float(median(getattr(start, phase) for start in starts))


class Sharing(Record, frozen=True, kw_only=True):
    """The size of several compiled models, with and without sharing their weights."""

    models: tuple[str, ...]
    separate_bytes: int
    shared_bytes: int
    artifact: str | None


class Compilation(Result, frozen=True, kw_only=True, tag="compile"):
    """The start-up times of a model's variants on one provider, and the one to load."""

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
        """Return the variant of that name, such as "source" or "compiled"."""
        by_name = {variant.name: variant for variant in self.variants}
        return by_name[name]

    @property
    def broken_down(self) -> list[Variant]:
        """The variants whose phases are listed: the source, and any whose creation was traced."""
        return [
            variant for variant in self.variants if variant.creations or variant.name == "source"
        ]

    @property
    def headline(self) -> str:
        """How much sooner the best variant starts than the source model."""
        source = self.variant("source")
        best = self.variant(self.best)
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
        """Return one row for each variant."""
        return [self._row(variant) for variant in self.variants]

    def _row(self, variant: Variant) -> Row:
        peak_mb = None if variant.peak_bytes is None else variant.peak_bytes / 1e6
        return {
            "variant": variant.name,
            "session creation (ms)": variant.create_ms,
            f"first result (ms, {self.evidence})": variant.first_result_ms,
            "95% interval": span(variant.first_result_ci_ms),
            "first run at a new shape (ms)": variant.new_shape_ms,
            "peak memory (MB)": peak_mb,
            "size on disk (MB)": variant.file_bytes / 1e6,
            "compile time (ms)": variant.compile_ms,
            "starts to break even": variant.pays_after_starts,
        }

    def measurements(self) -> list[Measurement]:
        """Return each variant's time to create the session, and to its first result."""
        measurements = []
        for variant in self.variants:
            creation = self._timed(
                variant.name,
                "create_ms",
                variant.create_ms,
                variant.create_ci_ms,
                rounds=tuple((start.create_ms,) for start in variant.starts),
                evidence="measured",  # even on a software device
                nodes=self.nodes,
            )
            first_result = self._timed(
                variant.name,
                "first_result_ms",
                variant.first_result_ms,
                variant.first_result_ci_ms,
                rounds=tuple((start.total_ms,) for start in variant.starts),
            )
            measurements += [creation, first_result]
        return measurements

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
        speedup = source.first_result_ms / best.first_result_ms
        if not (is_right and best.saved_ms and speedup >= _WORTH_A_SECOND_FILE):
            return None
        return Gain(
            advice=f"Load the {best.name} model on {self.provider}, to start sooner.",
            how=f"`workbench compile --provider {self.provider} --out compiled` writes it.",
            text=as_fast("Start-up", source.first_result_ms, best.first_result_ms),
            speedup=speedup,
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
        """Return the tables of start-up phases and of cache hits."""
        phases = []
        for variant in self.broken_down:
            phases += [_phase_row(variant, phase) for phase in variant.phases]
        cache = [_cache_row(variant) for variant in self.variants if variant.cache]
        return {"Start-up phases, with a warm file cache": phases, "Cache": cache}


def _phase_row(variant: Variant, phase: Phase) -> Row:
    return {
        "variant": variant.name,
        "phase": phase.name,
        "time (ms)": phase.ms if phase.is_known else None,
        "95% interval": span(phase.ci_ms if phase.is_known else None),
        "estimated": phase.estimated,
    }


def _cache_row(variant: Variant) -> Row:
    return {"variant": variant.name, "cache": variant.cache, "reason": variant.cache_reason}
