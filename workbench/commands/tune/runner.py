"""A recipe at work in a process that holds nothing else, and what it costs."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.engines import Engines, FirstStart
from workbench.commands.tune.goal import Goal
from workbench.measure import statistics
from workbench.measure.agreement import Allowance
from workbench.measure.benchmark import TURN_SECONDS
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import InputSet, stratified
from workbench.measure.process import Process
from workbench.measure.reference import Reference
from workbench.measure.runner import RecipeRunner
from workbench.measure.verify import verify
from workbench.results.records import Agreement
from workbench.worker import api
from workbench.worker.protocol import Outputs, Reading

_SECONDS = {"p99": 0.4, "throughput": 0.15, "cpu": 0.25}  # of one turn
_CALLS_FOR_P99, _PACED_SETS, _SETS_AT_ONCE, _MOST_REQUESTS = 200, 8, 64, 512
_BATCHING_NOISE = 1e-3


def timed_sets(experiment: Experiment, goal: Goal) -> Sequence[InputSet]:
    """Paced calls are slow, so they take fewer."""
    mix = experiment.reference.timed
    return stratified(mix, _PACED_SETS) if goal.objective == "cpu" else mix


class LiveRecipe(RecipeRunner):
    def __init__(
        self, script: Path, configuration: Configuration, engines: Engines, goal: Goal
    ) -> None:
        experiment, self._engines = engines.experiment, engines
        process = Process(configuration.target, None, experiment.timeout, experiment.builds)
        super().__init__(process, script, *engines.for_recipe(configuration))
        self.configuration, self._experiment, self._goal = configuration, experiment, goal
        self.readings: list[Reading] = []
        self._mix = timed_sets(experiment, goal)

    @property
    def shares_runs(self) -> bool:
        return self.configuration.batch > 1 or self.configuration.callers > 1

    def warm(self) -> Self:
        """Start it, and go once through the mix, with no check."""
        first, *rest = (each.file for each in self._mix)
        first_run_ms = self.activate().infer(first)[1]
        for file in rest or [first]:
            self.infer(file)
        return self._started(first_run_ms)

    def verify(self, reference: Reference, allowance: Allowance) -> Agreement:
        verified = verify(self, dataclasses.replace(reference, timed=()), allowance)
        self._started(verified.first_run_ms)
        if self.configuration.batch == 1 or (alone := verified.agreement).verdict == "differ":
            return verified.agreement
        together = reference.judge(self._in_batches(reference), allowance)
        self.rest()
        if together.error is None or together.error > max(
            1.5 * (alone.error or 0), _BATCHING_NOISE
        ):
            detail = f"{together.worst_set} gives different outputs in a batch than alone"
            return replace(together, verdict="differ", detail=detail)
        if reference.metric and alone.metric is not None:
            return reference.metric.decide(together, alone.metric, allowance.is_broken_by(together))
        is_worse = together.verdict == "differ" or (together.cosine or 0) < (alone.cosine or 0)
        return together if is_worse else alone

    def _in_batches(self, reference: Reference) -> Iterator[Outputs]:
        files = [each.file for each in reference.sets]
        for start in range(0, len(files), _SETS_AT_ONCE):
            with self.process.worker.waiting(_SETS_AT_ONCE), self.process.running():
                outputs = self.remote.infer_many(files[start : start + _SETS_AT_ONCE])
            yield from outputs

    def _started(self, first_run_ms: float) -> Self:
        self.held_bytes = self.process.worker.resident_bytes()
        peak = max(self.process.call(api.processes.peak_memory) or 0, self.held_bytes)
        own = FirstStart(self.create_ms + first_run_ms, peak)
        cold = self._engines.as_shipped(self.configuration, own)
        self.start_ms, self.peak_bytes = self.process.import_ms + cold.ms, cold.peak_bytes
        self.prime(self._mix)
        self.rest()
        return self

    def cost(self) -> float:
        """One sample of the objective. It leaves the process at rest."""
        if self._goal.needs_fresh_process:
            with LiveRecipe(self.script, self.configuration, self._engines, self._goal) as fresh:
                return fresh.warm().cold_cost
        reading = self.read()
        if self._goal.objective == "p99":
            return statistics.p99(reading["calls_ms"])
        return reading["cpu_ms"] if self._goal.objective == "cpu" else reading["input_ms"]

    @property
    def cold_cost(self) -> float:
        return (
            self.start_ms
            if self._goal.objective == "startup"
            else (self.peak_bytes + self.held_bytes) / 2e6
        )

    def read(self) -> Reading:
        """One turn under the objective's own load."""
        goal, run_ms = self._goal, self._experiment.run_ms
        seconds = _SECONDS.get(goal.objective, TURN_SECONDS)
        if run_ms < 4000 * TURN_SECONDS:  # After another's turn, caches are cold.
            self.run_for(TURN_SECONDS / 3, _CALLS_FOR_P99)
        with self.process.worker.waiting(self.mix_size * self.configuration.batch):
            if goal.objective == "throughput":
                reading = self.remote.throughput_test(seconds, self._repeats())
            else:
                least = _CALLS_FOR_P99 if goal.objective == "p99" or goal.max_p99_ms else 1
                period = goal.period_ms(run_ms) if goal.objective == "cpu" else None
                reading = self.remote.load_test(seconds, 1 if period else least, period)
        self.rest()
        self.readings.append(reading)
        return reading

    def _repeats(self) -> int:
        """Repeats of varied inputs would fill batches without padding, and flatter them."""
        batch, callers = self.configuration.batch, self.configuration.callers
        if batch > 1 and len({each.shapes for each in self._mix}) > 1:
            return 1
        enough = max(2 * batch * callers, min(50 / self._experiment.run_ms, _MOST_REQUESTS))
        return math.ceil(enough / self.mix_size)

    def paced_cpu_ms(self) -> float:
        self.use([each.file for each in stratified(self._mix, 4)])
        return self.remote.load_test(0.1, 1, self._goal.period_ms(self._experiment.run_ms))[
            "cpu_ms"
        ]
