"""The last word. The best of many noisy trials is partly luck, so it is measured afresh."""

import contextlib
import functools
import itertools
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.recipes import Quality, Recipes
from workbench.errors import ProviderError
from workbench.measure import statistics
from workbench.measure.interleave import Interleaved, interleave
from workbench.results.records import Comparison, Stop

_LEAST_PAIRS, _MOST_PAIRS, _TURNS = 4, 9, 3


@dataclass(frozen=True)
class Shipped:
    configuration: Configuration
    script: Path
    quality: Quality


def ship(recipes: Recipes, configuration: Configuration) -> Shipped | str:
    """A folder that stands alone and has been run after a move, or why there is none."""
    try:
        written = recipes.write(configuration, stands_alone=True)
        if configuration.saved:
            recipes.start(written, configuration).deactivate()
        moved = (
            Path(shutil.move(written.parent, written.parent.with_suffix(".moved"))) / written.name
        )
        with recipes.start(moved, configuration, unseen=True) as live:
            quality = recipes.quality(live)
    except ProviderError as error:
        return error.reason
    return quality.fault or Shipped(configuration, moved, quality)


def confirm(
    recipes: Recipes, chosen: Shipped, defaults: Configuration, objective: str, seconds: float
) -> tuple[Comparison, list[tuple[float, float]]]:
    """The unit is a pair of fresh processes: two of one kind differ more than two rounds do."""
    sides = {
        "tuned": (chosen.script, chosen.configuration),
        "defaults": (recipes.write(defaults), defaults),
    }
    turns, orders = 1 if objective in ("startup", "memory") else _TURNS, itertools.cycle((1, -1))

    def measure_pair() -> tuple[float, float]:
        with contextlib.ExitStack() as stack:
            live = {
                side: stack.enter_context(recipes.start(*sides[side], unseen=True))
                for side in list(sides)[:: next(orders)]
            }
            costs = interleave(
                {side: functools.partial(each.cost, objective) for side, each in live.items()},
                lambda so_far: so_far.limit(math.inf, turns),
            )
        costs.raise_failure()
        return median(costs.samples["tuned"]), median(costs.samples["defaults"])

    def compared(pairs: Interleaved[tuple[float, float]]) -> Comparison:
        return statistics.compare(*zip(*pairs.samples["pair"], strict=True))

    def stop(pairs: Interleaved[tuple[float, float]]) -> Stop | None:
        is_settled = compared(pairs).verdict != "undecided" and pairs.rounds > _LEAST_PAIRS
        return "tight" if is_settled else pairs.limit(seconds, _MOST_PAIRS, _LEAST_PAIRS)

    pairs = interleave({"pair": measure_pair}, stop)
    pairs.raise_failure()
    return compared(pairs), pairs.samples["pair"]
