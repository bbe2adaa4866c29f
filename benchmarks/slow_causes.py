"""What each remedy of `profile` saves: python benchmarks/slow_causes.py

It makes a model with each cause, checks that `profile` names it, applies the remedy, and times
before against after with plain ONNX Runtime, in turn, each time in a new process. It downloads
MiniLM and, into a temporary environment, ONNX Runtime 1.26.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import venv
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from common import MINILM
from onnxruntime.transformers.float16 import convert_float_to_float16

import workbench as wb
from workbench.results.text import number

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import slow_models

ROUNDS = 3
QUICK = {"budget": 1}
FLUSH = {"session.set_denormal_as_zero": "1"}
PLAIN = """import json, statistics, sys, time, numpy, onnxruntime as ort
model, entries, is_optimized, inputs = json.loads(sys.argv[1])
options = ort.SessionOptions()
options.log_severity_level = 3
if is_optimized:
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
for key, value in entries.items():
    options.add_session_config_entry(key, value)
start = time.perf_counter()
session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
times = [time.perf_counter() - start]
if inputs:
    feeds, times, end = dict(numpy.load(inputs)), [], time.perf_counter() + 0.3
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
print(1000 * statistics.median(times))"""


class Side(NamedTuple):
    model: Path
    entries: dict[str, str] = {}
    is_optimized: bool = False
    python: str = sys.executable

    def ms(self, inputs: Path | None) -> float:
        plan = [str(self.model), self.entries, self.is_optimized, inputs and str(inputs)]
        return float(subprocess.check_output([self.python, "-c", PLAIN, json.dumps(plan)]))


class Case(NamedTuple):
    cause: str
    model: str
    remedy: str
    before: Side
    after: Side
    of_start_up: bool = False


def prepared(model: Path, **steps: Any) -> Side:
    folder = Path(tempfile.mkdtemp(dir=model.parent)) / "out"
    wb.prepare(model, out=folder, **steps, **QUICK)
    return Side(next(folder.glob("*.onnx")))


def compiled(model: Path, folder: Path) -> Side:
    """The original, if `compile` finds nothing faster."""
    wb.compile(model, "cpu", out=folder, budget=4)
    files = [*folder.glob("*.ort"), *folder.glob("*.onnx")]
    return Side(files[0], is_optimized=True) if files else Side(model)


def run_cases(folder: Path) -> Iterator[Case]:
    cnn = slow_models.cnn(folder / "cnn.onnx", channels=64, side=56, layers=6)
    real = folder / "calibration.npz"
    np.savez(real, **wb.workload(cnn).feeds)
    static = prepared(cnn, int8="static", calibration=real)
    dynamic = Side(slow_models.quantized_dynamically(cnn))
    yield Case("dynamic-quantized-conv", "6 convolutions", "static int8", dynamic, static)

    minilm = folder / "minilm.onnx"
    onnx.save(onnx.load(wb.workload(MINILM).path), minilm)
    half = convert_float_to_float16(onnx.load(minilm), keep_io_types=True)
    fp16 = folder / "minilm.fp16.onnx"
    onnx.save(half, fp16)
    yield Case("fp16-on-cpu", "MiniLM", "the fp32 model", Side(fp16), Side(minilm))
    int8 = prepared(minilm, int8="dynamic")
    yield Case("fp16-on-cpu", "MiniLM", "dynamic int8", Side(fp16), int8)

    for name, model in (("MiniLM", minilm), ("6 convolutions", cnn)):
        listed = slow_models.with_weights_as_inputs(model)
        repaired = prepared(listed, repair=True)
        yield Case("weights-as-inputs", name, "`--repair`", Side(listed), repaired)

    for name, model in (
        ("6 convolutions", slow_models.with_denormals(cnn)),
        ("Mul and Div", slow_models.denormal_scaling(folder / "scaling.onnx")),
    ):
        yield Case("denormal-weights", name, "flush them", Side(model), Side(model, FLUSH))


def start_up_cases(folder: Path) -> Iterator[Case]:
    deep = slow_models.cnn(folder / "deep.onnx", channels=16, side=4, layers=4000)
    after = compiled(deep, folder / "deep")
    yield Case("slow-start-up", "4,000 small convolutions", "`compile`", Side(deep), after, True)

    forest = slow_models.forest(folder / "forest.onnx", trees=125)
    after = compiled(forest, folder / "forest")
    yield Case("large-tree-ensemble", "255,875 nodes", "`compile`", Side(forest), after, True)

    venv.create(folder / "old", with_pip=True)
    old = str(folder / "old" / ("Scripts" if sys.platform == "win32" else "bin") / "python")
    install = [old, "-m", "pip", "install", "-q", "--no-compile", "onnxruntime==1.26.0"]
    subprocess.run(install, check=True, capture_output=True)
    forest = slow_models.forest(folder / "categorical.onnx", trees=100, mode="BRANCH_EQ")
    name = "204,700 nodes, categorical, on 1.26"
    before = Side(forest, python=old)
    yield Case("large-tree-ensemble", name, "upgrade", before, Side(forest), True)


def row(case: Case, folder: Path) -> str:
    before = case.before
    after = case.after
    inputs = None
    python = None if before.python == sys.executable else before.python
    budget = 5 if case.cause == "denormal-weights" else 1  # Only that cause is decided by timing.
    profile = wb.profile(before.model, "cpu", runs=10, python=python, budget=budget)
    named = next(
        (finding.severity for finding in profile.findings if finding.id == case.cause), "no"
    )
    if not case.of_start_up:
        inputs = folder / "inputs.npz"
        np.savez(inputs, **wb.workload(before.model).feeds)
    pairs = [(before.ms(inputs), after.ms(inputs)) for _ in range(ROUNDS)]
    old, new = (statistics.median(side) for side in zip(*pairs, strict=True))
    ratios = sorted(first / second for first, second in pairs)
    timed = "session" if case.of_start_up else "run"
    return (
        f"| `{case.cause}` | {case.model} | {named} | {case.remedy} | {timed} | {number(old)} | "
        f"{number(new)} | {old / new:.2f} ({ratios[0]:.2f} – {ratios[-1]:.2f}) |"
    )


def main() -> None:
    print(
        "| Cause | Model | Named | Remedy | Timed | Before (ms) | After (ms) | Speed-up (range) |"
    )
    print("|---" * 8 + "|")
    with tempfile.TemporaryDirectory() as name:
        for cases in (run_cases, start_up_cases):
            for case in cases(Path(name)):
                print(row(case, Path(name)), flush=True)


if __name__ == "__main__":
    main()
