"""Does the limit of `profile` hold? python benchmarks/limit.py FOLDER [MODEL…]

For each real model it compares the count of operations with arithmetic done by hand, and with the
count after ONNX Runtime's own fusion and quantizers. It times fp32 against int8 with plain ONNX
Runtime, in turns, beside the ceiling that `profile` gave. Then it profiles models with one slow
node each. Models are exported into FOLDER; see exports.py.
"""

import logging
import statistics
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import common  # noqa: F401
import numpy as np
import onnx
import onnxruntime as ort
from exports import exported
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model

import workbench as wb
from workbench.commands.profile.result import Profile

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import slow_models

ROUNDS = 5
TURN_SECONDS = 0.4
RANDOM = np.random.default_rng(0)


class Case(NamedTuple):
    file: Path
    feeds: dict[str, Any]
    is_convolutional: bool = False
    by_hand: int | None = None  # operations
    is_bert: bool = False


def text(tokens: int, names: str) -> dict[str, Any]:
    values = {
        "input_ids": RANDOM.integers(1000, 20000, (1, tokens)),
        "attention_mask": np.ones((1, tokens), np.int64),
        "token_type_ids": np.zeros((1, tokens), np.int64),
    }
    return {name: values[name] for name in values if name.split("_")[0] in names}


def noise(name: str, *shape: int) -> dict[str, Any]:
    return {name: RANDOM.normal(size=shape).astype(np.float32)}


def next_token(layers: int, heads: int, past: int) -> dict[str, Any]:
    feeds = {
        "input_ids": np.array([[1000]]),
        "attention_mask": np.ones((1, past + 1), np.int64),
        "position_ids": np.array([[past]]),
    }
    for layer in range(layers):
        feeds |= noise(f"past_key_values.{layer}.key", 1, heads, past, 64)
        feeds |= noise(f"past_key_values.{layer}.value", 1, heads, past, 64)
    return feeds


def minilm_by_hand(tokens: int) -> int:
    width = 384
    weights = 4 * width * width + 2 * width * 1536
    return 2 * 6 * (tokens * weights + 2 * tokens * tokens * width)


def smol_by_hand(positions: int) -> int:
    width = 576
    weights = 2 * width * width + 2 * width * 192 + 3 * width * 1536
    return 2 * (30 * (weights + 2 * positions * width) + width * 49152)


def resnet50_by_hand() -> int:
    products = 112 * 112 * 64 * 3 * 7 * 7 + 2048 * 1000
    channels = 64
    side = 56
    for blocks, width, stride in [(3, 64, 1), (4, 128, 2), (6, 256, 2), (3, 512, 2)]:
        for block in range(blocks):
            products += side * side * channels * width
            if block == 0:
                side //= stride
                products += side * side * channels * 4 * width  # the shortcut
            products += side * side * (9 * width * width + 4 * width * width)
            channels = 4 * width
    return 2 * products


def case_of(name: str, models: Path) -> Case:
    image = noise("pixel_values", 1, 3, 224, 224)
    if name == "minilm":
        file = Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
        return Case(file, text(128, "input attention token"), False, minilm_by_hand(128), True)
    if name == "piper":
        voice = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
        feeds = {
            "input": RANDOM.integers(3, 100, (1, 100)),
            "input_lengths": np.array([100]),
            "scales": np.float32([0, 1, 0]),  # without noise, so that each run is as long
        }
        return Case(Path(hf_hub_download("rhasspy/piper-voices", voice)), feeds, True)
    folder = exported(name, models)
    model = folder / "model.onnx"
    return {
        "distilbert": Case(model, text(32, "input attention")),
        "resnet": Case(model, image, True, resnet50_by_hand()),
        "resnet18": Case(model, image, True),
        "vit": Case(model, image),
        "smol": Case(model, next_token(30, 3, 63), False, smol_by_hand(64)),
        "gpt2": Case(model, next_token(6, 12, 63)),
        "whisper": Case(folder / "encoder_model.onnx", noise("input_features", 1, 80, 3000)),
        "wav2vec2": Case(model, noise("input_values", 1, 32000)),
    }[name]


