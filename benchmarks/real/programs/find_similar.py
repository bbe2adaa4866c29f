"""Find the two most similar passages to each passage, with FastEmbed."""

import argparse
import json
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType
from stopwatch import stopwatch

NAME = "Xenova/all-MiniLM-L6-v2"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("passages", type=Path, help="one on each line")
parser.add_argument("--model", default="models/embed", help="a copy of the model's repository")
args = parser.parse_args()

TextEmbedding.add_custom_model(
    NAME, pooling=PoolingType.MEAN, normalization=True, sources=ModelSource(hf=NAME), dim=384
)
model = TextEmbedding(NAME, cache_dir=args.model, specific_model_path=args.model)

with stopwatch():
    passages = args.passages.read_text("utf-8").splitlines()
    vectors = np.array(list(model.embed(passages, batch_size=16)))
    similarities = vectors @ vectors.T
    np.fill_diagonal(similarities, -1)
    for row in similarities:
        nearest = np.argsort(-row)[:2]
        print(json.dumps({"nearest": nearest.tolist(), "similarities": row[nearest].tolist()}))
