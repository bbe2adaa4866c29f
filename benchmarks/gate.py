"""The gate for pull requests, on a busy machine: python benchmarks/gate.py [TRIALS] [BUDGET]

Two other processes work and pause at random. A has 20 layers, and B two more that cancel.
Goals: equal models fail at most 1 of 20 trials, and B fails at least 18.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import onnx
from verdicts import chain

import workbench as wb


def disturb(seed: int) -> None:
    lengths = random.Random(seed)
    while True:
        until = time.perf_counter() + lengths.uniform(0.05, 1)
        while time.perf_counter() < until:
            pass
        time.sleep(lengths.uniform(0.05, 1))


def with_detour(source: Path, path: Path) -> Path:
    """The same outputs for 10% more work: the weight is orthogonal, so its transpose undoes it."""
    model = onnx.load(source)
    graph, weight = model.graph, onnx.numpy_helper.to_array(model.graph.initializer[0])
    graph.initializer.append(onnx.numpy_helper.from_array(weight.T.copy(), "back"))
    graph.node[-1].output[0] = "end"
    graph.node.append(onnx.helper.make_node("MatMul", ["end", "w"], ["beyond"]))
    graph.node.append(onnx.helper.make_node("MatMul", ["beyond", "back"], [graph.output[0].name]))
    onnx.save(model, path)
    return path


def main(trials: int, budget: float, folder: Path) -> None:
    for seed in range(2):
        multiprocessing.Process(target=disturb, args=(seed,), daemon=True).start()
    before = chain(20, folder / "before.onnx")
    equal, slower = chain(20, folder / "equal.onnx"), with_detour(before, folder / "slower.onnx")
    for name, after in (("equal", equal), ("10% slower", slower)):
        models, start = [before, after], time.monotonic()
        results = [
            wb.select(models, "cpu", max_regression="5%", budget=budget) for _ in range(trials)
        ]
        failed, seconds = sum(not each.passed for each in results), time.monotonic() - start
        ratios = sorted(each.candidates[1].against_first.ratio for each in results)
        print(f"{name}: failed {failed} of {trials}, in {seconds / trials:.0f} s each;", end=" ")
        print(f"ratios from {ratios[0]:.3f} to {ratios[-1]:.3f}", flush=True)


if __name__ == "__main__":
    given = [*sys.argv[1:], *("20", "30")[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch:
        main(int(given[0]), float(given[1]), Path(scratch))
