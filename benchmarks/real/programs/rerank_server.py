"""Serve a cross-encoder that scores passages for a query."""

import argparse
import contextlib

import numpy as np
import onnxruntime as ort
import uvicorn
from fastapi import FastAPI
from pydantic import BaseModel
from tokenizers import Encoding, Tokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--port", type=int, required=True)
parser.add_argument("--model", default="models/rerank/model.onnx")
parser.add_argument("--threads", type=int, default=0)
parser.add_argument("--unpadded", action="store_true", help="score each passage by itself")
args = parser.parse_args()

options = ort.SessionOptions()
options.intra_op_num_threads = args.threads
session = ort.InferenceSession(args.model, options, providers=["CPUExecutionProvider"])
tokenizer = Tokenizer.from_file("models/rerank/tokenizer.json")
tokenizer.enable_truncation(256)
if args.unpadded:
    tokenizer.no_padding()
else:
    tokenizer.enable_padding()
app = FastAPI()


class Search(BaseModel):
    query: str
    passages: list[str]


def score(batch: list[Encoding]) -> list[float]:
    feeds = {
        "input_ids": np.array([pair.ids for pair in batch]),
        "attention_mask": np.array([pair.attention_mask for pair in batch]),
        "token_type_ids": np.array([pair.type_ids for pair in batch]),
    }
    [logits] = session.run(None, feeds)
    return logits.ravel().tolist()


@app.post("/rerank")
def rerank(search: Search) -> dict[str, list[float]]:
    pairs = tokenizer.encode_batch([(search.query, passage) for passage in search.passages])
    if args.unpadded:
        return {"scores": [score([pair])[0] for pair in pairs]}
    return {"scores": score(pairs)}


with contextlib.suppress(KeyboardInterrupt):
    uvicorn.run(app, host="127.0.0.1", port=args.port, log_level="warning")
