"""Tell a language model by its calls, and sum them up as prompts and new tokens."""

import re

import numpy as np

from workbench.commands.watch.result import Generation
from workbench.commands.watch.sessions import SessionGroup
from workbench.worker.arrays import Array

_CACHE = re.compile(r"past|cache", re.IGNORECASE)
_NO_TOKENS = re.compile(r"mask|pos|type|len|past|cache|encoder", re.IGNORECASE)
_LEAST_CACHE_RANK = 3  # batch, positions and features
# Fewer calls that each grow by one may be inputs that happen to be sorted by length.
_LEAST_STEPS = 4


def generation_of(group: SessionGroup, calls: Array) -> Generation | None:
    """Return what a session read and wrote, or None if it generates no text."""
    token_input = _token_input(group)
    calls = calls[calls["shape"] >= 0]
    if token_input is None or not len(calls):
        return None
    calls = calls[np.lexsort((calls["start_ns"], calls["thread"], calls["process"]))]
    sides = [shape["inputs"].get(token_input, ()) for shape in group.shapes]
    if any(len(shape) < 2 for shape in sides):
        return None
    rows, lengths = np.array([shape[:2] for shape in sides])[calls["shape"]].T

    takes_cache = any(_is_cache(name, shape) for name, shape in group.note["declared"].items())
    is_repeating = np.zeros(len(calls), bool)
    if (takes_cache or _predicts_tokens(group)) and _repeats_tokens(group, token_input):
        is_repeating[1:] = np.diff(lengths) == 1
    is_step = is_repeating | (takes_cache & (lengths == 1))
    if is_step.sum() < _LEAST_STEPS:
        return None

    times_ms = calls["ns"] / 1e6
    return Generation(
        takes_cache=takes_cache,
        prompts=int(rows[~is_step].sum()),
        prompt_tokens=int((rows * lengths)[~is_step].sum()),
        prompt_ms=float(times_ms[~is_step].sum()),
        steps=int(is_step.sum()),
        new_tokens=int(rows[is_step].sum()),
        steps_ms=float(times_ms[is_step].sum()),
        repeating_steps=int(is_repeating.sum()),
        repeated_tokens=int((rows * (lengths - 1))[is_repeating].sum()),
        repeating_ms=float(times_ms[is_repeating].sum()),
    )


def _token_input(group: SessionGroup) -> str | None:
    """Return the input that holds the tokens, as ids or as embeddings."""
    for name, shape in group.note["declared"].items():
        holds_ids = len(shape) == 2 and "int" in group.note["types"][name]
        holds_embeddings = len(shape) == 3 and "embed" in name.lower()
        if (holds_ids or holds_embeddings) and not _NO_TOKENS.search(name):
            return str(name)
    return None


def _is_cache(name: str, shape: list[object]) -> bool:
    return bool(_CACHE.search(name)) and len(shape) >= _LEAST_CACHE_RANK


def _predicts_tokens(group: SessionGroup) -> bool:
    """Tell a decoder without a cache from an encoder that is given a growing text."""
    outputs = group.note["outputs"]
    return any("logits" in name.lower() and len(outputs[name]) == 3 for name in outputs)


def _repeats_tokens(group: SessionGroup, token_input: str) -> bool:
    """Return whether the calls that were one token longer mostly began with the call before."""
    looks = [note["inputs"].get(token_input, {}) for _, note in group.notes("values")]
    answers = [look.get("continues") for look in looks]
    return answers.count(True) > answers.count(False)
