"""The gate for pull requests, on a busy machine: python benchmarks/gate.py [TRIALS] [BUDGET]

Two other processes work and pause at random. B is A with 22 layers instead of 20.
Goals: equal models fail at most 1 of 20 trials, and B fails at least 18.
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

from verdicts import chain

import workbench as wb


def disturb(seed: int) -> None:
    lengths = random.Random(seed)
    while True:
        until = time.perf_counter() + lengths.uniform(0.05, 1)
        while time.perf_counter() < until:
            pass
        time.sleep(lengths.uniform(0.05, 1))


def main(trials: int, budget: float, folder: Path) -> None:
    for seed in range(2):
        multiprocessing.Process(target=disturb, args=(seed,), daemon=True).start()
    before = chain(20, folder / "before.onnx")
    for name, layers in (("equal", 20), ("10% slower", 22)):
        models, start = [before, chain(layers, folder / f"{layers}.onnx")], time.monotonic()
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
