import numpy as np
import pytest
from support import QUICK, dense_model, finding, finding_ids, write_model

import workbench as wb
from workbench.measure.fingerprint import changed_outputs, fingerprint
from workbench.measure.input_sets import InputSet
from workbench.measure.reference import Reference

RANDOM = np.random.default_rng(0)
SCORES = RANDOM.random((4, 500), np.float32)
BOXES_AND_SCORES = np.concatenate([SCORES * 640, SCORES / 10])
LABELS = RANDOM.integers(10, size=5000)


def taken(folder, output, secret=1.0):
    given = InputSet.saved("one", {"x": np.array([secret])}, folder / "one.npz", True)
    return fingerprint(Reference([given], [{"y": output}]), 1e-3)


@pytest.mark.parametrize(
    ("before", "after", "is_changed"),
    [
        (SCORES, SCORES * (1 + RANDOM.normal(0, 1e-4, SCORES.shape)), False),
        (SCORES * 1e-9, SCORES[::-1] * 1e-9, False),
        (np.float32([np.nan, -np.inf, 1]), np.float32([np.nan, -np.inf, 1]), False),
        (LABELS, np.concatenate([LABELS[:3] + 1, LABELS[3:]]), False),
        ([{"a": 0.3, "b": 0.7}], [{"b": 0.7, "a": 0.3000001}], False),
        (SCORES, SCORES * 1.01, True),
        (SCORES, SCORES[::-1], True),
        (SCORES, SCORES.ravel(), True),
        (BOXES_AND_SCORES, np.concatenate([SCORES * 640, SCORES * 0]), True),
        (np.float32(2), np.float32(np.nan), True),
        (LABELS, np.concatenate([LABELS[:200] + 1, LABELS[200:]]), True),
        (np.array(["cat"], object), np.array(["dog"], object), True),
        (np.zeros((0, 4), "f"), np.zeros((1, 4), "f"), True),
    ],
)
def test_rounding_is_told_from_change(tmp_path, before, after, is_changed):
    assert bool(changed_outputs(taken(tmp_path, before), taken(tmp_path, after))) == is_changed


def test_without_the_inputs_not_even_a_single_value_can_be_read(tmp_path):
    seen = [taken(tmp_path, np.float32(3), secret).outputs["y"].values for secret in range(9)]
    lengths = np.linalg.norm(seen, axis=1)
    assert lengths.max() > 1000 * lengths.min()


@pytest.mark.slow
def test_other_weights_pass_no_gate(tmp_path, cli):
    for name, seed in (("old", 0), ("again", 0), ("new", 1)):
        model = dense_model(tmp_path / name / "m.onnx", seed)
        wb.select(model, "cpu", **QUICK).save(tmp_path / name / "r.json")
    old, again, new = (tmp_path / name / "r.json" for name in ("old", "again", "new"))
    result = wb.compare(old, new, max_regression="10000%")
    assert (result.gate, result.outputs, result.changed_outputs) == ("undecided", "changed", ("y",))
    assert "workbench select" in finding(result, "gate-undecided").remedy
    assert wb.compare(old, again, max_regression="10000%").passed
    assert result.sources == ("old/r.json", "new/r.json") and result.machine_changes
    assert cli("compare", old, new, "--same-outputs").returncode == 1
    assert wb.compare(old, again, same_outputs=True).passed
    other = wb.select(model, "cpu", inputs={"x": np.ones((1, 64), "f")}, **QUICK)
    result = wb.compare(new, other, same_outputs=True)
    assert (result.passed, result.outputs) == (False, "unknown")
    assert "inputs differ" in finding(result, "outputs-not-compared").message


@pytest.mark.slow
def test_a_random_output_is_left_out(tmp_path):
    graph = "g (float[9] x) => (float[9] y, float[9] z) { y = Relu(x) z = RandomNormalLike(x) }"
    model = write_model(tmp_path / "m.onnx", graph)
    result = wb.compare(*(wb.select(model, "cpu", **QUICK) for _ in "ab"), same_outputs=True)
    assert result.passed and "random-outputs" in finding_ids(result)
