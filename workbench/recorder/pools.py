"""Threads that spin: ONNX Runtime's own between calls, and other libraries' during them."""

from __future__ import annotations

import os
import sys
import threading
import time
from collections.abc import Iterable
from typing import NamedTuple

from .interception import tolerating
from .journal import PAUSE, Journal

# Reading a thread's clock takes 1 µs, so a pause is measured only now and then.
_LEAST_INTERVAL_NS = 10**7
_INTERVAL_NS_PER_THREAD = 3 * 10**5
# In a shorter pause the program has not woken another library's pool, and less CPU time than this
# is not worth a note.
_LEAST_RIVALRY_NS = 10**6


def native_threads() -> set[int]:
    """Return the ids of the threads that Python did not start. Only Linux lists them."""
    if sys.platform == "linux":
        with tolerating(OSError):
            python_threads = {thread.native_id for thread in threading.enumerate()}
            all_threads = {int(name) for name in os.listdir("/proc/self/task")}  # noqa: PTH208
            return all_threads - python_threads
    return set()


def _cpu_ns(threads: Iterable[int]) -> int:
    """Return the CPU time of these threads so far, on Linux."""
    total = 0
    if sys.platform == "linux":
        for thread in list(threads):
            cpu_clock = (~thread << 3) | 6  # Linux's id for the CPU clock of a thread
            with tolerating(OSError):  # It has ended.
                total += time.clock_gettime_ns(cpu_clock)
    return total


class _PauseStart(NamedTuple):
    """The clocks when a pause began, and the thread that read them."""

    now_ns: int
    thread: int
    pool_cpu_ns: int
    cpu_ns: int


class Pauses:
    """Measures the CPU time in some of the stretches in which no call is running."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self.due_ns = 0  # when to measure the next pause
        self.threads: set[int] = set()  # of all the sessions' pools
        self.open: _PauseStart | None = None
        self.rivals: tuple[set[int], int] | None = None  # other pools' threads, and their clocks

    def _pool_cpu_ns(self) -> int:
        if sys.platform == "linux":
            return _cpu_ns(self.threads)
        else:  # Any other thread then counts as the pool's.
            return time.process_time_ns() - time.thread_time_ns()

    def begin(self, now: int) -> None:
        """Begin to measure a pause."""
        self.open = _PauseStart(
            now_ns=now,
            thread=threading.get_ident(),
            pool_cpu_ns=self._pool_cpu_ns(),
            cpu_ns=time.process_time_ns(),
        )
        self.due_ns = now + max(_LEAST_INTERVAL_NS, _INTERVAL_NS_PER_THREAD * len(self.threads))

    def end(self) -> None:
        """Record the open pause, since a call begins."""
        # One statement, so that two threads do not both end the same pause.
        start, self.open = self.open, None
        if start is None:
            return
        # Only on Linux does the pool's CPU time not depend on which thread reads it.
        if sys.platform == "linux" or start.thread == threading.get_ident():
            pool_cpu_ns = max(self._pool_cpu_ns() - start.pool_cpu_ns, 0)
            cpu_ns = time.process_time_ns() - start.cpu_ns
            end_ns = time.perf_counter_ns()
            self._journal.span(
                PAUSE, start.now_ns, end_ns, thread=0, pool_cpu_ns=pool_cpu_ns, cpu_ns=cpu_ns
            )
            if end_ns - start.now_ns >= _LEAST_RIVALRY_NS:
                others = native_threads() - self.threads
                self.rivals = (others, _cpu_ns(others))

    def note_rivals(self, session: int) -> None:
        """Note the CPU time that other libraries' threads took during the call that just ended."""
        rivals, self.rivals = self.rivals, None
        if rivals is not None:
            threads, before_ns = rivals
            cpu_ns = _cpu_ns(threads) - before_ns
            if cpu_ns >= _LEAST_RIVALRY_NS:
                self._journal.note("other pools", session=session, cpu_ns=cpu_ns)
