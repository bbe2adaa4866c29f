"""Makes a session of dense.onnx, with too many threads, for each of N requests."""

import sys
from pathlib import Path

import numpy as np
import onnxruntime as ort

MODEL = Path(__file__).with_name("dense.onnx").read_bytes()


def answer(request):
    options = ort.SessionOptions()
    options.intra_op_num_threads = 8
    session = ort.InferenceSession(MODEL, options, providers=["CPUExecutionProvider"])
    return session.run(None, {"x": np.full((1, 64), request % 4, "float32")})[0].argmax()


print([int(answer(request)) for request in range(int(sys.argv[1]))])
