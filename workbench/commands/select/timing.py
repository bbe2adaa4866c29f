"""Time the candidates that are right, on the whole mix of inputs."""

from collections import Counter
from collections.abc import Mapping
from statistics import mean, median

import numpy as np
from msgspec.structs import replace

from workbench.commands.select.entrants import failed_row
from workbench.commands.select.result import CandidateResult, SizeResult
from workbench.measure import statistics
from workbench.measure.benchmark import Timing, benchmark
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import sizes_of
from workbench.measure.statistics import Samples
from workbench.measure.verify import VerifiedSession
from workbench.results.records import Comparison
from workbench.worker.arrays import Array

_LEAST_NEW_SHAPE_MS = 1.0


class Timed:
    """The rounds of one or more sets of sessions, pooled."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment, self.timing, self.still_warming = experiment, Timing(), list[str]()
        self._calls: dict[str, list[Array]] = {}  # for each round: milliseconds by pass and set
        self._new_shape_ms: dict[str, list[float]] = {}
        self.session_rounds: list[int] = []  # how many rounds each set of sessions gave

    def add(self, sessions: Mapping[str, VerifiedSession], budget: float) -> Timing:
        runners = {label: each.runner for label, each in sessions.items()}
        timing, self.still_warming = benchmark(runners, budget, yardstick=self.experiment.yardstick)
        self.timing.stopped = timing.stopped
        self.session_rounds.append(timing.rounds)
        self.timing.failures |= timing.failures
        for label, rounds in timing.samples.items():
            self.timing.samples.setdefault(label, []).extend(rounds)
            self._calls.setdefault(label, []).extend(sessions[label].runner.turns[-len(rounds) :])
            self._new_shape_ms.setdefault(label, []).extend(sessions[label].new_shape_ms.values())
        for label in timing.failures:
            self.timing.samples.pop(label, None)
        return timing

    def _new_shape(self, label: str) -> tuple[float | None, float]:
        """What a shape costs when it is first seen, and that spread over all inputs.

        The share of sets with a shape of their own estimates how often the next one is new.
        """
        extra, sets = self._new_shape_ms[label], self.experiment.reference.sets
        if not extra:
            return None, 0
        if median(extra) < max(statistics.median(self.timing.samples[label]), _LEAST_NEW_SHAPE_MS):
            return max(median(extra), 0), 0  # Single readings cannot show less than that.
        alone = [*Counter(each.shapes for each in sets).values()].count(1)
        return mean(extra), mean(extra) * alone / len(sets)

    def rows(self, unmeasured: Mapping[str, CandidateResult]) -> tuple[CandidateResult, ...]:
        rows = dict(unmeasured)
        for label, error in self.timing.failures.items():
            rows[label] = failed_row(rows[label], error)
        charged = {
            label: tuple(tuple(ms + charge for ms in one) for one in rounds)
            for label, rounds in self.timing.samples.items()
            for _, charge in [self._new_shape(label)]
        }
        for label, (ms, ci, versus) in _against_fastest(charged).items():
            calls = np.concatenate(self._calls[label]).ravel().tolist()
            new_shape_ms, charge = self._new_shape(label)
            rows[label] = replace(
                rows[label],
                median_ms=ms,
                ci_ms=ci,
                p99_ms=statistics.p99(calls)
                if len(calls) >= statistics.LEAST_SAMPLES_FOR_P99
                else None,
                against_fastest=versus,
                new_shape_ms=new_shape_ms,
                new_shape_charge_ms=charge,
                rounds=charged[label],
            )
        return tuple(rows.values())

    def by_size(self) -> tuple[SizeResult, ...]:
        work, mix, found = self.experiment.workload, self.experiment.reference.timed, []
        kinds = {each.shapes: each for each in sorted(mix, key=lambda each: each.elements)}
        for shapes, example in kinds.items() if len(kinds) > 1 and self.timing.samples else ():
            own = [place for place, each in enumerate(mix) if each.shapes == shapes]
            times = _against_fastest(
                {
                    k: [float(np.median(one[:, own])) for one in self._calls[k]]
                    for k in self.timing.samples
                }
            )
            close = [label for label, (_, _, versus) in times.items() if versus.verdict != "slower"]
            sizes = sizes_of(work.graph, example).items()
            found.append(
                SizeResult(
                    sizes={name: size for name, size in sizes if name in work.record.ranges},
                    elements=example.elements,
                    sets=len(own),
                    median_ms={label: ms for label, (ms, _, _) in times.items()},
                    winner=close[0] if len(close) == 1 else None,
                )
            )
        return tuple(found)


def _against_fastest(samples: Mapping[str, Samples]) -> dict[str, statistics.PairedTime]:
    """The fastest by paired ratios, since plain medians can mislead when the machine drifts."""

    def worst_ratio(label: str) -> float:
        return max(statistics.compare(samples[label], other).ratio for other in samples.values())

    if not samples:
        return {}
    times = statistics.paired_times(samples, fastest := min(samples, key=worst_ratio))
    return times | {fastest: (*times[fastest][:2], Comparison(1.0, (1.0, 1.0), "same"))}
