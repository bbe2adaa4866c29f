"""Answer questions with SmolLM2-135M-Instruct, greedily and with a KV cache."""

import argparse
import json
from pathlib import Path

import numpy as np
import onnxruntime as ort
from stopwatch import stopwatch
from tokenizers import Tokenizer

TEMPLATE = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("questions", type=Path, help="one on each line")
parser.add_argument("--model", default="models/smol/model.onnx")
parser.add_argument("--tokens", type=int, default=24, help="the length of each answer")
args = parser.parse_args()

session = ort.InferenceSession(args.model, providers=["CPUExecutionProvider"])
tokenizer = Tokenizer.from_file("models/smol/tokenizer.json")
cache_inputs = [each for each in session.get_inputs() if each.name.startswith("past_key_values")]


def generate(prompt: list[int]) -> list[int]:
    feeds = {}
    for each in cache_inputs:
        feeds[each.name] = np.zeros((1, each.shape[1], 0, each.shape[3]), np.float32)

    tokens = list(prompt)
    cached = 0
    for _ in range(args.tokens):
        feeds["input_ids"] = np.array([tokens[cached:]])
        feeds["position_ids"] = np.array([range(cached, len(tokens))])
        feeds["attention_mask"] = np.ones((1, len(tokens)), np.int64)
        logits, *cache = session.run(None, feeds)
        for each, value in zip(cache_inputs, cache, strict=True):
            feeds[each.name] = value
        cached = len(tokens)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(prompt) :]


with stopwatch():
    for question in args.questions.read_text("utf-8").splitlines():
        prompt = tokenizer.encode(TEMPLATE.format(question)).ids
        answer = generate(prompt)
        print(json.dumps({"text": tokenizer.decode(answer), "prompt": prompt, "answer": answer}))
