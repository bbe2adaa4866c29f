"""More answers from a decoder's few inputs: each prompt, followed by the model's own next tokens.

One step of a decoder gives one answer, and its cache makes it too large to record often. A prompt
with its continuation gives an answer for each token, and judges a conversion on the very text that
the original writes.
"""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from workbench.errors import ProviderError
from workbench.measure.input_sets import InputSet
from workbench.measure.runner import SessionRunner
from workbench.models.graph import Graph
from workbench.worker import arrays
from workbench.worker.protocol import Feeds

_TOKENS = "input_ids"
_SCORES = "logits"
# About half of the answers are clear, and it takes 50 of those to show a limit of 2%.
_WANTED_ANSWERS = 150
_MOST_NEW_TOKENS = 20  # for each prompt, so that several prompts are heard


def continued_sets(
    runner: SessionRunner, graph: Graph, sets: Sequence[InputSet], folder: Path
) -> Iterator[InputSet]:
    """Yield further sets, if the model is a decoder and these have too few answers."""
    if not graph.has_kv_cache or all(output.name != _SCORES for output in graph.outputs):
        return
    shapes = [dict(input_set.shapes).get(_TOKENS, ()) for input_set in sets]
    answers = sum(int(np.prod(shape)) for shape in shapes)
    for number, (input_set, shape) in enumerate(zip(sets, shapes, strict=True)):
        is_prompt = len(shape) == 2 and shape[1] > 1
        if answers >= _WANTED_ANSWERS or not is_prompt:
            continue
        file = folder / f"continued-{number}.npz"
        with contextlib.suppress(ProviderError):  # It may take prompts of only one length.
            feeds = _continued(runner, dict(arrays.load(input_set.file)), file)
            answers += feeds[_TOKENS].size - int(np.prod(shape))
            name = f"{input_set.name}, continued"
            yield InputSet.saved(name, feeds, file, is_supplied=False, is_typical=False)


def _continued(runner: SessionRunner, feeds: Feeds, file: Path) -> Feeds:
    for _ in range(_MOST_NEW_TOKENS):
        arrays.save(file, feeds)
        tokens = runner.infer(file)[0][_SCORES][:, -1:].argmax(axis=-1)
        if (tokens == feeds[_TOKENS][:, -1:]).all():
            break  # The text has ended, and its repeated end would be too easy an answer.
        feeds = _with_token(feeds, tokens)
    arrays.save(file, feeds)
    runner.infer(file)  # It raises if the model refuses them.
    return feeds


def _with_token(feeds: Feeds, tokens: arrays.Array) -> Feeds:
    added = {_TOKENS: tokens}
    for name, value in feeds.items():
        if name in ("attention_mask", "decoder_attention_mask"):
            added[name] = np.ones_like(value[:, -1:])
        elif name in ("position_ids", "cache_position"):
            added[name] = value[..., -1:] + 1
    longer = dict(feeds)
    for name, last in added.items():
        longer[name] = np.concatenate([feeds[name], last.astype(feeds[name].dtype)], axis=-1)
    return longer
