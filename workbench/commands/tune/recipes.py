"""Write configurations as recipes, start them, and say whether their outputs are good enough."""

import dataclasses
import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.engines import Engines
from workbench.commands.tune.goal import Goal
from workbench.commands.tune.runner import LiveRecipe
from workbench.commands.tune.script import write_recipe
from workbench.commands.tune.subject import Costs, Quality, SearchSubject, Shipped, usage
from workbench.eps.provider import Precision
from workbench.errors import ProviderError
from workbench.measure.agreement import Allowance
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import InputSet, by_coverage
from workbench.measure.interleave import interleave
from workbench.measure.reference import Reference
from workbench.results.records import Agreement, Device

_MOST_SPENT = 0.75
_CHECKING_MS, _LEAST_CHECKED = 1000, 8  # for each candidate; the last check takes every set
_TURNS, _MOST_TURNS, _PAIR_SECONDS = 3, 8, 1  # Turns cost less than the start of a new pair.
_PAIRS_IN_BUDGET = 30  # A short budget shortens each pair too.


class Recipes(SearchSubject[Configuration, LiveRecipe]):
    def __init__(self, experiment: Experiment, goal: Goal) -> None:
        super().__init__(goal, experiment.budget, experiment.builds)
        self.experiment = experiment
        self.devices: dict[str, Device | None] = {}  # by label
        self.engines = Engines(experiment)
        self.emulated: set[str] = set()
        self._count = 0
        sets = experiment.reference.sets
        affordable = max(int(_CHECKING_MS / (experiment.run_ms + 1)), _LEAST_CHECKED)
        self._sample = {sets[place] for place in by_coverage(sets)[:affordable]}

    @property
    def allows_loss(self) -> bool:
        return self.goal.allows_loss(self.experiment.settings)

    @property
    def counts_start(self) -> bool:
        return self.goal.needs_fresh_process

    @functools.cached_property
    def interface(self) -> dict[str, Any]:
        """What a session of the original says of its inputs, outputs and metadata."""
        with self.experiment.runner(self.experiment.cpu) as runner:
            return runner.activate().remote.interface()

    def builds_slowly(self, configuration: Configuration) -> bool:
        return self.builds.is_slow(configuration.target.label)

    def write(self, configuration: Configuration, *, stands_alone: bool = False) -> Path:
        self._count += 1
        work = self.experiment.workload
        return write_recipe(
            self.experiment.scratch / f"recipe-{self._count}",
            configuration,
            self.devices.get(configuration.target.label),
            (work.feeds, self.experiment.reference.outputs[0]),
            work.record.dims,
            stands_alone=stands_alone,
            runs_many=self.goal.objective == "throughput",
        )

    def launch(self, script: Path, configuration: Configuration) -> LiveRecipe:
        return self.stack.enter_context(LiveRecipe(script, configuration, self.engines, self.goal))

    def start(self, configuration: Configuration, script: Path | None) -> LiveRecipe:
        return self.launch(script or self.write(configuration), configuration).warm()

    def enter(self, configuration: Configuration) -> tuple[LiveRecipe, Quality]:
        script = self.write(configuration)
        if configuration.saved:  # The first start compiles; it is the second that counts.
            self.start(configuration, script).deactivate()
        return self._check(script, configuration, every_set=False)

    def ship(self, configuration: Configuration) -> Shipped[Configuration] | str:
        try:
            written = self.write(configuration, stands_alone=True)
            if configuration.saved:
                self.start(configuration, written).deactivate()
            folder = shutil.move(written.parent, written.parent.with_suffix(".moved"))
            script = Path(folder, written.name)
            live, quality = self._check(script, configuration, every_set=True)
            with live:
                if quality.fault or configuration.target.label in self.emulated:
                    return quality.fault or Shipped(configuration, script, quality)
                for _ in range(_TURNS):
                    live.read()
                return Shipped(configuration, script, quality, usage([live]), live.paced_cpu_ms())
        except ProviderError as error:
            return error.reason

    def measure_pair(self, tuned: LiveRecipe, plain: LiveRecipe) -> Costs:
        if self.goal.needs_fresh_process:
            tuned.read()
            plain.read()
            return tuned.cold_cost, plain.cold_cost
        seconds = min(_PAIR_SECONDS, self.budget / _PAIRS_IN_BUDGET)
        turns = {"tuned": tuned.cost, "plain": plain.cost}
        costs = interleave(turns, lambda so_far: so_far.limit(seconds, _MOST_TURNS))
        costs.raise_failure()
        return median(costs.samples["tuned"]), median(costs.samples["plain"])

    def _check(
        self, script: Path, configuration: Configuration, *, every_set: bool
    ) -> tuple[LiveRecipe, Quality]:
        live = self.launch(script, configuration)
        try:
            return live, self.judge(configuration, live.verify, every_set=every_set)
        except BaseException:
            live.deactivate()
            raise

    def judge(
        self,
        configuration: Configuration,
        verify: Callable[[Reference, Allowance], Agreement],
        *,
        every_set: bool,
    ) -> Quality:
        experiment, model, is_lossy = self.experiment, configuration.model, configuration.is_lossy
        precisions: list[Precision] = [model.graph.precision, "fp16" if is_lossy else "fp32"]
        allowance = experiment.allowance(configuration.target, precisions, model.is_fused, is_lossy)
        allowance = dataclasses.replace(allowance, seen_sets=model.seen_sets)
        is_slow, first = configuration.target.label in self.emulated, experiment.reference.sets[:2]

        def is_wanted(each: InputSet) -> bool:
            is_extra = not (each.is_supplied or each.is_typical or each in first)
            return (every_set or each in self._sample) and not (is_slow and is_extra)

        reference = experiment.reference.only(is_wanted)
        found = verify(reference, allowance)
        is_whole = len(reference.sets) == len(experiment.reference.sets)
        if is_lossy and found.verdict == "unproven" and not (is_whole or every_set):
            return self.judge(configuration, verify, every_set=True)  # It may have enough answers.
        errors = [each.message for each in model.findings if each.severity == "error"]
        fault = found.detail if found.verdict == "differ" else next(iter(errors), None)
        lacks_evidence = is_lossy and found.verdict == "unproven" and not fault
        if lacks_evidence:
            fault = f"it is lossy, and these inputs cannot show that it is correct: {found.detail}"
        has_room = is_whole or allowance.spent_by(found) < _MOST_SPENT
        return Quality(found, fault, lacks_evidence, has_room)
