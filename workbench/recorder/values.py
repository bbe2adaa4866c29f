"""Look at the values of some calls: is an input an earlier output, unchanged, or padding?

That takes time, so it is done for a few calls in a row, and then not for a long while.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from . import tensors
from .journal import Journal
from .tracks import Track

_FIRST_CALLS, _LATER_CALLS, _LEAST_CALLS = 24, 8, 4
_MOST_NS = 20 * 10**6  # for one series of calls
_PAUSE_FACTOR, _LEAST_PAUSE_NS = 300, 50 * 10**6


class ValueWatch:
    def __init__(self, journal: Journal) -> None:
        self._journal, self.due_ns = journal, 0
        self._begin(_FIRST_CALLS)

    def _begin(self, calls: int) -> None:
        self._calls, self._looked, self._spent_ns = calls, 0, 0
        self._outputs: dict[Any, tuple[int, str]] = {}  # by fingerprint
        self._inputs: dict[tuple[int, str], Any] = {}

    def look(
        self, track: Track, feeds: Mapping[str, Any], names: Sequence[str], outputs: Sequence[Any]
    ) -> None:
        start, seen = time.perf_counter_ns(), {}
        for name, value in feeds.items():
            is_plain = tensors.is_on_host(value) and not isinstance(value, (list, dict))
            array = tensors.as_array(value, track.types.get(name)) if is_plain else None
            if array is not None and array.dtype.kind in "biuf":
                seen[name] = self._of_input((track.number, name), array)
        for name, value in zip(names, outputs):
            if type(value) is np.ndarray and value.dtype.kind in "biuf":
                self._outputs[tensors.fingerprint(value)] = (track.number, name)
        self._journal.note("values", session=track.number, inputs=seen)
        self._journal.own_work(start)
        end, self._looked = time.perf_counter_ns(), self._looked + 1
        self._spent_ns += end - start
        is_dear = self._spent_ns > _MOST_NS and self._looked >= _LEAST_CALLS
        if self._looked >= self._calls or is_dear:
            self.due_ns = end + max(_PAUSE_FACTOR * self._spent_ns, _LEAST_PAUSE_NS)
            self._begin(_LATER_CALLS)

    def _of_input(self, key: tuple[int, str], array: Any) -> dict[str, Any]:
        now, before = tensors.fingerprint(array), self._inputs.get(key)
        self._inputs[key] = now
        seen: dict[str, Any] = {"padding": tensors.padding_of(key[1], array)}
        if before is not None:
            seen["same"] = now == before
            seen["from"] = None if tensors.is_uniform(array) else self._outputs.get(now)
        return seen
