"""A recipe at work in a process that holds nothing else, and what it costs."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from msgspec.structs import replace

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.goal import Goal
from workbench.measure import statistics
from workbench.measure.agreement import Allowance
from workbench.measure.benchmark import TURN_SECONDS
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import InputSet, stratified
from workbench.measure.process import Process
from workbench.measure.reference import Reference
from workbench.measure.runner import RecipeRunner
from workbench.measure.verify import VerifiedSession, verify
from workbench.results.records import Agreement
from workbench.worker import api
from workbench.worker.protocol import Outputs, Reading

# The length of a turn, for objectives that need more calls than a median does.
_TURN_SECONDS_OF = {"p99": 0.4, "throughput": 0.15, "cpu": 0.25}
_CALLS_FOR_P99 = 200  # in a turn, so that the slowest call alone is not its p99
_MOST_WARM_UP_CALLS = 200
# A run of more turns than this warms the caches itself, and one more would cost too much.
_LONGEST_WARMED_RUN_TURNS = 4
# Paced calls are slow, so they take fewer sets: for the objective, and for a mere hint.
_PACED_SETS = 8
_HINT_SETS = 4
_HINT_SECONDS = 0.1
_SETS_AT_ONCE = 64  # in the check of batches; their outputs are all in memory together
# A list of requests should outweigh the start of its threads, and still fit into a turn.
_LIST_MS = 50
_MOST_REQUESTS = 512
# A batch adds in another order. An error above both of these is more than that.
_BATCHING_NOISE = 1e-3
_BATCHING_ERROR_RATIO = 1.5  # times the error of a request alone


@dataclass(frozen=True)
class FirstStart:
    """What it took to create a session and run it once."""

    ms: float
    peak_bytes: int


class Engines:
    """Lets the recipes of one search share built engines, without hiding what a build costs."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self._cold: dict[Path, FirstStart] = {}  # by the engine's folder

    def for_recipe(self, configuration: Configuration) -> tuple[Path | None, dict[str, str]]:
        """Return the folder with its engine, and the provider options that make it use that.

        A recipe with a cache of its own gets no options, and starts with a copy of the folder.
        """
        target = configuration.target
        folder = self._folder(target, configuration.model.graph.path)
        if not configuration.saved:
            return folder, target.cache_options
        if configuration.saved == "cache" and not target.provider.caches_by_path:
            return folder, {}
        return None, {}

    def note_first(self, verified: VerifiedSession) -> None:
        """Remember the cost of this session's start, which built the engine."""
        if folder := self._folder(verified.target, verified.runner.model):
            peak_bytes = verified.process.call(api.processes.peak_memory) or 0
            start_ms = verified.runner.create_ms + verified.first_run_ms
            self._cold[folder] = FirstStart(start_ms, peak_bytes)

    def as_shipped(self, configuration: Configuration, measured: FirstStart) -> FirstStart:
        """Return the start that the user gets. A recipe that saves nothing builds at each one."""
        folder = self._folder(configuration.target, configuration.model.graph.path)
        if folder is None or configuration.saved:
            return measured
        return self._cold.setdefault(folder, measured)

    def _folder(self, target: Target, model: Path) -> Path | None:
        plan = target.session_plan(self.experiment.workload.record.dims, self.experiment.engines)
        return plan.engine_folder(model, {})


def timed_sets(experiment: Experiment, goal: Goal) -> Sequence[InputSet]:
    """Return the sets of inputs on which the objective is measured."""
    mix = experiment.reference.timed
    if goal.objective == "cpu":
        return stratified(mix, _PACED_SETS)
    return mix


