"""Optimizes a model with Olive's own passes at their defaults: `with_olive.py resnet|rerank`."""

import os
import shutil
import sys
from pathlib import Path

os.environ["OLIVE_DISABLE_TELEMETRY"] = "1"
os.environ["CI"] = "true"
sys.path.append(str(Path(__file__).with_name("programs")))

from classify import read_photograph
from olive.data.config import DataComponentConfig, DataConfig
from olive.data.registry import Registry
from olive.hardware import DEFAULT_CPU_ACCELERATOR
from olive.model import ONNXModelHandler
from olive.passes.olive_pass import create_pass_from_dict
from olive.passes.onnx.quantization import OnnxDynamicQuantization, OnnxStaticQuantization
from olive.passes.onnx.transformer_optimization import OrtTransformersOptimization


def passes_for(name: str) -> list[tuple[type, dict]]:
    if name == "rerank":
        bert = {"model_type": "bert", "num_heads": 12, "hidden_size": 384}
        return [(OrtTransformersOptimization, bert), (OnnxDynamicQuantization, {})]
    files = Path("data/photographs/seen.txt").read_text("utf-8").splitlines()[:16]
    seen = [({"pixel_values": read_photograph(file)}, 0) for file in files]
    Registry.register_dataloader("seen")(lambda dataset, **_: seen)
    data = DataConfig(name="seen", dataloader_config=DataComponentConfig(type="seen"))
    return [(OnnxStaticQuantization, {"data_config": data})]


if __name__ == "__main__":
    chosen = sys.argv[1]
    model = ONNXModelHandler(f"models/{chosen}/model.onnx")
    for number, (kind, settings) in enumerate(passes_for(chosen)):
        step = create_pass_from_dict(kind, settings, True, DEFAULT_CPU_ACCELERATOR)
        model = step.run(model, f"olive/{chosen}-{number}")
    shutil.copyfile(model.model_path, f"olive/{chosen}.onnx")
