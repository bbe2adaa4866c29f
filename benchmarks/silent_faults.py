"""Programs that are slow or leak, with no error message. Does `watch` name the cause, and what
does its remedy gain? It uses the workbench's command only.

    python benchmarks/silent_faults.py FOLDER

Models are exported into FOLDER; see exports.py. ONNX Runtime 1.19.2 is installed there too.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from exports import exported

ROUNDS = 3
HEAD = """
import os, resource, sys, time
import numpy as np, onnxruntime as ort
IS_FIXED = sys.argv[2] == "fixed"
def make(options=None, model=sys.argv[1]):
    return ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
def classify(session):
    start = time.perf_counter()
    for seed in range(60):
        session.run(None, {"pixel_values": np.full((1, 3, 224, 224), seed / 60, np.float32)})
    print(time.perf_counter() - start, flush=True)
"""
# By the finding: the model, what the program prints, and the program.
PROGRAMS = {
    "kv-cache-unused": (
        "smol",
        "seconds",
        """
session = make()
names = [port.name for port in session.get_inputs() if port.name.startswith("past")]
cache = dict.fromkeys(names, np.zeros((1, 3, 0, 64), np.float32))
tokens, cached, start = list(range(500, 600)), 0, time.perf_counter()
for _ in range(24):
    logits, *present = session.run(None, {
        "input_ids": np.array([tokens[cached:]]),
        "position_ids": np.arange(cached, len(tokens))[None],
        "attention_mask": np.ones((1, len(tokens)), np.int64),
        **cache,
    })
    if IS_FIXED:
        cache, cached = dict(zip(names, present)), len(tokens)
    tokens.append(logits[0, -1].argmax())
print(time.perf_counter() - start)
""",
    ),
    "session-before-fork": (
        "resnet18",
        "seconds",
        """
preloaded = None if IS_FIXED else make()
if os.fork() == 0:
    classify(preloaded or make())
    os._exit(0)
os.wait()
""",
    ),
    "optimization-off": (
        "resnet18",
        "seconds",
        """
options = ort.SessionOptions()
if not IS_FIXED:
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
classify(make(options))
""",
    ),
    "memory-grows": (
        None,
        "MB at most",
        """
import onnx
session = make(model=onnx.parser.parse_model('''<ir_version: 8, opset_import: ["" : 17]>
    count (string[n] texts) => (int64 total) { total = Size(texts) }''').SerializeToString())
for call in range(5000):
    texts = [f"review {call} of item {item} " * 50 for item in range(16)]
    session.run(None, {"texts": np.array(texts) if IS_FIXED else texts})
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
""",
    ),
}


def leaking_python(folder: Path) -> str:
    python = folder / "ort-1.19" / "bin" / "python"
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
        install = [python, "-m", "pip", "install", "-q", "onnxruntime==1.19.2", "onnx"]
        subprocess.run(install, check=True, capture_output=True)
    return str(python)


def warnings_on(command: list[str], recording: Path) -> list[str]:
    watch = [sys.executable, "-m", "workbench", "watch", "--json", "--out", recording, "--"]
    answer = json.loads(subprocess.run([*watch, *command], capture_output=True, check=True).stdout)
    return [finding["id"] for finding in answer["findings"] if finding["severity"] != "info"]


def measure(fault: str, models: Path, scratch: Path) -> None:
    model, unit, body = PROGRAMS[fault]
    script = scratch / f"{fault}.py"
    script.write_text(HEAD + body)
    if model:
        program = [sys.executable, str(script), str(exported(model, models) / "model.onnx")]
    else:
        program = [leaking_python(models), str(script), ""]
    costs = {"faulty": [], "fixed": []}
    for _ in range(ROUNDS):
        for way, of_way in costs.items():
            of_way.append(float(subprocess.check_output([*program, way])))
    for way, of_way in costs.items():
        warnings = warnings_on([*program, way], scratch / f"{fault}-{way}")
        print(f"{fault}, {way}: {statistics.median(of_way):.3g} {unit}; watch warns of {warnings}")


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as temporary:
        for name in PROGRAMS:
            measure(name, Path(sys.argv[1]), Path(temporary))
