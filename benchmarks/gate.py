"""The gates on a busy machine: python benchmarks/gate.py [TRIALS] [BUDGET]

Two other processes work and pause at random. The model has 20 layers. Its slower copies have more
layers, which cancel, so the outputs are the same. Each slowdown is twice the gate's limit, which
is what a pass must rule out. `compare` is also given smaller limits.
Goals: equal models exit 0 in at least 19 of 20 trials, and a slower one never does.
"""

import argparse
import multiprocessing
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import onnx
from verdicts import chain

import workbench as wb
from workbench.cli.outcome import gate_status
from workbench.results.base import Result

LAYERS = 20
BUSY_PROCESSES = 2
# For each saved run of `compare`: long enough for several of the busy processes' pauses.
RUN_BUDGET = 2


def disturb(seed: int) -> None:
    lengths = random.Random(seed)
    while True:
        until = time.perf_counter() + lengths.uniform(0.05, 1)
        while time.perf_counter() < until:
            pass
        time.sleep(lengths.uniform(0.05, 1))


def with_detours(source: Path, layers: int, path: Path) -> Path:
    """The same outputs from more layers: the weight is orthogonal, so its transpose undoes it."""
    model = onnx.load(source)
    graph = model.graph
    weight = onnx.numpy_helper.to_array(graph.initializer[0])
    graph.initializer.append(onnx.numpy_helper.from_array(weight.T.copy(), "back"))
    for layer in range(layers):
        graph.node[-1].output[0] = f"detour{layer}"
        inputs = [f"detour{layer}", "back" if layer % 2 else "w"]
        graph.node.append(onnx.helper.make_node("MatMul", inputs, [graph.output[0].name]))
    onnx.save(model, path)
    return path


def show(title: str, results: list[Result], ratios: list[float]) -> None:
    exits = Counter(map(gate_status, results))
    print(
        f"{title}: exit 0 in {exits[0]} of {len(results)}, exit 1 in {exits[1]}, exit 4 in "
        f"{exits[4]}; ratios from {min(ratios):.3f} to {max(ratios):.3f}",
        flush=True,
    )


def select_trials(before: Path, trials: int, budget: float) -> None:
    equal = with_detours(before, 0, before.with_name("equal.onnx"))
    slower = with_detours(before, LAYERS // 10, before.with_name("slower.onnx"))
    for name, after in (("equal", equal), ("10% slower", slower)):
        start = time.monotonic()
        results = [
            wb.select([before, after], "cpu", max_regression="5%", budget=budget)
            for _ in range(trials)
        ]
        seconds = (time.monotonic() - start) / trials
        ratios = [selection.candidates[1].against_first.ratio for selection in results]
        show(f"select, limit 5%, {name}, {seconds:.0f} s each", results, ratios)


def compare_trials(before: Path, trials: int) -> None:
    """Each run of the model is the later one of one trial, and the earlier one of the next."""
    twice = with_detours(before, LAYERS, before.with_name("twice.onnx"))
    runs = [wb.select(before, "cpu", budget=RUN_BUDGET)]
    slower_runs = []
    for _ in range(trials):
        slower_runs.append(wb.select(twice, "cpu", budget=RUN_BUDGET))
        runs.append(wb.select(before, "cpu", budget=RUN_BUDGET))
    for limit in ("50%", "15%", "5%"):
        for name, later_runs in (("equal", runs[1:]), ("2x slower", slower_runs)):
            results = [
                wb.compare(earlier, later, max_regression=limit)
                for earlier, later in zip(runs[:-1], later_runs, strict=True)
            ]
            ratios = [comparison.pairs[0].ratio for comparison in results]
            show(f"compare, limit {limit}, {name}", results, ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", nargs="?", type=int, default=20)
    parser.add_argument("budget", nargs="?", type=float, default=30, help="seconds, for `select`")
    parser.add_argument("--only", choices=["select", "compare"])
    arguments = parser.parse_args()
    for seed in range(BUSY_PROCESSES):
        multiprocessing.Process(target=disturb, args=(seed,), daemon=True).start()
    with tempfile.TemporaryDirectory() as scratch:
        before = chain(LAYERS, Path(scratch, "before.onnx"))
        if arguments.only != "compare":
            select_trials(before, arguments.trials, arguments.budget)
        if arguments.only != "select":
            compare_trials(before, arguments.trials)


if __name__ == "__main__":
    main()
