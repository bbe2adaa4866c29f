"""How closely a later model file is held to the first."""

import dataclasses
import itertools

import numpy as np
from msgspec.structs import replace

from workbench.errors import ProviderError
from workbench.measure.agreement import TOLERANCES, Allowance
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.probe import check_runs_anything
from workbench.measure.runner import SessionRunner
from workbench.measure.verify import VerifiedSession, verify
from workbench.models.graph import Graph
from workbench.results.records import Agreement
from workbench.results.text import number

# Between two fp16 or two int8 files: a few roundings of fp16, and far less than a conversion.
_SAME_PRECISION_TOLERANCE = 3e-3
# A provider that uses more of that tolerance on the first file leaves no room to tell by it.
_MOST_USED_BY_PROVIDER = 1 / 3
# Over this many runs, chance does not put one model's noise ten times as far out as another's.
_NOISE_RUNS = 16
_BEYOND_NOISE = 10


def is_conversion(experiment: Experiment, graph: Graph) -> bool:
    """Return whether a file may lose accuracy against the first, and must show its answers."""
    if graph.precision != experiment.workload.graph.precision:
        return True
    return graph.precision != "fp32" and experiment.settings.max_changed is not None


def verify_later(
    experiment: Experiment, runner: SessionRunner, graph: Graph, of_first: Agreement | None
) -> VerifiedSession:
    """Check a later file against the first, which fared as `of_first` on the same provider."""
    allowance = _allowance(experiment, runner.target, graph, of_first)
    try:
        reference = experiment.reference_for(runner.process, all_shapes=True)
        verified = verify(runner, reference, allowance)
        agreement = _with_random_outputs(experiment, runner, verified.agreement)
    except ProviderError as error:
        runner.deactivate()
        check_runs_anything(runner.target, error, experiment.timeout)
        raise
    return dataclasses.replace(verified, agreement=agreement)


def _allowance(
    experiment: Experiment, target: Target, graph: Graph, of_first: Agreement | None
) -> Allowance:
    is_lossy = is_conversion(experiment, graph)
    usual = experiment.allowance(target, [graph.precision], is_lossy=is_lossy)
    if is_lossy or usual.is_given or graph.precision == "fp32":
        return usual
    tolerance = max(_SAME_PRECISION_TOLERANCE, TOLERANCES[target.precision])
    if of_first is None or (of_first.error or 0) > _MOST_USED_BY_PROVIDER * tolerance:
        return usual  # The CPU, which always takes part, still holds the two files close.
    return dataclasses.replace(usual, tolerance=tolerance, precision=target.precision)


def _with_random_outputs(
    experiment: Experiment, later: SessionRunner, agreement: Agreement
) -> Agreement:
    """A random output cannot match, but it can lie far beyond the first model's own noise."""
    names = sorted(experiment.reference.random)
    if not names or agreement.verdict == "differ" or agreement.metric is not None:
        return agreement
    # Sums of squares, by output: its size, its own noise, and its distance from the later model's.
    squares = {name: np.zeros(3) for name in names}
    sets = itertools.cycle(experiment.reference.judged_sets)
    with experiment.runner(experiment.cpu) as first:
        first.activate()
        for input_set in itertools.islice(sets, _NOISE_RUNS):
            expected, _ = first.infer(input_set.file)
            repeated, _ = first.infer(input_set.file)
            actual, _ = later.infer(input_set.file)
            for name in names:
                squares[name] += _squares(expected.get(name), repeated.get(name), actual.get(name))
    later.rest()
    for name in names:
        size, noise, distance = np.sqrt(squares[name]).tolist()
        if size and noise and distance > max(_BEYOND_NOISE * noise, agreement.tolerance * size):
            detail = (
                f"the random output '{name}' is off by {number(distance / size)} (relative L2 "
                f"error), and two runs of the first model differ by only {number(noise / size)}"
            )
            error = distance / size
            return replace(agreement, verdict="differ", error=error, detail=detail, cause="error")
    return agreement


def _squares(first: object, again: object, later: object) -> list[float]:
    """Zeros unless all are floats of one shape: a random label or length has no distance."""
    runs = [output for output in (first, again, later) if isinstance(output, np.ndarray)]
    if [output.dtype.kind for output in runs] != ["f", "f", "f"]:
        return [0, 0, 0]
    if len({output.shape for output in runs}) > 1:
        return [0, 0, 0]
    expected, repeated, actual = (output.astype(np.float64) for output in runs)
    parts = (expected, repeated - expected, actual - expected)
    return [float(np.square(part).sum()) for part in parts]
