"""Run the contract on each provider of this machine, and write the file for a bug report."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import Names, as_list
from workbench.commands.doctor.result import Diagnosis
from workbench.commands.doctor.run import doctor
from workbench.commands.selftest import models
from workbench.commands.selftest.checks import CHECKS
from workbench.commands.selftest.child import described, run_check
from workbench.commands.selftest.result import CheckResult, SelfTest
from workbench.errors import ProviderUnavailableError, WorkbenchError, choices
from workbench.files import PathLike, scratch_folder
from workbench.measure.candidates import Target, resolve
from workbench.measure.failures import lacks_gpu
from workbench.measure.probe import try_model
from workbench.models.workload import workload
from workbench.options import OUT_FILE_FLAG, PROVIDER_FLAG, Flag
from workbench.progress import steps_bar
from workbench.results.base import current_environment
from workbench.results.output import OutputFile
from workbench.results.records import Finding
from workbench.results.text import shortened
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.machine import survey_machine

_CHECK_SECONDS = 900
_DETAIL_CHARACTERS = 400
_START, _DOCTOR = "start", "doctor"


def selftest(
    providers: Annotated[Names, PROVIDER_FLAG] = None,
    *,
    out: Annotated[PathLike, OUT_FILE_FLAG] = "workbench-selftest.json",
    checks: Annotated[Names, Flag("NAME", name="--check", repeatable=True)] = None,
) -> SelfTest:
    """Check that the workbench works on this machine's providers.

    Args:
        providers: Check only this provider. It is an error if it is absent.
        out: The file to write, for a bug report. It has no home folders, user names or host names.
        checks: Run only this check, such as copies. The checks start and doctor always run.

    Returns:
        The status of each check, with the log of each failure. `.passed` is False if one failed.
    """
    named, wanted = as_list(providers), list(dict.fromkeys(as_list(checks))) or list(CHECKS)
    for name in (name for name in wanted if name not in (*CHECKS, _START, _DOCTOR)):
        raise WorkbenchError(f"There is no check '{name}'.", choices(name, CHECKS))
    wanted, file = [name for name in wanted if name in CHECKS], OutputFile(out, "selftest")
    started = _started(named)
    diagnosis, examined = _examine([target for target, start in started if start.evidence])
    gpus = len(diagnosis.driver.gpus) if diagnosis and diagnosis.driver else 0
    done, present = [examined], [start for _, start in started if start.status == "passed"]
    with steps_bar("Checking", len(present) * len(wanted)) as bar:
        for _, start in started:
            done.append(start)
            for name in wanted if start in present else ():
                bar.set_description_str(f"Checking {name} on {start.subject}")
                done.append(_in_child(name, start, gpus))
                bar.update()
    result = SelfTest(
        environment=diagnosis.environment if diagnosis else current_environment(),
        passed=all(each.status != "failed" for each in done),
        checks=tuple(done),
        diagnosis=diagnosis,
    ).with_findings(list(_findings(done)))
    file.write(result.shareable().to_json())
    return result.with_findings([_saved(file.path)])


def _started(named: list[str]) -> list[tuple[Target | None, CheckResult]]:
    try:
        machine = survey_machine()
    except WorkbenchError as error:  # A broken installation is what the file is for.
        if named:
            raise
        cause, log = described(error)
        return [
            (None, CheckResult(name=_START, provider=None, status="failed", detail=cause, log=log))
        ]
    targets = [each for each in resolve(named, None, machine) if named or not each.provider.skip]
    with scratch_folder() as folder:
        model = models.dense(folder / "dense.onnx")
        return [(each, _start(each, model, is_named=bool(named))) for each in targets]


def _start(target: Target, model: Path, *, is_named: bool) -> CheckResult:
    runtime = f"{target.runtime.wheel} {target.runtime.version}"
    start = CheckResult(name=_START, provider=target.label, status="passed", detail=f"in {runtime}")
    try:
        return replace(start, evidence=try_model(target, workload(model), _CHECK_SECONDS))
    except ProviderUnavailableError as error:
        if _should_start(target):
            return replace(start, status="failed", detail=error.reason, log=error.log)
        if is_named:
            raise
        return replace(start, status="skipped", detail=error.reason, log=error.log)
    except Exception as error:
        cause, log = described(error)
        return replace(start, status="failed", detail=shortened(cause, _DETAIL_CHARACTERS), log=log)


def _should_start(target: Target) -> bool:
    """The user installed it, and its GPU is here. Of other devices, only the provider can tell."""
    provider = target.provider
    is_installed = bool(target.runtime.binaries(provider)) and not provider.comes_unasked
    has_gpu = provider.uses_cuda and not lacks_gpu(provider)
    return is_installed and has_gpu and target.label == provider.name


def _examine(running: list[Target | None]) -> tuple[Diagnosis | None, CheckResult]:
    """`doctor` must not deny what has just been seen to work."""
    check = CheckResult(name=_DOCTOR, provider=None, status="failed", detail="")
    try:
        diagnosis = doctor()
    except Exception as error:
        cause, log = described(error)
        return None, replace(check, detail=cause, log=log)
    for provider in (target.provider for target in running if target):
        needed = [each for each in diagnosis.libraries.get(provider.name, ()) if not each.on_demand]
        if absent := ", ".join(each.name for each in needed if not each.file):
            return diagnosis, replace(check, detail=f"{provider.name} runs, but it misses {absent}")
        if provider.uses_cuda and not (diagnosis.driver and diagnosis.driver.gpus):
            return diagnosis, replace(check, detail=f"{provider.name} runs, but it finds no GPU")
    return diagnosis, replace(check, status="passed", detail=diagnosis.headline)


def _in_child(name: str, start: CheckResult, nvidia_gpus: int) -> CheckResult:
    with Worker(sys.executable, _CHECK_SECONDS) as child:
        try:
            status, detail, log = child.call(run_check, name, start.provider or "", nvidia_gpus)
        except WorkerError as error:
            status, detail, log = "failed", error.reason, ""
        log = f"{log}\n{child.log}".strip() if status == "failed" else ""
    detail = shortened(detail, _DETAIL_CHARACTERS)
    return replace(start, name=name, status=status, detail=detail, log=log)


def _findings(checks: list[CheckResult]) -> Iterator[Finding]:
    for each in (each for each in checks if each.status == "failed"):
        message = f"The check '{each.name}' failed on {each.subject}: {each.detail.rstrip('.')}."
        remedy = "Run `workbench doctor`. If that does not explain it, report it as a bug."
        yield Finding("check-failed", "error", message, remedy)
    if emulated := dict.fromkeys(c.provider or "" for c in checks if c.evidence == "emulated"):
        message = f"Checks on {' and '.join(emulated)} ran on a software device, not on hardware."
        yield Finding("emulated", "info", message, "Repeat this on a machine with that hardware.")


def _saved(file: Path) -> Finding:
    message = f"The result is in {file}, without home folders, user names and host names."
    return Finding("selftest-saved", "info", message, "Attach that file if you report a bug.")
