"""Improve one thing at a time. A candidate replaces the best only by beating it side by side."""

import functools
import time
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median
from typing import Any

from msgspec.structs import replace

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.recipes import Recipes
from workbench.commands.tune.result import Attempt
from workbench.commands.tune.runner import LiveRecipe
from workbench.commands.tune.steps import SearchStep
from workbench.errors import ProviderError
from workbench.measure import statistics
from workbench.measure.interleave import Interleaved, interleave
from workbench.results.records import Comparison, Stop
from workbench.runtime.conversion import ConversionError

_HOPELESS = 1.5
_MOST_ROUNDS, _ROUNDS_TO_GIVE_UP = 12, 4


@dataclass(eq=False)
class _Entrant:
    name: str
    live: LiveRecipe
    place: int  # in the log
    error: float
    has_room: bool


class Search:
    def __init__(
        self, recipes: Recipes, objective: str, defaults: Configuration, deadline: float
    ) -> None:
        self.recipes, self.objective, self.deadline = recipes, objective, deadline
        self.log: list[Attempt] = []
        self.adopted = [defaults]  # each one better than the one before
        self._began, self.untried = time.monotonic(), list[str]()
        self._best = self._enter("defaults", defaults, must_be_right=False)
        self._note(self._best, outcome="start")

    @property
    def best(self) -> Configuration:
        return self.adopted[-1]

    def stage(self, steps: Iterable[SearchStep], timed: bool = True) -> None:
        """Unless `timed`, the first that is right is taken."""
        candidates, served = list[_Entrant](), set[str | None]()
        closest: dict[str, _Entrant] = {}  # by family
        for step in steps:
            why = step.left_out
            if step.family and step.family in served:
                why = "one before it was right, and runs as fast"
            elif not why and timed and time.monotonic() > self.deadline:
                why = "the budget was spent"
                self.untried.append(step.name)
            if why or step.make is None:
                self.log.append(Attempt(name=step.name, outcome="left out", reason=why or ""))
                continue
            try:
                candidate = self._enter(step.name, step.make(step.name))
            except (ConversionError, ProviderError) as error:
                self.log.append(Attempt(name=step.name, outcome="failed", reason=error.reason))
            except _WrongError:
                continue
            else:
                candidates.append(candidate)
                if candidate.has_room:  # or else the last check, on other inputs, may well fail it
                    served.add(step.family)
                if (
                    step.family
                    and (other := closest.setdefault(step.family, candidate)) is not candidate
                ):
                    closest[step.family], loser = sorted((other, candidate), key=lambda r: r.error)
                    self._note(loser, reason="another of its kind is closer to the reference")
                    candidates.remove(loser)
                    loser.live.deactivate()
        winner = self._contest(candidates) if timed else next(reversed(candidates), None)
        for loser in {self._best, *candidates} - {winner or self._best}:
            loser.live.deactivate()
        if winner:
            self._best = winner
            self._note(winner, outcome="adopted", seconds=time.monotonic() - self._began)
            self.adopted.append(winner.live.configuration)

    def _enter(
        self, name: str, configuration: Configuration, must_be_right: bool = True
    ) -> _Entrant:
        script = self.recipes.write(configuration)
        if configuration.saved:  # The first start compiles; it is the second that counts.
            self.recipes.start(script, configuration).deactivate()
        live = self.recipes.start(script, configuration)
        quality = self.recipes.quality(live)
        errors = [each.message for each in configuration.model.findings if each.severity == "error"]
        fault = quality.fault or next(iter(errors), None)
        self.log.append(
            Attempt(
                name=name,
                outcome="wrong" if fault else "no better",
                reason=fault or "",
                latency_ms=live.latency_ms / configuration.batch,
                start_ms=live.start_ms,
                peak_bytes=live.peak_bytes,
                error=quality.error,
                cosine=quality.cosine,
            )
        )
        if fault and must_be_right:
            live.deactivate()
            raise _WrongError
        return _Entrant(name, live, len(self.log) - 1, quality.error or 0, quality.has_room)

    def _note(self, candidate: _Entrant, **changes: Any) -> None:
        self.log[candidate.place] = replace(self.log[candidate.place], **changes)

    def _contest(self, candidates: list[_Entrant]) -> _Entrant | None:
        entrants = {str(each.place): each for each in (self._best, *candidates)}
        best, winners = str(self._best.place), dict[_Entrant, Comparison]()

        def stop(costs: Interleaved[float]) -> Stop | None:
            if best in costs.failures:
                raise costs.failures[best]
            count = costs.rounds
            is_last = count == _MOST_ROUNDS or (time.monotonic() > self.deadline and count >= 3)
            for key in [key for key in costs.active if key != best]:
                each, versus = (
                    entrants[key],
                    statistics.compare(costs.samples[key], costs.samples[best]),
                )
                self._note(each, against_best=versus, cost=median(costs.samples[key]))
                if self._wins(each, versus, count, is_last):
                    winners[each] = versus
                elif not (is_last or _loses(versus, count)):
                    continue
                elif versus.verdict == "slower" or versus.ratio > _HOPELESS:
                    self._note(each, outcome="worse", reason=f"dropped after round {count}")
                costs.active.remove(key)
            return "tight" if costs.active == [best] else None

        turns = {key: functools.partial(e.live.cost, self.objective) for key, e in entrants.items()}
        for key, error in interleave(turns if candidates else {}, stop).failures.items():
            self._note(entrants[key], outcome="failed", reason=error.reason)
        return min(winners, key=lambda each: winners[each].ratio, default=None)

    def _wins(self, candidate: _Entrant, versus: Comparison, rounds: int, is_last: bool) -> bool:
        if candidate.live.configuration.saved and self.objective not in ("startup", "memory"):
            # It runs the same code, so the shorter start is had for nothing.
            sooner = candidate.live.start_ms < 0.8 * self._best.live.start_ms
            return sooner and rounds >= 3 and versus.ratio < 1.1
        promising = (
            versus.ci is not None and versus.ci[1] < 1 and versus.ratio < 1 - statistics.MARGIN
        )
        return versus.verdict == "faster" or (is_last and promising)


def _loses(versus: Comparison, rounds: int) -> bool:
    behind = versus.ratio > 1 - statistics.MARGIN and rounds >= _ROUNDS_TO_GIVE_UP
    return (
        behind or (versus.ratio > _HOPELESS and rounds >= 2) or versus.verdict in ("slower", "same")
    )


class _WrongError(Exception):
    """A candidate's outputs are not good enough. The log says so already."""
