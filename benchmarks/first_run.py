"""Does the README's first command give its gain? python benchmarks/first_run.py [RUNS] [--busy]

After each report, plain ONNX Runtime times the sample against the report's recipe, in turns. With
`--busy`, other processes work and pause at random all the while.
"""

import argparse
import multiprocessing
import runpy
import statistics
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import onnxruntime as ort
from gate import BUSY_PROCESSES, disturb
from report_speed import ROOT, cold_report, download_providers

SAMPLE = ROOT / "data" / "samples" / "denoiser.onnx"
TURNS = 15
CALLS_IN_A_TURN = 100
REST_SECONDS = 0.2  # for the other session's threads to stop spinning


def median_seconds(session: ort.InferenceSession, feeds: dict[str, np.ndarray]) -> float:
    time.sleep(REST_SECONDS)
    times = timeit.repeat(lambda: session.run(None, feeds), number=1, repeat=CALLS_IN_A_TURN)
    return statistics.median(times)


def plain_gain(recipe: Path) -> float:
    original = ort.InferenceSession(SAMPLE, providers=["CPUExecutionProvider"])
    tuned = runpy.run_path(str(recipe))["load"]()
    random = np.random.default_rng(0)
    feeds = {name: random.random((1, 4, 32, 32), np.float32) for name in ("image", "guide")}
    np.testing.assert_allclose(tuned.run(None, feeds)[0], original.run(None, feeds)[0], atol=1e-4)
    return statistics.median(
        median_seconds(original, feeds) / median_seconds(tuned, feeds) for _ in range(TURNS)
    )


def one_run(folder: Path) -> str:
    seconds, report = cold_report(ROOT, folder, ["--fetch"])
    line = f"{seconds:.0f} s, {report['summary']['verdict']}"
    for action in report["summary"]["actions"][:1]:
        line += f": {action['advice']} Reported {action['speedup']:.2f}×"
        if action["recipe"]:
            line += f", plain {plain_gain(folder / 'workbench-report' / action['recipe']):.2f}×"
    problems = [finding["id"] for finding in report["findings"] if finding["severity"] != "info"]
    return f"{line}. Warnings: {problems}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=int, nargs="?", default=10)
    parser.add_argument("--busy", action="store_true")
    arguments = parser.parse_args()
    ort.set_default_logger_severity(3)  # It warns of each weight that is an input.
    with tempfile.TemporaryDirectory() as folder:
        download_providers(ROOT, Path(folder))
        if arguments.busy:
            for seed in range(BUSY_PROCESSES):
                multiprocessing.Process(target=disturb, args=(seed,), daemon=True).start()
        for _ in range(arguments.runs):
            print(one_run(Path(folder)), flush=True)


if __name__ == "__main__":
    main()
