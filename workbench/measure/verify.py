"""Right before fast: prove where a runner runs, and that it computes what the reference does."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from workbench.measure.agreement import Reference
from workbench.measure.candidates import Target
from workbench.measure.process import Process
from workbench.measure.runner import AnyRunner, SessionRunner
from workbench.results.records import Agreement
from workbench.worker.protocol import Outputs, Placement

R = TypeVar("R", bound=AnyRunner)


@dataclass(frozen=True)
class Verified(Generic[R]):
    """A live runner, with the evidence. Whether it is right is in `agreement`."""

    runner: R
    first_run_ms: float
    placement: Placement
    outputs: Sequence[Outputs]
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
    runner: R, inputs: Sequence[Path], reference: Reference, tolerance: float
) -> Verified[R]:
    """Activate the runner, run every set of inputs, and leave it at rest."""
    first, first_run_ms = runner.activate().infer(inputs[0])
    placement = runner.placement()
    outputs = [first, *(runner.infer(file)[0] for file in inputs[1:])]
    runner.rest()
    return Verified(runner, first_run_ms, placement, outputs, reference.judge(outputs, tolerance))
