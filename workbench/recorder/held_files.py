"""Rename and remove files that another program may hold for a moment.

On Windows a virus scanner or an indexer opens each new file, and until it lets go the file cannot
move. The recorder, the worker and the rest of the package all need this. It is here because the
recorder is loaded on its own, and can import nothing from outside its folder.
"""

from __future__ import annotations

import contextlib
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

_PAUSE_SECONDS = 0.1
# A failed rename loses a result, so it is worth a longer wait than a folder that stays behind.
_RENAME_SECONDS = 10
_REMOVE_SECONDS = 1


def rename(source: Path, target: Path, *, overwrite: bool = False) -> Path:
    """Rename a file or a folder, and return its new path."""
    move = source.replace if overwrite else source.rename
    _patiently(lambda: move(target), _RENAME_SECONDS)
    return target


def remove_folder(folder: Path) -> None:
    """Remove as much of a folder as possible. What is left is no reason to lose a result."""
    if sys.platform == "win32":
        with contextlib.suppress(OSError):
            _patiently(lambda: shutil.rmtree(folder), _REMOVE_SECONDS)
    shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def temporary_folder() -> Iterator[str]:
    """Make a temporary folder, and remove it afterwards."""
    folder = tempfile.mkdtemp()
    try:
        yield folder
    finally:
        remove_folder(Path(folder))


def _patiently(action: Callable[[], object], seconds: float) -> None:
    """Do the action. On Windows, try again for that long while permission is denied."""
    if sys.platform == "win32":
        for _ in range(round(seconds / _PAUSE_SECONDS)):
            try:
                action()
                return
            except PermissionError:
                time.sleep(_PAUSE_SECONDS)
    action()
