"""Small programs that use ONNX Runtime, for the tests of `watch`, `tune` and `run`."""

import sys
import textwrap

import numpy as np
import pytest
from support import write_model

import workbench as wb
from workbench.commands.tune.search import Search
from workbench.commands.tune.steps import SearchSteps
from workbench.measure import statistics
from workbench.results.records import Comparison

HEAD = """import os, sys, time
import numpy as np
import onnxruntime as ort
MODEL = {model!r}
CPU = ["CPUExecutionProvider"]
def make(threads=0, model=MODEL, providers=CPU):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(model, options, providers=providers)
def x(rows=1, seed=0):
    return {{"x": np.random.default_rng(seed).standard_normal((rows, {width}), np.float32)}}
"""
PER_REQUEST = """
    for n in range(40):
        print(make(1).run(None, x(1, n))[0].argmax())
"""


def layer(path, width=64, seed=0, **how):
    weight = np.random.default_rng(seed).standard_normal((width, width), np.float32) / width**0.5
    graph = f"g (float[n, {width}] x) => (float[n, {width}] y) {{ h = MatMul(x, w) y = Tanh(h) }}"
    return write_model(path, graph, w=weight, **how)


def long_chain(path, seed=0, last="y = Tanh(h600)", **weights):
    """Its 600 nodes make a session far slower to create than to run, on any machine."""
    nodes = " ".join(f"h{n + 1} = Add(h{n}, c)" for n in range(600))
    graph = f"g (float[n, 64] x) => (float[n, 64] y) {{ h0 = MatMul(x, w) {nodes} {last} }}"
    weight = np.random.default_rng(seed).standard_normal((64, 64), np.float32) / 8
    return write_model(path, graph, w=weight, c=np.full(64, 1e-3, np.float32), **weights)


def seeded_dropout(path):
    last = "t = Tanh(h600) y = Dropout<seed = 7>(t, ratio, trains)"
    return long_chain(path, last=last, ratio=np.float32(0.5), trains=np.bool_(True))


def without_limit(patch):
    """A busy machine makes a tiny model slow enough to be traced, which changes the steps."""
    patch.setattr("workbench.commands.tune.prospects._SHORTEST_RUN_MS", float("inf"))


def adopt_first_candidate(patch):
    """Whatever the search tries first wins, and is confirmed. Its outputs are still checked."""
    patch.setattr(Search, "_contest", lambda _, tried: next(iter(tried), None))
    patch.setattr(statistics, "compare", lambda *_: Comparison(0.5, (0.49, 0.51), "faster"))
    without_limit(patch)
    # Their times decide nothing, so two pairs will do: one in each order.
    patch.setattr("workbench.commands.tune.confirmation._LEAST_PAIRS", 1)


def tune_to_int8(model, out, width=64):
    inputs = [{"x": np.random.default_rng(n).standard_normal((8, width), "f")} for n in range(12)]
    with pytest.MonkeyPatch.context() as patch:
        adopt_first_candidate(patch)
        patch.setattr(SearchSteps, "stages", property(lambda steps: [steps.conversions.precision]))
        tuning = wb.tune(model, "cpu", inputs=inputs, min_cosine=0.9, out=out)
    assert tuning.is_lossy
    return out


def program(folder, body, width=64, python=sys.executable, model=None):
    """The command for a script that has `make()`, `x()` and a model, by default of one layer."""
    model = model or layer(folder / "layer.onnx", width)
    script = folder / "app.py"
    script.write_text(HEAD.format(model=str(model), width=width) + textwrap.dedent(body), "utf-8")
    return [str(python), str(script)]


def warnings_of(result):
    return {finding.id for finding in result.findings if finding.severity != "info"}
