"""The record of which files a command wrote, and for which model."""

from pathlib import Path
from typing import Any

import msgspec


class Written(msgspec.Struct, omit_defaults=True):
    """The record of what a command wrote."""

    files: dict[str, str] = {}  # path in the folder -> SHA-256
    model: str | None = None  # its name
    keys: list[str] = []  # see `model_keys`; earlier releases wrote none
    path: str | None = None  # of a single file, whose record is in the cache
    parts: dict[str, "Written"] = {}  # of a folder that several models share, by their stems


def record_path(folder: Path, command: str) -> Path:
    """Return where a command keeps its record in a folder."""
    return folder / f".workbench-{command}.json"


def read_record(file: Path) -> Written:
    """Return the record in a file. One that is missing or damaged lists nothing."""
    record: Written | None = read_json(file, Written)
    return record or Written()


def read_json(file: Path, kind: Any) -> Any:
    """Return a file's content as that type, or None if it cannot be read as one."""
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None


def inside_only(files: dict[str, str]) -> dict[str, str]:
    """Drop the names that lead out of the folder, so that a bad record cannot touch other files."""
    inside = {}
    for name, file_digest in files.items():
        path = Path(name)
        if not path.anchor and ".." not in path.parts:
            inside[name] = file_digest
    return inside


def is_plain_file(path: Path) -> bool:
    """Whether the path is a file itself, and not a link to one."""
    return path.is_file() and not path.is_symlink()
