"""ONNX Runtime's own threads: which they are, and the CPU time that they take between calls."""

from __future__ import annotations

import os
import sys
import threading
import time

from .interception import tolerating
from .journal import PAUSE, Journal

_LEAST_INTERVAL_NS, _NS_FOR_EACH_THREAD = 10**7, 3 * 10**5  # Reading a thread's clock takes 1 µs.


def native_threads() -> set[int]:
    """Those that Python did not start. Only Linux lists them."""
    if sys.platform == "linux":
        with tolerating(OSError):
            ours = {each.native_id for each in threading.enumerate()}
            return {int(each) for each in os.listdir("/proc/self/task")} - ours  # noqa: PTH208
    return set()


class Pauses:
    """Some of the stretches in which no call is running."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self.due_ns = journal, 0
        self.threads: set[int] = set()
        self.open: tuple[int, int, int, int] | None = None

    def _pool_cpu_ns(self) -> int:
        if sys.platform == "linux":
            total = 0
            for thread in list(self.threads):
                with tolerating(OSError):  # It has ended.
                    total += time.clock_gettime_ns(~thread << 3 | 6)  # Linux's id of its CPU clock
            return total
        else:  # Any other thread then counts as the pool's.
            return time.process_time_ns() - time.thread_time_ns()

    def begin(self, now: int) -> None:
        self.open = (now, threading.get_ident(), self._pool_cpu_ns(), time.process_time_ns())
        self.due_ns = now + max(_LEAST_INTERVAL_NS, _NS_FOR_EACH_THREAD * len(self.threads))

    def end(self) -> None:
        began, self.open = self.open, None
        if began and (sys.platform == "linux" or began[1] == threading.get_ident()):
            pool, whole = self._pool_cpu_ns() - began[2], time.process_time_ns() - began[3]
            took = time.perf_counter_ns() - began[0]
            self._journal.row(began[0], took, 0, 0, max(pool, 0), whole, -1, -1, -1, PAUSE)
