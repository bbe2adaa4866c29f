"""Weights that are listed as inputs become constants, and a program may still feed them."""

import subprocess
import sys

import pytest

import workbench as wb
from workbench.commands.tune.restating import on_final_scale
from workbench.commands.tune.result import Attempt
from workbench.models.locate import open_model
from workbench.results.records import Comparison

FEEDS_A_WEIGHT = """
import sys
import numpy as np
import onnxruntime as ort

session = ort.InferenceSession(sys.argv[1], providers=["CPUExecutionProvider"])
feeds = dict.fromkeys(("image", "guide"), np.ones((1, 4, 32, 32), np.float32))
weight = session.get_overridable_initializers()[0]
print(f"{session.run(None, feeds)[0].sum():.1f}")
print(session.run(None, {**feeds, weight.name: np.zeros(weight.shape, np.float32)})[0].sum())
"""


@pytest.mark.slow
def test_a_call_that_feeds_a_weight_still_gets_its_answer(tmp_path, cli):
    model = open_model("sample:denoiser").path
    tuning = wb.tune(model, "cpu", out=tmp_path / "tuned", budget=1)
    assert tuning.steps[0] == "constant weights" and not tuning.is_lossy
    [shipped] = (tmp_path / "tuned").rglob("*.onnx")
    assert not open_model(shipped).overridable

    (tmp_path / "app.py").write_text(FEEDS_A_WEIGHT)
    command = [sys.executable, str(tmp_path / "app.py"), str(model)]
    alone = subprocess.run(command, capture_output=True, text=True, check=True)
    tuned = cli("run", tmp_path / "tuned", "--", *command)
    assert tuned.stdout == alone.stdout and "feeds a weight" in tuned.stderr


@pytest.mark.slow
@pytest.mark.qnn
def test_such_a_model_compiles_to_a_context_that_loads():
    result = wb.compile("sample:denoiser", "qnn", budget=0.1)
    assert result.variant("compiled").agreement.verdict == "match"
    assert "weights-compiled-in" in [finding.id for finding in result.findings]


def test_the_steps_of_a_search_multiply_to_the_final_gain():
    def attempt(outcome, cost, ratio):
        versus = Comparison(ratio, None, "faster")
        return Attempt(name="", outcome=outcome, cost=cost, against_best=versus)

    start = Attempt(name="defaults", outcome="start", cost=8)
    log = [start, attempt("adopted", 4, 0.5), attempt("worse", 8, 2), attempt("adopted", 2, 0.5)]
    restated = on_final_scale(log, default_cost=10, final_ratio=0.64)
    assert [step.cost for step in restated] == pytest.approx([10, 8, 16, 6.4])