def quantized(case: Case, file: Path) -> Path:
    """Quantize as suits the model, with the operands that this CPU is fastest on."""
    if file.exists():
        return file
    if not case.is_convolutional:
        quantization.quantize_dynamic(case.file, file, op_types_to_quantize=["MatMul", "Gemm"])
        return file

    class Reader(quantization.CalibrationDataReader):
        rest = iter([case.feeds])

        def get_next(self) -> Any:
            return next(self.rest, None)

    operators = ["Conv", "Gemm", "Relu", "MaxPool"]
    if "pixel_values" in case.feeds:
        operators.append("Add")
    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        case.file, file, Reader(), op_types_to_quantize=operators, activation_type=unsigned
    )
    return file


def speedup(before: Path, after: Path, feeds: dict[str, Any]) -> float:
    sessions = [
        ort.InferenceSession(file, providers=["CPUExecutionProvider"]) for file in (before, after)
    ]
    ratios = []
    for _ in range(ROUNDS):
        before_seconds, after_seconds = (median_seconds(session, feeds) for session in sessions)
        ratios.append(before_seconds / after_seconds)
    return statistics.median(ratios)


def median_seconds(session: Any, feeds: dict[str, Any]) -> float:
    time.sleep(0.3)  # The other session's threads stop spinning.
    times = []
    end = time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def profiled(file: Path, feeds: dict[str, Any]) -> Profile:
    return wb.profile(file, "cpu", inputs=[feeds], budget=2)


def far_operators(profile: Profile) -> str:
    far = [
        finding.data["operator"] for finding in profile.findings if finding.id == "far-from-limit"
    ]
    return ", ".join(far) or "none"


def slowest_operator(profile: Profile) -> str:
    """The operator that is farthest from the limit, of those that take a tenth of the time."""
    rows = [row for row in profile.rows() if row["% of node time"] >= 10 and row["least (µs)"]]
    ratios = {row["operator"]: row[profile.self_time_column] / row["least (µs)"] for row in rows}
    operator = max(ratios, key=ratios.get)
    return f"{operator} {ratios[operator]:.1f}×"


def real_model(name: str, models: Path) -> None:
    case = case_of(name, models)
    original = profiled(case.file, case.feeds)
    int8_file = quantized(case, models / f"{name}.int8.onnx")
    others = {"int8": profiled(int8_file, case.feeds)}
    if case.is_bert:
        fused_file = models / f"{name}.fused.onnx"
        onnx.save(optimize_model(str(case.file), opt_level=0).model, fused_file)
        others["fused"] = profiled(fused_file, case.feeds)

    limit = original.limit
    counts = {label: profile.limit.operations for label, profile in others.items()}
    if case.by_hand:
        counts["by hand"] = case.by_hand
    differences = [
        f"{label} {count / limit.operations - 1:+.1%}" for label, count in counts.items()
    ]
    cells = [
        name,
        f"{limit.operations / 1e9:.3g} G ({', '.join(differences)})",
        f"{limit.share:.0%}, {limit.bound}",
        f"{limit.most_from_int8:.2f}×",
        f"{speedup(case.file, int8_file, case.feeds):.2f}×",
        f"{slowest_operator(original)}; {slowest_operator(others['int8'])}",
        f"{far_operators(original)}; {far_operators(others['int8'])}",
    ]
    print("|", " | ".join(cells), "|", flush=True)


def slow_nodes(folder: Path) -> None:
    print("\n| Slow node | Found | Times what it needs | Its cure gains |\n|---|---|---|---|")
    for name, build in slow_models.SLOW_NODES.items():
        file = folder / "slow.onnx"
        onnx.save(build(), file)
        feeds = wb.workload(file).feeds
        profile = profiled(file, feeds)
        gain = ""
        if name in slow_models.CURED_NODES:
            onnx.save(slow_models.CURED_NODES[name](), folder / "cured.onnx")
            gain = f"{speedup(file, folder / 'cured.onnx', feeds):.1f}×"
        print(f"| {name} | {far_operators(profile)} | {slowest_operator(profile)} | {gain} |")


def main(folder: str, *names: str) -> None:
    logging.disable(logging.WARNING)
    ort.set_default_logger_severity(3)
    models = Path(folder)
    models.mkdir(parents=True, exist_ok=True)
    everything = "minilm distilbert resnet resnet18 vit smol gpt2 whisper wav2vec2 piper slow"
    print(
        "| Model | Operations | Of the limit | Ceiling for int8 | int8 gained "
        "| Farthest operator: fp32; int8 | `far-from-limit`: fp32; int8 |"
    )
    print("|---" * 7 + "|")
    for name in names or everything.split():
        if name == "slow":
            slow_nodes(models)
        else:
            real_model(name, models)


if __name__ == "__main__":
    main(*sys.argv[1:])
