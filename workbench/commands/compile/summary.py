"""From fresh starts to each variant's times, and to the variant that is best."""

import itertools
import math
from collections.abc import Sequence
from statistics import median

from msgspec.structs import replace

from workbench.commands.compile.compiling import Artifact
from workbench.commands.compile.result import TIMED_PHASES, Creation, Phase, Start, Variant, typical
from workbench.commands.compile.session_phases import traced_creation
from workbench.commands.compile.starts import VariantLoader, compare_starts, is_slow, time_starts
from workbench.files import folder_bytes
from workbench.measure import statistics
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.results.records import Comparison

# No variant changes these, so they are taken from all starts together.
_BEFORE_SESSION = ("python_ms", "import_ms", "provider_ms")
_IN_SESSION = ("read the model", "optimize the graph", "partition and compile", "unattributed")
# The simplest variant is recommended if it saves more than this share of what the best one does.
_NEARLY_AS_GOOD = 0.8


def measure_variants(
    experiment: Experiment, target: Target, artifacts: dict[str, Artifact], slow_start: Start | None
) -> list[Variant]:
    """Time the start of the source model and of each artifact. The source comes first."""
    path = experiment.workload.path
    loaders = {"source": VariantLoader(target, path)}
    for name, artifact in artifacts.items():
        loading_target = artifact.variant.loader(target, artifact.usable)
        loaders[name] = VariantLoader(loading_target, artifact.variant.model(artifact.usable, path))
    starts = time_starts(experiment, loaders, slow_start)

    all_starts = list(itertools.chain.from_iterable(starts.values()))
    common = [_timed_phase(all_starts, field) for field in _BEFORE_SESSION]
    source = _variant("source", starts["source"], common, experiment.workload.record.file_bytes)
    variants = {"source": source}
    for name, artifact in artifacts.items():
        variant = _variant(name, starts[name], common, folder_bytes(artifact.entry.folder))
        variants[name] = _compared(variant, source, artifact, target)

    # Each is traced in a further process, since logging would slow the timed ones.
    for name in {"source", best_of(list(variants.values()))}:
        if is_slow(target, starts[name][0]):
            continue
        with experiment.launch(loaders[name].target) as process:
            creation = traced_creation(process, loaders[name].model)
        variants[name] = with_creation(variants[name], creation)
    return list(variants.values())


def _variant(name: str, starts: list[Start], common: list[Phase], file_bytes: int) -> Variant:
    phases = (*common, _timed_phase(starts, "create_ms"), _timed_phase(starts, "first_run_ms"))
    first_result_ms = sum(phase.ms for phase in phases)
    interval = statistics.interval([start.total_ms for start in starts])
    if interval:
        # A sum of medians can lie outside the interval of the totals.
        interval = (min(interval[0], first_result_ms), max(interval[1], first_result_ms))
    create_ms = [start.create_ms for start in starts]
    new_shape_ms = [start.new_shape_ms for start in starts if start.new_shape_ms is not None]
    peak_bytes = [start.peak_bytes for start in starts if start.peak_bytes]
    return Variant(
        name=name,
        create_ms=median(create_ms),
        create_ci_ms=statistics.interval(create_ms),
        first_result_ms=first_result_ms,
        first_result_ci_ms=interval,
        new_shape_ms=median(new_shape_ms) if new_shape_ms else None,
        peak_bytes=round(median(peak_bytes)) if peak_bytes else None,
        file_bytes=file_bytes,
        phases=phases,
        starts=tuple(starts),
    )


def _timed_phase(starts: Sequence[Start], field: str) -> Phase:
    interval = statistics.interval([getattr(start, field) for start in starts])
    return Phase(TIMED_PHASES[field], typical(starts, field), interval)


def with_creation(variant: Variant, creation: Creation) -> Variant:
    """Return the variant with the creation of its session split into the parts of a traced one."""
    phases = []
    for phase in variant.phases:
        if phase.name == TIMED_PHASES["create_ms"]:
            phases += _split(phase, creation)
        else:
            phases.append(phase)
    return replace(variant, creations=(creation,), phases=tuple(phases))


def _split(whole: Phase, creation: Creation) -> list[Phase]:
    parts = []
    for name, share in zip(_IN_SESSION, creation.shares, strict=True):
        interval = None
        if whole.ci_ms:
            interval = (share * whole.ci_ms[0], share * whole.ci_ms[1])
        parts.append(Phase(name, share * whole.ms, interval, estimated=True))
    return parts


def _compared(variant: Variant, source: Variant, artifact: Artifact, target: Target) -> Variant:
    """Add to a variant where its files are, and what it saves against the source."""
    folder = artifact.entry.folder
    loader = artifact.variant.loader(target, folder)
    compile_ms = artifact.manifest.compile_ms
    saved_ms = _saved_ms(variant, source)
    create_ratio = statistics.restated(
        _compare(variant, source, "create_ms"), variant.create_ms / source.create_ms
    )
    first_result_ratio = statistics.restated(
        _compare(variant, source, "total_ms"), variant.first_result_ms / source.first_result_ms
    )
    return replace(
        variant,
        artifact=str(folder / (artifact.variant.file or "")),
        route=artifact.variant.route,
        cache=artifact.cache,
        cache_reason=artifact.reason,
        compile_ms=compile_ms,
        agreement=artifact.agreement,
        create_ratio=create_ratio,
        first_result_ratio=first_result_ratio,
        saved_ms=saved_ms,
        pays_after_starts=math.ceil(compile_ms / saved_ms) if saved_ms else None,
        load_with={**loader.options, **loader.session_options},
    )


def _compare(ours: Variant, theirs: Variant, field: str) -> Comparison:
    """Compare two variants by one time of their starts."""
    our_times = [getattr(start, field) for start in ours.starts]
    their_times = [getattr(start, field) for start in theirs.starts]
    return compare_starts(our_times, their_times)


def _saved_ms(variant: Variant, source: Variant) -> float | None:
    """What the variant saves at each start; None unless it is surely faster.

    A variant changes only the creation and the first run, and an engine may be built in either.
    The other phases would only add noise.
    """
    creates_faster = _compare(variant, source, "create_ms").verdict == "faster"
    first_run_differs = _compare(variant, source, "first_run_ms").verdict in ("faster", "slower")
    building = _compare(variant, source, "building_ms")
    saved_ms = source.create_ms - variant.create_ms
    if building.verdict == "faster" and (first_run_differs or not creates_faster):
        saved_ms += typical(source.starts, "first_run_ms")
        saved_ms -= typical(variant.starts, "first_run_ms")
    elif not creates_faster or building.ratio >= 1:
        return None
    return saved_ms if saved_ms > 0 else None


def best_of(variants: list[Variant]) -> str:
    """Name the variant that saves most. An external context is simplest, so it wins a near tie."""
    best = max(variants, key=lambda variant: variant.saved_ms or 0)
    simplest = {variant.name: variant for variant in variants}.get("compiled")
    if simplest is None or not simplest.saved_ms:
        return best.name
    if simplest.saved_ms > _NEARLY_AS_GOOD * (best.saved_ms or 0):
        return simplest.name
    # Another kind of EPContext model must be surely faster.
    if best.route and _compare(simplest, best, "create_ms").verdict != "slower":
        return simplest.name
    return best.name
