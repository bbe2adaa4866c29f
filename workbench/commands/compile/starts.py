"""Time fresh processes, from their start to their first result."""

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path

from workbench.commands.compile.result import Start
from workbench.errors import ProviderError, WorkbenchError
from workbench.measure import statistics
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.interleave import Interleaved, interleave
from workbench.models.workload import workload
from workbench.progress import steps_bar
from workbench.results.records import Stop
from workbench.worker import api, arrays

_MOST_STARTS = 5


@dataclass(frozen=True)
class VariantLoader:
    target: Target
    model: Path


def time_starts(
    experiment: Experiment, loaders: dict[str, VariantLoader]
) -> dict[str, list[Start]]:
    reshaped = _inputs_of_another_shape(experiment, loaders["source"].target)

    def stop(starts: Interleaved[Start]) -> Stop | None:
        starts.raise_failure()
        bar.update()
        experiment.yardstick.read()
        times = {name: [each.create_ms for each in own] for name, own in starts.samples.items()}
        verdicts = {statistics.compare(own, times["source"]).verdict for own in times.values()}
        return starts.limit(experiment.budget, _MOST_STARTS) if "undecided" in verdicts else "tight"

    turns = {
        n: functools.partial(_start, experiment, each, reshaped) for n, each in loaders.items()
    }
    with steps_bar("Starting fresh processes", _MOST_STARTS) as bar:
        starts = interleave(turns, stop)
    starts.raise_failure()
    return starts.samples


def _start(experiment: Experiment, loader: VariantLoader, reshaped: Path | None) -> Start:
    with experiment.runner(loader.target, loader.model) as runner:
        _, first_run_ms = runner.activate().infer(experiment.inputs[0])
        peak, new_shape_ms = runner.process.call(api.processes.peak_memory), None
        with contextlib.suppress(ProviderError):  # The model may not take that size.
            new_shape_ms = runner.infer(reshaped)[1] if reshaped else None
    loading = runner.process.python_ms, runner.process.import_ms, runner.process.provider_ms
    return Start(*loading, runner.create_ms, first_run_ms, new_shape_ms, peak)


def _inputs_of_another_shape(experiment: Experiment, target: Target) -> Path | None:
    """With the last named dimension doubled, which keeps an image's side divisible."""
    dims = experiment.workload.record.dims
    name = next((name for name in reversed(dims) if dims[name]), None)
    if name is None or target.fixes_shapes:
        return None
    try:
        other = workload(experiment.workload.path, dims={**dims, name: 2 * dims[name]})
    except WorkbenchError:
        return None
    arrays.save(file := experiment.scratch / "reshaped.npz", other.feeds)
    return file
