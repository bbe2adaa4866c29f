"""Write configurations as recipes, start them, and say whether their outputs are good enough."""

import dataclasses
import functools
import shutil
from collections.abc import Callable
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.goal import Goal
from workbench.commands.tune.runner import Engines, LiveRecipe
from workbench.commands.tune.script import write_recipe
from workbench.commands.tune.subject import (
    LARGE_GAIN_RATIO,
    Costs,
    Quality,
    SearchSubject,
    Shipped,
    usage,
)
from workbench.eps.provider import Precision
from workbench.errors import ProviderError
from workbench.measure import failures
from workbench.measure.agreement import Allowance
from workbench.measure.candidates import Target
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import InputSet, by_coverage
from workbench.measure.interleave import Interleaved, interleave
from workbench.measure.reference import Reference
from workbench.results.records import Agreement, Device, Stop

# Each candidate is checked on as many sets as fit into this time. The last check takes every set.
_CHECKING_MS = 1000
_LEAST_CHECKED = 8
# A sample that uses up more of the allowed loss than this may well fail the last check.
_MOST_SPENT = 0.75
_TURNS_FOR_USAGE = 3  # the fewest that have a median which ignores one disturbed turn
# Turns cost less than the start of a new pair, so each pair takes several.
_MOST_PAIR_TURNS = 8
_TURNS_FOR_A_LARGE_GAIN = 2
_PAIR_SECONDS = 1
_PAIRS_IN_BUDGET = 30  # A short budget shortens each pair too.


class SortedProviders(NamedTuple):
    """The providers that run the model rightly, by their kind of device, and those that do not."""

    hardware: list[Target]
    emulated: list[Target]
    refused: dict[str, ProviderError]  # by label


