"""What runs on a Dask worker. Files come and go as bytes, since no disk is shared."""

import dataclasses
import hashlib
import io
import shutil
import socket
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from workbench.batch.sweep.grid import Job
from workbench.batch.sweep.result import Cell
from workbench.batch.sweep.runs import run_cell
from workbench.files import cache_folder
from workbench.privacy import keeping_private
from workbench.version import __version__

Bundle = dict[str, dict[str, str]]  # a path on the client -> its files' names -> their digests


def identify() -> tuple[str, str]:
    """The version of the workbench, and a name for this host that does not give it away."""
    return __version__, hashlib.sha256(socket.gethostname().encode()).hexdigest()[:6]


def lacking(digests: list[str]) -> list[str]:
    return [each for each in digests if not (cache_folder("sweep-files") / each).is_file()]


def receive(digest: str, draft: str, offset: int, chunk: bytes, is_last: bool) -> None:
    part = cache_folder("sweep-files") / f".{draft}.part"
    with part.open("r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(chunk)
    if is_last:
        part.replace(part.with_name(digest))


def run(job: Job, notebook: bytes, bundle: Bundle, keep_private: bool) -> tuple[Cell, bytes]:
    """The cell, and its folder as a zip archive."""
    with tempfile.TemporaryDirectory(prefix="workbench-") as scratch, keeping_private(keep_private):
        home, places = Path(scratch), {}
        for number, (original, files) in enumerate(bundle.items()):
            for name, digest in files.items():
                (copy := home / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(cache_folder("sweep-files") / digest, copy)
            places[original] = str(home / str(number) / next(iter(files)).partition("/")[0])
        (source := home / job.notebook.name).write_bytes(notebook)
        parameters = {name: _moved(value, places) for name, value in job.parameters.items()}
        cell = run_cell(
            dataclasses.replace(job, notebook=source, parameters=parameters), home / "cell"
        )
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for file in sorted((home / "cell").rglob("*")):
                archive.write(file, file.relative_to(home / "cell"))
    return cell, packed.getvalue()


def _moved(value: Any, places: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_moved(each, places) for each in value]
    if not isinstance(value, str):
        return value
    file, colon, function = value.rpartition(":")
    return places.get(value) or (places[file] + colon + function if file in places else value)
