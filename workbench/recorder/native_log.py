"""Keep a copy of ONNX Runtime's log, which its C++ code writes straight to standard error."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

from .interception import tolerating
from .journal import UNSENT, Journal

_MOST_KEPT_BYTES = 200_000  # from the end of a log. All of it still reaches standard error.
_STDERR = 2


def is_only_thread() -> bool:
    """Return whether no other thread of this process is running Python code."""
    return len(sys._current_frames()) == 1


class NativeLog:
    """Copies what is written to standard error, and then passes it on.

    Standard error belongs to the whole process. So it is copied only in a process with one
    thread, while that thread is inside ONNX Runtime and can start no subprocess.
    """

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._real_stderr = -1  # a duplicate of the real standard error, while that is diverted

    @contextlib.contextmanager
    def copying(self, texts: list[str]) -> Iterator[None]:
        """Append to `texts` what is written to standard error in this block.

        Meanwhile standard error is a file: a pipe could fill up, as no thread can read it.
        """
        if self._real_stderr >= 0 or not is_only_thread():
            yield
            return
        try:
            with tolerating(OSError):
                self._divert()
            yield
        finally:
            if self.restore():
                with tolerating(OSError):
                    self._pass_on(texts)

    def _divert(self) -> None:
        self._journal.check_room(0)
        os.fstat(_STDERR)  # If it is closed, the file would take its number.
        with (self._journal.folder / UNSENT).open("ab") as file:
            self._real_stderr = os.dup(_STDERR)
            os.dup2(file.fileno(), _STDERR)

    def restore(self) -> bool:
        """Put the real standard error back, and return whether it was diverted."""
        # One statement, so that a signal handler cannot make us close it twice.
        real, self._real_stderr = self._real_stderr, -1
        if real < 0:
            return False
        os.dup2(real, _STDERR)
        os.close(real)
        return True

    def _pass_on(self, texts: list[str]) -> None:
        with (self._journal.folder / UNSENT).open("r+b") as file:
            content = file.read()
            file.truncate(0)
        texts.append(content[-_MOST_KEPT_BYTES:].decode("utf-8", "replace"))
        while content:
            written = os.write(_STDERR, content)
            content = content[written:]
