"""The one function through which the engine asks why something failed."""

from typing import TYPE_CHECKING

from workbench.diagnosis.machine import machine_cause
from workbench.runtime.failure import (
    Cause,
    Failure,
    InputFailure,
    LoadFailure,
    NodeFailure,
    WorkerFailure,
)

if TYPE_CHECKING:
    from workbench.diagnosis.inputs import InputDiagnosis


def cause_of(failure: Failure) -> "Cause | InputDiagnosis | None":
    """Return the cause of a failure, or None if the evidence shows none."""
    # Most machines have a provider that does not start, and that needs none of the slow imports.
    match failure:
        case WorkerFailure():
            return machine_cause(failure)
        case LoadFailure():
            from workbench.diagnosis.loading import load_cause

            return load_cause(failure)
        case NodeFailure():
            from workbench.diagnosis.inputs import node_cause

            return node_cause(failure)
        case InputFailure():
            from workbench.diagnosis.inputs import InputDiagnosis

            return InputDiagnosis(failure)
