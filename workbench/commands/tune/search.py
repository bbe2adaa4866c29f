"""Improve one thing at a time. A rival replaces the best only by beating it side by side."""

import contextlib
import random
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import median
from typing import Any

from msgspec.structs import replace

from workbench.commands.tune.configuration import Configuration
from workbench.commands.tune.recipes import Bench
from workbench.commands.tune.result import Attempt
from workbench.commands.tune.runner import Running
from workbench.commands.tune.steps import SearchStep
from workbench.errors import ProviderError
from workbench.measure import failures, statistics
from workbench.results.records import Comparison
from workbench.runtime.conversion import ConversionError

_HOPELESS = 1.5
_MOST_ROUNDS, _ROUNDS_TO_GIVE_UP = 12, 4
_NO_TIME = "the budget was spent"


@dataclass(eq=False)
class _Rival:
    name: str
    running: Running
    place: int  # in the log
    error: float
    has_room: bool
    costs: list[float] = field(default_factory=list)


class Search:
    def __init__(
        self, bench: Bench, objective: str, defaults: Configuration, deadline: float
    ) -> None:
        self.bench, self.objective, self.deadline = bench, objective, deadline
        self.log: list[Attempt] = []
        self.adopted = [defaults]  # each one better than the one before
        self._began, self._shuffler = time.monotonic(), random.Random(0)
        self._best = self._enter("defaults", defaults, must_be_right=False)
        self._note(self._best, outcome="start")

    @property
    def best(self) -> Configuration:
        return self.adopted[-1]

    def stage(self, moves: Iterable[SearchStep], timed: bool = True) -> None:
        """Unless `timed`, the first that is right is taken."""
        rivals, served = list[_Rival](), set[str | None]()
        closest: dict[str, _Rival] = {}  # by family
        for move in moves:
            why = move.left_out or (
                _NO_TIME if timed and time.monotonic() > self.deadline else None
            )
            if move.family and move.family in served:
                why = "one before it was right, and runs as fast"
            if why or move.make is None:
                self.log.append(Attempt(name=move.name, outcome="left out", reason=why or ""))
                continue
            try:
                rival = self._enter(move.name, move.make(move.name))
            except (ConversionError, ProviderError) as error:
                self.log.append(
                    Attempt(name=move.name, outcome="failed", reason=failures.reason(error))
                )
            except _WrongError:
                continue
            else:
                rivals.append(rival)
                if rival.has_room:  # or else the last check, on other inputs, may well fail it
                    served.add(move.family)
                if move.family and (other := closest.setdefault(move.family, rival)) is not rival:
                    closest[move.family], loser = sorted((other, rival), key=lambda r: r.error)
                    self._note(loser, reason="another of its kind is closer to the reference")
                    rivals.remove(loser)
                    loser.running.close()
        winner = self._contest(rivals) if timed else next(reversed(rivals), None)
        for loser in {self._best, *rivals} - {winner or self._best}:
            loser.running.close()
        if winner:
            self._best = winner
            self._note(winner, outcome="adopted", seconds=time.monotonic() - self._began)
            self.adopted.append(winner.running.configuration)

    def _enter(self, name: str, configuration: Configuration, must_be_right: bool = True) -> _Rival:
        script = self.bench.write(configuration)
        if configuration.saved:  # The first start compiles; it is the second that counts.
            self.bench.start(script, configuration).close()
        running = self.bench.start(script, configuration)
        quality = self.bench.quality(running)
        errors = [each.message for each in configuration.model.findings if each.severity == "error"]
        fault = quality.fault or next(iter(errors), None)
        self.log.append(
            Attempt(
                name=name,
                outcome="wrong" if fault else "no better",
                reason=fault or "",
                latency_ms=running.latency_ms / configuration.batch,
                start_ms=running.start_ms,
                peak_bytes=running.peak_bytes,
                error=quality.error,
                cosine=quality.cosine,
            )
        )
        if fault and must_be_right:
            running.close()
            raise _WrongError
        return _Rival(name, running, len(self.log) - 1, quality.error or 0, quality.has_room)

    def _note(self, rival: _Rival, **changes: Any) -> None:
        self.log[rival.place] = replace(self.log[rival.place], **changes)

    def _contest(self, rivals: list[_Rival]) -> _Rival | None:
        best, undecided, winners = self._best, list(rivals), dict[_Rival, Comparison]()
        best.costs.clear()
        for count in range(1, _MOST_ROUNDS + 1):
            if not undecided:
                break
            for each in self._shuffler.sample([best, *undecided], len(undecided) + 1):
                try:
                    each.costs.append(each.running.cost(self.objective))
                except ProviderError as error:
                    if each is best:
                        raise
                    self._note(each, outcome="failed", reason=failures.reason(error))
                    undecided.remove(each)
            is_last = count == _MOST_ROUNDS or (time.monotonic() > self.deadline and count >= 3)
            for each in list(undecided):
                versus = statistics.compare([[c] for c in each.costs], [[c] for c in best.costs])
                self._note(each, against_best=versus, cost=median(each.costs))
                if self._wins(each, versus, is_last):
                    winners[each] = versus
                elif not (is_last or _loses(versus, count)):
                    continue
                elif versus.verdict == "slower" or versus.ratio > _HOPELESS:
                    self._note(each, outcome="worse", reason=f"dropped after round {count}")
                undecided.remove(each)
        with contextlib.suppress(ValueError):
            return min(winners, key=lambda each: winners[each].ratio)
        return None

    def _wins(self, rival: _Rival, versus: Comparison, is_last: bool) -> bool:
        if rival.running.configuration.saved and self.objective not in ("startup", "memory"):
            # It runs the same code, so the shorter start is had for nothing.
            sooner = rival.running.start_ms < 0.8 * self._best.running.start_ms
            return sooner and len(rival.costs) >= 3 and versus.ratio < 1.1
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
    """A rival's outputs are not good enough. The log says so already."""
