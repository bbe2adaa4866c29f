"""What the benchmarks share."""

import os

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("WORKBENCH_PROGRESS", "0")

MINILM = "hf:Xenova/all-MiniLM-L6-v2/onnx/model.onnx"
