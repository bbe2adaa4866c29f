"""Keep a copy of ONNX Runtime's log, which its C++ code writes straight to standard error."""

from __future__ import annotations

import contextlib
import os
import sys
from collections.abc import Iterator

from .interception import tolerating
from .journal import UNSENT, Journal

_MOST_KEPT = 200_000


def is_only_thread() -> bool:
    return len(sys._current_frames()) == 1


class NativeLog:
    """Standard error belongs to the whole process. So it is copied only in a process with one
    thread, while that thread is inside ONNX Runtime and can start no subprocess."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._real = -1

    @contextlib.contextmanager
    def copying(self, texts: list[str]) -> Iterator[None]:
        """Meanwhile standard error is a file: a pipe could fill up, as no thread can read it."""
        if self._real >= 0 or not is_only_thread():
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
        os.fstat(2)  # If it is closed, the file would take its number.
        with (self._journal.folder / UNSENT).open("ab") as file:
            self._real = os.dup(2)
            os.dup2(file.fileno(), 2)

    def restore(self) -> bool:
        real, self._real = self._real, -1
        if real >= 0:
            os.dup2(real, 2)
            os.close(real)
        return real >= 0

    def _pass_on(self, texts: list[str]) -> None:
        with (self._journal.folder / UNSENT).open("r+b") as file:
            content = file.read()
            file.truncate(0)
        texts.append(content[-_MOST_KEPT:].decode("utf-8", "replace"))
        while content:
            content = content[os.write(2, content) :]
