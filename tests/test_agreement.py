import numpy as np
import pytest

from workbench.measure.agreement import Allowance, relative_error
from workbench.measure.reference import Reference

A, B = np.array([1.0, 2.0, 3.0]), np.array([3.0, -1.0, 0.5])


def judge(candidate, expected=(A, B), tolerance=1e-4):
    reference = Reference.of([None] * 2, [{"y": each} for each in expected])
    return reference.judge([{"y": each} for each in candidate], Allowance(tolerance))


def test_rounding_matches_and_more_does_not():
    assert judge([A * 1.00001, B]).verdict == "match"
    wrong = judge([A, B * 1.01])
    assert (wrong.verdict, wrong.error) == ("differ", pytest.approx(0.01))


def test_a_replay_of_the_first_answer_is_caught():
    assert judge([A, A]).verdict == "differ"


def test_outputs_that_ignore_the_inputs_prove_nothing():
    assert judge([A, A], expected=(A, A)).verdict == "unproven"


@pytest.mark.parametrize(
    ("expected", "actual"),
    [
        (A, np.array([1.0, np.nan, 3.0])),
        (np.array([np.inf]), np.array([-np.inf])),
        (A, A.reshape(1, 3)),
        (A, None),
        (A, np.zeros(3)),
        (np.zeros(3), A),
        (np.array(["a"], object), np.array(["b"], object)),
        ([A, B], [A]),
        ([{0: 0.9, 1: 0.1}], [{0: 0.1, 1: 0.9}]),
        ([{0: 0.9}], [{1: 0.9}]),
        (np.array([50_000, 7]), np.array([50_001, 7])),
        (np.array([-3e38, 1.0]), np.array([-3e38, 2.0])),
        (np.array([1e200]), np.array([2e200])),
    ],
)
def test_real_differences_are_never_small(expected, actual):
    assert relative_error(expected, actual) >= 0.5


@pytest.mark.parametrize(
    "value", [np.array([np.nan, np.inf, 1.0]), np.zeros(0), np.array(True), [{"a": 0.5}], None, []]
)
def test_a_value_equals_itself(value):
    assert relative_error(value, value) == 0
