"""Does `tune`'s claim hold on inputs that it never saw? python benchmarks/advice.py [CASE …]

This script does not import the workbench. It runs the command, then times the recipe against a
default session on held-out inputs, each in a process of its own, taking turns.
Goal: the gain is within 15% of the claim, and never below 1.
"""

import json
import multiprocessing
import os
import re
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
import onnx
from huggingface_hub import hf_hub_download

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
MINILM = "Xenova/all-MiniLM-L6-v2"
SESSIONS = 6
SECONDS = 5
Feeds = dict[str, Any]
random = np.random.default_rng(1)


def sentences(_: Path) -> tuple[str, list[Feeds]]:
    """From Python's language reference, in MiniLM's own word pieces."""
    tokenizer = json.loads(Path(hf_hub_download(MINILM, "tokenizer.json")).read_text("utf-8"))
    vocabulary = tokenizer["model"]["vocab"]

    def pieces(word: str, prefix: str = "") -> list[int]:
        for end in range(len(word), 0, -1):
            if prefix + word[:end] in vocabulary:
                return [vocabulary[prefix + word[:end]], *pieces(word[end:], "##")]
        return [vocabulary["[UNK]"]] if word else []

    text = " ".join(" ".join(topics.values()).split())
    every = sorted(set(re.split(r"(?<=[a-z]\.) (?=[A-Z])", text)))
    sets = []
    for place in random.choice(len(every), 128, replace=False):
        ids = [n for word in re.findall(r"\w+|\S", every[place].lower()) for n in pieces(word)]
        row = np.array([[vocabulary["[CLS]"], *ids[:110], vocabulary["[SEP]"]]], np.int64)
        sets.append({"input_ids": row, "attention_mask": row * 0 + 1, "token_type_ids": row * 0})
    return hf_hub_download(MINILM, "onnx/model.onnx"), sets


def full_length(folder: Path) -> tuple[str, list[Feeds]]:
    model, sets = sentences(folder)
    text = np.concatenate([feeds["input_ids"][0, 1:-1] for feeds in sets])
    rows = [np.array([[101, *text[n * 126 : (n + 1) * 126], 102]]) for n in range(16)]
    return model, [
        {"input_ids": r, "attention_mask": r * 0 + 1, "token_type_ids": r * 0} for r in rows
    ]


