"""Draw the same digits with the scheduler in numpy, so that every step visits the host."""

from typing import Any

import numpy as np

MODELS = {
    "encoder": "parts/digit_encoder.onnx",
    "denoiser": "diffusion-numpy.onnx",
    "decoder": "parts/digit_decoder.onnx",
}


def inputs(random: np.random.Generator, batch: int = 10) -> dict[str, Any]:
    return {
        "digits": np.arange(batch, dtype=np.int64) % 10,
        "latent": random.standard_normal((batch, 32), np.float32),
    }


def pipeline(run: Any, digits: Any, latent: Any, steps: int = 30) -> Any:
    def scheduler(latent: Any, velocity: Any) -> Any:
        return latent + velocity / steps

    context = run.encoder(digits=digits)["context"]
    for step in range(steps):
        time = np.full(1, step / steps, np.float32)
        velocity = run.denoiser(latent=latent, context=context, time=time)["velocity"]
        latent = run.host(scheduler, latent, velocity)
    return run.decoder(latent=latent)
