"""Hand runs to the workers of a Dask cluster, each a machine to be measured."""

import contextlib
import dataclasses
import functools
import io
import itertools
import time
import uuid
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, cast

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
_MOST_ATTEMPTS, _CHUNK_BYTES, _POLL_SECONDS = 3, 32 * 2**20, 0.2


class _LostError(Exception):
    """The worker went away."""


@dataclass
class _Machine:
    name: str
    why_unavailable: Callable[[str | None, str], str]
    busy: tuple[PlannedRun, Any] | None = None

    def may_take(self, plan: PlannedRun) -> bool:
        return plan.run.machine in ("", self.name)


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
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self._meet_workers() or not self._machines:
            if not self._machines and (self._unfit or time.monotonic() > deadline):
                why = self.findings[0].message if self.findings else "The scheduler has no worker."
                raise WorkbenchError(why, "Run `dask worker ADDRESS` where this workbench is.")
            time.sleep(_POLL_SECONDS)
        return sorted(each.name for each in self._machines.values())

    def _workers(self) -> dict[str, Any]:
        return dict(self._client.scheduler_info(n_workers=-1)["workers"])

    def _meet_workers(self) -> bool:
        """Whether any is new."""
        new = {a: w for a, w in self._workers().items() if a not in {*self._machines, *self._unfit}}
        for address, worker in sorted(new.items()):
            with contextlib.suppress(_LostError, OSError, KeyError):
                self._meet(address, str(worker["name"]))
        return bool(new)

    def _meet(self, address: str, name: str) -> None:
        has_it = self._has_workbench(address)
        version, host = self._call(address, remote.identify) if has_it else (None, "")
        if version != __version__:
            self._unfit.add(address)
            why = f"it has version {version}, and this is {__version__}"
            message = f"A worker is left out: {why if has_it else 'it lacks the workbench'}."
            remedy = "Install this version there."
            self.findings.append(Finding("worker-left-out", "warning", message, remedy))
            return
        name = f"machine-{host}" if "://" in name else name
        taken = {each.name for each in self._machines.values()}
        names = itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
        why_not = functools.cache(functools.partial(self._call, address, why_unavailable))
        self._machines[address] = _Machine(next(n for n in names if n not in taken), why_not)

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
        groups = {str(path): (path.parent, files_under(path)) for path in plan.other_files}
        if files := list(plan.model_files):
            groups[str(files[0])] = (files[0].parent, files)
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
                    part = (offset, file.read(_CHUNK_BYTES), offset + _CHUNK_BYTES >= length)
                    self._client.run(remote.receive, wanted, draft, *part, workers=[address])
        arguments = (plan, plan.notebook.read_bytes(), bundle, keeps_private())
        self._machines[address].busy = plan, self._submit(address, remote.run, *arguments)

    def run(self, plans: list[PlannedRun], finish: Callable[..., None]) -> None:
        """A run that names a machine goes to that one; any other to the first that can make it."""
        waiting, last_loss = list(plans), 0.0
        while waiting or any(each.busy for each in self._machines.values()):
            present = self._workers()
            for address, machine in list(self._machines.items()):
                if is_lost := address not in present:
                    last_loss = time.monotonic()
                    del self._machines[address]
                if machine.busy and (is_lost or machine.busy[1].done()):
                    waiting[:0] = _collect(machine, is_lost, finish)
            self._meet_workers()
            with contextlib.suppress(_LostError, OSError):  # The next round sees that it is gone.
                self._hand_out(waiting)
                is_idle = not any(each.busy for each in self._machines.values())
                if is_idle and (not last_loss or time.monotonic() > last_loss + PATIENCE_SECONDS):
                    while waiting:
                        finish(self._nowhere(waiting[0], bool(last_loss)))
                        del waiting[0]
            time.sleep(_POLL_SECONDS)

    def _hand_out(self, waiting: list[PlannedRun]) -> None:
        for address, machine in self._machines.items():
            own = filter(machine.may_take, [] if machine.busy else waiting)
            if plan := next((p for p in own if not p.obstacle(machine.why_unavailable)), None):
                self._start(address, plan)
                waiting.remove(plan)

    def _nowhere(self, plan: PlannedRun, after_a_loss: bool) -> Cell:
        eligible = (machine for machine in self._machines.values() if machine.may_take(plan))
        why = next((plan.obstacle(machine.why_unavailable) for machine in eligible), "")
        if after_a_loss and not (why and plan.run.machine):
            why = ": ".join(filter(None, ["a worker was lost, and no other can run it", why]))
        return replace(plan.run, status="unavailable", error=why)


def _collect(machine: _Machine, is_lost: bool, finish: Callable[..., None]) -> list[PlannedRun]:
    """Finish the machine's run, or return it for another attempt."""
    assert machine.busy is not None
    (plan, future), machine.busy, why, archive = machine.busy, None, "its worker was lost", b""
    try:
        ended, archive = (None, b"") if is_lost else future.result(timeout=PATIENCE_SECONDS)
    except Exception as error:  # Whatever a worker raises comes back as it is.
        why = shortened(f"{type(error).__name__}: {error}", 300)

    def unpack(draft: Path) -> Cell:
        zipfile.ZipFile(io.BytesIO(archive)).extractall(draft)
        return replace(cast(Cell, ended), id=plan.run.id, machine=machine.name)

    future.cancel()
    run = replace(plan.run, attempts=plan.run.attempts + 1)
    if archive:
        finish(run, unpack)
    elif run.attempts >= _MOST_ATTEMPTS:
        finish(replace(run, status="failed", error=f"{why}, at each of {run.attempts} attempts"))
    else:
        return [dataclasses.replace(plan, run=run)]
    return []
