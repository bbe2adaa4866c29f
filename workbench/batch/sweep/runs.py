"""One run of a sweep on this machine, and the folder that holds it."""

import contextlib
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec.structs import replace

from workbench.batch import pages
from workbench.batch.execution import collect, execute
from workbench.batch.kernel import Kernel
from workbench.batch.sweep.grid import PlannedRun
from workbench.batch.sweep.result import Cell
from workbench.eps import PROVIDERS
from workbench.errors import WorkbenchError
from workbench.files import write_file
from workbench.measure.candidates import resolve
from workbench.measure.probe import probe
from workbench.privacy import Scrubber
from workbench.results.output import Output
from workbench.runtime.machine import survey_machine

RECORD = "cell.json"


@contextlib.contextmanager
def machine_to_itself() -> Iterator[None]:
    """Wait until no other sweep or worker measures on this machine."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(PermissionError):  # Another user's lock cannot be shared.
            lock = Path(tempfile.gettempdir()) / "ort-workbench-measuring.lock"
            stack.enter_context(FileLock(lock))
        yield


def why_unavailable(python: str | None, provider: str) -> str:
    """Return why that runtime cannot run the provider here, or "" if it can."""
    try:
        machine = survey_machine(python)
        if provider != "cpu" and any(known.name == provider for known in PROVIDERS):
            with machine_to_itself():
                probe(resolve(provider, None, machine)[0])
    except WorkbenchError as error:
        return f"{provider}: {error.reason}"
    return ""


def run_here(plan: PlannedRun, kernel: Kernel, draft: Path) -> Cell:
    """Execute a run's notebook into the draft, and return how it ended."""
    with machine_to_itself():
        started = time.time()
        executed = execute(plan.notebook, draft, plan.parameters, "measurements", kernel)
    [section], results = collect(draft, [executed])
    if (draft / plan.notebook.name).is_file():
        pages.write_section(draft, section, linked=[], to_index="../../")
    run = replace(
        plan.run,
        status=section.status,
        answer=section.answer,
        error=section.error,
        started=started,
        seconds=section.seconds,
        attempts=plan.run.attempts + 1,
    )
    result = results.get(section.name)
    if result is None:
        return run
    return replace(
        run,
        environment=result.environment,
        workload=result.model,
        figures=tuple(result.measurements()),
        findings=result.findings,
    )


def record(run: Cell, folder: Path, fill: Callable[[Path], Cell] | None = None) -> Cell:
    """Publish a run's folder. `fill` writes its files into the draft, and says how it ended."""
    with Output(folder, "sweep-run").draft() as draft:
        if fill:
            run = fill(draft)
        write_file(draft / RECORD, Scrubber().json(msgspec.json.encode(run)))
    return run


def recorded(folder: Path) -> Cell | None:
    """Return the run that was published in that folder, or None."""
    try:
        return msgspec.json.decode((folder / RECORD).read_bytes(), type=Cell)
    except (OSError, msgspec.DecodeError, UnicodeError):
        return None
