"""Choose, among the gains that the results on one model show, those that a report recommends."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from workbench.results.base import Result
from workbench.results.gains import Gain, GainContext, ModelCosts, UserChange

_Kind = TypeVar("_Kind", bound=Result)


@dataclass(frozen=True, kw_only=True)
class ModelResults:
    """The results of a report that are about one model."""

    results: Mapping[str, Result]  # by section
    folder: Path
    min_cosine: float | None = None
    runs_on: str | None = None  # the provider of a recorded program
    allows_changes: bool = False  # The user gave `--max-changed`.

    def find(self, kind: type[_Kind]) -> _Kind | None:
        """Return the first result of this class, if there is one."""
        for result in self.results.values():
            if isinstance(result, kind):
                return result
        return None

    @property
    def baseline(self) -> str:
        """The provider that the model runs on now, as far as that is known."""
        if self.runs_on:
            return self.runs_on
        for result in self.results.values():
            if result.baseline_provider:
                return result.baseline_provider
        return "cpu"

    @property
    def file_bytes(self) -> int | None:
        """The size of the model as it is."""
        for result in self.results.values():
            if result.model:
                return result.model.file_bytes
        return None

    def context(self, section: str = "") -> GainContext:
        """Return what the result of a section must know to state its gain."""
        return GainContext(
            section=section,
            folder=self.folder,
            baseline=self.baseline,
            file_bytes=self.file_bytes,
            min_cosine=self.min_cosine,
            allows_changes=self.allows_changes,
        )

    def unchanged_costs(self) -> ModelCosts:
        """Return the costs of the model as it is, each from the result that measured it best."""
        costs = ModelCosts(file_bytes=self.file_bytes)
        results = self._first_of_each_kind().values()
        for result in sorted(results, key=lambda result: result.costs_rank):
            costs = costs.completed_by(result.unchanged_costs(self.baseline))
        return costs

    @property
    def has_lossy_recipe(self) -> bool:
        """Whether tuning chose a lossy model, which then stands for every converted model."""
        return any(recipe.is_lossy for recipe in self._gains_by("recipe"))

    def gains(self) -> list[Gain]:
        """Return the gains worth recommending.

        Tuning builds on the providers and conversions, so its recipe stands for them.
        """
        recipes = self._gains_by("recipe")
        alternatives = self._gains_by("provider")
        if not self.has_lossy_recipe:
            alternatives += self._gains_by("model")

        gains = list(recipes)
        for gain in alternatives:
            if not any(_covers(recipe, gain) for recipe in recipes):
                gains.append(gain)

        # These help only on a provider that the user has, or is told to move to.
        providers = {self.baseline, *(gain.provider for gain in gains)}
        for gain in self._gains_by("loading") + self._gains_by("calls"):
            if gain.provider in providers:
                gains.append(gain)
        return gains

    def _gains_by(self, change: UserChange) -> list[Gain]:
        gains = []
        for section, result in self._first_of_each_kind().items():
            gain = result.measured_gain(self.context(section))
            if gain and gain.changes == change:
                gains.append(gain)
        return gains

    def _first_of_each_kind(self) -> dict[str, Result]:
        kinds_seen = set()
        by_section = {}
        for section, result in self.results.items():
            if result.kind not in kinds_seen:
                kinds_seen.add(result.kind)
                by_section[section] = result
        return by_section


def _covers(recipe: Gain, gain: Gain) -> bool:
    """Whether a recipe makes another gain not worth naming."""
    if recipe.shortens != "runs":
        return False
    if gain.caveat and gain.speedup > recipe.speedup:
        return False  # It trades more away, for more.
    return recipe.provider == gain.provider or recipe.speedup >= gain.speedup
