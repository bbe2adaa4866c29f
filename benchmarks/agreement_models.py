"""Real models with real inputs, each with a measure of its task that ignores the workbench."""

import argparse
import calendar
import importlib.util
import inspect
import itertools
import json
import os
import random
import runpy
import shutil
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from PIL import Image, ImageDraw, ImageFont
from safetensors.numpy import load_file

EXAMPLES = Path(__file__).parents[1] / "data" / "examples"
SENTENCES = [line.split("\t")[1] for line in (EXAMPLES / "topics.tsv").read_text().splitlines()[1:]]
PHOTOS = "astronaut.png chelsea.png coffee.png rocket.jpg motorcycle_left.png camera.png coins.png"


class Case(NamedTuple):
    model: str
    sets: list[dict[str, Any]]
    task: str
    score: Callable[[list[Any], list[Any]], float]  # of all first outputs: the original's, and new
    least: float  # the score at which the task counts as kept; model-labelled


def _folder(package: str) -> Path:
    return Path(importlib.util.find_spec(package).submodule_search_locations[0])


def _pixels(image: Image.Image, mean: Any = 0.5, spread: Any = 0.5) -> Any:
    values = (np.asarray(image.convert("RGB")) / 255 - mean) / spread
    return values.transpose(2, 0, 1)[None].astype(np.float32)


def _mean_of(score: Callable[[Any, Any], float]) -> Callable[[list[Any], list[Any]], float]:
    return lambda expected, actual: float(np.mean([*map(score, expected, actual)]))


def _confident_labels_kept(expected: list[Any], actual: list[Any]) -> float:
    old = np.concatenate(expected)
    new = np.concatenate(actual)
    probabilities = old
    if old.min() < 0:
        probabilities = np.exp(old) / np.exp(old).sum(1, keepdims=True)
    is_confident = probabilities.max(1) > 0.5
    return float(np.mean((old.argmax(1) == new.argmax(1))[is_confident]))


def _documentation() -> list[str]:
    """The first lines of Python's own docstrings, as a collection to search in."""
    lines = set()
    for module in (os, shutil, statistics, random, json, inspect, argparse, calendar):
        for _, member in inspect.getmembers(module, callable):
            lines.add((inspect.getdoc(member) or "").partition("\n")[0])
    return sorted(line for line in lines if len(line) > 30)[::2][:200]


def minilm(_: Path) -> Case:
    def found_again(expected: list[Any], actual: list[Any]) -> float:
        """The share of each sentence's five nearest that a search still returns."""
        nearest = []
        for outputs in (expected, actual):
            vectors = np.array([output[0].mean(0) for output in outputs])
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
            nearest.append(np.argsort(-vectors @ vectors.T, axis=1)[:, 1:6])
        return float(np.mean([len({*old} & {*new}) / 5 for old, new in zip(*nearest, strict=True)]))

    feeds = runpy.run_path(str(EXAMPLES / "topic_accuracy.py"))["feeds"]
    model = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    sets = [feeds(text) for text in (*SENTENCES, *_documentation())]
    return Case(model, sets, "five nearest found", found_again, 0.9)


def resnet18(folder: Path) -> Case:
    """timm's weights in a graph written here, which spares the benchmark PyTorch."""
    stored = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes = []
    weights = {"fc.weight": stored["fc.weight"], "fc.bias": stored["fc.bias"]}

    def add(operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}{len(nodes)}"
        nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def conv(x: str, name: str, norm: str, stride: int) -> str:
        gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
        weights[name] = stored[f"{name}.weight"] * gain[:, None, None, None]
        weights[norm] = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain
        pads = [weights[name].shape[-1] // 2] * 4
        return add("Conv", x, name, norm, strides=[stride] * 2, pads=pads)

    x = add("Relu", conv("image", "conv1", "bn1", 2))
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for layer, block in itertools.product(range(1, 5), range(2)):
        at = f"layer{layer}.{block}"
        stride = 2 if f"{at}.downsample.0.weight" in stored else 1
        y = add("Relu", conv(x, f"{at}.conv1", f"{at}.bn1", stride))
        y = conv(y, f"{at}.conv2", f"{at}.bn2", 1)
        x = conv(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if stride == 2 else x
        x = add("Relu", add("Add", x, y))
    x = add("Gemm", add("Flatten", add("GlobalAveragePool", x)), "fc.weight", "fc.bias", transB=1)
    ends = [
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)]
        for name, shape in (("image", [1, 3, 224, 224]), (x, [1, 1000]))
    ]
    tensors = [numpy_helper.from_array(value, name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "resnet18", *ends, tensors)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(
        helper.make_model(graph, opset_imports=opsets, ir_version=8), folder / "resnet18.onnx"
    )
    photos = [Image.open(_folder("skimage") / "data" / name) for name in PHOTOS.split()]
    chooser = random.Random(0)
    sets = []
    for photo in photos * 36:
        share = chooser.uniform(0.5, 1)
        left, top = (chooser.uniform(0, 1 - share) * side for side in photo.size)
        box = [left, top, left + share * photo.width, top + share * photo.height]
        crop = photo.resize((224, 224), box=box)
        sets.append({"image": _pixels(crop, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])})
    model = str(folder / "resnet18.onnx")
    return Case(model, sets, "confident labels kept", _confident_labels_kept, 0.98)


