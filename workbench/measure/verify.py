"""Right before fast: prove where a runner runs, and that it computes what the reference does."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

from workbench.errors import ProviderError
from workbench.measure import failures
from workbench.measure.agreement import Allowance
from workbench.measure.candidates import Target
from workbench.measure.input_sets import InputSet
from workbench.measure.process import Process
from workbench.measure.reference import Reference
from workbench.measure.runner import AnyRunner, SessionRunner
from workbench.progress import advance, steps_bar
from workbench.results.records import Agreement
from workbench.runtime.failure import Cause, NodeFailure
from workbench.worker.protocol import Outputs, Placement

# Measuring what a new shape costs takes a second run, so it is done for only so many.
_MOST_NEW_SHAPES = 16

SomeRunner = TypeVar("SomeRunner", bound=AnyRunner)


@dataclass(frozen=True)
class Verified(Generic[SomeRunner]):
    """A live runner, with the evidence. Whether it is right is in `agreement`."""

    runner: SomeRunner
    first_run_ms: float
    placement: Placement
    new_shape_ms: dict[str, float]  # by set: the first run of a shape, less a second one
    agreement: Agreement

    @property
    def process(self) -> Process:
        """The process that it runs in."""
        return self.runner.process

    @property
    def target(self) -> Target:
        """The target that it runs on."""
        return self.runner.target

    @property
    def nodes(self) -> dict[str, int]:
        """The number of nodes that each provider runs."""
        return {provider: sum(counts.values()) for provider, counts in self.placement.items()}


VerifiedSession = Verified[SessionRunner]


def verify(
    runner: SomeRunner,
    reference: Reference,
    allowance: Allowance,
    keep: Callable[[InputSet, Outputs], object] | None = None,
) -> Verified[SomeRunner]:
    """Activate the runner, run every set of inputs, and leave it at rest, ready to be timed.

    `keep` is called with each set and its outputs.
    """
    runner.activate()
    first_set = reference.sets[0]
    first_outputs, first_run_ms = _infer_first(runner, first_set)
    placement = runner.placement()
    new_shape_ms: dict[str, float] = {}

    def run_sets() -> Iterator[Outputs]:
        seen_shapes = {first_set.shapes}
        for place, input_set in enumerate(reference.sets):
            if place == 0:
                outputs = first_outputs
            else:
                outputs, run_ms = _infer_later(runner, input_set, first_set)
                if input_set.shapes not in seen_shapes and len(seen_shapes) <= _MOST_NEW_SHAPES:
                    seen_shapes.add(input_set.shapes)
                    new_shape_ms[input_set.name] = run_ms - runner.infer(input_set.file)[1]
            if keep:
                keep(input_set, outputs)
            advance(bar, place + 1)
            yield outputs

    with steps_bar(f"Checking {runner.target.label}", len(reference.sets)) as bar:
        runs = run_sets()
        agreement = reference.judge(runs, allowance)
        if keep:
            for _ in runs:  # The verdict may have come before the last set.
                pass
    if metric := reference.metric:
        score = runner.score(metric.function)
        agreement = metric.decide(agreement, score, allowance.is_broken_by(agreement))
    if reference.timed:
        runner.use([input_set.file for input_set in reference.timed])
    runner.rest()
    return Verified(runner, first_run_ms, placement, new_shape_ms, agreement)


def _infer_first(runner: AnyRunner, input_set: InputSet) -> tuple[Outputs, float]:
    try:
        return runner.infer(input_set.file)
    except ProviderError as error:
        cause = _cause_in_model(runner, input_set, error)
        if cause is None:
            raise
        why = cause.message.rstrip(".")
        raise failures.failed(runner.target, why, cause.remedy, error.log, error.code) from None


def _infer_later(runner: AnyRunner, input_set: InputSet, first: InputSet) -> tuple[Outputs, float]:
    try:
        return runner.infer(input_set.file)
    except ProviderError as error:
        if input_set.is_probe and runner.process.worker.is_alive:
            return {}, 0.0
        if runner.target.fixes_shapes and input_set.shapes != first.shapes:
            reason = "its session has fixed shapes, and these inputs have different shapes"
            remedy = "Pad your inputs to one shape, or make a session for each shape."
        elif cause := _cause_in_model(runner, input_set, error):
            reason = cause.message.rstrip(".")
            remedy = cause.remedy
        else:
            reason = error.reason
            remedy = error.remedy
        why = f"on {input_set.name}: {reason}"
        raise failures.failed(runner.target, why, remedy, error.log, "later-set") from None


def _cause_in_model(runner: AnyRunner, input_set: InputSet, error: ProviderError) -> Cause | None:
    """A model other than the reference's may take fewer sizes."""
    if isinstance(runner, SessionRunner):
        cause = failures.diagnose(NodeFailure(runner.model, error, input_set.file))
        if cause and cause.is_certain:
            return cause
    return None
