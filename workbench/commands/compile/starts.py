"""Time fresh processes, from their start to their first result."""

import contextlib
import random
import time
from dataclasses import dataclass
from pathlib import Path

from workbench.commands.compile.result import Creation, Start
from workbench.commands.compile.session_phases import traced_creation
from workbench.errors import ProviderError, WorkbenchError
from workbench.measure import statistics
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.models.workload import workload
from workbench.progress import steps_bar
from workbench.worker import arrays

_MOST_STARTS = 5
_TRACED_STARTS = 3


@dataclass(frozen=True)
class Loader:
    target: Target
    model: Path


def time_starts(experiment: Experiment, loaders: dict[str, Loader]) -> dict[str, list[Start]]:
    starts: dict[str, list[Start]] = {name: [] for name in loaders}
    deadline, shuffler = time.monotonic() + experiment.budget, random.Random(0)
    reshaped = _inputs_of_another_shape(experiment, loaders["source"].target)
    with steps_bar("Starting fresh processes", _MOST_STARTS * len(loaders)) as bar:
        for count in range(1, _MOST_STARTS + 1):
            for name in shuffler.sample(list(loaders), len(loaders)):
                starts[name].append(_start(experiment, loaders[name], reshaped))
                bar.update()
            if count >= statistics.LEAST_ROUNDS and time.monotonic() > deadline:
                break
    return starts


def _start(experiment: Experiment, loader: Loader, reshaped: Path | None) -> Start:
    with experiment.launch(loader.target) as child:
        create_ms = child.open(loader.model)
        _, first_run_ms = child.run(experiment.inputs[0])
        peak, new_shape_ms = child.call("peak_memory"), None
        with contextlib.suppress(ProviderError):  # The model may not take that size.
            new_shape_ms = child.run(reshaped)[1] if reshaped else None
    loading = child.python_ms, child.import_ms, child.provider_ms
    return Start(*loading, create_ms, first_run_ms, new_shape_ms, peak)


def _inputs_of_another_shape(experiment: Experiment, target: Target) -> Path | None:
    """With the last named dimension doubled, which keeps an image's side divisible."""
    dims = experiment.workload.record.dims
    name = next((name for name in reversed(dims) if dims[name]), None)
    if name is None or target.provider.needs_fixed_shapes:
        return None
    try:
        other = workload(experiment.workload.path, dims={**dims, name: 2 * dims[name]})
    except WorkbenchError:
        return None
    arrays.save(file := experiment.scratch / "reshaped.npz", other.feeds)
    return file


def trace_creations(experiment: Experiment, loader: Loader) -> tuple[Creation, ...]:
    """In further processes, since logging would slow the timed ones."""
    deadline, creations = time.monotonic() + experiment.budget / 4, list[Creation]()
    while len(creations) < _TRACED_STARTS and (not creations or time.monotonic() < deadline):
        with experiment.launch(loader.target) as child:
            creations.append(traced_creation(child, loader.model))
    return tuple(creations)
