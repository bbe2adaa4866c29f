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

_MOST_NEW_SHAPES = 16
R = TypeVar("R", bound=AnyRunner)


@dataclass(frozen=True)
class Verified(Generic[R]):
    """A live runner, with the evidence. Whether it is right is in `agreement`."""

    runner: R
    first_run_ms: float
    placement: Placement
    new_shape_ms: dict[str, float]  # by set: the first run of a shape, less a second one
    agreement: Agreement

    @property
    def process(self) -> Process:
        return self.runner.process

    @property
    def target(self) -> Target:
        return self.runner.target

    @property
    def nodes(self) -> dict[str, int]:
        return {provider: sum(counts.values()) for provider, counts in self.placement.items()}


VerifiedSession = Verified[SessionRunner]


def verify(
    runner: R,
    reference: Reference,
    allowance: Allowance,
    keep: Callable[[InputSet, Outputs], object] | None = None,
) -> Verified[R]:
    """Activate the runner, run every set of inputs, and leave it at rest, ready to be timed."""
    runner.activate()
    try:
        first, first_run_ms = runner.infer(reference.sets[0].file)
    except ProviderError as error:
        if not (cause := _cause_in_model(runner, reference.sets[0], error)):
            raise
        why = cause.message.rstrip(".")
        raise failures.failed(runner.target, why, cause.remedy, error.log, error.code) from None
    placement, new_shape_ms = runner.placement(), dict[str, float]()

    def outputs() -> Iterator[Outputs]:
        seen = {reference.sets[0].shapes}
        for place, each in enumerate(reference.sets):
            made, ms = _infer(runner, each, reference.sets[0]) if place else (first, first_run_ms)
            if each.shapes not in seen and len(seen) <= _MOST_NEW_SHAPES:
                seen.add(each.shapes)
                new_shape_ms[each.name] = ms - runner.infer(each.file)[1]
            if keep:
                keep(each, made)
            advance(bar, place + 1)
            yield made

    with steps_bar(f"Checking {runner.target.label}", len(reference.sets)) as bar:
        agreement = reference.judge(made := outputs(), allowance)
        for _ in made if keep else ():  # The verdict may come early.
            pass
    if metric := reference.metric:
        score = runner.score(metric.function)
        agreement = metric.decide(agreement, score, allowance.is_broken_by(agreement))
    if reference.timed:
        runner.use([each.file for each in reference.timed])
    runner.rest()
    return Verified(runner, first_run_ms, placement, new_shape_ms, agreement)


def _infer(runner: AnyRunner, each: InputSet, first: InputSet) -> tuple[Outputs, float]:
    try:
        return runner.infer(each.file)
    except ProviderError as error:
        if each.is_probe and runner.process.worker.is_alive:
            return {}, 0.0
        why = f"on {each.name}: {error.reason}"
        remedy = error.remedy
        if runner.target.fixes_shapes and each.shapes != first.shapes:
            why = (
                f"on {each.name}: its session has fixed shapes, and these inputs have different "
                "shapes"
            )
            remedy = "Pad your inputs to one shape, or make a session for each shape."
        elif cause := _cause_in_model(runner, each, error):
            why, remedy = f"on {each.name}: {cause.message.rstrip('.')}", cause.remedy
        raise failures.failed(runner.target, why, remedy, error.log, "later-set") from None


def _cause_in_model(runner: AnyRunner, each: InputSet, error: ProviderError) -> Cause | None:
    """For a model other than the reference's, which may take fewer sizes."""
    if isinstance(runner, SessionRunner):
        cause = failures.diagnose(NodeFailure(runner.model, error, each.file))
        if cause and cause.is_certain:
            return cause
    return None
