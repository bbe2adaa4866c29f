"""Run a grid of notebooks, resuming where an earlier run stopped."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import msgspec
import pandas as pd
from filelock import FileLock, Timeout
from msgspec.structs import replace

from workbench.arguments import is_unset
from workbench.batch import pages
from workbench.batch.kernel import Kernel
from workbench.batch.sweep.cluster import Cluster
from workbench.batch.sweep.grid import PlannedRun, read_grid
from workbench.batch.sweep.result import Cell, Sweep
from workbench.batch.sweep.runs import record, recorded, run_here, why_unavailable
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute, writable_folder, write_file
from workbench.models.locate import open_model
from workbench.options import OUT_FOLDER_FLAG, Flag
from workbench.privacy import keeping_private
from workbench.progress import announce
from workbench.results.base import current_environment
from workbench.results.output import Output, model_keys
from workbench.results.records import Finding
from workbench.results.tables import Table
from workbench.runtime.runtimes import find_runtime

_INDEX_FILES = ("index.html", "plotly.min.js", "results.csv", "results.parquet", "sweep.json")
_NUMBERS = ("value", "ci_low", "ci_high")


def sweep(
    file: PathLike,
    *,
    out: Annotated[PathLike | None, OUT_FOLDER_FLAG] = None,
    scheduler: Annotated[str | None, Flag("ADDRESS")] = None,
    every_machine: bool = False,
    retry_failed: bool = False,
    dry_run: bool = False,
    keep_private: bool = False,
) -> Sweep:
    """Run a grid of notebooks, models, providers, shapes and runtimes.

    Finished runs are kept, unless what they depend on has changed.

    Args:
        file: A YAML file that lists the grid.
        out: Where to write the results. Default: FILE-results.
        scheduler: The address of a Dask scheduler, to run on a cluster.
        every_machine: Do every run on every worker of the cluster.
        retry_failed: Repeat the runs that failed.
        dry_run: Check the file and list the runs, but do not run them.
        keep_private: Do not remove home folders, user names and host names from the output.

    Returns:
        The status and metrics of each run.
    """
    path = absolute(file)
    plans, default_out = read_grid(path)
    is_remote = not is_unset(scheduler)
    if every_machine and not is_remote:
        raise WorkbenchError(
            "Without a cluster there is one machine.", "Add `--scheduler ADDRESS`."
        )
    if out is None or is_unset(out):
        out = default_out
    output = _output(out, plans)

    with contextlib.ExitStack() as stack:
        stack.enter_context(keeping_private(keep_private))
        cluster = None
        machines = []
        if is_remote:
            cluster = stack.enter_context(Cluster(str(scheduler)))
            machines = cluster.machine_names()
        plans = _placed(plans, machines, every_machine)
        _lock(output.folder, stack)

        folder = output.folder / "cells"
        kept = _finished_earlier(plans, folder, retry_failed)
        runs = {plan.run.id: plan.run for plan in plans} | kept
        to_run = []
        if not dry_run:
            to_run = [plan for plan in plans if plan.run.id not in kept]

        def finish(run: Cell, fill: Callable[[Path], Cell] | None = None) -> None:
            run = record(run, folder / run.id, fill)
            runs[run.id] = run
            done = sum(other.status != "pending" for other in runs.values())
            announce(f"{done}/{len(runs)} {run.status}: {run.notebook} {run.model} {run.providers}")

        try:
            if cluster:
                cluster.run(to_run, finish)
            else:
                _run_locally(to_run, finish)
        finally:  # Interrupted, it still indexes what it has.
            result = Sweep(
                environment=current_environment(),
                name=path.name,
                index=str(output.folder / "index.html"),
                on_every_machine=every_machine,
                cells=tuple(runs.values()),
                reused=len(kept),
            )
            findings = list(_findings(result))
            if cluster:
                findings += cluster.findings
            result = result.with_findings(findings)
            with output.draft() as draft:
                _write_index(result.shareable(), draft, folder)
    return result


def _lock(folder: Path, stack: contextlib.ExitStack) -> None:
    """Keep other sweeps out of the folder until the stack closes."""
    try:
        stack.enter_context(FileLock(writable_folder(folder) / ".sweep.lock.held", timeout=0))
    except Timeout:
        cause = f"Another sweep is at work in {folder}."
        raise WorkbenchError(cause, "Wait for it to end.") from None


def _finished_earlier(plans: list[PlannedRun], folder: Path, retry_failed: bool) -> dict[str, Cell]:
    """The planned runs that need not be made again, by id."""
    finished = ("ok",) if retry_failed else ("ok", "failed")
    planned_ids = {plan.run.id for plan in plans}
    kept = {}
    for plan in plans:
        run = recorded(folder / plan.run.id)
        if run and run.status in finished and run.id in planned_ids:
            kept[run.id] = run
    return kept


def _output(out: PathLike, plans: list[PlannedRun]) -> Output:
    """A grid may gain and lose models. One that shares none with the earlier one is refused."""
    files_by_model = {plan.run.model: plan.model_files for plan in plans}
    names = []
    keys = []
    for model, listed_files in files_by_model.items():
        files = listed_files or open_model(model).files  # A plan lists no files for a sample.
        names.append(files[0].name)
        keys += model_keys(files)
    return Output(out, "sweep", model=", ".join(names), keys=keys, names=_INDEX_FILES)


def _placed(plans: list[PlannedRun], machines: list[str], on_each: bool) -> list[PlannedRun]:
    """A run is also told apart by where it is made: its machine, or this one's ONNX Runtime."""

    @functools.cache
    def version(python: str | None) -> str:
        if machines:
            return "cluster"
        try:
            return str(find_runtime(python).environment.onnxruntime)
        except WorkbenchError:
            return ""

    def placed(plan: PlannedRun, machine: str) -> PlannedRun:
        where = f"{plan.run.id} {machine} {version(plan.parameters.get('python'))}"
        name = hashlib.sha256(where.encode()).hexdigest()[:16]
        return dataclasses.replace(plan, run=replace(plan.run, id=name, machine=machine))

    places = machines if machines and on_each else [""]
    placed_plans = []
    for plan in plans:
        placed_plans += [placed(plan, machine) for machine in places]
    return placed_plans


