"""The last word. The best of many noisy trials is partly luck, so it is measured afresh."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.recipes import Bench, Quality
from workbench.errors import ProviderError
from workbench.measure import failures, statistics
from workbench.results.records import Comparison

_LEAST_PAIRS, _MOST_PAIRS, _TURNS = 4, 9, 3


@dataclass(frozen=True)
class Shipped:
    configuration: Configuration
    script: Path
    quality: Quality


def ship(bench: Bench, configuration: Configuration) -> Shipped | str:
    """A folder that stands alone and has been run after a move, or why there is none."""
    try:
        written = bench.write(configuration, stands_alone=True)
        if configuration.saved:
            bench.start(written, configuration).close()
        moved = (
            Path(shutil.move(written.parent, written.parent.with_suffix(".moved"))) / written.name
        )
        with bench.start(moved, configuration, unseen=True) as running:
            quality = bench.quality(running, unseen=True)
    except ProviderError as error:
        return failures.reason(error)
    return quality.fault or Shipped(configuration, moved, quality)


def confirm(
    bench: Bench, chosen: Shipped, defaults: Configuration, objective: str, seconds: float
) -> tuple[Comparison, list[tuple[float, float]]]:
    """The unit is a pair of fresh processes: two of one kind differ more than two rounds do."""
    sides = [(chosen.script, chosen.configuration), (bench.write(defaults), defaults)]
    pairs, deadline = list[tuple[float, float]](), time.monotonic() + seconds
    turns = 1 if objective in ("startup", "memory") else _TURNS
    while True:
        order = (0, 1) if len(pairs) % 2 else (1, 0)
        running = {side: bench.start(*sides[side], unseen=True) for side in order}
        costs: dict[int, list[float]] = {0: [], 1: []}
        for side in order * turns:
            costs[side].append(running[side].cost(objective))
        for each in running.values():
            each.close()
        pairs.append((median(costs[0]), median(costs[1])))
        versus = statistics.compare([[ours] for ours, _ in pairs], [[base] for _, base in pairs])
        is_settled = versus.verdict != "undecided" and len(pairs) > _LEAST_PAIRS
        is_late = time.monotonic() > deadline and len(pairs) >= _LEAST_PAIRS
        if is_settled or is_late or len(pairs) == _MOST_PAIRS:
            return versus, pairs
