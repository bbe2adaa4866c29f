"""Is a program's task kept? `tasks.py TASK ORIGINAL.jsonl OTHER.jsonl [MODEL]` prints the measure.

Each measure returns its text, and whether the task counts as kept. The bounds are model-labelled.
"""

import json
import re
import sys
from collections.abc import Callable
from pathlib import Path

import jiwer
import numpy as np
import onnxruntime as ort
import soundfile
from scipy.signal import spectrogram

Rows = list[dict]


def error_rate(rows: Rows, measure: Callable[..., float]) -> float:
    def plain(text: str) -> str:
        return " ".join(re.sub(r"[^a-z0-9 ]", "", text.lower()).split())

    truths = [Path(row["file"]).with_suffix(".truth").read_text("utf-8") for row in rows]
    return measure(list(map(plain, truths)), [plain(row["text"]) for row in rows])


def words(original: Rows, other: Rows) -> tuple[str, bool]:
    before = error_rate(original, jiwer.wer)
    after = error_rate(other, jiwer.wer)
    return f"word errors {before:.1%} → {after:.1%}", after <= before + 0.02


def characters(original: Rows, other: Rows) -> tuple[str, bool]:
    before = error_rate(original, jiwer.cer)
    after = error_rate(other, jiwer.cer)
    return f"character errors {before:.1%} → {after:.1%}", after <= before + 0.005


def perplexity(original: Rows, other: Rows) -> tuple[str, bool]:
    """How likely the program's own model finds the answers."""
    session = ort.InferenceSession(sys.argv[4])
    empty = np.zeros((1, 3, 0, 64), np.float32)
    cache = {port.name: empty for port in session.get_inputs() if port.name.startswith("past")}

    def of(rows: Rows) -> float:
        losses = []
        for row in rows:
            tokens = np.array([row["prompt"] + row["answer"]])
            feeds = {
                "input_ids": tokens,
                "attention_mask": np.ones_like(tokens),
                "position_ids": np.arange(tokens.size)[np.newaxis],
            }
            [[logits]] = session.run(["logits"], feeds | cache)
            for scores, token in zip(logits[len(row["prompt"]) - 1 :], row["answer"], strict=False):
                losses.append(np.logaddexp.reduce(scores) - scores[token])
        return float(np.exp(np.mean(losses)))

    before = of(original)
    after = of(other)
    return f"perplexity {before:.2f} → {after:.2f}", after <= 1.1 * before


def spectrum(original: Rows, other: Rows) -> tuple[str, bool]:
    def decibels(row: dict) -> np.ndarray:
        power = spectrogram(soundfile.read(row["file"])[0], nperseg=1024)[2]
        return 10 * np.log10(power + 1e-6 * power.max())

    distances = []
    for old, new in zip(map(decibels, original), map(decibels, other), strict=True):
        if old.shape != new.shape:
            return "lengths differ", False
        distances.append(np.abs(old - new).mean())
    return f"spectrum off by {np.mean(distances):.1f} dB", np.mean(distances) <= 1.5


def share_changed(pairs: list[tuple], what: str) -> tuple[str, bool]:
    changed = sum(old != new for old, new in pairs)
    # A few hundred answers cannot tell 2% from 3%.
    return f"{changed} of {len(pairs)} {what} change", changed <= 0.03 * len(pairs)


def labels(original: Rows, other: Rows) -> tuple[str, bool]:
    pairs = zip(original, other, strict=True)
    confident = [(old["label"], new["label"]) for old, new in pairs if old["probability"] > 0.5]
    return share_changed(confident, "confident labels")


def best_passage(original: Rows, other: Rows) -> tuple[str, bool]:
    pairs = zip(original, other, strict=True)
    best = [(np.argmax(old["scores"]), np.argmax(new["scores"])) for old, new in pairs]
    return share_changed(best, "best passages")


def neighbours(original: Rows, other: Rows) -> tuple[str, bool]:
    clear = []
    for old, new in zip(original, other, strict=True):
        first, second = old["similarities"]
        if first - second > 0.03:
            clear.append((old["nearest"][0], new["nearest"][0]))
    return share_changed(clear, "clear nearest neighbours")


def read(file: str) -> Rows:
    return [json.loads(line) for line in Path(file).read_text("utf-8").splitlines()]


if __name__ == "__main__":
    measures = (words, characters, perplexity, spectrum, labels, best_passage, neighbours)
    [measure] = [each for each in measures if each.__name__ == sys.argv[1]]
    text, is_kept = measure(read(sys.argv[2]), read(sys.argv[3]))
    print(text if is_kept else f"**{text}**")
