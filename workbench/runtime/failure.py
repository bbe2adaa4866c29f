"""What the engine tells `workbench.diagnosis` about a failure, and the answer that it gets.

These records are outside that package, so that a run which succeeds never imports it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from workbench.eps import Provider
from workbench.errors import ProviderError, WorkbenchError
from workbench.runtime.client import Worker, WorkerError

if TYPE_CHECKING:  # They import onnx, which a command without a model does not need.
    from workbench.models.graph import Graph
    from workbench.models.workload import Workload

# Loads a serialized model, and returns ONNX Runtime's reason if it refuses.
TryLoading = Callable[[bytes], str | None]


@dataclass(frozen=True)
class WorkerFailure:
    """A call failed in a provider's worker. It has a cause only if the machine is at fault."""

    provider: Provider
    error: WorkerError
    was_opening: bool  # the provider or a session


@dataclass(frozen=True)
class LoadFailure:
    """The CPU provider refused a model. Its worker is still alive, and can be asked why."""

    workload: "Workload"
    error: ProviderError
    runtime_version: str
    has_custom_ops: bool
    worker: Worker
    try_loading: TryLoading


@dataclass(frozen=True)
class NodeFailure:
    """A run failed. It has a cause if the error names a node of this model."""

    model: "Graph | Path"  # A file is read only if the error names a node.
    error: WorkbenchError
    inputs: Path | None = None  # None if they are gone


@dataclass(frozen=True)
class InputFailure:
    """The CPU provider failed on one set of a workload's inputs."""

    workload: "Workload"
    error: ProviderError
    inputs: Path
    set_name: str | None = None  # where the user gave several sets


Failure = WorkerFailure | LoadFailure | NodeFailure | InputFailure


@dataclass(frozen=True)
class Cause:
    """Why something failed, and what to do about it."""

    message: str
    remedy: str
    code: str = ""  # for the error that reports it
    is_certain: bool = True  # If not, the message only narrows the cause down.
