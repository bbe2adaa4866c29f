"""A metric for all-MiniLM-L6-v2: how often a sentence's nearest neighbours share its topic.

Give `--metric topic_accuracy.py:accuracy`. Run as a script, it writes the sentences as inputs into
the folder that you name.

It needs `pip install "tokenizers<1"`.
The sentences in topics.tsv are model-written and model-labelled.
"""

import csv
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

NEIGHBOURS = 3

with Path(__file__).with_name("topics.tsv").open(encoding="utf-8") as file:
    ROWS = list(csv.DictReader(file, delimiter="\t"))
TOKENIZER = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))


def feeds(text: str) -> dict[str, Any]:
    encoded = TOKENIZER.encode(text)
    ids = np.array([encoded.ids[: sum(encoded.attention_mask)]], np.int64)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def accuracy(run: Callable[[dict[str, Any]], Any]) -> float:
    vectors = np.array([run(feeds(row["text"]))[0][0].mean(axis=0) for row in ROWS])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    similarity = vectors @ vectors.T
    np.fill_diagonal(similarity, -1)
    topics = np.array([row["topic"] for row in ROWS])
    nearest = np.argsort(-similarity, axis=1)[:, :NEIGHBOURS]
    return float(np.mean(topics[nearest] == topics[:, None]))


if __name__ == "__main__":
    import sys

    (folder := Path(sys.argv[1])).mkdir(parents=True, exist_ok=True)
    for number, row in enumerate(ROWS):
        np.savez(folder / f"{number}.npz", **feeds(row["text"]))
