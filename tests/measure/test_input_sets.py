"""Advice is about all of the user's inputs, at their own shapes."""

import itertools
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import QUICK, RELU, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.measure import input_sets
from workbench.measure.runner import Runner
from workbench.measure.verify import Verified

OPEN = "g (float[n, 64] x) => (float[n, 64] y) { y = MatMul(x, w) }"
WEIGHT = np.random.default_rng(0).standard_normal((64, 64), np.float32) / 8


def saved(folder, arrays):
    folder.mkdir()
    for number, array in enumerate(arrays):
        np.savez(folder / f"{number}.npz", x=array)
    return folder


def rows(count, seed=0):
    return np.random.default_rng(seed).random((count, 4), np.float32)


def test_a_model_that_is_wrong_on_one_late_set_of_another_shape_is_named(tmp_path):
    right = write_model(tmp_path / "Relu.onnx", RELU)
    wrong = write_model(tmp_path / "Abs.onnx", RELU.replace("Relu", "Abs"))
    inputs = saved(tmp_path / "in", [rows(n + 1) * (-1 if n == 23 else 1) for n in range(30)])
    result = wb.select([right, wrong], "cpu", inputs=inputs, **QUICK)
    assert result.candidate("Abs.onnx").status == "wrong"
    assert "23.npz" in result.candidate("Abs.onnx").reason
    assert (result.inputs_supplied, result.inputs_checked) == (30, 30)


@pytest.mark.qnn
@pytest.mark.parametrize("is_ragged", [False, True])
def test_a_provider_that_fails_on_a_later_set_fails_the_gate(tmp_path, is_ragged):
    sets = [np.ones((1 + n * is_ragged, 64), "f") * (1e6 if n == 5 else n + 1) for n in range(7)]
    model = write_model(tmp_path / "m.onnx", OPEN, w=WEIGHT)
    inputs = saved(tmp_path / "in", sets)
    result = wb.select(model, require="qnn", inputs=inputs, fixed_shapes=True, **QUICK)
    assert result.passed is False
    assert ("1.npz" if is_ragged else "5.npz") in result.candidate("qnn").reason


@pytest.mark.qnn
def test_sizes_are_overridden_for_a_gate_only_when_that_is_asked_for(tmp_path):
    model = write_model(tmp_path / "m.onnx", OPEN, w=WEIGHT)
    given = {"require": "qnn", "allow_emulated": True, "dims": "n=2", **QUICK}
    plain = wb.select(model, **given)
    fixed = wb.select(model, fixed_shapes=True, **given)
    row = plain.candidate("qnn")
    assert plain.passed is False
    assert (row.status, row.needs_fixed_shapes, row.nodes) == ("ok", True, {"qnn": 1})
    warning = finding(plain, "needs-fixed-shapes")
    assert (warning.subject, warning.data) == ("qnn", {"dims": {"n": 2}})
    assert "add_free_dimension_override_by_name('n', 2)" in warning.remedy
    assert fixed.passed and "needs-fixed-shapes" not in finding_ids(fixed)


def test_timing_covers_the_mix_and_not_the_first_set(tmp_path):
    model = write_model(tmp_path / "m.onnx", OPEN, w=WEIGHT)
    inputs = [{"x": np.ones((n, 64))} for n in (1, *[4000] * 9)]
    result = wb.select(model, "cpu", inputs=inputs, **QUICK)
    small, large = result.by_size
    assert (small.sizes, small.sets, large.sets, result.inputs_timed) == ({"n": 1}, 1, 9, 10)
    assert result.candidate("cpu").median_ms > (small.median_ms["cpu"] + large.median_ms["cpu"]) / 2
    assert result.plot("sizes").data[0].x == (1, 4000) and "n 1..4000" in result.context


def test_a_range_generates_a_mix_that_keeps_sides_divisible():
    result = wb.select("sample:encoder", "cpu", dims="sequence=16..64", **QUICK)
    assert [row.sizes["sequence"] for row in result.by_size] == [16, 32, 48, 64]
    with pytest.raises(wb.WorkbenchError, match="range such as"):
        wb.workload("sample:encoder", dims="sequence=64..16")


def test_the_winner_at_each_size_and_the_cost_of_new_shapes(tmp_path, monkeypatch):
    def time(self, seconds, most):
        self.turns.append(np.array([[1.0, 9.0] if self.target.label == "a" else [3.0, 3.0]]))
        return [self.turns[-1].mean()]

    def new_shapes(self):
        return {"set 1": 20.0 if self.target.label == "b" else 0.1}

    monkeypatch.setattr(Runner, "time", time)
    monkeypatch.setattr(
        Verified, "new_shape_ms", property(new_shapes, lambda *_: None), raising=False
    )
    candidates = [wb.Candidate("cpu", label=name) for name in "ab"]
    model = write_model(tmp_path / "m.onnx", RELU)
    steady = wb.select(model, candidates, inputs=[{"x": rows(n)} for n in (1, 9)], **QUICK)
    assert [row.winner for row in steady.by_size] == ["a", "b"]
    # Every shape was seen once, so the next one will be new too.
    assert (steady.winner, steady.candidate("b").median_ms) == ("a", pytest.approx(23))
    assert {"winner-depends-on-size", "new-shapes-cost"} <= finding_ids(steady)


