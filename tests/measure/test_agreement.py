import tracemalloc

import numpy as np
import pytest

from workbench.measure import agreement
from workbench.measure.agreement import Allowance, relative_error
from workbench.measure.reference import Reference

A = np.array([1.0, 2.0, 3.0])
B = np.array([3.0, -1.0, 0.5])


def judge(candidate, expected=(A, B), tolerance=1e-4):
    reference = Reference.of([None] * 2, [{"y": output} for output in expected])
    return reference.judge([{"y": output} for output in candidate], Allowance(tolerance))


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


INT8 = Allowance(0.2, is_lossy=True, precision="int8")
RANDOM = np.random.default_rng(0)


def streamed(pairs, allowance=INT8, roles=None):
    named = ((f"set {n}", {"y": e}, {"y": a}) for n, (e, a) in enumerate(pairs))
    return agreement.judge(named, allowance, roles=roles)


def noisy(values, level):
    return values + level * RANDOM.standard_normal(values.shape)


def detections():
    return RANDOM.random((1, 12, 200)) * np.array([640] * 4 + [1] * 8)[:, None]


def test_ruined_channels_are_named_though_the_whole_is_close():
    keep = (np.arange(12) < 4)[:, None]
    outputs = [detections() for _ in range(4)]
    check = streamed((output, output * keep) for output in outputs)
    assert check.cosine > 0.9999 and (check.verdict, check.cause) == ("differ", "slices")
    assert check.detail == "channels 4 to 11 of output 'y' are constant"


@pytest.mark.parametrize("sets", [2, 8, 100])
def test_a_small_column_that_is_lost(sets):
    rows = RANDOM.standard_normal((sets, 1, 6)) * [1e4, 1e4, 1e4, 1e4, 1e4, 0.5]
    check = streamed((row, row * [1, 1, 1, 1, 1, 0]) for row in rows)
    assert check.detail == "column 5 of output 'y' is constant"


def test_a_signal_that_is_lost_on_top_of_a_large_offset():
    values = 1000 + RANDOM.standard_normal((4, 8, 50))
    assert streamed((output, np.round(output, -1)) for output in values).cause == "slices"


def test_one_ruined_row_in_one_of_many_sets():
    expected = RANDOM.standard_normal((50, 64, 96))
    actual = noisy(expected, 0.02)
    actual[31, 7] = 0
    check = streamed(zip(expected, actual, strict=True))
    assert check.detail == "on set 31, row 7 of output 'y' is constant"
    assert check.cosine > 0.98 and check.vector_cosine == 0


def softmax(logits):
    return np.exp(logits) / np.exp(logits).sum(-1, keepdims=True)


@pytest.mark.parametrize("sets", [2, 8, 64])
@pytest.mark.parametrize(
    ("shape", "ending"),
    [
        ((1, 1000), lambda x: x + np.linspace(-9, 9, 1000)),
        ((1, 100), lambda x: softmax(x + np.linspace(-20, 3, 100))),
        ((1, 64, 49), lambda x: np.maximum(x + np.linspace(-4, 2, 64)[:, None], 0)),
        ((1, 512), lambda x: np.maximum(x + np.linspace(-3, 2, 512), 0)),
        ((4, 64), lambda x: x * np.where(np.arange(64) % 9, 1, 1e-9)),
    ],
)
def test_rounding_of_near_zero_slices_raises_no_alarm(shape, ending, sets):
    inner = RANDOM.standard_normal((sets, *shape))
    expected = ending(inner)
    actual = ending(noisy(inner, 0.03))
    step = np.ptp(actual) / 255
    assert streamed(zip(expected, np.round(actual / step) * step, strict=True)).verdict == "match"


def test_labels_are_counted_over_all_sets_against_their_own_limit():
    def with_changes(every):
        return streamed((np.array([n]), np.array([n + (n % every == 5)])) for n in range(200))

    assert with_changes(200).verdict == "match"
    check = with_changes(11)
    assert (check.cause, check.labels_changed) == ("labels", 0.09) and "L2" not in check.detail


def test_a_rare_class_that_vanishes():
    masks = RANDOM.random((4, 100, 100)) < 0.005
    assert streamed((mask, mask & False) for mask in masks).cause == "labels"


def test_a_few_labels_do_not_prove_a_lossy_conversion():
    assert streamed((np.array([n]), np.array([n])) for n in range(8)).verdict == "unproven"


def test_zeros_of_many_shapes_prove_nothing():
    assert streamed((np.zeros((n, 4)),) * 2 for n in range(1, 5)).verdict == "unproven"


def test_outputs_that_vary_less_than_a_loose_tolerance_still_count_if_they_are_followed():
    expected = noisy(np.tile(RANDOM.standard_normal(100), (8, 1, 1)), 0.03)
    assert streamed(zip(expected, noisy(expected, 0.02), strict=True)).verdict == "match"
    assert streamed((output, expected[0]) for output in expected).verdict != "match"


def test_scores_report_their_best_classes():
    expected = np.tile(np.arange(10.0), (4, 1))
    actual = expected.copy()
    actual[0, 8] = 9.5
    check = streamed([(expected, actual)], roles=agreement.Roles(scores=frozenset("y")))
    assert (check.top1_changed, check.top5_kept) == (0.25, 1)


def test_memory_does_not_grow_with_the_number_of_sets():
    def peak(sets):
        tracemalloc.start()
        made = (RANDOM.standard_normal((1, 20, 256)) for _ in range(sets))
        streamed((output, noisy(output, 0.01)) for output in made)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(80) < 1.5 * peak(4)


def test_a_waveform_may_be_far_off_at_a_quiet_sample():
    waves = [np.sin(np.arange(n) / 9) * np.linspace(0, 1, n) ** 4 for n in (5000, 6000, 7000)]
    assert streamed((wave, noisy(wave, 0.01)) for wave in waves).verdict == "match"
