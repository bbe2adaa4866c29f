"""Export a real decoder with its KV cache: python benchmarks/export_decoder.py FOLDER

It needs torch, onnxscript and transformers. The folder gets the model and `decode.py`, a
pipeline for `workbench copies --pipeline`.
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache

NAME = "distilbert/distilgpt2"
PROMPTS = ["The quickest way to move a tensor is", "A graphics card has memory of its own"]
PIPELINE = """import numpy as np

MODELS = {{"decoder": "decoder.onnx"}}
CACHE = {cache}
PROMPTS = {prompts}


def inputs(random):
    return {{"ids": np.array([PROMPTS[int(random.random() < 0.6)]], np.int64)}}


def pipeline(run, ids, steps=30):
    cache = {{f"past.{{name}}": np.zeros({empty}, np.float32) for name in CACHE}}
    tokens = []
    for _ in range(steps):
        step = run.decoder(cache, input_ids=ids)
        cache = {{f"past.{{name}}": step[f"present.{{name}}"] for name in CACHE}}
        ids = run.token(step["logits"].argmax(-1).astype(np.int64)[:, None])
        tokens.append(ids)
    return {{"tokens": np.hstack(tokens)}}
"""


class Step(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor, past: list[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2], strict=True)):
            cache.update(keys, values, layer)
        logits = self.model(ids, past_key_values=cache, use_cache=True).logits[:, -1]
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))


def export(folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(NAME, attn_implementation="eager").eval()
    config = model.config
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    heads = config.n_head
    width = config.n_embd // config.n_head
    cache = [f"{layer}.{part}" for layer in range(config.n_layer) for part in ("key", "value")]
    prompts = [tokenizer(text).input_ids[:8] for text in PROMPTS]
    folder.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(
        Step(model).eval(),
        (torch.tensor(prompts[:1]), [torch.zeros(1, heads, 3, width) for _ in cache]),
        folder / "decoder.onnx",
        input_names=["input_ids", *(f"past.{name}" for name in cache)],
        output_names=["logits", *(f"present.{name}" for name in cache)],
        dynamic_shapes=({1: "sequence"}, [{2: "past"} for _ in cache]),
        dynamo=True,
    )
    text = PIPELINE.format(cache=cache, prompts=prompts, empty=(1, heads, 0, width))
    (folder / "decode.py").write_text(text)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
