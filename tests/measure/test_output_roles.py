"""Ties and random operators are known from the graph."""

import numpy as np
import pytest
from support import QUICK, finding_ids, write_model

import workbench as wb
from workbench.measure.agreement import find_random
from workbench.models.graph import read_graph

BEST = """g (float[6, 4] x) => (int64[6] y) {
    twice = Concat<axis = 1>(x, x)
    y = %s<axis = 1, keepdims = 0, select_last_index = %d>(twice) }"""


@pytest.mark.parametrize(("operator", "verdict"), [("ArgMax", "match"), ("ArgMin", "differ")])
@pytest.mark.slow
def test_another_choice_among_equal_scores_is_no_mistake(tmp_path, operator, verdict):
    first = write_model(tmp_path / "first.onnx", BEST % ("ArgMax", 0))
    other = write_model(tmp_path / "other.onnx", BEST % (operator, 1))
    assert wb.diverge(first, other).agreement.verdict == verdict


def test_a_draw_that_nearly_always_repeats_is_still_random(tmp_path):
    graph = """g (float[1, 2] x) => (int32[1, 1] y, float[1, 2] z) {
        z = Add(x, lean) y = Multinomial(z) }"""
    model = write_model(tmp_path / "m.onnx", graph, lean=np.array([4, 0], np.float32))
    result = wb.select(model, "cpu", **QUICK)
    assert result.winner == "cpu" and "random-outputs" in finding_ids(result)


def test_randomness_inside_a_branch_and_noise_that_is_switched_off(tmp_path):
    graph = """g (bool c, float[99] x, float gain) => (float[99] drawn, float[99] noisy) {
        drawn = If(c) <then_branch = t () => (float[99] a) { a = RandomUniformLike(x) },
                       else_branch = e () => (float[99] b) { b = Identity(x) }>
        noise = RandomNormalLike(x) scaled = Mul(noise, gain) noisy = Add(x, scaled) }"""
    outputs = dict.fromkeys(["drawn", "noisy"], np.arange(99.0))
    model = read_graph(write_model(tmp_path / "m.onnx", graph))
    assert find_random(model, outputs, lambda: outputs) == {"drawn"}