def _run_locally(plans: list[PlannedRun], finish: Callable[..., None]) -> None:
    why_not = functools.cache(why_unavailable)
    with Kernel() as kernel:
        for plan in plans:
            obstacle = plan.obstacle(why_not)
            if obstacle:
                finish(replace(plan.run, status="unavailable", error=obstacle))
            else:
                finish(plan.run, functools.partial(run_here, plan, kernel))


def _findings(result: Sweep) -> Iterator[Finding]:
    failed = result.failed
    if failed:
        message = f"{len(failed):,} of the runs failed; the first with {failed[0].error}"
        remedy = "Fix that, and add `--retry-failed`."
        data = {"count": len(failed), "error": failed[0].error}
        yield Finding("cells-failed", "error", message, remedy, data=data)
    reasons = [run.error for run in result.cells if run.status == "unavailable"]
    for reason in dict.fromkeys(reasons):
        message = f"Runs could not start. {reason}."
        remedy = "`workbench doctor` says why. The next sweep tries them again."
        yield Finding("cells-unavailable", "warning", message, remedy, data={"reason": reason})


def _write_index(result: Sweep, draft: Path, runs: Path) -> None:
    rows = result.tidy_rows()
    frame = pd.DataFrame(rows)
    types = {name: "float64" if name in _NUMBERS else "string" for name in frame}
    write_file(draft / "results.parquet", frame.astype(types).to_parquet())
    write_file(draft / "results.csv", Table("", rows).to_csv())
    write_file(draft / "sweep.json", msgspec.json.encode(result))
    pages.write_sweep(draft, result, runs)
