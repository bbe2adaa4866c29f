"""Run the contract on each provider of this machine, and write the file for a bug report."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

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

_CHECK_SECONDS = 900  # A provider may spend minutes on building an engine. Longer is a hang.
_DETAIL_CHARACTERS = 400  # It is a cell of a table. The log has the rest.
# The two checks that always run.
_START = "start"
_DOCTOR = "doctor"


class _Start(NamedTuple):
    """How a provider's first run went. There is no target if ONNX Runtime itself is broken."""

    target: Target | None
    check: CheckResult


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
    named = as_list(providers)
    wanted = _wanted_checks(checks)
    file = OutputFile(out, "selftest")

    starts = _start_all(named)
    running = [start.target for start in starts if start.target and start.check.evidence]
    diagnosis, doctors_check = _examine(running)
    gpus = len(diagnosis.driver.gpus) if diagnosis and diagnosis.driver else 0
    done = [doctors_check, *_check_all([start.check for start in starts], wanted, gpus)]

    result = SelfTest(
        environment=diagnosis.environment if diagnosis else current_environment(),
        passed=all(check.status != "failed" for check in done),
        checks=tuple(done),
        diagnosis=diagnosis,
    ).with_findings(list(_findings(done)))
    file.write(result.shareable().to_json())
    return result.with_findings([_saved(file.path)])


def _wanted_checks(checks: Names) -> list[str]:
    names = list(dict.fromkeys(as_list(checks))) or list(CHECKS)
    for name in names:
        if name not in (*CHECKS, _START, _DOCTOR):
            raise WorkbenchError(f"There is no check '{name}'.", choices(name, CHECKS))
    return [name for name in names if name in CHECKS]


def _start_all(named: list[str]) -> list[_Start]:
    try:
        machine = survey_machine()
    except WorkbenchError as error:  # A broken installation is what the file is for.
        if named:
            raise
        cause, log = described(error)
        failure = CheckResult(name=_START, provider=None, status="failed", detail=cause, log=log)
        return [_Start(None, failure)]
    targets = resolve(named, None, machine)
    if not named:
        targets = [target for target in targets if not target.provider.skip]
    with scratch_folder() as folder:
        model = models.dense(folder / "dense.onnx")
        return [_Start(target, _start(target, model, is_named=bool(named))) for target in targets]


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
    """Say whether the user installed it, and its GPU is here.

    Of other devices, only the provider can tell.
    """
    provider = target.provider
    is_installed = bool(target.runtime.binaries(provider)) and not provider.comes_unasked
    has_gpu = provider.uses_cuda and not lacks_gpu(provider)
    return is_installed and has_gpu and target.label == provider.name


def _examine(running: list[Target]) -> tuple[Diagnosis | None, CheckResult]:
    """Run `doctor`, which must not deny what has just been seen to work."""
    check = CheckResult(name=_DOCTOR, provider=None, status="failed", detail="")
    try:
        diagnosis = doctor()
    except Exception as error:
        cause, log = described(error)
        return None, replace(check, detail=cause, log=log)
    for target in running:
        if denial := _denial(diagnosis, target):
            return diagnosis, replace(check, detail=denial)
    return diagnosis, replace(check, status="passed", detail=diagnosis.headline)


def _denial(diagnosis: Diagnosis, target: Target) -> str | None:
    """Say what `doctor` misses for a provider that runs, or return None."""
    provider = target.provider
    libraries = diagnosis.libraries.get(provider.name, ())
    absent = [library.name for library in libraries if not (library.on_demand or library.file)]
    if absent:
        return f"{provider.name} runs, but it misses {', '.join(absent)}"
    if provider.uses_cuda and not (diagnosis.driver and diagnosis.driver.gpus):
        return f"{provider.name} runs, but it finds no GPU"
    return None


def _check_all(starts: list[CheckResult], wanted: list[str], nvidia_gpus: int) -> list[CheckResult]:
    """Return each provider's start, followed by its other checks if it did start."""
    done = []
    started = sum(start.status == "passed" for start in starts)
    with steps_bar("Checking", started * len(wanted)) as bar:
        for start in starts:
            done.append(start)
            if start.status != "passed":
                continue
            for name in wanted:
                bar.set_description_str(f"Checking {name} on {start.subject}")
                done.append(_in_child(name, start, nvidia_gpus))
                bar.update()
    return done


def _in_child(name: str, start: CheckResult, nvidia_gpus: int) -> CheckResult:
    with Worker(sys.executable, _CHECK_SECONDS) as child:
        try:
            status, detail, log = child.call(run_check, name, start.provider or "", nvidia_gpus)
        except WorkerError as error:
            status = "failed"
            detail = error.reason
            log = ""
        whole_log = f"{log}\n{child.log}".strip() if status == "failed" else ""
    detail = shortened(detail, _DETAIL_CHARACTERS)
    return replace(start, name=name, status=status, detail=detail, log=whole_log)


def _findings(checks: list[CheckResult]) -> Iterator[Finding]:
    for check in checks:
        if check.status == "failed":
            yield Finding(
                "check-failed",
                "error",
                f"The check '{check.name}' failed on {check.subject}: {check.detail.rstrip('.')}.",
                "Run `workbench doctor`. If that does not explain it, report it as a bug.",
                subject=check.provider or "",
                data={"check": check.name},
            )
    emulated = [check.provider or "" for check in checks if check.evidence == "emulated"]
    if emulated:
        names = list(dict.fromkeys(emulated))
        message = f"Checks on {' and '.join(names)} ran on a software device, not on hardware."
        remedy = "Repeat this on a machine with that hardware."
        yield Finding("emulated", "info", message, remedy, data={"providers": names})


def _saved(file: Path) -> Finding:
    message = f"The result is in {file}, without home folders, user names and host names."
    remedy = "Attach that file if you report a bug."
    return Finding("selftest-saved", "info", message, remedy, subject=str(file))