def _printed(lines: list[str], size: tuple[int, int], height: int) -> Image.Image:
    image = Image.new("RGB", size, (235, 230, 220))
    font = ImageFont.load_default(height)
    ImageDraw.Draw(image).multiline_text(
        (6, 6), "\n".join(lines), (30, 30, 40), font, spacing=height
    )
    return image


def _rapidocr(part: str) -> str:
    return str(next((_folder("rapidocr_onnxruntime") / "models").glob(f"*_{part}_*.onnx")))


def ocr_detection(_: Path) -> Case:
    def overlap(a: Any, b: Any) -> float:
        return float(((a > 0.3) & (b > 0.3)).sum() / max(((a > 0.3) | (b > 0.3)).sum(), 1))

    pages = [_printed(SENTENCES[n * 6 : n * 6 + 5], (384, 192), 12 + n) for n in range(10)]
    pages.insert(0, Image.open(_folder("skimage") / "data" / "page.png").resize((384, 192)))
    sets = [{"x": _pixels(page)} for page in pages]
    return Case(_rapidocr("det"), sets, "mask IoU", _mean_of(overlap), 0.95)


def ocr_direction(_: Path) -> Case:
    lines = (_printed([text], (192, 48), 28) for text in SENTENCES + _documentation()[:64])
    sets = [{"x": _pixels(line.rotate(180 * (n // 2 % 2)))} for n, line in enumerate(lines)]
    return Case(_rapidocr("cls"), sets, "confident labels kept", _confident_labels_kept, 0.98)


def ocr_recognition(_: Path) -> Case:
    def text(scores: Any) -> list[int]:
        best = scores[0].argmax(-1)
        return [token for token in best[np.diff(best, prepend=-1) != 0] if token]

    lines = SENTENCES + _documentation()[:64]
    sets = [{"x": _pixels(_printed([line[:20]], (320, 48), 28))} for line in lines]
    same_text = _mean_of(lambda old, new: float(text(old) == text(new)))
    return Case(_rapidocr("rec"), sets, "lines read the same", same_text, 0.95)


def piper(_: Path) -> Case:
    """With its noise scaled to 0, so that it repeats itself. Letters stand in for phonemes."""
    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    model, config = (hf_hub_download("rhasspy/piper-voices", file + end) for end in ("", ".json"))
    ids = json.loads(Path(config).read_text("utf-8"))["phoneme_id_map"]
    sets = []
    for text in SENTENCES[2::8][:4]:
        row = [n for sign in f"^{text.lower()}$" for n in (*ids[sign], *ids["_"])]
        scales = np.array([0, 1, 0], np.float32)
        sets.append(
            {"input": np.array([row]), "input_lengths": np.array([len(row)]), "scales": scales}
        )
    return Case(model, sets, "spectrum within 3 dB", _mean_of(_spectrum_kept), 0.9)


def _spectrum_kept(old: Any, new: Any) -> float:
    """The share of the loud points of a spectrogram that stay within 3 dB."""
    if old.shape != new.shape:
        return 0
    levels = []
    for sound in (old, new):
        frames = np.lib.stride_tricks.sliding_window_view(sound.ravel(), 512)[::128]
        levels.append(20 * np.log10(np.abs(np.fft.rfft(frames * np.hanning(512))) + 1e-9))
    is_loud = levels[0] > levels[0].max() - 50
    return float(np.mean(np.abs(levels[0] - levels[1])[is_loud] < 3))


CASES = [minilm, resnet18, ocr_detection, ocr_direction, ocr_recognition, piper]
