"""Medians, intervals and verdicts. A round is the unit, since samples within one correlate."""

from collections.abc import Mapping, Sequence

import numpy as np

from workbench.results.records import Comparison, Interval, Rounds, Verdict, fastest_calls
from workbench.worker.arrays import Array

# Times within this share of each other count as the same. Less would need far more rounds.
MARGIN = 0.03
# With fewer values, there is no interval.
LEAST_ROUNDS = 3
# Then ten samples lie beyond the 99th percentile.
LEAST_SAMPLES_FOR_P99 = 1000
# More resamples steady the ends of an interval, and slow every check of a stop rule.
_RESAMPLES = 2000
# Up to this many values, the bootstrap is too sure of itself, and Student's t widens it.
_MOST_FOR_STUDENTS_T = 9
# It stands in for a time of zero, which has no logarithm and cannot divide.
_TINY = 1e-9
# By confidence, and then by the number of values. Neither numpy nor the standard library has this
# distribution, and a dozen numbers do not justify depending on SciPy and importing it.
_STUDENTS_T = {
    0.95: {3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36, 9: 2.31},
    0.99: {4: 5.84, 5: 4.60, 6: 4.03, 7: 3.71, 8: 3.50},
}

Samples = Sequence[Sequence[float] | float]  # for each round, its samples or its one value
PairedTime = tuple[float, Interval | None, Comparison]


def students_t(count: int, confidence: float) -> float:
    """Return how many standard errors a two-sided interval reaches from the mean of few values."""
    return _STUDENTS_T[confidence][count]


def round_medians(rounds: Samples) -> Array:
    """Return the median of each round."""
    return np.array([np.median(samples) for samples in rounds])


def median(rounds: Samples) -> float:
    """Return the median of the rounds' medians."""
    return float(np.median(round_medians(rounds)))


def interval(values: Sequence[float] | Array) -> Interval | None:
    """Return a 95% interval for the median of independent positive values, or None for too few."""
    sample = np.maximum(np.asarray(values, float), _TINY)
    count = len(sample)
    if count < LEAST_ROUNDS:
        return None
    resamples = np.random.default_rng(0).choice(sample, (_RESAMPLES, count))
    low, high = np.percentile(np.median(resamples, axis=1), [2.5, 97.5])
    if count <= _MOST_FOR_STUDENTS_T:
        logs = np.log(sample)
        reach = students_t(count, confidence=0.95) * logs.std(ddof=1) / np.sqrt(count)
        low = min(low, np.exp(logs.mean() - reach))
        high = max(high, np.exp(logs.mean() + reach))
    return float(low), float(high)


def median_interval(rounds: Samples) -> Interval | None:
    """Return a 95% interval for `median(rounds)`, or None for too few rounds."""
    return interval(round_medians(rounds))


def p99(samples: Sequence[float]) -> float:
    """Return the time that 99 in 100 samples do not exceed. It is always one that was measured."""
    return float(np.percentile(samples, 99, method="inverted_cdf"))


def compare(rounds: Samples, baseline: Samples) -> Comparison:
    """Compare times with the baseline's, round by round, so that the machine's drift cancels."""
    shared = min(len(rounds), len(baseline))
    return _comparison(_round_ratios(rounds[:shared], baseline[:shared]))


def compare_sessions(
    rounds: Samples, baseline: Samples, session_rounds: Sequence[int]
) -> Comparison:
    """Compare rounds from several pairs of sessions. `session_rounds` counts each pair's rounds.

    All rounds of a session share its luck, so the interval also covers how the sessions differ.
    """
    pooled = compare(rounds, baseline)
    sessions = np.split(_round_ratios(rounds, baseline), np.cumsum(session_rounds)[:-1])
    across = interval([float(np.median(ratios)) for ratios in sessions])
    if pooled.ci is None or across is None:
        return Comparison(pooled.ratio, None, "undecided")
    bounds = (min(pooled.ci[0], across[0]), max(pooled.ci[1], across[1]))
    return Comparison(pooled.ratio, bounds, _verdict(bounds))


def compare_fastest_calls(
    rounds: Rounds, baseline: Rounds, session_rounds: Sequence[int]
) -> Comparison:
    """Compare the calls that escaped a load, with one ratio for each pair of sessions."""
    ratios = []
    start = 0
    for count in session_rounds:
        end = start + count
        fastest = fastest_calls(rounds[start:end])
        baseline_fastest = fastest_calls(baseline[start:end])
        if fastest and baseline_fastest:
            ratios.append(fastest / baseline_fastest)
        start = end
    return _comparison(ratios)


def paired_times(
    samples: Mapping[str, Samples], baseline: str, baseline_ms: float | None = None
) -> dict[str, PairedTime]:
    """Return each candidate's time, its interval, and its comparison with the baseline.

    The baseline's time is `baseline_ms` or else its median, and every other is that times the
    paired ratio. So the times that are shown divide to the ratio that is shown.
    """
    baseline_ms = baseline_ms or median(samples[baseline])
    times = {}
    for label, rounds in samples.items():
        versus = compare(rounds, samples[baseline])
        time_ms = baseline_ms * versus.ratio
        bounds = median_interval(rounds)
        if bounds:
            scale = time_ms / (median(rounds) or 1)
            bounds = (bounds[0] * scale, bounds[1] * scale)
        times[label] = (time_ms, bounds, versus)
    return times


def restated(versus: Comparison, ratio: float) -> Comparison:
    """Return the comparison with another ratio, and with an interval widened to hold it."""
    if not versus.ci:
        return Comparison(ratio, None, versus.verdict)
    low, high = versus.ci
    bounds = (min(low, ratio), max(high, ratio))
    return Comparison(ratio, bounds, _verdict(bounds))


def _round_ratios(rounds: Samples, baseline: Samples) -> Array:
    ratios: Array = round_medians(rounds) / np.maximum(round_medians(baseline), _TINY)
    return ratios


def _comparison(ratios: Sequence[float] | Array) -> Comparison:
    bounds = interval(ratios)
    return Comparison(float(np.median(ratios)), bounds, _verdict(bounds))


def _verdict(bounds: Interval | None) -> Verdict:
    if bounds is None:
        return "undecided"
    low, high = bounds
    same_from = 1 / (1 + MARGIN)
    same_to = 1 + MARGIN
    if low > same_to:
        return "slower"
    if high < same_from:
        return "faster"
    if low >= same_from and high <= same_to:
        return "same"
    return "undecided"
