"""Hand runs to the workers of a Dask cluster, each a machine to be measured."""

import contextlib
import dataclasses
import functools
import io
import time
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from msgspec.structs import replace

from workbench.batch.sweep import remote
from workbench.batch.sweep.grid import PlannedRun, files_under
from workbench.batch.sweep.result import Cell
from workbench.batch.sweep.runs import why_unavailable
from workbench.errors import WorkbenchError
from workbench.files import digest
from workbench.privacy import keeps_private
from workbench.results.records import Finding
from workbench.results.text import shortened
from workbench.version import __version__

PATIENCE_SECONDS = 60.0  # for a first worker, or for a lost one to come back
_CONNECT_SECONDS = 10
_MOST_ATTEMPTS = 3  # A run that ends its worker must not end all of them, one after another.
_CHUNK_BYTES = 32 * 2**20  # Files are sent in pieces, so that a large model is never all in memory.
_POLL_SECONDS = 0.2


class _LostError(Exception):
    """The worker went away."""


@dataclass
class _RunInProgress:
    plan: PlannedRun
    future: Any


@dataclass
class _Machine:
    name: str
    why_unavailable: Callable[[str | None, str], str]
    busy: _RunInProgress | None = None

    def may_take(self, plan: PlannedRun) -> bool:
        return plan.run.machine in ("", self.name)


