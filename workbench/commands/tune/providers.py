"""Which providers run the model rightly, and which of those have real hardware."""

from typing import NamedTuple

from workbench.commands.tune.recipes import Recipes
from workbench.errors import ProviderError, WorkbenchError
from workbench.measure import failures
from workbench.measure.candidates import Target


class SortedProviders(NamedTuple):
    hardware: list[Target]
    emulated: list[Target]
    refused: dict[str, ProviderError]  # by label


def sort_providers(recipes: Recipes) -> SortedProviders:
    by_use = SortedProviders([], [], {})
    for target in recipes.experiment.targets:
        if target.provider.skip:
            continue
        try:
            usable, is_emulated = _examine(recipes, target)
        except ProviderError as error:
            by_use.refused[target.label] = error
        else:
            (by_use.emulated if is_emulated else by_use.hardware).append(usable)
    recipes.emulated.update(target.label for target in by_use.emulated)
    return by_use


def none_runs(found: SortedProviders) -> WorkbenchError:
    nothing = WorkbenchError("None of the given providers runs nodes.", "Name another provider.")
    return next(iter(found.refused.values()), nothing)


def _examine(recipes: Recipes, target: Target) -> tuple[Target, bool]:
    """The target as it runs the model rightly, and whether it is emulated; or a ProviderError."""
    experiment = recipes.experiment
    if target.provider.is_cpu:
        return target, False
    with experiment.runner(target) as runner:
        recipes.devices[target.label] = runner.process.device
        if runner.process.evidence == "measured" or experiment.named:
            verified = experiment.verify(runner, all_shapes=True)
            if verified.agreement.verdict == "differ":
                if exact := target.variation(target.provider.exact_options()):
                    runner.deactivate()
                    return _examine(recipes, exact)
                raise failures.failed(target, verified.agreement.detail, "Choose another provider.")
            recipes.engines.note_first(verified)
        return target, runner.process.evidence == "emulated"
