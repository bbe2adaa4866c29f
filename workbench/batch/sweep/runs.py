"""Run one cell on this machine, into a folder of its own."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from workbench.batch import pages
from workbench.batch.execution import run_lesson
from workbench.batch.sweep.grid import Job
from workbench.batch.sweep.result import Cell
from workbench.eps import PROVIDERS
from workbench.errors import WorkbenchError
from workbench.files import write_file
from workbench.measure import failures
from workbench.measure.candidates import resolve
from workbench.measure.probe import probe
from workbench.privacy import Scrubber
from workbench.runtime.machine import survey_machine

RECORD = "cell.json"  # written last, so that a cell with one is whole


@contextlib.contextmanager
def machine_to_itself() -> Iterator[None]:
    """One measurement at a time, whichever sweep or worker asks."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(PermissionError):  # Another user's lock cannot be shared.
            stack.enter_context(
                FileLock(Path(tempfile.gettempdir()) / "ort-workbench-measuring.lock")
            )
        yield


def why_unavailable(python: str | None, provider: str) -> str:
    """Nothing, if that runtime runs the provider here."""
    try:
        machine = survey_machine(python)
        if provider != "cpu" and any(each.name == provider for each in PROVIDERS):
            with machine_to_itself():
                probe(resolve(provider, None, machine)[0])
    except WorkbenchError as error:
        return f"{provider}: {failures.reason(error)}"
    return ""


def needs(job: Job) -> list[tuple[str | None, str]]:
    """The cell can run where any one of these does. A plugin by path is tried only by running."""
    names = ["cpu"] if "plugins" in job.parameters else job.providers or ["cpu"]
    return [(job.parameters.get("python"), name) for name in names]


def run_cell(job: Job, folder: Path) -> Cell:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    parameters = {**job.parameters, "output_dir": str(folder)}
    with machine_to_itself():
        started = time.time()
        lesson, result = run_lesson(job.notebook, folder, parameters, "measurements")
    if (folder / job.notebook.name).is_file():
        pages.write_lesson(folder, lesson, [], "../../")
    return replace(
        job.cell,
        status=lesson.status,
        answer=lesson.answer,
        error=lesson.error,
        started=started,
        seconds=lesson.seconds,
        attempts=job.cell.attempts + 1,
        environment=result.environment if result else None,
        workload=result.model if result else None,
        figures=tuple(result.measurements()) if result else (),
    )


def record(cell: Cell, folder: Path) -> None:
    write_file(folder / RECORD, Scrubber().json(msgspec.json.encode(cell)))


def recorded(folder: Path) -> Cell | None:
    try:
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=Cell)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None
