"""The method itself, on a fake clock."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.measure import statistics
from workbench.measure.interleave import race


class Machine:
    """A clock whose pace drifts, and a record of whose turn it was."""

    def __init__(self, seed, drift=0.0):
        self.now, self.turns, self.drift = 0.0, [], drift
        self.random = np.random.default_rng(seed)

    def __call__(self):
        return self.now


class Runner:
    def __init__(self, machine, ms, noise=0.0, warm_up_calls=0):
        self.machine, self.ms, self.noise, self.cold = machine, ms, noise, warm_up_calls

    def time(self, seconds, most):
        machine, samples = self.machine, []
        pace = (1 + machine.drift * np.sin(machine.now / 3)) * machine.random.lognormal(
            0, self.noise
        )
        while not samples or (sum(samples) < seconds * 1000 and len(samples) < most):
            self.cold = max(self.cold - 1, 0)
            samples.append(self.ms * pace * (1 + self.cold / 10))
        machine.now += sum(samples) / 1000
        return samples

    def rest(self):
        self.machine.turns.append(self)


def verdict(seed, ratio):
    machine = Machine(seed, drift=0.2)
    sides = {"a": Runner(machine, 5, noise=0.05), "b": Runner(machine, 5 * ratio, noise=0.05)}
    samples = race(sides, 8, clock=machine).samples
    return statistics.compare(samples["b"], samples["a"]).verdict


def test_equals_are_not_told_apart_on_a_drifting_machine():
    assert {verdict(seed, 1.0) for seed in range(15)} <= {"same", "undecided"}


def test_ten_percent_is_found_on_a_drifting_machine():
    assert {verdict(seed, 1.1) for seed in range(15)} == {"slower"}


def test_a_sure_difference_inside_the_margin_is_the_same():
    assert statistics.compare([[1.02]] * 30, [[1.0]] * 30).verdict == "same"


def test_warm_up_is_left_out():
    machine = Machine(0)
    result = race({"a": Runner(machine, 2, warm_up_calls=40)}, 30, clock=machine)
    assert max(max(samples) for samples in result.samples["a"]) == 2
    assert (result.stopped, result.still_warming) == ("tight", [])


def test_a_noisy_race_ends_with_the_budget_and_shuffles_its_turns():
    machine = Machine(0)
    a, b = Runner(machine, 2, noise=0.5), Runner(machine, 2, noise=0.5)
    result = race({"a": a, "b": b}, 4, clock=machine)
    assert result.stopped == "budget" and 4 <= machine.now < 4.5
    assert set(machine.turns[2::2]) == {a, b}
    assert len(result.samples["a"]) == len(result.samples["b"])


def test_a_model_slower_than_the_budget_still_gets_an_interval():
    machine = Machine(0)
    samples = race({"a": Runner(machine, 5000, noise=0.1)}, 1, clock=machine).samples["a"]
    assert len(samples) == 3 and statistics.median_interval(samples)


def test_p99_needs_enough_samples():
    assert statistics.p99([[1.0] * 999]) is None
    assert statistics.p99([list(range(1001))]) == pytest.approx(990)


@given(st.lists(st.floats(1e-3, 1e4), min_size=3, max_size=40))
def test_an_interval_holds_its_median(values):
    low, high = statistics.interval(values)
    assert low <= np.median(values) <= high
