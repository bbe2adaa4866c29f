"""A worker with one target's runtime and provider loaded."""

import contextlib
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Self

from workbench.eps import describe_provider
from workbench.errors import DescriptionError, WorkbenchError
from workbench.measure import failures
from workbench.measure.builds import Builds
from workbench.measure.candidates import Target
from workbench.measure.emulation import is_emulated
from workbench.results.records import Device, Evidence
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.failure import WorkerFailure
from workbench.worker import api
from workbench.worker.protocol import Placement

# A build may take this many timeouts. More would spare a slower build, and wait longer on a hang.
_ENGINE_BUILD_FACTOR = 20
# The results are in by then, so a session that is slow to close is not worth a long wait.
_CLOSING_SECONDS = 10


class Process:
    """A child process that is ready for one target. Every failure in it is a ProviderError.

    With no `dims`, the provider is not loaded.
    """

    def __init__(
        self,
        target: Target,
        dims: Mapping[str, int] | None,
        timeout: float,
        builds: Builds | None = None,
        engines: Path | None = None,
    ) -> None:
        failures.check_installed(target)
        self.target = target
        self.builds = builds or Builds()
        self.device: Device | None = None
        self._has_sessions = False
        self._is_opening = False
        runtime_plan = target.runtime_plan

        start = time.perf_counter()
        self.worker = Worker(target.runtime.interpreter.python, timeout)
        self.worker.explain = self._explain
        self.call = self.worker.call
        try:
            with self.opening():
                self.call(api.runtime.python_version)
                self.python_ms = (time.perf_counter() - start) * 1000
                self.import_ms = self.call(api.runtime.load_runtime, runtime_plan)["import_ms"]
                if dims is not None:
                    self._load_provider(dims, engines)
        except BaseException:
            self.close()
            raise

    def _load_provider(self, dims: Mapping[str, int], engines: Path | None) -> None:
        plan = self.target.session_plan(dims, engines)
        self.provider = self.call(api.sessions.LoadedProvider, plan)
        self.provider_ms, device, _ = self.provider.describe()
        if device:
            self.device = Device(**device)

    def _explain(self, error: WorkerError) -> WorkbenchError:
        if error.code == "description":
            return DescriptionError(f"{error.reason}.", error.remedy)
        target = self.target
        if cause := failures.diagnose(WorkerFailure(target.provider, error, self._is_opening)):
            return failures.unavailable(target, cause.message, cause.remedy, error.log, cause.code)
        return failures.failed(target, error.reason, error.remedy, error.log, error.code)

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """Mark the loading of a provider or a session, when the machine may be at fault."""
        self._is_opening = True
        try:
            yield
        finally:
            self._is_opening = False

    @contextlib.contextmanager
    def building(self, sessions: int = 1) -> Iterator[None]:
        """Allow for a build. Even a provider with no engine may compile kernels for minutes."""
        self._has_sessions = True
        provider = self.target.provider
        if provider.is_cpu or not (provider.builds_engine or self.evidence == "measured"):
            with self.worker.waiting(sessions):
                yield
            return
        with (
            self.worker.waiting(sessions * _ENGINE_BUILD_FACTOR),
            self.builds.timing(self.target.label),
        ):
            yield

    def running(self, is_first: bool = False) -> contextlib.AbstractContextManager[None]:
        """Allow for a build in a run on hardware: in the first, or with an engine in any."""
        may_build = is_first or self.target.provider.builds_engine
        if may_build and self.evidence == "measured":
            return self.building()
        return contextlib.nullcontext()

    @property
    def evidence(self) -> Evidence:
        """Whether its times come from hardware or from a software device."""
        return "emulated" if is_emulated(self.target, self.device) else "measured"

    def close(self) -> None:
        """End the process. It is safe to call this again."""
        must_close_sessions = self._has_sessions and self.target.provider.must_close_sessions
        self._has_sessions = False
        try:
            if must_close_sessions and self.worker.is_alive:
                self.worker.let_exit(_CLOSING_SECONDS)
        finally:
            self.worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def short_names(placement: Placement) -> Placement:
    """Return the placement under our names for the providers, in place of ONNX Runtime's."""
    return {describe_provider(name).name: counts for name, counts in placement.items()}


def check_took_nodes(target: Target, placement: Placement, log: str = "") -> None:
    """Raise ProviderError if the target's provider runs none of the model's nodes."""
    if target.provider.name in placement:
        return
    # A graph that folds away to constants has no nodes, and only the CPU can claim that.
    if not placement and target.provider.is_cpu:
        return
    others = " and ".join(placement) or "the CPU"
    why = f"it took none of the model's nodes, so {others} would run the whole model"
    remedy = "Check that it supports the model's operators and types"
    if target.provider.needs_fixed_shapes:
        remedy += ", and that every dimension is fixed or named"
    raise failures.failed(target, why, f"{remedy}.", log, "no-nodes")
