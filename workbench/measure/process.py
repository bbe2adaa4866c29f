"""Start a worker on a target, up to the point where it holds a session."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from workbench.eps import describe_provider
from workbench.errors import DescriptionError, ProviderError
from workbench.measure import failures
from workbench.measure.candidates import Target
from workbench.results.records import Device, Evidence
from workbench.runtime.client import Worker, WorkerError
from workbench.worker import arrays

Placement = dict[str, dict[str, int]]  # short provider name -> operator -> count

_ENGINE_BUILD_FACTOR = 20
_MICROSOFT_SOFTWARE_ADAPTER = 0x1414


class Child:
    """A worker that has loaded one provider. Every failure in it is a ProviderError."""

    def __init__(self, target: Target, dims: Mapping[str, int], timeout: float) -> None:
        failures.check_installed(target)
        self.target, start = target, time.perf_counter()
        self.worker = Worker(target.runtime.interpreter.python, timeout)
        try:
            with self._while_opening():
                self.worker.call("ping")
                self.python_ms = (time.perf_counter() - start) * 1000
                runtime_plan = dataclasses.asdict(target.runtime_plan)
                self.import_ms: float = self.worker.call("load_runtime", plan=runtime_plan)["ms"]
                session_plan = dataclasses.asdict(target.session_plan(dims))
                loaded = self.worker.call("load_provider", plan=session_plan)
        except BaseException:
            self.close()
            raise
        self.provider_ms: float = loaded["ms"]
        self.device = Device(**loaded["device"]) if loaded["device"] else None

    @contextlib.contextmanager
    def _while_opening(self) -> Iterator[None]:
        try:
            yield
        except WorkerError as error:
            fault = failures.machine_fault(self.target, error)
            raise fault or failures.failed(self.target, error) from None

    @property
    def evidence(self) -> Evidence:
        return "emulated" if is_emulated(self.target, self.device) else "measured"

    @property
    def build_timeout(self) -> float:
        slow = self.target.provider.builds_engine and self.evidence == "measured"
        return self.worker.timeout * (_ENGINE_BUILD_FACTOR if slow else 1)

    def call(self, command: str, timeout: float | None = None, **arguments: Any) -> Any:
        try:
            return self.worker.call(command, timeout, **arguments)
        except WorkerError as error:
            if error.failure == "description":
                raise DescriptionError(f"{failures.tidy(error.cause)}.", error.remedy) from None
            raise failures.failed(self.target, error) from None

    def open(self, model: Path, **options: Any) -> float:
        """Create the session; returns the milliseconds that took."""
        with self._while_opening():
            timeout = self.build_timeout
            return float(self.worker.call("create_session", timeout, model=model, options=options))

    def compile(self, model: Path, output: Path, route: str, embeds: bool) -> float:
        arguments = {"model": model, "output": output, "route": route, "embeds": embeds}
        return float(self.call("compile", self.build_timeout, **arguments))

    def run(self, inputs: Path) -> tuple[dict[str, Any], float]:
        """The outputs of one run, and its milliseconds. An engine may be built on the first."""
        outputs = self.worker.folder / "outputs.npz"
        elapsed = self.call("run", self.build_timeout, inputs=inputs, outputs=outputs)
        return arrays.load(outputs), elapsed

    def placement(self) -> Placement:
        """Where the nodes run. Raises if the provider that was asked for took none."""
        placement = short_names(self.call("placement"))
        check_took_nodes(self.target, placement, self.worker.log)
        return placement

    def close(self) -> None:
        self.worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_emulated(target: Target, device: Device | None) -> bool:
    provider = target.provider
    if provider.uses_vulkan and target.runtime.interpreter.lacks_vulkan_gpu:
        return True
    if device is not None:
        on_cpu = device.kind == "CPU" or device.vendor_id == _MICROSOFT_SOFTWARE_ADAPTER
        return provider.accelerator and on_cpu
    # Built in, it names no device; its hardware exists only beside Arm processors.
    return bool(provider.emulator_options) and not target.runtime.environment.on_arm


def short_names(placement: Placement) -> Placement:
    return {describe_provider(name).name: counts for name, counts in placement.items()}


def check_took_nodes(target: Target, placement: Placement, log: str = "") -> None:
    # A graph that folds away to constants has no nodes, and only the CPU can claim that.
    if target.provider.name not in placement and (placement or not target.provider.is_cpu):
        others = " and ".join(placement) or "the CPU"
        needs_sizes = target.provider.needs_fixed_shapes
        raise ProviderError(
            f"{target.label} failed: it took none of the model's nodes, so {others} would run all.",
            "Check that it supports the model's operators and types"
            + (", and that every dimension is fixed or named." if needs_sizes else "."),
            log,
        )
