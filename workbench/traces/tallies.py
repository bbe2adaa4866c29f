"""What the readers of traces count as they go.

The processes that help to read a large file import this, so it must not import numpy.
"""

from collections.abc import Hashable
from typing import Any

import msgspec


class Numbering(dict[Any, int]):
    """Gives each key the next number when it is first looked up. Iterating gives them in order."""

    def __missing__(self, key: Hashable) -> int:
        number = len(self)
        self[key] = number
        return number


class PoolUse(msgspec.Struct, gc=False):
    """How some calls of nodes used the thread pool."""

    seen_us: int = 0  # in all the calls whose statistics were read
    parallel_us: int = 0  # in those of them that used the pool
    waiting_us: int = 0  # the calling thread waiting for the others
    threads: int = 0

    def add(self, other: "PoolUse") -> None:
        """Count the other calls too."""
        self.seen_us += other.seen_us
        self.parallel_us += other.parallel_us
        self.waiting_us += other.waiting_us
        self.threads = max(self.threads, other.threads)
