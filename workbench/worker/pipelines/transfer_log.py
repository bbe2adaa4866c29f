"""The transfer log of one pass through a pipeline. Its size does not grow with the steps."""

from __future__ import annotations

import math
import zlib
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from ..protocol import PassLog

# These trade the detail of the plots against the size of the result.
_CALLS_IN_TIMELINE = 64
_MOST_EVENTS = 100 * _CALLS_IN_TIMELINE
_PROGRESS_POINTS = 100


def byte_size(value: Any) -> int:
    """Return the bytes of a numeric array, or of a list of them. Anything else counts as 0."""
    if isinstance(value, list):
        return sum(byte_size(item) for item in value)
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return value.nbytes
    return 0


class TransferLog:
    """Counts the transfers, model calls and host steps of one pass."""

    def __init__(self, expected_calls: int) -> None:
        self.calls: Counter[str] = Counter()
        self.call_count = 0
        self.given_bytes = 0
        self.result_bytes = 0
        self.host_ms = 0.0
        # (tensor, direction, cause) -> bytes -> how often
        self.sizes: dict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
        self.repeats: Counter[str] = Counter()
        self.events: list[tuple[str, str, float]] = []  # kind, name, and bytes or milliseconds
        self._checksums: dict[str, int] = {}
        self._calls_per_point = max(1, math.ceil(expected_calls / _PROGRESS_POINTS))
        self._progress: Counter[tuple[int, str, int]] = Counter()

    def transfer(self, tensor: str, direction: str, cause: str, size: int) -> None:
        """Note one transfer of `size` bytes."""
        if not size:
            return
        self.sizes[tensor, direction, cause][size] += 1
        if direction != "d2d" and cause != "wait":
            point = math.ceil(max(self.call_count, 1) / self._calls_per_point)
            self._progress[point * self._calls_per_point, direction, size] += 1
            self._event(direction, tensor, size)

    def made_on_host(self, tensor: str, array: Any) -> None:
        """Note an upload of the very values that went to this input last time."""
        checksum = zlib.crc32(array.tobytes())
        self.repeats[tensor] += self._checksums.get(tensor) == checksum
        self._checksums[tensor] = checksum

    def begin_call(self, model: str) -> None:
        """Note that a call of the model begins."""
        self.calls[model] += 1
        self.call_count += 1

    def model_ran(self, model: str, ms: float) -> None:
        """Note in the timeline that the model ran for that long."""
        self._event("model", model, ms)

    def host_step(self, name: str, ms: float) -> None:
        """Note that the pipeline's own code ran for that long."""
        self.host_ms += ms
        self._event("host", name, ms)

    def _event(self, kind: str, name: str, amount: float) -> None:
        if self.call_count <= _CALLS_IN_TIMELINE and len(self.events) < _MOST_EVENTS:
            self.events.append((kind, name, amount))

    def as_plain(self) -> PassLog:
        """Return the log as values that can be sent to the parent."""
        progress = []
        for (call, direction, size), count in self._progress.items():
            progress.append((min(call, self.call_count), direction, size, count))
        return {
            "transfers": [(*key, list(sizes.items())) for key, sizes in self.sizes.items()],
            "progress": progress,
            "events": self.events,
            "calls": dict(self.calls),
            "repeats": dict(self.repeats),
            "given_bytes": self.given_bytes,
            "result_bytes": self.result_bytes,
            "host_ms": self.host_ms,
        }
