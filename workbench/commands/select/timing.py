"""Time the candidates that are right, on the whole mix of inputs."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import mean, median

import numpy as np
from msgspec.structs import replace

from workbench.commands.select.entrants import failed_row
from workbench.commands.select.result import CandidateResult, SizeResult
from workbench.measure import statistics
from workbench.measure.benchmark import Timing, benchmark
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import InputSet, sizes_of
from workbench.measure.statistics import Samples
from workbench.measure.verify import VerifiedSession
from workbench.results.records import Comparison, Rounds
from workbench.worker.arrays import Array

# The cost of a new shape comes from single readings, which cannot show less than this.
_LEAST_NEW_SHAPE_MS = 1.0


@dataclass(frozen=True)
class _NewShapeCost:
    first_run_extra_ms: float | None  # None where every input has one shape
    charge_ms: float = 0  # that time, spread over all inputs


class PooledTiming:
    """The rounds of one or more sets of sessions."""

    def __init__(self, experiment: Experiment) -> None:
        self.experiment = experiment
        self.timing = Timing()
        self.still_warming: list[str] = []
        self.session_rounds: list[int] = []  # how many rounds each set of sessions gave
        self._calls: dict[str, list[Array]] = {}  # for each round: milliseconds by pass and set
        self._new_shape_ms: dict[str, list[float]] = {}

    def add(self, sessions: Mapping[str, VerifiedSession], budget: float) -> None:
        """Time these sessions against one another, and keep their rounds."""
        runners = {label: session.runner for label, session in sessions.items()}
        timing, self.still_warming = benchmark(runners, budget, yardstick=self.experiment.yardstick)
        self.timing.stopped = timing.stopped
        self.timing.failures |= timing.failures
        self.session_rounds.append(timing.rounds)
        for label, rounds in timing.samples.items():
            session = sessions[label]
            self.timing.samples.setdefault(label, []).extend(rounds)
            self._calls.setdefault(label, []).extend(session.runner.turns[-len(rounds) :])
            self._new_shape_ms.setdefault(label, []).extend(session.new_shape_ms.values())
        for label in timing.failures:
            self.timing.samples.pop(label, None)

    def rows(self, untimed: Mapping[str, CandidateResult]) -> tuple[CandidateResult, ...]:
        """Return the rows with their times, or with the error that ended their timing."""
        rows = dict(untimed)
        for label, error in self.timing.failures.items():
            rows[label] = failed_row(rows[label], error)
        costs = {label: self._new_shape_cost(label) for label in self.timing.samples}
        charged = {label: self._charged(label, cost.charge_ms) for label, cost in costs.items()}
        for label, (median_ms, interval, versus) in _against_fastest(charged).items():
            rows[label] = replace(
                rows[label],
                median_ms=median_ms,
                ci_ms=interval,
                p99_ms=self._p99_ms(label),
                against_fastest=versus,
                new_shape_ms=costs[label].first_run_extra_ms,
                new_shape_charge_ms=costs[label].charge_ms,
                rounds=charged[label],
            )
        return tuple(rows.values())

    def _new_shape_cost(self, label: str) -> _NewShapeCost:
        extra_ms = self._new_shape_ms[label]
        if not extra_ms:
            return _NewShapeCost(None)
        run_ms = statistics.median(self.timing.samples[label])
        if median(extra_ms) < max(run_ms, _LEAST_NEW_SHAPE_MS):
            return _NewShapeCost(max(median(extra_ms), 0))
        # The share of sets with a shape of their own estimates how often the next one is new.
        sets = self.experiment.reference.sets
        sets_by_shape = Counter(input_set.shapes for input_set in sets)
        seen_once = list(sets_by_shape.values()).count(1)
        return _NewShapeCost(mean(extra_ms), mean(extra_ms) * seen_once / len(sets))

    def _charged(self, label: str, charge_ms: float) -> Rounds:
        rounds = []
        for samples in self.timing.samples[label]:
            rounds.append(tuple(ms + charge_ms for ms in samples))
        return tuple(rounds)

    def _p99_ms(self, label: str) -> float | None:
        calls = np.concatenate(self._calls[label]).ravel().tolist()
        if len(calls) < statistics.LEAST_SAMPLES_FOR_P99:
            return None
        return statistics.p99(calls)

    def by_size(self) -> tuple[SizeResult, ...]:
        """Return the times for each shape, the smallest first. With one shape, there are none."""
        mix = sorted(self.experiment.reference.timed, key=lambda input_set: input_set.elements)
        examples = {input_set.shapes: input_set for input_set in mix}
        if len(examples) <= 1 or not self.timing.samples:
            return ()
        return tuple(self._at_size(example) for example in examples.values())

    def _at_size(self, example: InputSet) -> SizeResult:
        mix = self.experiment.reference.timed
        columns = [place for place, timed in enumerate(mix) if timed.shapes == example.shapes]
        medians = {}
        for label in self.timing.samples:
            medians[label] = [float(np.median(turn[:, columns])) for turn in self._calls[label]]

        median_ms = {}
        contenders = []
        for label, (ms, _, versus) in _against_fastest(medians).items():
            median_ms[label] = ms
            if versus.verdict != "slower":
                contenders.append(label)
        workload = self.experiment.workload
        sizes = sizes_of(workload.graph, example)
        return SizeResult(
            sizes={name: size for name, size in sizes.items() if name in workload.record.ranges},
            elements=example.elements,
            sets=len(columns),
            median_ms=median_ms,
            winner=sole_winner(contenders),
        )


def sole_winner(contenders: list[str]) -> str | None:
    """Return the winner among those that are not clearly slower, if only one is left."""
    if len(contenders) == 1:
        return contenders[0]
    return None


def _against_fastest(samples: Mapping[str, Samples]) -> dict[str, statistics.PairedTime]:
    """The fastest by paired ratios, since plain medians can mislead when the machine drifts."""
    if not samples:
        return {}

    def worst_ratio(label: str) -> float:
        return max(statistics.compare(samples[label], other).ratio for other in samples.values())

    fastest = min(samples, key=worst_ratio)
    times = statistics.paired_times(samples, fastest)
    median_ms, interval, _ = times[fastest]
    times[fastest] = (median_ms, interval, Comparison(1.0, (1.0, 1.0), "same"))
    return times
