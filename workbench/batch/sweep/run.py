"""Run a grid of notebooks, resuming where an earlier run stopped."""

import contextlib
import dataclasses
import functools
import hashlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout
from msgspec.structs import replace

from workbench.arguments import is_unset
from workbench.batch import pages
from workbench.batch.sweep.cluster import Cluster
from workbench.batch.sweep.grid import Job, read_grid
from workbench.batch.sweep.result import Cell, Sweep
from workbench.batch.sweep.runs import needs, record, recorded, run_cell, why_unavailable
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, writable_folder, write_file
from workbench.privacy import keeping_private
from workbench.progress import announce
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.results.tables import Table
from workbench.runtime.runtimes import find_runtime

_LOCK = ".sweep.lock"  # It also marks the folder as a sweep's.
_NUMBERS = ("value", "ci_low", "ci_high")


def sweep(
    file: PathLike,
    *,
    out: PathLike | None = None,
    scheduler: str | None = None,
    every_machine: bool = False,
    retry_failed: bool = False,
    dry_run: bool = False,
    keep_private: bool = False,
) -> Sweep:
    """Run notebooks × models × providers × shapes × runtimes, as a YAML file lists them.

    Finished cells are kept, unless their model, notebook or parameters have changed. `scheduler`
    is the address of a Dask cluster; with `every_machine`, each of its workers runs every cell.
    `dry_run` checks, plans and indexes, and runs nothing. The file is described in docs/batch.md.
    """
    path, is_remote = absolute(file), not is_unset(scheduler)
    grid = read_grid(path)
    if every_machine and not is_remote:
        raise WorkbenchError(
            "Without a cluster there is one machine.", "Add `--scheduler ADDRESS`."
        )
    with contextlib.ExitStack() as stack:
        stack.enter_context(keeping_private(keep_private))
        cluster = stack.enter_context(Cluster(str(scheduler))) if is_remote else None
        jobs = _placed(grid.jobs, cluster.machine_names() if cluster else None, every_machine)
        folder = stack.enter_context(
            _claimed(grid.out if out is None or is_unset(out) else absolute(out))
        )
        cells = {job.cell.id: job.cell for job in jobs}
        finished = ("ok",) if retry_failed else ("ok", "failed")
        earlier = filter(None, (recorded(folder / "cells" / name) for name in cells))
        kept = {cell.id: cell for cell in earlier if cell.status in finished and cell.id in cells}
        cells.update(kept)
        left = [] if dry_run else [job for job in jobs if job.cell.id not in kept]

        def note(cell: Cell) -> None:
            record(cell, folder / "cells" / cell.id)
            cells[cell.id] = cell
            done = sum(each.status != "pending" for each in cells.values())
            announce(
                f"{done}/{len(cells)} {cell.status}: {cell.notebook} {cell.model} {cell.providers}"
            )

        try:
            (cluster.run if cluster else _run_here)(left, folder / "cells", note)
        finally:  # Interrupted, it still indexes what it has.
            result = Sweep(
                environment=current_environment(),
                name=path.name,
                index=str(folder / "index.html"),
                on_every_machine=every_machine,
                cells=tuple(cells.values()),
                reused=len(kept),
            )
            result = result.with_findings(
                [*_findings(result), *(cluster.findings if cluster else ())]
            )
            _write_index(result, folder)
    return result


def _placed(jobs: list[Job], machines: list[str] | None, on_each: bool) -> list[Job]:
    """A cell is also told apart by where it runs: its machine, or this one's ONNX Runtime."""

    @functools.cache
    def version(python: str | None) -> str:
        try:
            return "cluster" if machines else str(find_runtime(python).environment.onnxruntime)
        except WorkbenchError:
            return ""

    def placed(job: Job, machine: str) -> Job:
        where = f"{job.cell.id} {machine} {version(job.parameters.get('python'))}"
        name = hashlib.sha256(where.encode()).hexdigest()[:16]
        return dataclasses.replace(job, cell=replace(job.cell, id=name, machine=machine))

    return [
        placed(job, machine)
        for job in jobs
        for machine in (machines if machines and on_each else [""])
    ]


@contextlib.contextmanager
def _claimed(path: Path) -> Iterator[Path]:
    folder = writable_folder(path, "Give `--out` a folder that you can write to.")
    is_ours = (folder / _LOCK).exists() or (
        pages.is_ours(folder / "index.html") and (folder / "sweep.json").exists()
    )
    theirs = [
        name
        for name in ("index.html", "results.csv", "results.parquet", "sweep.json")
        if (folder / name).exists()
    ]
    if theirs and not is_ours:
        raise WorkbenchError(
            f"The sweep would overwrite {folder / theirs[0]}.", "Give `--out` another folder."
        )
    (folder / _LOCK).touch()
    try:
        with FileLock(folder / f"{_LOCK}.held", timeout=0):
            yield folder
    except Timeout:
        raise WorkbenchError(
            f"Another sweep is at work in {folder}.", "Wait for it to end."
        ) from None


def _run_here(jobs: list[Job], cells: Path, finished: Callable[[Cell], None]) -> None:
    why_not = functools.cache(why_unavailable)
    for job in jobs:
        if all(why_not(*need) for need in needs(job)):
            finished(replace(job.cell, status="unavailable", error=why_not(*needs(job)[0])))
        else:
            finished(run_cell(job, cells / job.cell.id))


def _findings(result: Sweep) -> Iterator[Finding]:
    if failed := result.failed:
        message = f"{len(failed):,} of the cells failed; the first with {failed[0].error}"
        yield Finding("cells-failed", "error", message, "Mend that, and add `--retry-failed`.")
    for why in dict.fromkeys(cell.error for cell in result.cells if cell.status == "unavailable"):
        remedy = "`workbench doctor` says why. The next run tries them again."
        yield Finding("cells-unavailable", "warning", f"Cells could not run. {why}.", remedy)


def _write_index(result: Sweep, folder: Path) -> None:
    shared = result.shareable()
    rows, parquet = shared.tidy_rows(), io.BytesIO()
    frame = pd.DataFrame(rows)
    frame.astype({name: "float64" if name in _NUMBERS else "string" for name in frame}).to_parquet(
        parquet
    )
    write_file(folder / "results.parquet", parquet.getvalue())
    write_file(folder / "results.csv", Table("", rows).to_csv())
    result.save(folder / "sweep.json")
    pages.write_sweep(folder, shared)
