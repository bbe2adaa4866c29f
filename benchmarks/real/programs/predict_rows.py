"""Classify the rows of a CSV file with a random forest from scikit-learn."""

import argparse
import json

import numpy as np
import onnxruntime as ort
from stopwatch import stopwatch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", help="a CSV file of numbers")
parser.add_argument("--batch", type=int, default=1, help="rows in each call")
args = parser.parse_args()

session = ort.InferenceSession("models/forest/model.onnx", providers=["CPUExecutionProvider"])

with stopwatch():
    rows = np.loadtxt(args.table, np.float32, delimiter=",", ndmin=2)
    for start in range(0, len(rows), args.batch):
        labels, probabilities = session.run(None, {"X": rows[start : start + args.batch]})
        for label, by_label in zip(labels.tolist(), probabilities, strict=True):
            print(json.dumps({"label": label, "probability": round(by_label[label], 3)}))
