"""What recording costs, beside py-spy and ONNX Runtime's own profiler, in turns in one run.

    python benchmarks/watch_overhead.py PYTHON [ROUNDS]

PYTHON is of an environment with rapidocr, onnxruntime and py-spy. The programs time themselves.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from onnx import parser

HEAD = """
import json, sys, time
began = time.perf_counter()
import numpy as np, onnxruntime as ort
if sys.argv[1] == "profiler":
    plain = ort.InferenceSession.__init__
    def profiling(session, model, sess_options=None, *rest, **more):
        options = sess_options or ort.SessionOptions()
        options.enable_profiling = True
        plain(session, model, options, *rest, **more)
    ort.InferenceSession.__init__ = profiling
"""
TINY = """
session, feeds = ort.InferenceSession("tiny.onnx"), {"x": np.ones((1, 4), np.float32)}
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * 4096
blocks, sizes = [], []
for _ in range(100):
    start = time.perf_counter()
    for _ in range(10_000):
        session.run(None, feeds)
    blocks.append((time.perf_counter() - start) * 100)
    sizes.append(resident())
json.dump([float(np.median(blocks)), (sizes[-1] - sizes[9]) / 1e6], open("said.json", "w"))
"""
OCR = """
import cv2
from rapidocr import RapidOCR
around = []
def timing(method):
    def timed(*given, **named):
        start, result = time.perf_counter(), method(*given, **named)
        around.append(time.perf_counter() - start)
        return result
    return timed
for name in ("__init__", "run"):
    setattr(ort.InferenceSession, name, timing(getattr(ort.InferenceSession, name)))
engine = RapidOCR(params={"Global.log_level": "error"})
for page in range(4):
    image = np.full((320 + 80 * page, 640, 3), 255, np.uint8)
    for y in range(40, len(image), 48):
        cv2.putText(image, f"line {y} of page {page}", (20, y), 0, 0.8, (0, 0, 0), 2)
    engine(image)
json.dump([time.perf_counter() - began, sum(around)], open("said.json", "w"))
"""


def measure(python: Path, folder: Path, script: str, tool: str) -> list[float]:
    (folder / "app.py").write_text(HEAD + script)
    before = {
        "watch": [sys.executable, "-m", "workbench", "watch", "--out", "rec", "--"],
        "py-spy": [str(python.with_name("py-spy")), "record", "-o", "spy.svg", "--"],
    }
    command = [*before.get(tool, []), str(python), "app.py", tool]
    (folder / "said.json").unlink(missing_ok=True)
    shutil.rmtree(folder / "rec", ignore_errors=True)  # It may be of the other program.
    subprocess.run(command, cwd=folder, capture_output=True, check=tool != "py-spy")
    return json.loads((folder / "said.json").read_text())


def main(python: Path, rounds: int) -> None:
    tools = ["nothing", "watch", "py-spy", "profiler"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        header = '<ir_version: 9, opset_import: ["": 17]>'
        model = parser.parse_model(header + "g (float[n, 4] x) => (float[n, 4] y) { y = Relu(x) }")
        (folder / "tiny.onnx").write_bytes(model.SerializeToString())
        print("A million calls of one tiny node:")
        for tool in tools:
            us, grown = measure(python, folder, TINY, tool)
            print(
                f"  {tool:9} {us:5.1f} µs a call; memory grew {grown:.1f} MB after the first tenth"
            )

        seconds = {tool: list[float]() for tool in tools}
        added = []
        for turn in range(rounds):
            for tool in tools[turn % 4 :] + tools[: turn % 4]:
                whole, around = measure(python, folder, OCR, tool)
                seconds[tool].append(whole)
                if tool == "watch":
                    inside = json.loads((folder / "rec" / "watch.json").read_text())["inside_ms"]
                    added.append((around - inside / 1000) / whole)
    print(f"rapidocr on four pages, {median(seconds['nothing']):.1f} s:")
    for tool in tools[1:]:
        ratios = sorted(a / b for a, b in zip(seconds[tool], seconds["nothing"], strict=True))
        print(f"  {tool:9} {median(ratios):.3f}× the time ({ratios[0]:.2f} to {ratios[-1]:.2f})")
    print(f"  the recorder's own code around ONNX Runtime's took {median(added):.1%} of the time")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), int(sys.argv[2]) if len(sys.argv) > 2 else 8)