def written(file: Path, graph: str, **weights: tuple[tuple[int, ...], float]) -> str:
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 17]>' + graph)
    for name, (shape, scale) in weights.items():
        values = random.normal(0, scale, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    onnx.save(model, file)
    return str(file)


def detector(folder: Path) -> tuple[str, list[Feeds]]:
    """Boxes in pixels and scores from 0 to 1 share one output, as in YOLO."""
    layers = " ".join(
        f"c{n} = Conv<pads = [1, 1, 1, 1]>(f{n}, k{n}) f{n + 1} = Relu(c{n})" for n in range(4)
    )
    graph = f"""g (float[1, 3, 40, 40] f0) => (float[1, 12, 1600] found)
        <float side = {{640}}, int64[3] flat = {{1, -1, 1600}}> {{ {layers}
        b = Conv(f4, box) bf = Reshape(b, flat) bs = Sigmoid(bf) boxes = Mul(bs, side)
        s = Conv(f4, score) sf = Reshape(s, flat) scores = Sigmoid(sf)
        found = Concat<axis = 1>(boxes, scores) }}"""
    kernels = {f"k{n}": ((64, 64 if n else 3, 3, 3), 0.059 if n else 0.27) for n in range(4)}
    heads = {"box": ((4, 64, 1, 1), 0.1), "score": ((8, 64, 1, 1), 0.2)}
    model = written(folder / "detector.onnx", graph, **kernels, **heads)
    return model, [{"f0": random.random((1, 3, 40, 40), np.float32)} for _ in range(16)]


def voice(folder: Path) -> tuple[str, list[Feeds]]:
    """A small model that is called every 32 ms."""
    graph = """g (float[1, 1, 576] sound) => (float[1, 128, 19] speech) {
        bands = Conv<strides = [16]>(sound, bank) loud = Relu(bands)
        mixed = Conv(loud, mixer) speech = Sigmoid(mixed) }"""
    model = written(
        folder / "voice.onnx", graph, bank=((256, 1, 256), 0.06), mixer=((128, 256, 3), 0.04)
    )
    return model, [{"sound": random.standard_normal((1, 1, 576), np.float32)} for _ in range(16)]


CASES: dict[str, tuple[Callable[[Path], tuple[str, list[Feeds]]], str]] = {
    "sentences": (sentences, "--min-cosine 0.97"),
    "throughput": (sentences, "--min-cosine 0.97 --objective throughput --budget 60"),
    "1x128": (full_length, "--min-cosine 0.97"),
    "detector": (detector, "--min-cosine 0.99"),
    "voice": (voice, "--objective cpu --fps 31.25 --budget 10"),
}


def serve(line: Any, model: str, recipe: str | None, objective: str, sets: list[Feeds]) -> None:
    import onnxruntime as ort

    names = runpy.run_path(recipe) if recipe else {"run": lambda s, feeds: s.run(None, feeds)}
    session = (
        names["load"]() if recipe else ort.InferenceSession(model, None, ["CPUExecutionProvider"])
    )

    def one_pass() -> list[Any]:
        if "run_many" in names:
            return names["run_many"](session, sets)
        outputs = []
        for feeds in sets:
            start = time.perf_counter()
            outputs.append(names["run"](session, feeds))
            if objective == "cpu":
                time.sleep(max(start + 0.032 - time.perf_counter(), 0))
        return outputs

    line.send(one_pass())
    clock = time.process_time if objective == "cpu" else time.perf_counter
    while line.recv():
        names["run"](session, sets[0])
        costs = []
        deadline = time.perf_counter() + 0.1
        while time.perf_counter() < deadline:
            start = clock()
            one_pass()
            costs.append(clock() - start)
        time.sleep(0.1)  # Its threads stop spinning.
        line.send(statistics.median(costs))


def measure(model: str, claim: dict[str, Any], sets: list[Feeds]) -> tuple[float, list[list[Any]]]:
    """The defaults' cost over the recipe's, and the outputs of each."""
    context = multiprocessing.get_context("spawn")
    ratios = []
    for _ in range(SESSIONS):
        lines = []
        outputs = []
        for recipe in (None, claim["recipe"]):
            ours, theirs = context.Pipe()
            context.Process(
                target=serve, args=(theirs, model, recipe, claim["objective"], sets)
            ).start()
            lines.append(ours)
            outputs.append(ours.recv())
        time.sleep(0.1)
        deadline = time.monotonic() + SECONDS
        while time.monotonic() < deadline:
            default, tuned = (line.send(True) or line.recv() for line in lines)
            ratios.append(default / tuned)
        for line in lines:
            line.send(False)
    return statistics.median(ratios), outputs


def check(name: str, folder: Path) -> None:
    make, options = CASES[name]
    model, sets = make(folder)
    given = folder / "inputs"
    given.mkdir()
    for number, feeds in enumerate(sets[::2]):
        np.savez(given / f"{number}.npz", **feeds)
    words = ["tune", model, "--inputs", given, "--provider", "cpu", "--out", folder / "recipe"]
    command = [sys.executable, "-m", "workbench", *words, *options.split(), "--json"]
    claim = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout)
    gain, outputs = measure(model, claim, sets[1::2])
    pairs = [(a[0], b[0]) for a, b in zip(*outputs, strict=True)]
    cosine = min(np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b) for a, b in pairs)
    low, high = claim["speedup_ci"]
    verdict = "met" if gain >= 1 and abs(gain / claim["speedup"] - 1) <= 0.15 else "MISSED"
    print(
        f"{name}: {'; '.join(claim['steps'])} ({claim['seconds']:.0f} s)\n"
        f"  claimed {claim['speedup']:.2f}× ({low:.2f} to {high:.2f}), "
        f"held out {gain:.2f}×: {verdict}\n"
        f"  worst cosine: claimed {claim['cosine']:.4f}, held out {cosine:.4f}",
        flush=True,
    )
    if name == "detector":
        print(f"  scores moved by {max(np.abs(a - b)[:, 4:].max() for a, b in pairs):.3f} at most")


if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as scratch:
            check(case, Path(scratch))