class Cluster:
    """A connection to a Dask scheduler. Each of its workers makes one run at a time."""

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
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            cause = f"Cannot reach a Dask scheduler at {address}: {shortened(str(error), 160)}."
            remedy = "Start `dask scheduler`, and give the address that it prints."
            raise WorkbenchError(cause, remedy) from None
        self._machines: dict[str, _Machine] = {}  # by address
        self._unfit: set[str] = set()
        self._digest = functools.cache(digest)
        self.findings: list[Finding] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def machine_names(self) -> list[str]:
        """Wait until there is a fit worker and no more are joining, and return their names."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._meet_workers() or not self._machines:
            if not self._machines and (self._unfit or time.monotonic() > deadline):
                cause = "The scheduler has no worker."
                if self.findings:
                    cause = self.findings[0].message
                raise WorkbenchError(cause, "Run `dask worker ADDRESS` where this workbench is.")
            time.sleep(_POLL_SECONDS)
        return sorted(machine.name for machine in self._machines.values())

    def _workers(self) -> dict[str, Any]:
        return dict(self._client.scheduler_info(n_workers=-1)["workers"])

    def _meet_workers(self) -> bool:
        """Take on the workers that are new, and return whether there were any."""
        workers = self._workers()
        new_addresses = workers.keys() - self._machines.keys() - self._unfit
        for address in sorted(new_addresses):
            with contextlib.suppress(_LostError, OSError, KeyError):
                self._meet(address, str(workers[address]["name"]))
        return bool(new_addresses)

    def _meet(self, address: str, name: str) -> None:
        if not self._has_workbench(address):
            self._leave_out(address, "it lacks the workbench", version=None)
            return
        version, host = self._call(address, remote.identify)
        if version != __version__:
            reason = f"it has version {version}, and this is {__version__}"
            self._leave_out(address, reason, version=version)
            return
        if "://" in name:  # Dask names a worker by its address, unless it was given a name.
            name = f"machine-{host}"
        why_not = functools.cache(functools.partial(self._call, address, why_unavailable))
        self._machines[address] = _Machine(self._unused_name(name), why_not)

    def _leave_out(self, address: str, reason: str, version: str | None) -> None:
        self._unfit.add(address)
        message = f"A worker is left out: {reason}."
        remedy = "Install this version there."
        data = {"version": version}
        self.findings.append(Finding("worker-left-out", "warning", message, remedy, data=data))

    def _unused_name(self, wanted: str) -> str:
        taken = {machine.name for machine in self._machines.values()}
        name = wanted
        number = 1
        while name in taken:
            number += 1
            name = f"{wanted}-{number}"
        return name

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

    def _start(self, address: str, plan: PlannedRun) -> None:
        groups = {path: files_under(path) for path in plan.other_files}
        if plan.model_files:
            groups[plan.model_files[0]] = list(plan.model_files)

        bundle: remote.Bundle = {}
        by_digest = {}
        for path, files in groups.items():
            for file in files:
                name = file.relative_to(path.parent).as_posix()
                bundle.setdefault(str(path), {})[name] = self._digest(file)
                by_digest[self._digest(file)] = file
        for lacking in self._call(address, remote.lacking, list(by_digest)):
            self._send(address, by_digest[lacking])

        notebook = plan.notebook.read_bytes()
        future = self._submit(address, remote.run, plan, notebook, bundle, keeps_private())
        self._machines[address].busy = _RunInProgress(plan, future)

    def _send(self, address: str, file: Path) -> None:
        length = file.stat().st_size
        draft = uuid.uuid4().hex
        with file.open("rb") as content:
            for offset in range(0, length or 1, _CHUNK_BYTES):  # An empty file is sent too.
                chunk = content.read(_CHUNK_BYTES)
                is_last = offset + _CHUNK_BYTES >= length
                arguments = (self._digest(file), draft, offset, chunk, is_last)
                self._client.run(remote.receive, *arguments, workers=[address])

    def run(self, plans: list[PlannedRun], finish: Callable[..., None]) -> None:
        """Make the runs, and call `finish` for each as it ends.

        A run that names a machine goes to that one; any other to the first that can make it.
        """
        waiting = list(plans)
        last_loss = None
        while waiting or self._is_busy():
            present = self._workers()
            for address, machine in list(self._machines.items()):
                is_lost = address not in present
                if is_lost:
                    last_loss = time.monotonic()
                    del self._machines[address]
                if machine.busy and (is_lost or machine.busy.future.done()):
                    retry = _collect(machine, is_lost, finish)
                    if retry:
                        waiting.insert(0, retry)
            self._meet_workers()

            with contextlib.suppress(_LostError, OSError):  # The next round sees that it is gone.
                self._hand_out(waiting)
                has_loss = last_loss is not None
                may_come_back = last_loss and time.monotonic() <= last_loss + PATIENCE_SECONDS
                if not self._is_busy() and not may_come_back:
                    while waiting:
                        finish(self._nowhere(waiting[0], after_a_loss=has_loss))
                        del waiting[0]
            time.sleep(_POLL_SECONDS)

    def _is_busy(self) -> bool:
        return any(machine.busy for machine in self._machines.values())

    def _hand_out(self, waiting: list[PlannedRun]) -> None:
        """Give each idle machine the first waiting run that it can make."""
        for address, machine in self._machines.items():
            if machine.busy:
                continue
            for plan in waiting:
                if machine.may_take(plan) and not plan.obstacle(machine.why_unavailable):
                    self._start(address, plan)
                    waiting.remove(plan)
                    break

    def _nowhere(self, plan: PlannedRun, *, after_a_loss: bool) -> Cell:
        """The outcome of a run that no machine can make."""
        reason = ""
        for machine in self._machines.values():
            if machine.may_take(plan):
                reason = plan.obstacle(machine.why_unavailable)
                break
        is_refused_by_its_machine = reason and plan.run.machine
        if after_a_loss and not is_refused_by_its_machine:
            lost = "a worker was lost, and no other can run it"
            reason = f"{lost}: {reason}" if reason else lost
        return replace(plan.run, status="unavailable", error=reason)


def _collect(machine: _Machine, is_lost: bool, finish: Callable[..., None]) -> PlannedRun | None:
    """Finish the machine's run, or return it for another attempt."""
    assert machine.busy is not None
    plan = machine.busy.plan
    future = machine.busy.future
    machine.busy = None

    outcome: tuple[Cell, bytes] | None = None
    reason = "its worker was lost"
    if not is_lost:
        try:
            outcome = future.result(timeout=PATIENCE_SECONDS)
        except Exception as error:  # Whatever a worker raises comes back as it is.
            reason = shortened(f"{type(error).__name__}: {error}", 300)
    future.cancel()

    run = replace(plan.run, attempts=plan.run.attempts + 1)
    if outcome:
        ended, archive = outcome
        ended = replace(ended, id=plan.run.id, machine=machine.name)
        finish(run, functools.partial(_unpack, ended, archive))
        return None
    if run.attempts >= _MOST_ATTEMPTS:
        error_text = f"{reason}, at each of {run.attempts} attempts"
        finish(replace(run, status="failed", error=error_text))
        return None
    return dataclasses.replace(plan, run=run)


def _unpack(ended: Cell, archive: bytes, draft: Path) -> Cell:
    zipfile.ZipFile(io.BytesIO(archive)).extractall(draft)
    return ended
