"""The workbench's median against a bare timing loop: python benchmarks/timing_accuracy.py

The peer is a plain session in this process, timed with `perf_counter`. The two take turns
round by round, over several fresh sessions.
Goal: within 3%, or 2 µs.
"""

import statistics
import tempfile
import time
from pathlib import Path

import onnx
from common import MINILM

import workbench as wb
from workbench.measure import statistics as method
from workbench.measure.benchmark import benchmark
from workbench.measure.experiment import Experiment

SESSIONS = 7
SECONDS = 5


def tiny_model(folder: Path) -> Path:
    text = """<ir_version: 9, opset_import: ["": 17]>
        tiny (float[1, 8] x) => (float[1, 8] y) { y = Relu(x) }"""
    onnx.save(onnx.parser.parse_model(text), folder / "tiny.onnx")
    return folder / "tiny.onnx"


class BareLoop:
    def __init__(self, experiment: Experiment) -> None:
        import onnxruntime as ort

        self.feeds = experiment.workload.feeds
        self.session = ort.InferenceSession(experiment.workload.path)

    def time(self, seconds: float, most: int) -> list[float]:
        samples = []
        deadline = time.perf_counter() + seconds
        while (start := time.perf_counter()) < deadline and len(samples) < most:
            self.session.run(None, self.feeds)
            samples.append((time.perf_counter() - start) * 1000)
        return samples

    run_for = time

    def rest(self) -> None:
        time.sleep(0.06)  # Its threads spin for about that long.


def compare(model: str | Path) -> None:
    ours = []
    bare = []
    for _ in range(SESSIONS):
        with Experiment(model, "cpu", wb.Settings()) as experiment:
            runner = experiment.verify(experiment.runner(experiment.cpu)).runner
            samples = benchmark({"ours": runner, "bare": BareLoop(experiment)}, SECONDS)[0].samples
        ours += list(method.round_medians(samples["ours"]))
        bare += list(method.round_medians(samples["bare"]))
    ratio = statistics.median(a / b for a, b in zip(ours, bare, strict=True))
    gap_us = (ratio - 1) * statistics.median(bare) * 1000
    met = abs(ratio - 1) <= 0.03 or abs(gap_us) <= 2
    print(
        f"{Path(model).name:16} bare {statistics.median(bare):8.4f} ms   workbench/bare "
        f"{ratio:.3f} ({gap_us:+.1f} µs)   {'met' if met else 'MISSED'}",
        flush=True,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        for model in (tiny_model(Path(scratch)), "sample:encoder", "sample:refiner", MINILM):
            compare(model)
