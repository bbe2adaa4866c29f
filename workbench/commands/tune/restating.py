"""Give a search's attempts the numbers of the final measurement, so that each fact has one."""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from workbench.commands.tune.result import Attempt
from workbench.measure import statistics


def on_final_scale(
    attempts: Sequence[Attempt], default_cost: float | None, final_ratio: float
) -> tuple[Attempt, ...]:
    """Return the attempts with the defaults at `default_cost`, and the gain at `final_ratio`.

    The search saw each gain once, and luck flattered it. So the final gain is divided among the
    adopted steps in proportion to what the search saw of each.
    """
    searched_default = attempts[0].cost
    if not (default_cost and searched_default):
        return tuple(attempts)
    power = _power_to_final(attempts, final_ratio)

    restated = [replace(attempts[0], cost=default_cost)]
    for attempt in attempts[1:]:
        versus = attempt.against_best
        if not (attempt.cost and versus and versus.ratio):
            restated.append(attempt)
            continue
        ratio = versus.ratio
        if attempt.outcome == "adopted":
            ratio **= power
        elif ratio < 1:  # One that gained less than the adopted one must not now seem the better.
            ratio **= min(power, 1)
        previous_best = (attempt.cost / versus.ratio / searched_default) ** power
        cost = default_cost * previous_best * ratio
        restated.append(
            replace(attempt, cost=cost, against_best=statistics.restated(versus, ratio))
        )
    return tuple(restated)


def _power_to_final(attempts: Sequence[Attempt], final_ratio: float) -> float:
    """Return the power that takes the search's ratio to the final one, if both are gains."""
    searched_ratio = 1.0
    for attempt in attempts:
        if attempt.outcome == "adopted" and attempt.against_best:
            searched_ratio *= attempt.against_best.ratio
    if 0 < searched_ratio < 1 and 0 < final_ratio < 1:
        return math.log(final_ratio) / math.log(searched_ratio)
    return 1


def scale_costs(attempts: Iterable[Attempt], scale: float) -> tuple[Attempt, ...]:
    """Return the attempts with each cost multiplied by `scale`."""
    scaled = []
    for attempt in attempts:
        if attempt.cost:
            attempt = replace(attempt, cost=attempt.cost * scale)
        scaled.append(attempt)
    return tuple(scaled)
