"""What is particular to the folders of some commands. No other module here names a command.

These facts are not in the folders' records, because the records of earlier releases must work too.
"""

import re
from pathlib import Path
from typing import Any

from workbench.files import digest
from workbench.results.artifacts import Entry
from workbench.results.output.keys import CONTENT_PREFIX, content_key
from workbench.results.output.record import (
    Written,
    inside_only,
    is_plain_file,
    read_json,
    read_record,
    record_path,
)

# No two of these share a folder.
SOLE_OWNERS = ("compile", "tune", "report", "sweep", "watch")
# These leave executed notebooks. One that is run again may replace the JSON files beside it.
NOTEBOOK_OWNERS = ("report", "sweep-run")

_MADE_BY_RECIPE = re.compile(r"compiled-[0-9a-f]{16}/.+|__pycache__/recipe\.[^/]+\.pyc")
_NAME_AND_DIGEST = re.compile(r"(.+) ([0-9a-f]{12})")


def written_in(folder: Path, command: str) -> Written:
    """Return what a command wrote to a folder, with the files that its recipes made since."""
    record = read_record(record_path(folder, command))
    # Earlier releases wrote no keys, but two commands noted which model it was.
    if not record.keys and command == "compile":
        _take_key_from_manifest(record, folder)
    if not record.keys and command == "report":
        _take_key_from_name(record, folder)

    record.files = inside_only(record.files)
    for name in list(record.files):
        if Path(name).name == "recipe.py":
            for file in _made_by_recipe(folder / Path(name).parent):
                record.files[file.relative_to(folder).as_posix()] = digest(file)
    return record


def _take_key_from_manifest(record: Written, folder: Path) -> None:
    manifest = Entry(folder).manifest
    if manifest and "graph" in manifest.key:
        weights = manifest.key.get("external weights", ())
        record.keys = [content_key([manifest.key["graph"], *weights])]


def _take_key_from_name(record: Written, folder: Path) -> None:
    match = _NAME_AND_DIGEST.fullmatch(record.model or "")
    if not match:
        return
    record.model = match[1]
    report = read_json(folder / "report.json", dict[str, Any]) or {}
    # For a program, the digest is that of one recording.
    if not report.get("program"):
        record.keys = [CONTENT_PREFIX + match[2]]


def _made_by_recipe(recipe_folder: Path) -> list[Path]:
    """The caches that a recipe writes as it is used. They go when the recipe is replaced."""
    made = []
    for pattern in ("compiled-*/**/*", "__pycache__/*"):
        for file in recipe_folder.glob(pattern):
            name = file.relative_to(recipe_folder).as_posix()
            if is_plain_file(file) and _MADE_BY_RECIPE.fullmatch(name):
                made.append(file)
    return made
