"""A recipe at work in a child process, and one turn of measuring it."""

import dataclasses
from pathlib import Path
from typing import Any, Self

import numpy as np

from workbench.commands.tune.configuration import Configuration
from workbench.errors import DescriptionError
from workbench.measure import failures
from workbench.measure.agreement import Outputs
from workbench.measure.interleave import TURN_SECONDS
from workbench.runtime.client import Worker, WorkerError
from workbench.worker import arrays

_P99_SECONDS, _PACE_SECONDS = 0.4, 0.15


class Running:
    """A recipe in a process that holds nothing else."""

    def __init__(
        self, script: Path, configuration: Configuration, inputs: list[Path], timeout: float
    ) -> None:
        self.script, self.configuration, self._inputs = script, configuration, inputs
        self._timeout, target = timeout, configuration.target
        self.worker = Worker(target.runtime.interpreter.python, timeout)
        try:
            imported = self.call("load_runtime", plan=dataclasses.asdict(target.runtime_plan))["ms"]
            loaded, file = self.call("recipe.open", file=script), self.worker.folder / "outputs.npz"
            self.first_run_ms: float = self.call("recipe.run", inputs=inputs, outputs=file)
            self.start_ms: float = imported + loaded + self.first_run_ms
            self.outputs: list[Outputs] = arrays.load(file)
            self.peak_bytes: int | None = self.call("peak_memory")
            self.latency_ms = float(
                np.median(self.call("recipe.time", seconds=TURN_SECONDS, most=None))
            )
            self.call("rest")
        except BaseException:
            self.close()
            raise

    def call(self, command: str, **arguments: Any) -> Any:
        try:
            return self.worker.call(command, **arguments)
        except WorkerError as error:
            if error.failure == "description":
                raise DescriptionError(f"{failures.tidy(error.cause)}.", error.remedy) from None
            raise failures.failed(self.configuration.target, error) from None

    def cost(self, objective: str) -> float:
        """One sample. All but start-up and memory are taken warm, and leave the process at rest."""
        if objective in ("startup", "memory"):
            with Running(self.script, self.configuration, self._inputs[:2], self._timeout) as fresh:
                return fresh.start_ms if objective == "startup" else (fresh.peak_bytes or 0) / 1e6
        if self.latency_ms < 4000 * TURN_SECONDS:  # After a rival's turn, caches are cold.
            self.call("recipe.time", seconds=TURN_SECONDS / 3, most=None)
        if objective == "throughput":
            pace = self.call(
                "recipe.pace", seconds=_PACE_SECONDS, callers=self.configuration.callers
            )
            cost = pace / self.configuration.batch
        elif objective == "p99":
            cost = np.percentile(self.call("recipe.time", seconds=_P99_SECONDS, most=5000), 99)
        else:
            cost = np.median(self.call("recipe.time", seconds=TURN_SECONDS, most=None))
        self.call("rest")
        return float(cost)

    def close(self) -> None:
        self.worker.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
