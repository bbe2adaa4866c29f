"""Decode token by token, with a cache of keys and values that grows at every step."""

from typing import Any

import numpy as np

MODELS = {"decoder": "decoder.onnx"}
CACHE = [f"{layer}.{part}" for layer in (0, 1) for part in ("key", "value")]


def inputs(random: np.random.Generator, batch: int = 1, prompt: int = 8) -> dict[str, Any]:
    return {"ids": random.integers(0, 200, (batch, prompt), np.int64)}


def likeliest(logits: Any) -> Any:
    return logits.argmax(-1).astype(np.int64)[:, None]


def pipeline(run: Any, ids: Any, steps: int = 30) -> Any:
    cache = {f"past.{name}": np.zeros((len(ids), 0, 48), np.float32) for name in CACHE}
    tokens = []
    for _ in range(steps):
        step = run.decoder(cache, input_ids=ids)
        cache = {f"past.{name}": step[f"present.{name}"] for name in CACHE}
        ids = run.token(run.host(likeliest, step["logits"]))
        tokens.append(ids)
    return {"tokens": np.hstack(tokens), "logits": step["logits"]}
