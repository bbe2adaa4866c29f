"""Start configurations, and say whether their outputs are good enough."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.examples import ExampleStore
from workbench.commands.tune.runner import LiveRecipe
from workbench.commands.tune.script import write_recipe
from workbench.measure.experiment import Experiment
from workbench.results.records import Device

_MOST_SPENT = 0.75


@dataclass(frozen=True)
class Quality:
    error: float | None
    cosine: float | None
    fault: str | None  # why it is not good enough
    is_proven: bool
    has_room: bool  # its loss is well inside what is allowed


class Recipes:
    """Every process that it starts ends with `stack`."""

    def __init__(self, experiment: Experiment, min_cosine: float | None) -> None:
        self.experiment, self.min_cosine = experiment, min_cosine
        self.examples, self.stack = ExampleStore(experiment), contextlib.ExitStack()
        self.devices: dict[str, Device | None] = {}  # by label
        self._count = 0

    @property
    def allows_loss(self) -> bool:
        return self.min_cosine is not None or self.experiment.settings.tolerance is not None

    def write(self, configuration: Configuration, *, stands_alone: bool = False) -> Path:
        self._count += 1
        examples = self.examples.get(False, configuration.batch)
        return write_recipe(
            self.experiment.scratch / f"recipe-{self._count}",
            configuration,
            self.devices.get(configuration.target.label),
            (examples.feeds[0], examples.reference.outputs[0]),
            self.experiment.workload.record.dims,
            stands_alone=stands_alone,
        )

    def start(self, script: Path, configuration: Configuration, unseen: bool = False) -> LiveRecipe:
        experiment, examples = self.experiment, self.examples.get(unseen, configuration.batch)
        tolerance = experiment.allowance(
            configuration.target, (), configuration.model.is_fused, configuration.is_lossy
        )
        live = self.stack.enter_context(LiveRecipe(script, configuration, experiment.timeout))
        try:
            return live.verify(examples, tolerance)
        except BaseException:
            live.deactivate()
            raise

    def quality(self, live: LiveRecipe) -> Quality:
        configuration, experiment, agreement = live.configuration, self.experiment, live.agreement
        similarity, tolerance = agreement.cosine, agreement.tolerance
        by_cosine_alone = configuration.is_lossy and experiment.settings.tolerance is None
        fault = None
        if agreement.verdict == "differ" and not by_cosine_alone:
            fault = agreement.detail
        elif (
            self.min_cosine is not None and similarity is not None and similarity < self.min_cosine
        ):
            fault = f"its cosine is {similarity:.4f}, below {self.min_cosine:g}"
        elif configuration.is_lossy and similarity is None:
            fault = "every output is random, so its loss cannot be judged"
        elif by_cosine_alone and (agreement.error is None or agreement.error > 1):
            fault = agreement.detail  # A cosine is blind to scale.
        spent = [0 if by_cosine_alone else (agreement.error or 0) / (tolerance or 1)]
        if self.min_cosine is not None and similarity is not None:
            spent.append((1 - similarity) / (1 - self.min_cosine or 1))
        is_proven = agreement.verdict != "unproven"
        return Quality(agreement.error, similarity, fault, is_proven, max(spent) < _MOST_SPENT)
