"""A recipe at work in a process that holds nothing else, and one turn of measuring it."""

from pathlib import Path
from statistics import median
from typing import Self

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.examples import Examples
from workbench.measure import statistics
from workbench.measure.agreement import Allowance
from workbench.measure.benchmark import TURN_SECONDS, turn
from workbench.measure.process import Process
from workbench.measure.runner import RecipeRunner
from workbench.measure.verify import verify
from workbench.worker import api

_P99_SECONDS, _THROUGHPUT_SECONDS = 0.4, 0.15


class LiveRecipe(RecipeRunner):
    def __init__(self, script: Path, configuration: Configuration, timeout: float) -> None:
        super().__init__(Process(configuration.target, None, timeout), script)
        self.configuration = configuration

    def verify(self, examples: Examples, allowance: Allowance) -> Self:
        verified = verify(self, examples.reference, allowance)
        self.examples, self.agreement = examples, verified.agreement
        self.start_ms = self.process.import_ms + self.create_ms + verified.first_run_ms
        self.peak_bytes = self.process.call(api.processes.peak_memory)
        self.latency_ms = median(turn(self, 0, alone=True))
        self.rest()
        return self

    def cost(self, objective: str) -> float:
        """One sample. All but start-up and memory are taken warm, and leave the process at rest."""
        if objective == "latency":
            return median(turn(self, self.latency_ms))
        if objective in ("startup", "memory"):
            with LiveRecipe(self.script, self.configuration, self.process.worker.timeout) as fresh:
                first_run_ms, _ = (
                    fresh.activate().infer(self.examples.files[0])[1],
                    fresh.infer(self.examples.files[1]),
                )
                if objective == "memory":
                    return (fresh.process.call(api.processes.peak_memory) or 0) / 1e6
                return fresh.process.import_ms + fresh.create_ms + first_run_ms
        self.remote.time(TURN_SECONDS / 3)
        if objective == "throughput":
            cost = (
                self.remote.throughput_ms(_THROUGHPUT_SECONDS, self.configuration.callers)
                / self.configuration.batch
            )
        else:
            cost = statistics.p99(self.time(_P99_SECONDS, 5000))
        self.rest()
        return cost
