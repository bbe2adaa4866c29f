"""Time fresh processes, from their start to their first result."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from workbench.commands.compile.result import Start
from workbench.errors import ProviderError, WorkbenchError
from workbench.measure import builds, statistics
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.interleave import Interleaved, interleave
from workbench.measure.runner import SessionRunner
from workbench.measure.verify import VerifiedSession
from workbench.models.workload import workload
from workbench.progress import steps_bar
from workbench.results.records import Comparison, Stop
from workbench.worker import api, arrays

_MOST_STARTS = 5  # More would narrow the intervals, but each one is a new process.
_CLEARLY = 2  # Without an interval, a start must take this many times as long to count as slower.


@dataclass(frozen=True)
class VariantLoader:
    """A variant's model, and the target with the options that load it."""

    target: Target
    model: Path


def is_slow(target: Target, start: Start) -> bool:
    """Return whether a start built for so long that it should not be repeated."""
    return not target.provider.is_cpu and start.building_ms >= 1000 * builds.SLOW_SECONDS


def slow_first_start(verified: VerifiedSession) -> Start | None:
    """Return the start of the first session if it was slow: it then counts as the source's."""
    start = _start_of(verified.runner, verified.first_run_ms)
    if is_slow(verified.target, start):
        return start
    return None


def compare_starts(ours: Sequence[float], theirs: Sequence[float]) -> Comparison:
    """Compare two lists of times. One start gives no interval, so only a large gap counts."""
    if min(len(ours), len(theirs)) > 1:
        return statistics.compare(ours, theirs)
    ratio = median(ours) / max(median(theirs), 1e-9)
    if min(ours) > _CLEARLY * max(theirs):
        return Comparison(ratio, None, "slower")
    if _CLEARLY * max(ours) < min(theirs):
        return Comparison(ratio, None, "faster")
    return Comparison(ratio, None, "undecided")


def time_starts(
    experiment: Experiment, loaders: dict[str, VariantLoader], slow_start: Start | None
) -> dict[str, list[Start]]:
    """Start each variant in turns, until all are told apart from the source or time is up.

    With a `slow_start`, the source is not started again. Any other slow variant starts once.
    """
    target = loaders["source"].target
    if slow_start:
        known = {"source": [slow_start]}
        most_starts = statistics.LEAST_ROUNDS
        reshaped = None  # Another shape may build again.
    else:
        known = {}
        most_starts = _MOST_STARTS
        reshaped = _inputs_of_another_shape(experiment, target)

    def stop(starts: Interleaved[Start]) -> Stop | None:
        starts.raise_failure()
        bar.update()
        experiment.yardstick.read()
        samples = known | starts.samples
        starts.active[:] = [name for name in starts.active if not is_slow(target, samples[name][0])]
        if _is_undecided(samples):
            return starts.limit(experiment.budget, most_starts)
        return "tight"

    turns = {}
    for name, loader in loaders.items():
        if name not in known:
            turns[name] = functools.partial(_start, experiment, loader, reshaped)
    with steps_bar("Starting fresh processes", _MOST_STARTS) as bar:
        starts = interleave(turns, stop)
    starts.raise_failure()
    return known | starts.samples


def _is_undecided(samples: dict[str, list[Start]]) -> bool:
    """Whether any variant's time to create its session is too close to the source's to call."""
    source_ms = [start.create_ms for start in samples["source"]]
    for starts in samples.values():
        create_ms = [start.create_ms for start in starts]
        if statistics.compare(create_ms, source_ms).verdict == "undecided":
            return True
    return False


def _start_of(runner: SessionRunner, first_run_ms: float) -> Start:
    """Read the phases of a runner whose process is still alive."""
    process = runner.process
    return Start(
        python_ms=process.python_ms,
        import_ms=process.import_ms,
        provider_ms=process.provider_ms,
        create_ms=runner.create_ms,
        first_run_ms=first_run_ms,
        peak_bytes=process.call(api.processes.peak_memory),
    )


def _start(experiment: Experiment, loader: VariantLoader, reshaped: Path | None) -> Start:
    with experiment.runner(loader.target, loader.model) as runner:
        _, first_run_ms = runner.activate().infer(experiment.inputs[0])
        start = _start_of(runner, first_run_ms)
        if reshaped:
            with contextlib.suppress(ProviderError):  # The model may not take that size.
                _, new_shape_ms = runner.infer(reshaped)
                start = replace(start, new_shape_ms=new_shape_ms)
    return start


def _inputs_of_another_shape(experiment: Experiment, target: Target) -> Path | None:
    """Save inputs with the last named dimension doubled, which keeps an image's side divisible."""
    dims = experiment.workload.record.dims
    names = [name for name, size in dims.items() if size]
    if not names or target.fixes_shapes:
        return None
    last = names[-1]
    try:
        other = workload(experiment.workload.path, dims={**dims, last: 2 * dims[last]})
    except WorkbenchError:
        return None
    file = experiment.scratch / "reshaped.npz"
    arrays.save(file, other.feeds)
    return file
