"""Where the workbench keeps things, and writing that is never left half done."""

import hashlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from workbench.errors import WorkbenchError

PathLike = str | os.PathLike[str]


def bundled(folder: str) -> Path:
    """`notebooks` or `data`: inside the package when installed, beside it in a checkout."""
    package = Path(__file__).parent
    installed = package / "_bundled" / folder
    return installed if installed.is_dir() else package.parent / folder


def absolute(path: PathLike) -> Path:
    # Not resolve(): following a Hugging Face symlink parts a model from its external data.
    return Path(path).expanduser().absolute()


def cache_root() -> Path:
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
    remedy = "Set WORKBENCH_CACHE to a folder that you can write to."
    return writable_folder(cache_root() / name, remedy)


def write_file(path: PathLike, content: bytes) -> Path:
    """Write the whole file or, on any failure, leave what was there."""
    target = absolute(path)
    draft = writable_folder(target.parent) / f".{uuid.uuid4().hex}.part"
    try:
        draft.write_bytes(content)
        draft.replace(target)
    except OSError as error:
        cause = f"Cannot write {target}: {error.strerror}."
        raise WorkbenchError(cause, "Choose another file name, or free some space.") from None
    finally:
        draft.unlink(missing_ok=True)
    return target


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Be the only process at work on a cache entry. The lock dies with its holder."""
    from filelock import FileLock

    with FileLock(target.with_name(f".{target.name}.lock")):
        for abandoned in target.parent.glob(f".{target.name}.*.part"):
            shutil.rmtree(abandoned, ignore_errors=True)
        yield


@contextmanager
def workspace(target: Path) -> Iterator[Path]:
    """A passing folder beside a locked entry, so that a rename can publish from it."""
    folder = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def discard(target: Path) -> None:
    """Remove a locked entry at once: a reader sees all of it or none."""
    if target.exists():
        with workspace(target) as folder:
            target.rename(folder / "discarded")


def folder_bytes(folder: Path) -> int:
    return sum(file.lstat().st_size for file in folder.rglob("*") if file.is_file())


def utf16_encoding(head: bytes) -> str | None:
    """PowerShell redirects output into UTF-16. Decoding this way keeps any byte order mark."""
    if head.startswith(b"\xff\xfe") or head[1:4:2] == b"\0\0":
        return "utf-16-le"
    if head.startswith(b"\xfe\xff") or head[0:4:2] == b"\0\0":
        return "utf-16-be"
    return None


def digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
