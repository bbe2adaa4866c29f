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
    path, is_remote = absolute(file), not is_unset(scheduler)
    plans, default_out = read_grid(path)
    if every_machine and not is_remote:
        raise WorkbenchError(
            "Without a cluster there is one machine.", "Add `--scheduler ADDRESS`."
        )
    output = _output(default_out if out is None or is_unset(out) else out, plans)
    with contextlib.ExitStack() as stack:
        stack.enter_context(keeping_private(keep_private))
        cluster = stack.enter_context(Cluster(str(scheduler))) if is_remote else None
        plans = _placed(plans, cluster.machine_names() if cluster else None, every_machine)
        try:
            lock = writable_folder(output.folder) / ".sweep.lock.held"
            stack.enter_context(FileLock(lock, timeout=0))
        except Timeout:
            cause = f"Another sweep is at work in {output.folder}."
            raise WorkbenchError(cause, "Wait for it to end.") from None
        folder, runs = output.folder / "cells", {plan.run.id: plan.run for plan in plans}
        finished = ("ok",) if retry_failed else ("ok", "failed")
        earlier = filter(None, (recorded(folder / name) for name in runs))
        kept = {run.id: run for run in earlier if run.status in finished and run.id in runs}
        runs.update(kept)
        left = [] if dry_run else [plan for plan in plans if plan.run.id not in kept]

        def finish(run: Cell, fill: Callable[[Path], Cell] | None = None) -> None:
            runs[run.id] = run = record(run, folder / run.id, fill)
            done = sum(each.status != "pending" for each in runs.values())
            announce(f"{done}/{len(runs)} {run.status}: {run.notebook} {run.model} {run.providers}")

        try:
            (cluster.run if cluster else _run_locally)(left, finish)
        finally:  # Interrupted, it still indexes what it has.
            result = Sweep(
                environment=current_environment(),
                name=path.name,
                index=str(output.folder / "index.html"),
                on_every_machine=every_machine,
                cells=tuple(runs.values()),
                reused=len(kept),
            )
            of_cluster = cluster.findings if cluster else []
            result = result.with_findings([*_findings(result), *of_cluster])
            with output.draft() as draft:
                _write_index(result.shareable(), draft, folder)
    return result


def _output(out: PathLike, plans: list[PlannedRun]) -> Output:
    """A grid may gain and lose models. One that shares none with the earlier one is refused."""
    files_by_model = {plan.run.model: plan.model_files for plan in plans}
    names, keys = [], []
    for model, own_files in files_by_model.items():
        files = own_files or open_model(model).files  # A plan lists no files for a sample.
        names.append(files[0].name)
        keys += model_keys(files)
    return Output(out, "sweep", model=", ".join(names), keys=keys, names=_INDEX_FILES)


def _placed(plans: list[PlannedRun], machines: list[str] | None, on_each: bool) -> list[PlannedRun]:
    """A run is also told apart by where it is made: its machine, or this one's ONNX Runtime."""

    @functools.cache
    def version(python: str | None) -> str:
        try:
            return "cluster" if machines else str(find_runtime(python).environment.onnxruntime)
        except WorkbenchError:
            return ""

    def placed(plan: PlannedRun, machine: str) -> PlannedRun:
        where = f"{plan.run.id} {machine} {version(plan.parameters.get('python'))}"
        name = hashlib.sha256(where.encode()).hexdigest()[:16]
        return dataclasses.replace(plan, run=replace(plan.run, id=name, machine=machine))

    places = machines if machines and on_each else [""]
    return [placed(plan, machine) for plan in plans for machine in places]


def _run_locally(plans: list[PlannedRun], finish: Callable[..., None]) -> None:
    why_not = functools.cache(why_unavailable)
    with Kernel() as kernel:
        for plan in plans:
            if why := plan.obstacle(why_not):
                finish(replace(plan.run, status="unavailable", error=why))
            else:
                finish(plan.run, functools.partial(run_here, plan, kernel))


def _findings(result: Sweep) -> Iterator[Finding]:
    if failed := result.failed:
        message = f"{len(failed):,} of the runs failed; the first with {failed[0].error}"
        yield Finding("cells-failed", "error", message, "Fix that, and add `--retry-failed`.")
    for why in dict.fromkeys(run.error for run in result.cells if run.status == "unavailable"):
        remedy = "`workbench doctor` says why. The next sweep tries them again."
        yield Finding("cells-unavailable", "warning", f"Runs could not start. {why}.", remedy)


def _write_index(result: Sweep, draft: Path, runs: Path) -> None:
    frame = pd.DataFrame(rows := result.tidy_rows())
    types = {name: "float64" if name in _NUMBERS else "string" for name in frame}
    write_file(draft / "results.parquet", frame.astype(types).to_parquet())
    write_file(draft / "results.csv", Table("", rows).to_csv())
    write_file(draft / "sweep.json", msgspec.json.encode(result))
    pages.write_sweep(draft, result, runs)
