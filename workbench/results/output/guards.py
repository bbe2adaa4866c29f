"""Keep other processes and Ctrl-C out of the few renames that replace an output."""

import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from workbench.errors import WorkbenchError
from workbench.files import cache_folder


@contextmanager
def one_publisher() -> Iterator[None]:
    """Wait until no other process publishes an output."""
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(WorkbenchError, OSError):  # Saving needs no cache.
            stack.enter_context(FileLock(cache_folder("written") / ".lock"))
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back, and let the first of them take effect at the end."""
    held: list[int] = []

    def hold(number: int, _frame: object) -> None:
        held.append(number)

    def release() -> None:
        if held:
            signal.raise_signal(held[0])

    with ExitStack() as stack:
        stack.callback(release)
        for number in (signal.SIGINT, signal.SIGTERM):
            if not signal.getsignal(number):
                continue  # It has no handler in Python.
            with suppress(ValueError):  # Only the main thread is interrupted.
                handler = signal.signal(number, hold)
                stack.callback(signal.signal, number, handler)
        yield
