"""Gains that only a change of the program's code can give. They are measured, and never applied."""

import contextlib
from collections.abc import Iterator
from statistics import median
from typing import Any

import numpy as np

from workbench.commands.tune.program.subject import ReplayedProgram
from workbench.errors import ProviderError
from workbench.measure.experiment import Experiment
from workbench.measure.runner import SessionRunner
from workbench.results.records import Finding
from workbench.results.text import number
from workbench.worker import arrays
from workbench.worker.protocol import Outputs

# A batch takes about this long, or has this many items. A larger one would gain little more.
_BATCH_MS = 200
_MOST_ITEMS = 128
_LEAST_ITEMS = 4
_ROUNDS = 3
_TURN_SECONDS = 0.2
_MOST_PASSES = 10_000
_WORTH_AN_EDIT = 1.25  # of the calls' speed
_TOLERANCE = 1e-3  # A batch may take its sums in another order.


def batching_findings(program: ReplayedProgram) -> Iterator[Finding]:
    """Measure batches for each model that got one item at a time, and yield what they gain."""
    recording = program.work.recording
    one_by_one = {
        finding.subject for finding in recording.findings if finding.id == "could-be-batched"
    }
    for place, bench in program.benches.items():
        name = recording.sessions[place].name
        if recording.sessions[place].provider != "cpu":
            continue  # The batches are timed on the CPU, which says nothing of a device.
        if name not in one_by_one or program.seconds_left < program.budget / 2:
            continue
        with contextlib.suppress(ProviderError):  # It may declare a batch that it cannot take.
            yield from _batching(name, bench.recipes.experiment)


def _batching(name: str, experiment: Experiment) -> Iterator[Finding]:
    reference = experiment.reference
    size = min(int(_BATCH_MS / experiment.run_ms), _MOST_ITEMS)
    shapes = reference.sets[0].shapes
    places = [place for place, inputs in enumerate(reference.sets) if inputs.shapes == shapes][
        :size
    ]
    if len(places) < _LEAST_ITEMS or not all(sides for _, sides in shapes):
        return
    singles = [reference.sets[place].file for place in places]
    items = [arrays.load(file) for file in singles]
    batch = experiment.scratch / "batch.npz"
    arrays.save(batch, {key: np.concatenate([item[key] for item in items]) for key in items[0]})

    with experiment.runner(experiment.cpu) as runner:
        together = runner.activate().infer(batch)[0]
        for row, place in enumerate(places):
            if not _is_row_of(together, row, reference.outputs[place]):
                return
        gains = [_ms(runner, singles) * len(items) / _ms(runner, [batch]) for _ in range(_ROUNDS)]
    gain = median(gains)
    if gain < _WORTH_AN_EDIT:
        return
    message = (
        f"In batches of {len(items)}, the calls to {name} are {number(gain)}× as fast, with the "
        "same outputs. That takes a change to the program."
    )
    remedy = (
        "Collect the inputs of those calls in a list, and write: "
        "`feeds = {name: np.concatenate([item[name] for item in items]) for name in items[0]}; "
        "outputs = session.run(None, feeds)`. Row n of each output belongs to item n."
    )
    data = {"batch": len(items), "speedup": gain}
    yield Finding("batches-would-gain", "warning", message, remedy, subject=name, data=data)


def _ms(runner: SessionRunner, files: list[Any]) -> float:
    runner.use(files)
    return median(runner.time(_TURN_SECONDS, _MOST_PASSES))


def _is_row_of(together: Outputs, row: int, alone: Outputs) -> bool:
    for name, value in alone.items():
        if np.ndim(value) == 0 or len(value) != 1 or len(together[name]) <= row:
            return False
        expected = value[0]
        actual = together[name][row]
        if isinstance(expected, dict):  # from ZipMap
            expected = list(expected.values())
            actual = list(actual.values())
        if np.shape(actual) != np.shape(expected):
            return False
        if np.asarray(expected).dtype.kind == "f":
            if not np.allclose(actual, expected, _TOLERANCE, _TOLERANCE):
                return False
        elif not np.array_equal(actual, expected):
            return False
    return True
