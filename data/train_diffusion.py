"""Train the diffusion sample on scikit-learn's digits: python data/train_diffusion.py

It needs scikit-learn, and about two minutes on one core. Images become 32 principal
components; a small network learns the straight path from noise to those (rectified flow).
"""

from pathlib import Path

import numpy as np
import onnx
from make_samples import FLOAT, INT64, GraphBuilder
from numpy.typing import NDArray
from onnx.helper import make_tensor_value_info as declare
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.neural_network import MLPRegressor

SAMPLES = Path(__file__).parent / "samples"
LATENT, WIDTH, DIGITS = 32, 128, 10
FREQUENCIES = np.array([1, 2, 4, 8], np.float32) * np.pi / 2
UPDATES, BATCH = 40_000, 256


def train(latents: NDArray[np.float32], labels: NDArray[np.int64]) -> MLPRegressor:
    """The network reads a noisy latent, the time's sines and the digit, and gives a velocity."""
    random = np.random.default_rng(0)
    network = MLPRegressor(hidden_layer_sizes=(WIDTH,) * 3, batch_size=BATCH, random_state=0)
    for _ in range(UPDATES // 20):
        rows = random.integers(len(latents), size=20 * BATCH)
        noise = random.standard_normal((len(rows), LATENT), np.float32)
        time = random.random((len(rows), 1), np.float32)
        noisy = noise + time * (latents[rows] - noise)
        digit = np.eye(DIGITS, dtype=np.float32)[labels[rows]]
        network.partial_fit(
            np.hstack([noisy, np.sin(time * FREQUENCIES), digit]), latents[rows] - noise
        )
    return network


def encoder(network: MLPRegressor) -> onnx.ModelProto:
    """The digit's share of the first layer, which is the same at every step."""
    g = GraphBuilder(0)
    rows = g.add("Gather", "/embed", g.constant(network.coefs_[0][-DIGITS:]), "digits")
    g.add("Add", "context", rows, g.constant(network.intercepts_[0]))
    digits, context = (
        declare("digits", INT64, ["batch"]),
        declare("context", FLOAT, ["batch", WIDTH]),
    )
    return g.model("encoder", [digits], [context])


def denoiser(network: MLPRegressor, with_scheduler: bool) -> onnx.ModelProto:
    g, first = GraphBuilder(0), network.coefs_[0]
    sines = g.add("Sin", "/time/sin", g.add("Mul", "/time/scale", "time", g.constant(FREQUENCIES)))
    clock = g.add("MatMul", "/time/embed", sines, g.constant(first[LATENT:-DIGITS]))
    x = g.add("MatMul", "/layer1/matmul", "latent", g.constant(first[:LATENT]))
    x = g.add("Add", "/layer1/context", g.add("Add", "/layer1/time", x, clock), "context")
    for n in (1, 2, 3):
        x = g.add("Relu", f"/layer{n}/relu", x)
        x = g.add("MatMul", f"/layer{n + 1}/matmul", x, g.constant(network.coefs_[n]))
        name = "velocity" if n == 3 else f"/layer{n + 1}/bias"
        x = g.add("Add", name, x, g.constant(network.intercepts_[n]))
    shapes = {"latent": ["batch", LATENT], "context": ["batch", WIDTH], "time": [1]}
    results = {"velocity": shapes["latent"]}
    if with_scheduler:
        g.add("Add", "next_latent", "latent", g.add("Mul", "/scheduler/move", x, "stride"))
        g.add("Add", "next_time", "time", "stride")
        shapes["stride"], results = [1], {"next_latent": shapes["latent"], "next_time": [1]}
    inputs, outputs = (
        [declare(n, FLOAT, s) for n, s in side.items()] for side in (shapes, results)
    )
    return g.model("denoiser", inputs, outputs)


def decoder(components: PCA, scale: float) -> onnx.ModelProto:
    g = GraphBuilder(0)
    x = g.add("MatMul", "/unfold", "latent", g.constant(components.components_ * scale))
    x = g.add("Add", "/mean", x, g.constant(components.mean_))
    x = g.add("Reshape", "/square", x, g.constant([-1, 1, 8, 8], np.int64))
    g.add("Clip", "images", x, g.constant(0), g.constant(1))
    latent = declare("latent", FLOAT, ["batch", LATENT])
    return g.model("decoder", [latent], [declare("images", FLOAT, ["batch", 1, 8, 8])])


if __name__ == "__main__":
    pixels, labels = load_digits(return_X_y=True)
    components = PCA(LATENT, random_state=0).fit(pixels / 16)
    latents = components.transform(pixels / 16).astype(np.float32)
    network = train(latents / latents.std(), labels)
    (SAMPLES / "parts").mkdir(exist_ok=True)
    onnx.save(encoder(network), SAMPLES / "parts" / "digit_encoder.onnx")
    onnx.save(denoiser(network, True), SAMPLES / "diffusion.onnx")
    onnx.save(denoiser(network, False), SAMPLES / "diffusion-numpy.onnx")
    onnx.save(decoder(components, latents.std()), SAMPLES / "parts" / "digit_decoder.onnx")
