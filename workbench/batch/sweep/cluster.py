"""Hand cells to the workers of a Dask cluster, each a machine to be measured."""

import dataclasses
import functools
import io
import shutil
import time
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from workbench.batch.sweep import remote
from workbench.batch.sweep.grid import Job
from workbench.batch.sweep.result import Cell
from workbench.batch.sweep.runs import needs, why_unavailable
from workbench.errors import WorkbenchError
from workbench.files import digest
from workbench.privacy import keeps_private
from workbench.results.records import Finding
from workbench.results.text import shortened
from workbench.version import __version__

PATIENCE_SECONDS = 60.0  # for a first worker, or for a lost one to come back
_MOST_ATTEMPTS, _CHUNK_BYTES, _POLL_SECONDS = 3, 32 * 2**20, 0.2


class _LostError(Exception):
    """The worker went away."""


@dataclass
class _Machine:
    name: str
    reasons: dict[tuple[str | None, str], str] = field(default_factory=dict)  # "" if it has that
    busy: tuple[Job, Any] | None = None


class Cluster:
    def __init__(self, address: str) -> None:
        try:
            from distributed import Client, Security
        except ImportError:
            remedy = 'Run `pip install "ort-workbench[cluster]"`, here and on every worker.'
            raise WorkbenchError("A sweep on a cluster needs Dask.", remedy) from None
        if address.startswith("tls://") and not getattr(Security(), "tls_ca_file", None):
            raise WorkbenchError(
                f"{address} needs certificates, and Dask has been given none.",
                "Set DASK_DISTRIBUTED__COMM__TLS__CA_FILE, …__CLIENT__CERT and …__CLIENT__KEY.",
            )
        try:
            self._client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = f"Cannot reach a Dask scheduler at {address}: {shortened(str(error), 160)}."
            raise WorkbenchError(
                cause, "Start `dask scheduler`, and give the address that it prints."
            ) from None
        self._machines: dict[str, _Machine] = {}  # by address
        self._unfit: set[str] = set()
        self._digest = functools.cache(digest)
        self.findings: list[Finding] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def machine_names(self) -> list[str]:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._meet_workers() or not self._machines:
            if not self._machines and (self._unfit or time.monotonic() > deadline):
                cause = (
                    self.findings[0].message if self.findings else "The scheduler has no worker."
                )
                raise WorkbenchError(
                    cause, "Run `dask worker ADDRESS` where this workbench is installed."
                )
            time.sleep(_POLL_SECONDS)
        return sorted(each.name for each in self._machines.values())

    def _workers(self) -> dict[str, Any]:
        return dict(self._client.scheduler_info(n_workers=-1)["workers"])

    def _meet_workers(self) -> bool:
        """Whether any is new."""
        new = {a: w for a, w in self._workers().items() if a not in {*self._machines, *self._unfit}}
        for address, worker in sorted(new.items()):
            try:
                if not self._has_workbench(address):
                    raise WorkbenchError("the workbench is not installed there", "")
                version, host = self._call(address, remote.identify)
                if version != __version__:
                    raise WorkbenchError(f"it has version {version}, and this is {__version__}", "")
            except (_LostError, OSError, KeyError):
                continue
            except WorkbenchError as error:
                self._unfit.add(address)
                message = f"A worker is left out: {error.cause}."
                self.findings.append(
                    Finding("worker-left-out", "warning", message, "Install this version there.")
                )
                continue
            name = first = (
                f"machine-{host}" if "://" in str(worker["name"]) else str(worker["name"])
            )
            taken = {each.name for each in self._machines.values()}
            name = next(
                n
                for k in range(1, len(taken) + 2)
                if (n := f"{first}-{k}" if k > 1 else name) not in taken
            )
            self._machines[address] = _Machine(name)
        return bool(new)

    def _has_workbench(self, address: str) -> bool:
        def look() -> bool:  # Nested, so that it is sent by value and needs no workbench itself.
            from importlib.util import find_spec

            return find_spec("workbench") is not None

        return bool(self._client.run(look, workers=[address])[address])

    def _submit(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        # Wrapped, or Dask would search the arguments for tasks of its own.
        task = functools.partial(function, *arguments)
        return self._client.submit(task, workers=[address], key=f"workbench-{uuid.uuid4().hex}")

    def _call(self, address: str, function: Callable[..., Any], *arguments: Any) -> Any:
        future = self._submit(address, function, *arguments)
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if address not in self._workers():
                    future.cancel()
                    raise _LostError from None

    def _why_not(self, address: str, job: Job) -> str:
        reasons = self._machines[address].reasons
        for need in needs(job):
            if need not in reasons:
                reasons[need] = self._call(address, why_unavailable, *need)
            if not reasons[need]:
                return ""
        return reasons[needs(job)[0]]

    def _start(self, address: str, job: Job) -> None:
        groups = {
            str(p): (p.parent, sorted(filter(Path.is_file, p.rglob("*"))) if p.is_dir() else [p])
            for p in job.other_files
        }
        if job.model_files:
            groups[str(job.model_files[0])] = (job.model_files[0].parent, list(job.model_files))
        bundle = {
            name: {file.relative_to(base).as_posix(): self._digest(file) for file in files}
            for name, (base, files) in groups.items()
            if files
        }
        by_digest = {self._digest(file): file for _, files in groups.values() for file in files}
        for wanted in self._call(address, remote.lacking, list(by_digest)):
            length, draft = by_digest[wanted].stat().st_size, uuid.uuid4().hex
            with by_digest[wanted].open("rb") as file:
                for offset in range(0, length or 1, _CHUNK_BYTES):
                    chunk, is_last = file.read(_CHUNK_BYTES), offset + _CHUNK_BYTES >= length
                    self._client.run(
                        remote.receive, wanted, draft, offset, chunk, is_last, workers=[address]
                    )
        arguments = (job, job.notebook.read_bytes(), bundle, keeps_private())
        self._machines[address].busy = job, self._submit(address, remote.run, *arguments)

    def run(self, jobs: list[Job], cells: Path, finished: Callable[[Cell], None]) -> None:
        """A job whose cell names a machine goes to that one; any other to the first that can."""
        waiting, last_loss = list(jobs), 0.0
        while waiting or any(each.busy for each in self._machines.values()):
            present = self._workers()
            for address, machine in list(self._machines.items()):
                if machine.busy and machine.busy[1].done() and address in present:
                    if cell := self._collect(machine, cells, waiting):
                        finished(cell)
                elif address not in present:
                    last_loss = time.monotonic()
                    if cell := self._machines.pop(address).busy and self._retry(machine, waiting):
                        finished(cell)
            self._meet_workers()
            try:
                self._hand_out(waiting)
                is_idle = not any(each.busy for each in self._machines.values())
                if is_idle and (not last_loss or time.monotonic() > last_loss + PATIENCE_SECONDS):
                    while waiting:
                        finished(self._nowhere(waiting[0], bool(last_loss)))
                        del waiting[0]
            except (_LostError, OSError):
                pass  # The next round sees that it is gone.
            time.sleep(_POLL_SECONDS)

    def _hand_out(self, waiting: list[Job]) -> None:
        for address, machine in self._machines.items():
            own = (job for job in waiting if job.cell.machine in ("", machine.name))
            if not machine.busy and (
                job := next((j for j in own if not self._why_not(address, j)), None)
            ):
                self._start(address, job)
                waiting.remove(job)

    def _collect(self, machine: _Machine, cells: Path, waiting: list[Job]) -> Cell | None:
        assert machine.busy is not None
        job, future = machine.busy
        try:
            cell, archive = future.result(timeout=PATIENCE_SECONDS)
        except Exception as error:  # Whatever a worker raises comes back as it is.
            return self._retry(machine, waiting, shortened(f"{type(error).__name__}: {error}", 300))
        machine.busy = None
        shutil.rmtree(cells / job.cell.id, ignore_errors=True)
        zipfile.ZipFile(io.BytesIO(archive)).extractall(cells / job.cell.id)
        return replace(cell, id=job.cell.id, machine=machine.name)  # type: ignore[no-any-return]

    def _retry(
        self, machine: _Machine, waiting: list[Job], why: str = "its worker was lost"
    ) -> Cell | None:
        """The failed cell, once it has had all its attempts."""
        assert machine.busy is not None
        (job, future), machine.busy = machine.busy, None
        future.cancel()
        cell = replace(job.cell, attempts=job.cell.attempts + 1)
        if cell.attempts >= _MOST_ATTEMPTS:
            return replace(
                cell, status="failed", error=f"{why}, at each of {cell.attempts} attempts"
            )
        waiting.insert(0, dataclasses.replace(job, cell=cell))
        return None

    def _nowhere(self, job: Job, after_a_loss: bool) -> Cell:
        eligible = (
            a for a, machine in self._machines.items() if job.cell.machine in ("", machine.name)
        )
        why = next((self._why_not(address, job) for address in eligible), "")
        if after_a_loss and not (why and job.cell.machine):
            why = f"a worker was lost, and no other can run it{': ' * bool(why)}{why}"
        return replace(job.cell, status="unavailable", error=why)
