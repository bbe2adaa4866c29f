"""The workbench's own places: the cache and scratch folders. Users' go through `results.output`."""

import errno
import functools
import hashlib
import json
import os
import platform
import shutil
import signal
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from workbench.errors import WorkbenchError
from workbench.recorder.held_files import remove_folder, rename

PathLike = str | os.PathLike[str]

# A process id means nothing on another host or in another container that shares the disk.
_HOST = hashlib.sha256(platform.node().encode()).hexdigest()[:4]
_LEAST_FREE_BYTES = 2**20  # With less, an unexplained failure is put down to a full disk.
_scratch: dict[Path, int] = {}  # with its owner, since a forked process inherits this


def bundled(folder: str) -> Path:
    """Find `notebooks` or `data`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    installed = package / "_bundled" / folder
    if installed.is_dir():
        return installed
    return package.parent / folder


def absolute(path: PathLike) -> Path:
    """Expand `~` and make the path absolute, without following links."""
    # Not resolve(): following a Hugging Face symlink parts a model from its external data.
    return Path(path).expanduser().absolute()


def cache_root() -> Path:
    """Return the folder of the cache, which may not exist yet."""
    chosen = os.environ.get("WORKBENCH_CACHE")
    return absolute(chosen or platformdirs.user_cache_dir("ort-workbench", appauthor=False))


def writable_folder(path: PathLike, remedy: str = "Choose a folder that you can write to.") -> Path:
    """Create the folder, and prove by writing that it can be used."""
    folder = absolute(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            pass
    except OSError as error:
        why = "it is a file" if folder.is_file() else error.strerror
        raise WorkbenchError(f"Cannot write to the folder {folder}: {why}.", remedy) from None
    return folder


def cache_folder(name: str) -> Path:
    """Return that folder of the cache, made and ready to be written to."""
    remedy = "Set WORKBENCH_CACHE to a folder that you can write to."
    return writable_folder(cache_root() / name, remedy)


def write_file(path: PathLike, content: bytes) -> Path:
    """Write a whole file in the cache or in a draft. On any failure, what was there stays."""
    target = absolute(path)
    draft = writable_folder(target.parent) / f".{uuid.uuid4().hex}.part"
    try:
        draft.write_bytes(content)
        rename(draft, target, overwrite=True)
    except OSError as error:
        cause = f"Cannot write {target}: {error.strerror}."
        raise WorkbenchError(cause, "Choose another file name, or free some space.") from None
    finally:
        with suppress(OSError):
            draft.unlink()
    return target


@contextmanager
def scratch_folder(inside: Path | None = None, *, is_private: bool = False) -> Iterator[Path]:
    """Lend a temporary folder. It is removed on SIGTERM too, and after a kill by the next process.

    It is in the system's temporary folder and only for this user, unless it is `inside` another.
    """
    if inside:
        parent = inside
        prefix = f".workbench-{_HOST}-"
    else:
        parent = absolute(os.environ.get("TMPDIR") or tempfile.gettempdir())
        prefix = f"workbench-{_HOST}-"
    mode = 0o777 if inside and not is_private else 0o700
    folder = parent / f"{prefix}{os.getpid()}-{uuid.uuid4().hex[:8]}"
    _remove_abandoned(parent, prefix)
    _scratch[folder] = os.getpid()
    _swap_sigterm(signal.SIG_DFL, _clean_up_and_die)
    try:
        folder.mkdir(mode)
        yield folder
    except Exception as error:
        why = _why_unusable(folder, error)
        if not why:
            raise
        if inside:
            cause = f"Cannot write to the folder {parent}: {why}."
            remedy = "Free some space there, or choose another folder."
        else:
            cause = f"Cannot write to the temporary folder {parent}: {why}."
            remedy = "Free some space there, or set TMPDIR to another folder."
        raise WorkbenchError(cause, remedy) from None
    finally:
        remove_folder(folder)
        del _scratch[folder]
        if not _scratch:
            _swap_sigterm(_clean_up_and_die, signal.SIG_DFL)


def _why_unusable(folder: Path, error: Exception) -> str | None:
    if isinstance(error, OSError):
        file = str(error.filename2 or error.filename or folder)
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if file.startswith(str(folder)) and (is_full or not folder.exists()):
            return error.strerror
    with suppress(OSError):  # A child that meets a full disk fails in any number of ways.
        if shutil.disk_usage(folder).free < _LEAST_FREE_BYTES:
            return os.strerror(errno.ENOSPC)
    return None


@functools.cache
def _remove_abandoned(parent: Path, prefix: str) -> None:
    """Remove the scratch folders of processes that are gone. Each parent is looked at once."""
    for folder in parent.glob(f"{prefix}*-{'[0-9a-f]' * 8}"):
        import psutil  # Only if there is such a folder: it is slow to import.

        owner = folder.name.split("-")[2]
        if owner.isdecimal() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(folder, ignore_errors=True)


def _swap_sigterm(current: Any, wanted: Any) -> None:
    with suppress(ValueError):  # Only the main thread may.
        if signal.getsignal(signal.SIGTERM) == current:
            signal.signal(signal.SIGTERM, wanted)


def _clean_up_and_die(*_: object) -> None:
    for folder, owner in list(_scratch.items()):
        if owner == os.getpid():
            remove_folder(folder)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.raise_signal(signal.SIGTERM)


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Be the only process at work on a cache entry. The lock dies with its holder."""
    from filelock import FileLock

    with FileLock(target.with_name(f".{target.name}.lock")):
        for abandoned in target.parent.glob(f".{target.name}.*.part"):
            remove_folder(abandoned)
        yield


@contextmanager
def workspace(target: Path) -> Iterator[Path]:
    """Lend a folder beside a locked entry, so that a rename can publish from it."""
    folder = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    folder.mkdir()
    try:
        yield folder
    finally:
        remove_folder(folder)


def discard(target: Path) -> None:
    """Remove a locked entry at once: a reader sees all of it or none."""
    if target.exists():
        with workspace(target) as folder:
            rename(target, folder / "discarded")


def folder_bytes(folder: Path) -> int:
    """Add up the sizes of all files below that folder."""
    return sum(file.lstat().st_size for file in folder.rglob("*") if file.is_file())


def text_encoding(head: bytes) -> str:
    """Return the codec for a file that starts so. It drops any byte order mark.

    PowerShell redirects output into UTF-16. The test suits any text that starts in ASCII.
    """
    return json.detect_encoding(head)


def digest(file: Path) -> str:
    """Return the SHA-256 of a file's content."""
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
