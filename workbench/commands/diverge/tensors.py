"""The error of each inner tensor: between the two sides, or from one side's optimization."""

import bisect
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from workbench.commands.diverge.sides import ComparedSide
from workbench.convert.variants import ModelConverter
from workbench.measure.agreement import Allowance, relative_error
from workbench.measure.inner_tensors import computed, exposed_copy
from workbench.measure.self_checks import LEVEL, UNOPTIMIZED, checking_session
from workbench.measure.tensor_errors import (
    TensorDifference,
    counterparts,
    differences,
    without_reused_names,
)
from workbench.worker import api
from workbench.worker.protocol import Outputs


class _Sampler:
    """One side in a process of its own, from which any of its tensors can be read."""

    def __init__(self, converter: ModelConverter, side: ComparedSide, inputs: Path) -> None:
        self.process = converter.experiment.launch(side.target)
        self._graph = side.graph
        self._inputs = converter.input_for(side.graph, inputs)

    def sample(self, names: Collection[str], **options: Any) -> Outputs:
        """Run the side with these session options, and return samples of those tensors."""
        model = exposed_copy(self.process, self._graph, names)
        with checking_session(self.process, model, **options) as runner, self.process.building():
            return self.process.call(api.introspection.sample_tensors, runner.remote, self._inputs)


def _allowance(converter: ModelConverter, side: ComparedSide, tolerance: float) -> Allowance:
    usual = converter.experiment.allowance(side.target, [side.graph.precision])
    return replace(usual, tolerance=tolerance)


def between_sides(
    converter: ModelConverter,
    first: ComparedSide,
    second: ComparedSide,
    inputs: Path,
    tolerance: float,
) -> list[TensorDifference]:
    """Compare each tensor that both sides have.

    Graph optimization is off, unless its level is what sets the sides apart.
    """
    levels = {side.target.session_options.get(LEVEL) for side in (first, second)}
    options = {LEVEL: UNOPTIMIZED} if len(levels) == 1 else {}
    names = counterparts(first.graph, second.graph)
    sampler = _Sampler(converter, first, inputs)
    with sampler.process:
        expected = sampler.sample(computed(first.graph), **options)
    sampler = _Sampler(converter, second, inputs)
    with sampler.process:
        actual = sampler.sample([*names.values()], **options)
    allowance = _allowance(converter, second, tolerance)
    tensors = differences(first.graph, expected, actual, names, allowance)
    return without_reused_names(first.graph, second.graph, tensors, tolerance)


def by_optimization(
    converter: ModelConverter, side: ComparedSide, inputs: Path, tolerance: float
) -> list[TensorDifference]:
    """Compare a side's tensors with and without optimization, if that changes its outputs.

    A tensor that is read cannot be fused away, so reading them all hides a faulty fusion. This
    reads those from some place on, and looks for the earliest place at which the fault is left.
    """
    names = list(computed(side.graph))
    sampler = _Sampler(converter, side, inputs)
    with sampler.process:
        expected = sampler.sample(names, **{LEVEL: UNOPTIMIZED})
        outputs = [port.name for port in side.graph.outputs if port.name in expected]

        def is_faulty(place: int) -> bool:
            actual = sampler.sample(names[place:])
            for name in outputs:
                if relative_error(expected[name]["values"], actual[name]["values"]) > tolerance:
                    return True
            return False

        if not is_faulty(len(names)):
            return []
        place = bisect.bisect_left(range(len(names)), True, key=is_faulty)
        actual = sampler.sample(names) | sampler.sample(names[place:])
    same_names = {name: name for name in names}
    allowance = _allowance(converter, side, tolerance)
    return differences(side.graph, expected, actual, same_names, allowance)