class Recipes(SearchSubject[Configuration, LiveRecipe]):
    """One model as the subject of a search: each candidate is a generated recipe.py."""

    def __init__(self, experiment: Experiment, goal: Goal) -> None:
        super().__init__(goal, experiment.builds)
        self.experiment = experiment
        self.devices: dict[str, Device | None] = {}  # by label
        self.engines = Engines(experiment)
        self.errors: dict[Path, float] = {}  # of each model that was judged
        self._emulated: set[str] = set()  # labels
        self._written = 0
        sets = experiment.reference.sets
        affordable = max(int(_CHECKING_MS / (experiment.run_ms + 1)), _LEAST_CHECKED)
        self._sample = {sets[place] for place in by_coverage(sets)[:affordable]}

    @property
    def allows_loss(self) -> bool:
        """Whether the user allowed steps that lose accuracy."""
        return self.goal.allows_loss(self.experiment.settings)

    @property
    def counts_start(self) -> bool:
        """Whether the time to make a session is part of the cost."""
        return self.goal.needs_fresh_process

    @functools.cached_property
    def interface(self) -> dict[str, Any]:
        """What a session of the original says of its inputs, outputs and metadata."""
        with self.experiment.runner(self.experiment.cpu) as runner:
            return runner.activate().remote.interface()

    def builds_slowly(self, configuration: Configuration) -> bool:
        """Say whether its start has to wait for an engine to be built."""
        return self.builds.is_slow(configuration.target.label)

    def sort_providers(self) -> SortedProviders:
        """Try the model on each provider, and note its device for the recipes."""
        providers = SortedProviders(hardware=[], emulated=[], refused={})
        for target in self.experiment.targets:
            if target.provider.skip:
                continue
            try:
                usable, is_emulated = self._examine(target)
            except ProviderError as error:
                providers.refused[target.label] = error
                continue
            if is_emulated:
                providers.emulated.append(usable)
                self._emulated.add(usable.label)
            else:
                providers.hardware.append(usable)
        return providers

    def _examine(self, target: Target) -> tuple[Target, bool]:
        """Return the target as it runs the model rightly, and whether it is emulated; or raise."""
        if target.provider.is_cpu:
            return target, False
        if self.experiment.is_known_emulator(target) and not self.experiment.named:
            return target, True
        with self.experiment.runner(target) as runner:
            self.devices[target.label] = runner.process.device
            if runner.process.evidence == "measured" or self.experiment.named:
                verified = self.experiment.verify(runner, all_shapes=True)
                if verified.agreement.verdict == "differ":
                    if exact := target.variation(target.provider.exact_options()):
                        runner.deactivate()
                        return self._examine(exact)
                    remedy = "Choose another provider."
                    raise failures.failed(target, verified.agreement.detail, remedy)
                self.engines.note_first(verified)
            return target, runner.process.evidence == "emulated"

    def write(self, configuration: Configuration, *, stands_alone: bool = False) -> Path:
        """Write its recipe into a new scratch folder, and return the script."""
        self._written += 1
        work = self.experiment.workload
        return write_recipe(
            self.experiment.scratch / f"recipe-{self._written}",
            configuration,
            device=self.devices.get(configuration.target.label),
            example=(work.feeds, self.experiment.reference.outputs[0]),
            dims=work.record.dims,
            stands_alone=stands_alone,
            runs_many=self.goal.objective == "throughput",
        )

    def start(self, configuration: Configuration, script: Path | None) -> LiveRecipe:
        """Start it in a new process, with no check, from a shipped `script` if there is one."""
        if script is None:
            script = self.write(configuration)
        return self.launch(script, configuration).warm()

    def enter(self, configuration: Configuration) -> tuple[LiveRecipe, Quality]:
        """Start it, and check its outputs on a sample. A failure is a ProviderError."""
        script = self.write(configuration)
        self._compile(script, configuration)
        return self._check(script, configuration, every_set=False)

    def ship(self, configuration: Configuration) -> Shipped[Configuration] | str:
        """Write it to stand alone, move it, and check it on every input; or say what is wrong."""
        try:
            written = self.write(configuration, stands_alone=True)
            self._compile(written, configuration)
            folder = shutil.move(written.parent, written.parent.with_suffix(".moved"))
            script = Path(folder, written.name)
            live, quality = self._check(script, configuration, every_set=True)
            with live:
                if quality.fault:
                    return quality.fault
                if configuration.target.label in self._emulated:
                    return Shipped(configuration, script, quality)
                for _ in range(_TURNS_FOR_USAGE):
                    live.read()
                return Shipped(configuration, script, quality, usage([live]), live.paced_cpu_ms())
        except ProviderError as error:
            return error.reason

    def measure_pair(self, tuned: LiveRecipe, plain: LiveRecipe) -> Costs:
        """Return the costs of two that have just started, measured side by side."""
        if self.goal.needs_fresh_process:
            tuned.read()
            plain.read()
            return tuned.cold_cost, plain.cold_cost
        seconds = min(_PAIR_SECONDS, self.budget / _PAIRS_IN_BUDGET)
        turns = {"tuned": tuned.cost, "plain": plain.cost}

        def stop(so_far: Interleaved[float]) -> Stop | None:
            ratio = median(so_far.samples["tuned"] or [1]) / median(so_far.samples["plain"] or [1])
            if so_far.rounds >= _TURNS_FOR_A_LARGE_GAIN and ratio < LARGE_GAIN_RATIO:
                return "tight"
            return so_far.limit(seconds, _MOST_PAIR_TURNS)

        costs = interleave(turns, stop)
        costs.raise_failure()
        return median(costs.samples["tuned"]), median(costs.samples["plain"])

    def launch(self, script: Path, configuration: Configuration) -> LiveRecipe:
        """Give a script a process, which ends with `stack`. Its session is not made yet."""
        return self.stack.enter_context(LiveRecipe(script, configuration, self.engines, self.goal))

    def _compile(self, script: Path, configuration: Configuration) -> None:
        """Start a recipe that saves something once, since it is the second start that counts."""
        if configuration.saved:
            self.start(configuration, script).deactivate()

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
        """Say whether its outputs are good enough. `verify` runs it on the sets to check."""
        allowance = self._allowance(configuration)
        reference = self._reference(configuration, every_set=every_set)
        agreement = verify(reference, allowance)
        is_changed_on_cpu = bool(configuration.steps) and configuration.target.provider.is_cpu
        if is_changed_on_cpu and allowance.hides_a_loss(agreement):
            if not self.allows_loss:
                moved = max(agreement.error or 0, agreement.labels_changed or 0)
                reason = f"it changes the outputs by {moved:.2%}, and `--max-changed` was not given"
                return Quality(agreement, reason, is_lossy=True, lacks_permission=True)
            as_lossy = dataclasses.replace(configuration, is_lossy=True)
            return self.judge(as_lossy, verify, every_set=every_set)

        is_whole = len(reference.sets) == len(self.experiment.reference.sets)
        is_unproven = configuration.is_lossy and agreement.verdict == "unproven"
        if is_unproven and not (is_whole or every_set):
            if configuration.model.has_passed:  # The last check counts the answers again.
                return Quality(agreement, is_lossy=True)
            # All sets together may have enough answers.
            return self.judge(configuration, verify, every_set=True)

        self.errors[configuration.model.graph.path] = agreement.error or 0
        fault = _fault(configuration, agreement)
        lacks_evidence = is_unproven and not fault
        if lacks_evidence:
            fault = (
                f"it is lossy, and these inputs cannot show that it is correct: {agreement.detail}"
            )
        has_room = is_whole or allowance.spent_by(agreement) < _MOST_SPENT
        return Quality(agreement, fault, lacks_evidence, has_room, configuration.is_lossy)

    def _allowance(self, configuration: Configuration) -> Allowance:
        model = configuration.model
        is_lossy = configuration.is_lossy
        precisions: list[Precision] = [model.graph.precision, "fp16" if is_lossy else "fp32"]
        target = configuration.target
        allowance = self.experiment.allowance(target, precisions, model.is_fused, is_lossy)
        return dataclasses.replace(allowance, seen_sets=model.seen_sets)

    def _reference(self, configuration: Configuration, *, every_set: bool) -> Reference:
        """Return the sets to check, with their right outputs. A software device gets fewer."""
        is_emulated = configuration.target.label in self._emulated
        first_sets = self.experiment.reference.sets[:2]

        def is_wanted(input_set: InputSet) -> bool:
            if not every_set and input_set not in self._sample:
                return False
            if is_emulated:
                return input_set.is_supplied or input_set.is_typical or input_set in first_sets
            return True

        return self.experiment.reference.only(is_wanted)


def _fault(configuration: Configuration, agreement: Agreement) -> str | None:
    """Say what is wrong with its outputs, or with its conversion."""
    if agreement.verdict == "differ":
        return agreement.detail
    for finding in configuration.model.findings:
        if finding.severity == "error":
            return finding.message
    return None
