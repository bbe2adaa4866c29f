"""The method itself, on a fake clock."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from workbench.errors import ProviderError
from workbench.measure import statistics
from workbench.measure.benchmark import benchmark
from workbench.measure.interleave import interleave


class Machine:
    """A clock whose pace drifts, and a record of whose turn it was."""

    def __init__(self, seed, drift=0.0):
        self.now = 0.0
        self.turns = []
        self.drift = drift
        self.random = np.random.default_rng(seed)

    def __call__(self):
        return self.now


class Runner:
    def __init__(self, machine, ms, noise=0.0, warm_up_calls=0):
        self.machine = machine
        self.ms = ms
        self.noise = noise
        self.cold = warm_up_calls

    def time(self, seconds, most):
        machine = self.machine
        samples = []
        pace = (1 + machine.drift * np.sin(machine.now / 3)) * machine.random.lognormal(
            0, self.noise
        )
        while not samples or (sum(samples) < seconds * 1000 and len(samples) < most):
            self.cold = max(self.cold - 1, 0)
            samples.append(self.ms * pace * (1 + self.cold / 10))
        machine.now += sum(samples) / 1000
        return samples

    run_for = time

    def rest(self):
        self.machine.turns.append(self)


def verdict(seed, ratio):
    machine = Machine(seed, drift=0.2)
    sides = {"a": Runner(machine, 5, noise=0.05), "b": Runner(machine, 5 * ratio, noise=0.05)}
    samples = benchmark(sides, 8, clock=machine)[0].samples
    return statistics.compare(samples["b"], samples["a"]).verdict


def test_equals_are_not_told_apart_on_a_drifting_machine():
    assert {verdict(seed, 1.0) for seed in range(15)} <= {"same", "undecided"}


def test_ten_percent_is_found_on_a_drifting_machine():
    assert {verdict(seed, 1.1) for seed in range(15)} == {"slower"}


def test_a_sure_difference_inside_the_margin_is_the_same():
    assert statistics.compare([[1.02]] * 30, [[1.0]] * 30).verdict == "same"


def test_warm_up_is_left_out():
    machine = Machine(0)
    result, still_warming = benchmark(
        {"a": Runner(machine, 2, warm_up_calls=40)}, 30, clock=machine
    )
    assert max(max(samples) for samples in result.samples["a"]) == 2
    assert (result.stopped, still_warming) == ("tight", [])


def test_a_noisy_benchmark_ends_with_the_budget_and_shuffles_its_turns():
    machine = Machine(0)
    a = Runner(machine, 2, noise=0.5)
    b = Runner(machine, 2, noise=0.5)
    result = benchmark({"a": a, "b": b}, 4, clock=machine)[0]
    assert result.stopped == "budget" and 4 <= machine.now < 4.5
    assert set(machine.turns[2::2]) == {a, b}
    assert len(result.samples["a"]) == len(result.samples["b"])


def test_a_model_slower_than_the_budget_still_gets_an_interval():
    machine = Machine(0)
    samples = benchmark({"a": Runner(machine, 5000, noise=0.1)}, 1, clock=machine)[0].samples["a"]
    assert len(samples) == 3 and statistics.median_interval(samples)


def test_p99_is_a_time_that_was_measured():
    assert statistics.p99(range(1, 1001)) == 990
    assert statistics.p99([1.0] * 49 + [9.0]) == 9


def test_a_stop_rule_may_retire_a_candidate_and_a_failure_drops_one():
    def failing():
        raise ProviderError("it died", "")

    def stop(so_far):
        so_far.active[:] = [name for name in so_far.active if name != "early" or so_far.rounds < 2]
        return so_far.limit(60, most=5)

    result = interleave({"whole": lambda: 1, "early": lambda: 2, "broken": failing}, stop)
    assert result.samples == {"whole": [1] * 5, "early": [2] * 2}
    assert (list(result.failures), result.stopped) == (["broken"], "rounds")


@given(st.lists(st.floats(1e-3, 1e4), min_size=3, max_size=40))
def test_an_interval_holds_its_median(values):
    low, high = statistics.interval(values)
    assert low <= np.median(values) <= high
