"""Draw digits from noise. The scheduler is in the denoiser's graph."""

from typing import Any

import numpy as np

MODELS = {
    "encoder": "parts/digit_encoder.onnx",
    "denoiser": "diffusion.onnx",
    "decoder": "parts/digit_decoder.onnx",
}


def inputs(random: np.random.Generator, batch: int = 10, steps: int = 30) -> dict[str, Any]:
    return {
        "digits": np.arange(batch, dtype=np.int64) % 10,
        "latent": random.standard_normal((batch, 32), np.float32),
        "time": np.zeros(1, np.float32),
        "stride": np.full(1, 1 / steps, np.float32),
    }


def pipeline(run: Any, digits: Any, latent: Any, time: Any, stride: Any, steps: int = 30) -> Any:
    context = run.encoder(digits=digits)["context"]
    for _ in range(steps):
        step = run.denoiser(latent=latent, context=context, time=time, stride=stride)
        latent, time = step["next_latent"], step["next_time"]
    return run.decoder(latent=latent)
