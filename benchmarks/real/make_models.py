"""Makes the models that Optimum does not export, in the present folder: `make_models.py NAME`."""

import json
import logging
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from skl2onnx import to_onnx
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier

TRAINING_ROWS = 4_000


def piper() -> None:
    folder = Path("models/piper")
    folder.mkdir(parents=True, exist_ok=True)
    for name in ("en_US-ljspeech-medium.onnx.json", "en_US-ljspeech-medium.onnx"):
        cached = hf_hub_download("rhasspy/piper-voices", f"en/en_US/ljspeech/medium/{name}")
        (folder / name).write_bytes(Path(cached).read_bytes())


def embed() -> None:
    names = ["config.json", "special_tokens_map.json", "tokenizer.json", "tokenizer_config.json"]
    for name in [*names, "onnx/model.onnx"]:
        hf_hub_download("Xenova/all-MiniLM-L6-v2", name, local_dir="models/embed")


def mel_filters() -> None:
    settings = hf_hub_download("openai/whisper-tiny", "preprocessor_config.json")
    filters = json.loads(Path(settings).read_text("utf-8"))["mel_filters"]
    np.save("models/whisper/mel_filters.npy", np.float32(filters).T)


def smol_4bit() -> None:
    quantizer = MatMulNBitsQuantizer(onnx.load("models/smol/model.onnx"))
    quantizer.process()
    Path("models/smol_4bit").mkdir(exist_ok=True)
    onnx.save(quantizer.model.model, "models/smol_4bit/model.onnx")


def forest_table(purpose: Literal["train", "use"]) -> tuple[np.ndarray, np.ndarray]:
    features, labels = make_classification(
        TRAINING_ROWS + 100_000, n_features=16, n_informative=10, n_classes=5, random_state=0
    )
    if purpose == "train":
        return features[:TRAINING_ROWS], labels[:TRAINING_ROWS]
    return features[TRAINING_ROWS:], labels[TRAINING_ROWS:]


def forest() -> None:
    features, labels = forest_table("train")
    classifier = RandomForestClassifier(max_depth=10, random_state=0).fit(features, labels)
    Path("models/forest").mkdir(parents=True, exist_ok=True)
    onnx.save(to_onnx(classifier, features[:1].astype(np.float32)), "models/forest/model.onnx")


if __name__ == "__main__":
    logging.disable(logging.INFO)
    makers = (piper, embed, mel_filters, smol_4bit, forest)
    [make] = [each for each in makers if each.__name__ == sys.argv[1]]
    make()
