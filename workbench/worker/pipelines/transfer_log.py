"""What one pass through a pipeline made cross. Its size does not grow with the steps."""

from __future__ import annotations

import zlib
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from ..protocol import PassLog

_CALLS_IN_TIMELINE = 64
_POINTS = 100


def byte_size(value: Any) -> int:
    if isinstance(value, list):
        return sum(byte_size(item) for item in value)
    return value.nbytes if isinstance(value, np.ndarray) and value.dtype.kind != "O" else 0


class TransferLog:
    def __init__(self, expected_calls: int) -> None:
        self.calls: Counter[str] = Counter()
        self.call_count = self.given_bytes = self.result_bytes = 0
        self.host_ms = 0.0
        # (tensor, direction, cause) -> bytes -> how often
        self.sizes: dict[tuple[str, str, str], Counter[int]] = defaultdict(Counter)
        self.repeats: Counter[str] = Counter()
        self.events: list[tuple[str, str, float]] = []  # kind, name, and bytes or milliseconds
        self._checksums: dict[str, int] = {}
        self._stride = max(1, -(-expected_calls // _POINTS))
        self._progress: Counter[tuple[int, str, int]] = Counter()

    def transfer(self, tensor: str, direction: str, cause: str, size: int) -> None:
        if not size:
            return
        self.sizes[tensor, direction, cause][size] += 1
        if direction != "d2d" and cause != "wait":
            call = -(-max(self.call_count, 1) // self._stride) * self._stride
            self._progress[call, direction, size] += 1
            self._event(direction, tensor, size)

    def made_on_host(self, tensor: str, array: Any) -> None:
        """Note an upload of the very values that went to this input last time."""
        checksum = zlib.crc32(array.tobytes())
        self.repeats[tensor] += self._checksums.get(tensor) == checksum
        self._checksums[tensor] = checksum

    def begin_call(self, model: str) -> None:
        self.calls[model] += 1
        self.call_count += 1

    def model_ran(self, model: str, ms: float) -> None:
        self._event("model", model, ms)

    def host_step(self, name: str, ms: float) -> None:
        self.host_ms += ms
        self._event("host", name, ms)

    def _event(self, kind: str, name: str, amount: float) -> None:
        if self.call_count <= _CALLS_IN_TIMELINE and len(self.events) < 100 * _CALLS_IN_TIMELINE:
            self.events.append((kind, name, amount))

    def as_plain(self) -> PassLog:
        progress = [
            (min(key[0], self.call_count), *key[1:], n) for key, n in self._progress.items()
        ]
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
