"""Medians, intervals and verdicts. A round is the unit, since samples within one correlate."""

from collections.abc import Mapping, Sequence

import numpy as np

from workbench.results.records import Comparison, Interval, Rounds, Verdict, fastest_calls
from workbench.worker.arrays import Array

MARGIN = 0.03
LEAST_ROUNDS = 3
LEAST_SAMPLES_FOR_P99 = 1000
_RESAMPLES = 2000
# Student's t at 97.5%, by the number of rounds.
_T = {3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36, 9: 2.31}

Samples = Sequence[Sequence[float] | float]  # for each round, its samples or its one value


PairedTime = tuple[float, Interval | None, Comparison]


def round_medians(rounds: Samples) -> Array:
    return np.array([np.median(samples) for samples in rounds])


def median(rounds: Samples) -> float:
    return float(np.median(round_medians(rounds)))


def interval(values: Sequence[float] | Array) -> Interval | None:
    """A 95% interval for the median of independent positive values; None for too few."""
    sample = np.maximum(np.asarray(values, float), 1e-9)
    if len(sample) < LEAST_ROUNDS:
        return None
    resamples = np.random.default_rng(0).choice(sample, (_RESAMPLES, len(sample)))
    low, high = np.percentile(np.median(resamples, axis=1), [2.5, 97.5])
    if len(sample) in _T:
        # On a handful of values the bootstrap is too sure of itself.
        logs = np.log(sample)
        reach = _T[len(sample)] * logs.std(ddof=1) / np.sqrt(len(sample))
        low, high = min(low, np.exp(logs.mean() - reach)), max(high, np.exp(logs.mean() + reach))
    return float(low), float(high)


def median_interval(rounds: Samples) -> Interval | None:
    return interval(round_medians(rounds))


def p99(samples: Sequence[float]) -> float:
    """The time that 99 in 100 samples do not exceed: always one that was measured."""
    return float(np.percentile(samples, 99, method="inverted_cdf"))


def compare(rounds: Samples, baseline: Samples) -> Comparison:
    """Time against the baseline's, round by round, so that the machine's drift cancels."""
    shared = min(len(rounds), len(baseline))
    ratios = round_medians(rounds[:shared]) / np.maximum(round_medians(baseline[:shared]), 1e-9)
    bounds = interval(ratios)
    return Comparison(float(np.median(ratios)), bounds, _verdict(bounds))


def compare_sessions(
    rounds: Samples, baseline: Samples, session_rounds: Sequence[int]
) -> Comparison:
    """As `compare`, for rounds from several pairs of sessions; `session_rounds` counts each pair's.

    All rounds of a session share its luck, so the interval also covers how the sessions differ.
    """
    pooled = compare(rounds, baseline)
    ratios = round_medians(rounds) / np.maximum(round_medians(baseline), 1e-9)
    sessions = np.split(ratios, np.cumsum(session_rounds)[:-1])
    across = interval([float(np.median(each)) for each in sessions])
    if pooled.ci is None or across is None:
        return Comparison(pooled.ratio, None, "undecided")
    bounds = min(pooled.ci[0], across[0]), max(pooled.ci[1], across[1])
    return Comparison(pooled.ratio, bounds, _verdict(bounds))


def compare_fastest_calls(
    rounds: Rounds, baseline: Rounds, session_rounds: Sequence[int]
) -> Comparison:
    """The ratio of the calls that escaped a load, with one value for each pair of sessions."""
    ratios = []
    start = 0
    for count in session_rounds:
        end = start + count
        fastest = fastest_calls(rounds[start:end])
        baseline_fastest = fastest_calls(baseline[start:end])
        if fastest and baseline_fastest:
            ratios.append(fastest / baseline_fastest)
        start = end
    bounds = interval(ratios)
    return Comparison(float(np.median(ratios)), bounds, _verdict(bounds))


def paired_times(samples: Mapping[str, Samples], baseline: str) -> dict[str, PairedTime]:
    """Each one's time, its interval and its ratio. The baseline's time is its median, and every
    other is that times the paired ratio: so the times that are shown divide to the ratio."""
    times = {}
    for label, own in samples.items():
        versus = compare(own, samples[baseline])
        ms, bounds = median(samples[baseline]) * versus.ratio, median_interval(own)
        scale = ms / (median(own) or 1)
        times[label] = ms, bounds and (bounds[0] * scale, bounds[1] * scale), versus
    return times


def restated(versus: Comparison, ratio: float) -> Comparison:
    """With the ratio of the two times that stand beside it, which its interval then holds too."""
    bounds = versus.ci and (min(versus.ci[0], ratio), max(versus.ci[1], ratio))
    return Comparison(ratio, bounds, _verdict(bounds) if bounds else versus.verdict)


def _verdict(bounds: Interval | None) -> Verdict:
    if bounds is None:
        return "undecided"
    low, high = bounds
    if low > 1 + MARGIN:
        return "slower"
    if high < 1 / (1 + MARGIN):
        return "faster"
    return "same" if low >= 1 / (1 + MARGIN) and high <= 1 + MARGIN else "undecided"
