"""What runs on a Dask worker. Files come and go as bytes, since no disk is shared."""

import dataclasses
import hashlib
import io
import os
import shutil
import socket
import zipfile
from pathlib import Path
from typing import Any

from workbench.batch.kernel import Kernel
from workbench.batch.sweep.grid import PlannedRun
from workbench.batch.sweep.result import Cell
from workbench.batch.sweep.runs import run_here
from workbench.files import cache_folder, scratch_folder
from workbench.privacy import keeping_private
from workbench.results.artifacts import SWEEP_FILES, prune_sweep_files
from workbench.version import __version__

Bundle = dict[str, dict[str, str]]  # a path on the client -> its files' names -> their digests
_KEPT_DAYS = 30  # Longer saves sending a model again, and shorter saves disk space.
# `dask worker` sets these for its own tasks. The user's program will not have them, and they change
# what is measured: the first makes every large allocation slow.
_SET_BY_DASK = {
    "MALLOC_TRIM_THRESHOLD_": "65536",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def identify() -> tuple[str, str]:
    """Return the version of the workbench, and a name for this host that does not give it away."""
    return __version__, hashlib.sha256(socket.gethostname().encode()).hexdigest()[:6]


def lacking(digests: list[str]) -> list[str]:
    """Return those of the files that this worker does not have yet."""
    files = [cache_folder(SWEEP_FILES) / digest for digest in digests]
    for file in filter(Path.is_file, files):
        file.touch()  # Pruning goes by the last use.
    prune_sweep_files(_KEPT_DAYS)
    return [file.name for file in files if not file.is_file()]


def receive(digest: str, draft: str, offset: int, chunk: bytes, is_last: bool) -> None:
    """Store a chunk of a file. The file gets its digest as its name once it is whole."""
    part = cache_folder(SWEEP_FILES) / f".{draft}.part"
    with part.open("r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(chunk)
    if is_last:
        part.replace(part.with_name(digest))


def run(
    plan: PlannedRun, notebook: bytes, bundle: Bundle, keep_private: bool
) -> tuple[Cell, bytes]:
    """Make a run on this worker. Return how it ended, and its folder as a zip archive."""
    # Dask leaves a variable alone if the user has set it, so any other value is theirs.
    variables = {name: text for name, text in os.environ.items() if _SET_BY_DASK.get(name) != text}
    with scratch_folder() as home, keeping_private(keep_private), Kernel(variables) as kernel:
        places = _lay_out(bundle, home)
        source = home / plan.notebook.name
        source.write_bytes(notebook)
        parameters = {name: _moved(value, places) for name, value in plan.parameters.items()}
        plan = dataclasses.replace(plan, notebook=source, parameters=parameters)
        with scratch_folder(home) as draft:
            ended = run_here(plan, kernel, draft)
            return ended, _zipped(draft)


def _lay_out(bundle: Bundle, home: Path) -> dict[str, str]:
    """Copy the received files under their own names. Return where each client path is now."""
    places = {}
    for number, (original, files) in enumerate(bundle.items()):
        folder = home / str(number)
        for name, digest in files.items():
            copy = folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(cache_folder(SWEEP_FILES) / digest, copy)
        # The first name is that of the file itself, or starts with that of the folder.
        first_name = next(iter(files))
        places[original] = str(folder / first_name.partition("/")[0])
    return places


def _zipped(folder: Path) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(folder.rglob("*")):
            archive.write(file, file.relative_to(folder))
    return packed.getvalue()


def _moved(value: Any, places: dict[str, str]) -> Any:
    """A parameter's value, with the client's paths replaced by this worker's."""
    if isinstance(value, list):
        return [_moved(item, places) for item in value]
    if not isinstance(value, str):
        return value
    if value in places:
        return places[value]
    file, _, function = value.rpartition(":")
    if file in places:
        return f"{places[file]}:{function}"
    return value
