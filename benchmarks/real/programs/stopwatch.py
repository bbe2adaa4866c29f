"""Reports how long a program works after its start-up."""

import contextlib
import sys
import time
from collections.abc import Iterator


@contextlib.contextmanager
def stopwatch() -> Iterator[None]:
    start = time.perf_counter()
    yield
    print(f"worked for {time.perf_counter() - start:.3f} s", file=sys.stderr)
