"""Programs on MiniLM, each with one common fault. Does `watch` name it? How much of a fix by hand
does `tune` with `run` recover, and how near is its estimate? It uses the workbench's command only.

    python benchmarks/program_faults.py [ROUNDS [FAULT…]]
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from huggingface_hub import hf_hub_download

WORKBENCH = [sys.executable, "-m", "workbench"]
HEAD = """
import os, sys, time
import numpy as np, onnxruntime as ort
IS_FIXED = sys.argv[2] == "fixed"
if __name__ == "__main__":
    print("start", file=open(__file__ + ".starts", "a"))
def make(threads=0):
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    return ort.InferenceSession(sys.argv[1], options, providers=["CPUExecutionProvider"])
def embed(session, seed):
    ids = np.random.default_rng(seed).integers(1000, 9000, (1, 8 + seed % 24))
    feeds = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    return int(session.run(None, feeds)[0][0].mean(axis=0).argmax())
"""
# fault -> the program, and what is measured
PROGRAMS = {
    "a session for each request": (
        """
kept = make() if IS_FIXED else None
print([embed(kept or make(), request) for request in range(20)])
""",
        "wall",
    ),
    "too many threads": (
        """
from concurrent.futures import ThreadPoolExecutor
cores = len(os.sched_getaffinity(0))
sessions = [make(1 if IS_FIXED else 4 * cores) for _ in range(cores)]
with ThreadPoolExecutor(cores) as pool:
    print([*pool.map(lambda own: [embed(own, n) for n in range(100)], sessions)])
""",
        "wall",
    ),
    "spinning": (
        """
session, start = make(1 if IS_FIXED else 0), time.perf_counter()
for frame in range(60):
    time.sleep(max(start + frame * 0.032 - time.perf_counter(), 0))
    print(embed(session, 24 * frame))
""",
        "CPU",
    ),
    "a pool in each process": (
        """
from multiprocessing import get_context
def work(seed):
    session = make(1 if IS_FIXED else 0)
    return [embed(session, seed + n) for n in range(150)]
count = 2 * len(os.sched_getaffinity(0))
with get_context("fork").Pool(count) as pool:
    print(pool.map(work, range(count)))
""",
        "wall",
    ),
    "a session for each request, amid other work": (
        """
kept = make() if IS_FIXED else None
for request in range(12):
    print(embed(kept or make(), request), sum(n * n for n in range(2_000_000)))
""",
        "wall",
    ),
}


def cost(command: list[str], kind: str) -> tuple[float, bytes]:
    def clock() -> float:
        cpu = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.perf_counter() if kind == "wall" else cpu.ru_utime + cpu.ru_stime

    start = clock()
    printed = subprocess.run(command, capture_output=True, check=True).stdout
    return clock() - start, printed


def answer(*words: str) -> dict:
    done = subprocess.run(
        [*WORKBENCH, words[0], "--json", *words[1:]], capture_output=True, check=True
    )
    return json.loads(done.stdout)


def measure(fault: str, model: str, rounds: int) -> None:
    body, kind = PROGRAMS[fault]
    with tempfile.TemporaryDirectory() as name:
        script, recording, tuned = (f"{name}/{part}" for part in ("app.py", "rec", "tuned"))
        Path(script).write_text(HEAD + body)
        program = [sys.executable, script, model]
        findings = answer("watch", "--out", recording, "--", *program, "faulty")["findings"]
        tuning = answer("tune", recording, "--out", tuned, "--provider", "cpu")
        starts = len(Path(f"{script}.starts").read_text().splitlines())
        ways = {
            "faulty": [*program, "faulty"],
            "by hand": [*program, "fixed"],
            "run": [*WORKBENCH, "run", tuned, "--", *program, "faulty"],
        }
        orders = (random.Random(turn).sample([*ways], len(ways)) for turn in range(rounds))
        runs = [{way: cost(ways[way], kind) for way in order} for order in orders]

    was, by_hand, ours = (median(run[way][0] for run in runs) for way in ways)
    warnings = [finding["id"] for finding in findings if finding["severity"] != "info"]
    outputs = {printed for run in runs for _, printed in run.values()}
    estimate = tuning["speedup"]
    print(f"{fault}: watch warns of {warnings}; tune chose {tuning['steps']}")
    print(f"  {kind} seconds: {was:.2f} as it is, {by_hand:.2f} by hand, {ours:.2f} with run")
    print(f"  recovered {(was - ours) / (was - by_hand):.0%}; equal outputs: {len(outputs) == 1}")
    print(f"  estimated {estimate:.2f}×, got {was / ours:.2f}×: {estimate * ours / was - 1:+.0%}")
    print(f"  starts of the program by watch and tune: {starts}", flush=True)


if __name__ == "__main__":
    minilm = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    for chosen in sys.argv[2:] or PROGRAMS:
        measure(chosen, minilm, rounds=int(sys.argv[1]) if len(sys.argv) > 1 else 5)
