"""Label photographs with ResNet-50."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime as ort
from PIL import Image, ImageOps
from stopwatch import stopwatch

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
DEVIATION = np.array([0.229, 0.224, 0.225], np.float32)


def read_photograph(path: str) -> np.ndarray:
    image = ImageOps.fit(Image.open(path).convert("RGB"), (224, 224), bleed=1 / 16)
    pixels = (np.asarray(image, np.float32) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[np.newaxis].copy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photographs", type=Path, help="a list of files, one on each line")
    parser.add_argument("--model", default="models/resnet/model.onnx")
    args = parser.parse_args()

    session = ort.InferenceSession(args.model, providers=["CPUExecutionProvider"])
    labels = json.loads(Path("models/resnet/config.json").read_text("utf-8"))["id2label"]

    with stopwatch():
        for path in args.photographs.read_text("utf-8").splitlines():
            [[logits]] = session.run(None, {"pixel_values": read_photograph(path)})
            odds = np.exp(logits - logits.max())
            probability = round(float(odds.max() / odds.sum()), 3)
            label = labels[str(logits.argmax())]
            print(json.dumps({"file": path, "label": label, "probability": probability}))


if __name__ == "__main__":
    main()
