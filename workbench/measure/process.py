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

_ENGINE_BUILD_FACTOR = 20
_CLOSING_SECONDS = 10


class Process:
    """Every failure in it is a ProviderError. With no `dims`, loading the provider is left out."""

    def __init__(
        self,
        target: Target,
        dims: Mapping[str, int] | None,
        timeout: float,
        builds: Builds | None = None,
        engines: Path | None = None,
    ) -> None:
        failures.check_installed(target)
        self.builds, self._has_sessions = builds or Builds(), False
        runtime_plan, self.target, self.device = target.runtime_plan, target, None
        start, self._is_opening = time.perf_counter(), False
        self.worker = Worker(target.runtime.interpreter.python, timeout)
        self.call, self.worker.explain = self.worker.call, self._explain
        try:
            with self.opening():
                self.call(api.runtime.python_version)
                self.python_ms = (time.perf_counter() - start) * 1000
                self.import_ms = self.call(api.runtime.load_runtime, runtime_plan)["import_ms"]
                if dims is not None:
                    self.provider = self.call(
                        api.sessions.LoadedProvider, target.session_plan(dims, engines)
                    )
                    self.provider_ms, device, _ = self.provider.describe()
                    self.device = Device(**device) if device else None
        except BaseException:
            self.close()
            raise

    def _explain(self, error: WorkerError) -> WorkbenchError:
        if error.code == "description":
            return DescriptionError(f"{error.reason}.", error.remedy)
        target = self.target
        if cause := failures.diagnose(WorkerFailure(target.provider, error, self._is_opening)):
            return failures.unavailable(target, cause.message, cause.remedy, error.log, cause.code)
        return failures.failed(target, error.reason, error.remedy, error.log, error.code)

    @contextlib.contextmanager
    def opening(self) -> Iterator[None]:
        """While a provider or a session is loaded, the machine may be at fault."""
        self._is_opening = True
        try:
            yield
        finally:
            self._is_opening = False

    @contextlib.contextmanager
    def building(self, sessions: int = 1) -> Iterator[None]:
        """Allow for a build. Even a provider with no engine may compile kernels for minutes."""
        provider, self._has_sessions = self.target.provider, True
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
        """On hardware a first run may build, and with an engine so may any run at a new shape."""
        may_build = is_first or self.target.provider.builds_engine
        is_build = may_build and self.evidence == "measured"
        return self.building() if is_build else contextlib.nullcontext()

    @property
    def evidence(self) -> Evidence:
        return "emulated" if is_emulated(self.target, self.device) else "measured"

    def close(self) -> None:
        provider, had_sessions, self._has_sessions = self.target.provider, self._has_sessions, False
        # Only a session's destructor writes such a cache, or removes such files.
        must_close = had_sessions and provider.must_close_sessions
        try:
            if must_close and self.worker.is_alive:
                self.worker.timeout = _CLOSING_SECONDS
                with contextlib.suppress(WorkbenchError, OSError):
                    self.call(api.sessions.close_sessions)
        finally:
            self.worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def short_names(placement: Placement) -> Placement:
    return {describe_provider(name).name: counts for name, counts in placement.items()}


def check_took_nodes(target: Target, placement: Placement, log: str = "") -> None:
    # A graph that folds away to constants has no nodes, and only the CPU can claim that.
    if target.provider.name not in placement and (placement or not target.provider.is_cpu):
        others = " and ".join(placement) or "the CPU"
        remedy = "Check that it supports the model's operators and types"
        if target.provider.needs_fixed_shapes:
            remedy += ", and that every dimension is fixed or named"
        why = f"it took none of the model's nodes, so {others} would run the whole model"
        raise failures.failed(target, why, f"{remedy}.", log, "no-nodes")