class LiveRecipe(RecipeRunner):
    """A recipe in a worker of its own. Start it with `warm` or `verify`, and then measure it."""

    def __init__(
        self, script: Path, configuration: Configuration, engines: Engines, goal: Goal
    ) -> None:
        experiment = engines.experiment
        process = Process(configuration.target, None, experiment.timeout, experiment.builds)
        super().__init__(process, script, *engines.for_recipe(configuration))
        self.configuration = configuration
        self.readings: list[Reading] = []
        self._engines = engines
        self._experiment = experiment
        self._goal = goal
        self._mix = timed_sets(experiment, goal)

    @property
    def shares_runs(self) -> bool:
        """Whether several requests are in a run, or several runs at once."""
        return self.configuration.batch > 1 or self.configuration.callers > 1

    def warm(self) -> Self:
        """Start it, and go once through the mix, with no check."""
        first, *later = [input_set.file for input_set in self._mix]
        _, first_run_ms = self.activate().infer(first)
        if not later:
            later = [first]
        for file in later:
            self.infer(file)
        self._finish_start(first_run_ms)
        return self

    def verify(self, reference: Reference, allowance: Allowance) -> Agreement:
        """Start it, and judge its outputs: for each request alone, and in batches if it has any."""
        verified = verify(self, dataclasses.replace(reference, timed=()), allowance)
        self._finish_start(verified.first_run_ms)
        alone = verified.agreement
        if self.configuration.batch == 1 or alone.verdict == "differ":
            return alone

        together = reference.judge(self._in_batches(reference), allowance)
        self.rest()
        most_error = max(_BATCHING_ERROR_RATIO * (alone.error or 0), _BATCHING_NOISE)
        if together.error is None or together.error > most_error:
            detail = f"{together.worst_set} gives different outputs in a batch than alone"
            return replace(together, verdict="differ", detail=detail)
        if reference.metric and alone.metric is not None:
            return reference.metric.decide(together, alone.metric, allowance.is_broken_by(together))
        if together.verdict == "differ" or (together.cosine or 0) < (alone.cosine or 0):
            return together
        return alone

    def _in_batches(self, reference: Reference) -> Iterator[Outputs]:
        files = [input_set.file for input_set in reference.sets]
        for start in range(0, len(files), _SETS_AT_ONCE):
            with self.process.worker.waiting(_SETS_AT_ONCE), self.process.running():
                outputs = self.remote.infer_many(files[start : start + _SETS_AT_ONCE])
            yield from outputs

    def _finish_start(self, first_run_ms: float) -> None:
        """Note the time and the memory that the start took, and get ready for timing."""
        self.held_bytes = self.process.worker.resident_bytes()
        peak_bytes = max(self.process.call(api.processes.peak_memory) or 0, self.held_bytes)
        measured = FirstStart(self.create_ms + first_run_ms, peak_bytes)
        cold = self._engines.as_shipped(self.configuration, measured)
        self.start_ms = self.process.import_ms + cold.ms
        self.peak_bytes = cold.peak_bytes
        self.prime(self._mix)
        self.rest()

    def cost(self) -> float:
        """Return one sample of the objective, and leave the process at rest."""
        if self._goal.needs_fresh_process:
            with LiveRecipe(self.script, self.configuration, self._engines, self._goal) as fresh:
                return fresh.warm().cold_cost
        reading = self.read()
        if self._goal.objective == "p99":
            return statistics.p99(reading["calls_ms"])
        if self._goal.objective == "cpu":
            return reading["cpu_ms"]
        return reading["input_ms"]

    @property
    def cold_cost(self) -> float:
        """The cost of its own start: milliseconds, or the mean of peak and held memory in MB."""
        if self._goal.objective == "startup":
            return self.start_ms
        return (self.peak_bytes + self.held_bytes) / 2e6

    def read(self) -> Reading:
        """Run one turn under the objective's own load, and return its times."""
        # After another's turn, caches are cold.
        if self._experiment.run_ms < _LONGEST_WARMED_RUN_TURNS * 1000 * TURN_SECONDS:
            self.run_for(TURN_SECONDS / 3, _MOST_WARM_UP_CALLS)
        with self.process.worker.waiting(self.mix_size * self.configuration.batch):
            reading = self._run_turn()
        self.rest()
        self.readings.append(reading)
        return reading

    def _run_turn(self) -> Reading:
        goal = self._goal
        seconds = _TURN_SECONDS_OF.get(goal.objective, TURN_SECONDS)
        if goal.objective == "throughput":
            return self.remote.throughput_test(seconds, self._repeats())
        if goal.objective == "cpu":
            return self.remote.load_test(seconds, 1, goal.period_ms(self._experiment.run_ms))
        if goal.objective == "p99" or goal.max_p99_ms:
            return self.remote.load_test(seconds, _CALLS_FOR_P99, None)
        return self.remote.load_test(seconds, 1, None)

    def _repeats(self) -> int:
        """Return how often the mix is repeated in one list of requests."""
        batch = self.configuration.batch
        shapes = {input_set.shapes for input_set in self._mix}
        if batch > 1 and len(shapes) > 1:
            return 1  # Repeats would fill batches without padding, and flatter them.
        two_for_each_caller = 2 * batch * self.configuration.callers
        long_enough = min(_LIST_MS / self._experiment.run_ms, _MOST_REQUESTS)
        return math.ceil(max(two_for_each_caller, long_enough) / self.mix_size)

    def paced_cpu_ms(self) -> float:
        """Return the CPU time for each call when calls have pauses. This shortens its mix."""
        self.use([input_set.file for input_set in stratified(self._mix, _HINT_SETS)])
        period_ms = self._goal.period_ms(self._experiment.run_ms)
        return self.remote.load_test(_HINT_SECONDS, 1, period_ms)["cpu_ms"]
