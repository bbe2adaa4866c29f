"""Look at the values of some calls: is an input an earlier output, unchanged, longer, or padding?

That takes time, so it is done for a few calls in a row, and then not for a long while.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import tensors
from .journal import Journal
from .tracks import Track

# The calls in a series. The first is longer, since a short program may have no other.
_FIRST_CALLS = 24
_LATER_CALLS = 8
# A series that has cost this much ends early, but only after a few calls that can be compared.
_MOST_NS = 20 * 10**6
_LEAST_CALLS = 4
# The pause after a series is this many times its cost, so looking takes about 0.3% of the time.
_PAUSE_FACTOR = 300
_LEAST_PAUSE_NS = 50 * 10**6
_MOST_BEAMS = 16  # A beam search reorders its rows, so this many are remembered.


class ValueWatch:
    """Compares the inputs of a series of calls with the inputs and outputs before them."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.due_ns = 0  # when the next series begins
        self._begin_series(_FIRST_CALLS)

    def _begin_series(self, calls: int) -> None:
        self._calls_wanted = calls
        self._calls_seen = 0
        self._spent_ns = 0
        self._outputs: dict[Any, tuple[int, str]] = {}  # track and name, by fingerprint
        self._inputs: dict[tuple[int, str], Any] = {}  # fingerprints, by track and name
        # The length and the rows' fingerprints, by track, name and thread.
        self._sequences: dict[tuple[int, str, int], tuple[int, set[Any]]] = {}

    def look(
        self,
        track: Track,
        feeds: Mapping[str, Any],
        output_names: Sequence[str],
        outputs: Sequence[Any],
    ) -> None:
        """Note what one call's inputs show, and remember its outputs."""
        start = time.perf_counter_ns()
        observations = {}
        for name, value in feeds.items():
            if not tensors.is_on_host(value) or isinstance(value, (list, dict)):
                continue
            array = tensors.as_array(value, track.types.get(name))
            if array is not None and array.dtype.kind in tensors.NUMERIC_KINDS:
                observations[name] = self._observe_input(track, name, array)
        for name, value in zip(output_names, outputs):
            if type(value) is np.ndarray and value.dtype.kind in tensors.NUMERIC_KINDS:
                self._outputs[tensors.fingerprint(value)] = (track.number, name)
        self._journal.note("values", session=track.number, inputs=observations)
        self._journal.own_work(start)
        self._count_look(start, time.perf_counter_ns())

    def _observe_input(self, track: Track, name: str, array: Any) -> dict[str, Any]:
        """Return an input's padding, and whether it equals its last value or an earlier output."""
        fingerprint = tensors.fingerprint(array)
        last_fingerprint = self._inputs.get((track.number, name))
        self._inputs[track.number, name] = fingerprint
        observation: dict[str, Any] = {"padding": tensors.padding_of(name, array)}
        if last_fingerprint is not None:
            observation["same"] = fingerprint == last_fingerprint
            if tensors.is_uniform(array):  # All zeros, say, may equal an output by chance.
                observation["from"] = None
            else:
                observation["from"] = self._outputs.get(fingerprint)
        if array.size and tensors.may_be_tokens(name, array.dtype, array.ndim):
            observation["continues"] = self._continues(track, name, array)
        return observation

    def _continues(self, track: Track, name: str, tokens: Any) -> bool | None:
        """If the tokens are one more than in the last call, return whether they repeat those."""
        key = (track.number, name, threading.get_ident())
        last_length, last_rows = self._sequences.get(key, (-1, set()))
        length = tokens.shape[1]
        self._sequences[key] = (length, {tensors.fingerprint(row) for row in tokens[:_MOST_BEAMS]})
        if length != last_length + 1:
            return None
        return tensors.fingerprint(tokens[0, :-1]) in last_rows

    def _count_look(self, start: int, end: int) -> None:
        """Count one look, and end the series if it is complete or has cost too much."""
        self._calls_seen += 1
        self._spent_ns += end - start
        is_costly = self._spent_ns > _MOST_NS and self._calls_seen >= _LEAST_CALLS
        if self._calls_seen >= self._calls_wanted or is_costly:
            self.due_ns = end + max(_PAUSE_FACTOR * self._spent_ns, _LEAST_PAUSE_NS)
            self._begin_series(_LATER_CALLS)
