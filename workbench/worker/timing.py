"""The timing loop."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Callable, Sequence

_MOST_SAMPLES = 500  # in one turn: a fast model ends its turn early, and fewer times are sent
# Longer than a tick of the CPU clock.
_QUIET_POLL_SECONDS = 0.02 if sys.platform == "win32" else 0.008
_QUIET_LIMIT_SECONDS = 0.5  # A thread that never rests must not hold up the measurement.


def ms_since(start: float) -> float:
    """Return the milliseconds since `start`, a value of `time.perf_counter()`."""
    return (time.perf_counter() - start) * 1000


def time_calls(call: Callable[[], object], seconds: float, most: int | None = None) -> list[float]:
    """Return the milliseconds of each call: at least one, and until `seconds` are spent."""
    return time_passes([call], seconds, most)


def time_passes(
    calls: Sequence[Callable[[], object]], seconds: float, most: int | None = None
) -> list[float]:
    """Return the milliseconds of each call, in one whole pass or more, for `seconds`."""
    most = most or _MOST_SAMPLES
    samples = []
    clock = time.perf_counter
    deadline = clock() + seconds
    gc.disable()  # A collection would count as part of a call.
    try:
        while True:
            for call in calls:
                start = clock()
                call()
                end = clock()
                samples.append(end - start)
            if end >= deadline or len(samples) >= most:
                return [round(sample * 1000, 6) for sample in samples]
    finally:
        gc.enable()


def wait_until_quiet() -> None:
    """Return once this process has stopped using the CPU.

    ONNX Runtime's threads spin for a while after a run, which would slow the next candidate.
    Switching spinning off would change the very thing that is measured.
    """
    deadline = time.perf_counter() + _QUIET_LIMIT_SECONDS
    while time.perf_counter() < deadline:
        before = time.process_time()
        time.sleep(_QUIET_POLL_SECONDS)
        if time.process_time() - before < _QUIET_POLL_SECONDS / 2:
            return
