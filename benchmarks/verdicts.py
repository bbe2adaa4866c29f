"""False and missed winners: python benchmarks/verdicts.py [TRIALS] [BUDGET]

A is a chain of 20 equal layers and B one of 22, so B does 10% more work. Every trial starts
fresh processes. The peer is the usual way: time one, then the other, and take the lower median.
Goals: a winner in at most 5% of A-against-A trials; A beats B in at least 90%.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import common  # noqa: F401
import numpy as np
import onnx
from onnx import helper, numpy_helper

import workbench as wb
from workbench.measure.benchmark import benchmark
from workbench.measure.experiment import Experiment
from workbench.measure.statistics import compare

WIDTH = 128


def chain(layers: int, path: Path) -> Path:
    weight = np.linalg.qr(np.random.default_rng(0).standard_normal((WIDTH, WIDTH)))[0]
    nodes = [helper.make_node("MatMul", [f"x{n}", "w"], [f"x{n + 1}"]) for n in range(layers)]
    ends = [helper.make_tensor_value_info(f"x{n}", 1, [WIDTH, WIDTH]) for n in (0, layers)]
    weights = [numpy_helper.from_array(weight.astype(np.float32), "w")]
    graph = helper.make_graph(nodes, "chain", ends[:1], ends[1:], weights)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


def trial(a: Path, b: Path, budget: float) -> tuple[str, float, float]:
    """The verdict on B, its ratio to A, and that ratio as the peer sees it."""
    with (
        Experiment(a, "cpu", wb.Settings()) as first,
        Experiment(b, "cpu", wb.Settings()) as second,
    ):
        sides = {
            name: experiment.verify(experiment.runner(experiment.cpu)).runner
            for name, experiment in (("a", first), ("b", second))
        }
        samples = benchmark(sides, budget)[0].samples
        peer = []
        for side in sides.values():
            peer.append(statistics.median(side.time(0.3, 10_000)))
            side.rest()
    comparison = compare(samples["b"], samples["a"])
    return comparison.verdict, comparison.ratio, peer[1] / peer[0]


def main(trials: int, budget: float, folder: Path) -> None:
    a = chain(20, folder / "a.onnx")
    b = chain(22, folder / "b.onnx")
    twins = [wb.Candidate("cpu"), wb.Candidate("cpu")]
    winners = sum(wb.select(a, twins, budget=budget).winner is not None for _ in range(trials))
    print(f"A against A: a winner in {winners} of {trials}", flush=True)
    verdicts, ratios, peer = zip(*(trial(a, b, budget) for _ in range(trials)), strict=True)
    print(
        f"A against B: A wins {verdicts.count('slower')} of {trials}, B {verdicts.count('faster')};"
        f" B/A from {min(ratios):.3f} to {max(ratios):.3f}, median {statistics.median(ratios):.3f}"
    )
    print(f"peer: B/A from {min(peer):.3f} to {max(peer):.3f}; B wins {sum(r < 1 for r in peer)}")


if __name__ == "__main__":
    given = [*sys.argv[1:], *("40", "30")[len(sys.argv) - 1 :]]
    with tempfile.TemporaryDirectory() as scratch:
        main(int(given[0]), float(given[1]), Path(scratch))
