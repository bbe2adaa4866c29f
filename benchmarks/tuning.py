"""`tune` against the defaults and Olive: python benchmarks/tuning.py OLIVE_PYTHON [MODEL ...]

Olive's session tuning runs under its own interpreter (olive-ai 0.13, with requests and
opentelemetry-sdk 1.39.1). What each tool chose is then timed here, side by side in the same rounds.
Goals: never slower than either; 1.7× the defaults on MiniLM; Olive's result in half of Olive's
time; the recipe within 5% of its configuration.
"""

import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from common import MINILM, InProcess

import workbench as wb
from workbench.measure import statistics
from workbench.measure.benchmark import benchmark

MIN_COSINE = 0.97
TIMING_SECONDS = 15
OLIVE = """
import json, sys, time, numpy as np
from olive.data.config import DataComponentConfig, DataConfig
from olive.data.registry import Registry
from olive.hardware import DEFAULT_CPU_ACCELERATOR
from olive.model import ONNXModelHandler
from olive.passes.olive_pass import create_pass_from_dict
from olive.passes.onnx.session_params_tuning import OrtSessionParamsTuning

model, inputs, out = sys.argv[1:]
Registry.register_dataloader("given")(lambda dataset, **_: [(dict(np.load(inputs)), 0)])
data = DataConfig(name="given", dataloader_config=DataComponentConfig(type="given"))
start = time.perf_counter()
tuning = create_pass_from_dict(
    OrtSessionParamsTuning, {"data_config": data}, True, DEFAULT_CPU_ACCELERATOR
)
tuned = tuning.run(ONNXModelHandler(model), out)
found = {"seconds": time.perf_counter() - start, "settings": tuned.inference_settings}
json.dump(found, open(out + ".json", "w"))
"""


def olive(python: str, work: Any, folder: Path) -> tuple[Any, float]:
    import onnxruntime as ort

    inputs = folder / "inputs.npz"
    np.savez(inputs, **work.feeds)
    environment = {**os.environ, "CI": "true", "OLIVE_DISABLE_TELEMETRY": "1"}
    command = [python, "-c", OLIVE, work.path, inputs, folder / "olive"]
    subprocess.run(command, env=environment, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    olive_result = json.loads((folder / "olive.json").read_text())
    options = ort.SessionOptions()
    chosen = (olive_result["settings"] or {}).get("session_options") or {}
    kinds = {
        "execution_mode": ort.ExecutionMode,
        "graph_optimization_level": ort.GraphOptimizationLevel,
    }
    for key, value in chosen.items():
        if value is not None and hasattr(options, key):
            setattr(options, key, kinds.get(key, int)(value))
    print(f"  Olive chose {chosen} in {olive_result['seconds']:.1f} s")
    session = ort.InferenceSession(work.path, options, ["CPUExecutionProvider"])
    return session, olive_result["seconds"]


def compare(python: str, model: str, dims: dict[str, int], folder: Path) -> None:
    import onnxruntime as ort

    work = wb.workload(model, dims=dims)
    print(work.record.name, dims or "", flush=True)
    theirs, _ = olive(python, work, folder)
    start = time.perf_counter()
    result = wb.tune(model, "cpu", dims=dims, min_cosine=MIN_COSINE, out=folder / "recipe")
    adopted = [f"{a.name} at {a.seconds:.1f} s" for a in result.attempts if a.seconds]
    print(
        f"  tune, {time.perf_counter() - start:.1f} s in all: {result.headline} Adopted: {adopted}"
    )
    recipe = runpy.run_path(result.recipe)
    ours = recipe["load"]()
    bare = ort.InferenceSession(recipe["MODEL"], recipe["_options"](), ["CPUExecutionProvider"])
    defaults = ort.InferenceSession(work.path, providers=["CPUExecutionProvider"])
    sessions = {"defaults": defaults, "Olive": theirs, "its configuration": bare}
    sides = {n: InProcess(lambda s=s: s.run(None, work.feeds)) for n, s in sessions.items()}
    sides["recipe"] = InProcess(lambda: recipe["run"](ours, work.feeds))
    samples = benchmark(sides, TIMING_SECONDS)[0].samples
    for name in sessions:
        versus = statistics.compare(samples[name], samples["recipe"])
        low, high = versus.ci or (0, 0)
        pace = f"{statistics.median(samples[name]):.2f} ms"
        print(
            f"  {name} ({pace}) over the recipe: {versus.ratio:.2f} ({low:.2f} – {high:.2f})",
            flush=True,
        )


if __name__ == "__main__":
    models = {MINILM: {"batch_size": 1, "sequence_length": 128}} | {
        given: {} for given in sys.argv[2:]
    }
    for name, sizes in models.items():
        with tempfile.TemporaryDirectory() as scratch:
            compare(sys.argv[1], name, sizes, Path(scratch))