@pytest.mark.slow
def test_memory_does_not_grow_with_the_number_of_sets(tmp_path):
    model = write_model(tmp_path / "m.onnx", RELU)
    peaks = []
    for count in (5, 5, 50):
        tracemalloc.start()
        wb.select(model, "cpu", inputs=({"x": rows(20_000, n)} for n in range(count)), budget=0.01)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 5 * rows(20_000).nbytes


def test_past_the_limit_a_sample_covers_the_shapes_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(input_sets, "MOST_SETS", 10)
    inputs = [{"x": rows(99 if n == 77 else 2, n)} for n in range(100)]
    result = wb.select(write_model(tmp_path / "m.onnx", RELU), "cpu", inputs=inputs, **QUICK)
    assert result.inputs_supplied == 100 and result.inputs_checked <= 12
    assert result.model.ranges == {"n": (2, 99)}
    sampled = finding(result, "inputs-sampled")
    assert sampled.data == {"checked_sets": result.inputs_checked, "supplied_sets": 100}


def test_an_endless_iterator_is_cut_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("workbench.models.supplied.MOST_FROM_ITERATOR", 5)
    inputs = ({"x": rows(1, n)} for n in itertools.count())
    result = wb.select(write_model(tmp_path / "m.onnx", RELU), "cpu", inputs=inputs, **QUICK)
    assert result.inputs_checked == 5 and "first 5" in finding(result, "inputs-sampled").message


@given(st.lists(st.integers(1, 40), min_size=1, max_size=30), st.integers(1, 8))
def test_a_sample_keeps_the_first_the_smallest_and_the_largest(tmp_path_factory, sizes, most):
    folder = tmp_path_factory.mktemp("sets")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(input_sets, "MOST_SETS", most)
        patch.setattr(input_sets, "_MOST_RARE_SHAPES", 2)
        kept, count = input_sets.spool(
            ((str(n), {"x": np.ones(s)}) for n, s in enumerate(sizes)), folder
        )
    assert count == len(sizes) and kept[0].name == "0"
    assert {min(sizes), max(sizes)} <= {input_set.elements for input_set in kept}
    assert Counter(input_set.is_typical for input_set in kept)[True] == min(most, count)
    assert set(folder.iterdir()) == {input_set.file for input_set in kept}
    assert sorted(input_sets.by_coverage(kept)) == list(range(len(kept)))


def test_a_bad_set_is_named(tmp_path):
    inputs = saved(tmp_path / "in", [rows(1), rows(2), rows(3), np.ones((1, 5))])
    with pytest.raises(wb.WorkbenchError, match=r"In 3\.npz: Input 'x' is declared"):
        wb.select(write_model(tmp_path / "m.onnx", RELU), "cpu", inputs=inputs)


@pytest.mark.parametrize(
    ("drop", "status"), [(None, "wrong"), (0.3, "wrong"), (0.5, "ok"), ("60%", "ok")]
)
@pytest.mark.slow
def test_the_users_metric_decides(tmp_path, drop, status):
    (tmp_path / "task.py").write_text("""import numpy as np
def share_right(run):
    return (run({"x": np.float32([[1, 2, -3, -4]])})[0] == [[1, 2, 0, 0]]).mean()""")
    models = [
        write_model(tmp_path / f"{op}.onnx", RELU.replace("Relu", op)) for op in ("Relu", "Abs")
    ]
    result = wb.select(
        models, "cpu", metric=f"{tmp_path}/task.py:share_right", max_drop=drop, **QUICK
    )
    row = result.candidate("Abs.onnx")
    assert (row.status, row.agreement.metric, row.agreement.reference_metric) == (status, 0.5, 1)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "raised ZeroDivision"),
        ("'good'", "not return a number"),
        ("run({})", "fails on the inputs that the metric"),
    ],
)
def test_a_broken_metric_is_the_users_error(tmp_path, body, message):
    (tmp_path / "task.py").write_text(f"def metric(run): return {body}")
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.select(providers="cpu", metric=f"{tmp_path}/task.py:metric")


@pytest.mark.slow
def test_the_gate_fails_on_other_weights(tmp_path, cli):
    before = dense_model(tmp_path / "old" / "m.onnx", 0)
    after = dense_model(tmp_path / "new" / "m.onnx", 1)
    done = cli(
        "select", before, after, "--provider", "cpu", "--max-regression", "5%", "--budget", 0.1
    )
    assert done.returncode == 1 and "These give different outputs: new/m.onnx" in done.stdout
    with pytest.raises(wb.WorkbenchError, match="only one is given"):
        wb.select(before, max_regression="5%")


@pytest.mark.parametrize(("factor", "passed"), [(1.0, True), (1.03, True), (1.1, False)])
@pytest.mark.slow
def test_the_gate_pools_several_sessions_of_each_model(tmp_path, monkeypatch, factor, passed):
    random = np.random.default_rng(0)
    seen = set()

    def time(self, seconds, most):
        seen.add(self.process.worker.pid)
        pace = factor if self.model.stem == "after" else 1
        self.turns.append(np.array([[pace * random.lognormal(0, 0.02)]]))
        return [self.turns[-1].mean()]

    monkeypatch.setattr(Runner, "time", time)
    before, after = (dense_model(tmp_path / f"{name}.onnx") for name in ("before", "after"))
    result = wb.select(before, "cpu", others=after, max_regression="5%", budget=3)
    assert result.passed is passed and len(seen) >= 6
    assert result.candidate("after.onnx").against_first.ratio == pytest.approx(factor, abs=0.02)
