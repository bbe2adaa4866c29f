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
_KEPT_DAYS = 30
# `dask worker` sets these for its own tasks. The user's program will not have them, and they change
# what is measured: the first makes every large allocation slow.
_SET_BY_DASK = {
    "MALLOC_TRIM_THRESHOLD_": "65536",
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
}


def identify() -> tuple[str, str]:
    """The version of the workbench, and a name for this host that does not give it away."""
    return __version__, hashlib.sha256(socket.gethostname().encode()).hexdigest()[:6]


def lacking(digests: list[str]) -> list[str]:
    files = [cache_folder(SWEEP_FILES) / each for each in digests]
    for file in filter(Path.is_file, files):
        file.touch()  # Pruning goes by the last use.
    prune_sweep_files(_KEPT_DAYS)
    return [file.name for file in files if not file.is_file()]


def receive(digest: str, draft: str, offset: int, chunk: bytes, is_last: bool) -> None:
    part = cache_folder(SWEEP_FILES) / f".{draft}.part"
    with part.open("r+b" if offset else "wb") as file:
        file.seek(offset)
        file.write(chunk)
    if is_last:
        part.replace(part.with_name(digest))


def run(
    plan: PlannedRun, notebook: bytes, bundle: Bundle, keep_private: bool
) -> tuple[Cell, bytes]:
    """The run, and its folder as a zip archive."""
    # Dask leaves a variable alone if the user has set it, so any other value is theirs.
    variables = {name: text for name, text in os.environ.items() if _SET_BY_DASK.get(name) != text}
    with scratch_folder() as home, keeping_private(keep_private), Kernel(variables) as kernel:
        places, packed = {}, io.BytesIO()
        for number, (original, files) in enumerate(bundle.items()):
            for name, digest in files.items():
                (copy := home / str(number) / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(cache_folder(SWEEP_FILES) / digest, copy)
            places[original] = str(home / str(number) / next(iter(files)).partition("/")[0])
        (source := home / plan.notebook.name).write_bytes(notebook)
        parameters = {name: _moved(value, places) for name, value in plan.parameters.items()}
        plan = dataclasses.replace(plan, notebook=source, parameters=parameters)
        with (
            scratch_folder(home) as draft,
            zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as to,
        ):
            ended = run_here(plan, kernel, draft)
            for file in sorted(draft.rglob("*")):
                to.write(file, file.relative_to(draft))
    return ended, packed.getvalue()


def _moved(value: Any, places: dict[str, str]) -> Any:
    if isinstance(value, list):
        return [_moved(each, places) for each in value]
    if not isinstance(value, str):
        return value
    file, colon, function = value.rpartition(":")
    return places.get(value) or (places[file] + colon + function if file in places else value)
