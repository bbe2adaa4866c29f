"""On Windows a virus scanner or an indexer holds a new file for a moment, and it cannot move."""

from __future__ import annotations

import contextlib
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_PAUSE_SECONDS = 0.1


def rename(source: Path, target: Path, *, overwrite: bool = False) -> Path:
    _patiently(lambda: (source.replace if overwrite else source.rename)(target), seconds=10)
    return target


def remove_folder(folder: Path) -> None:
    """As far as it can be removed: what is left is no reason to lose a result."""
    if sys.platform == "win32":
        with contextlib.suppress(OSError):
            _patiently(lambda: shutil.rmtree(folder), seconds=1)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def temporary_folder() -> Iterator[str]:
    folder = tempfile.mkdtemp()
    try:
        yield folder
    finally:
        remove_folder(Path(folder))


def _patiently(action: Callable[[], object], seconds: float) -> None:
    for _ in range(round(seconds / _PAUSE_SECONDS) if sys.platform == "win32" else 0):
        try:
            action()
            return
        except PermissionError:
            time.sleep(_PAUSE_SECONDS)
    action()
