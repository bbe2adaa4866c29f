"""Run one check. It gets a process of its own, which may crash, hang or load ONNX Runtime."""

import traceback

from workbench.commands.selftest.checks import CHECKS, CheckFailedError, NotApplicableError, Subject
from workbench.commands.selftest.result import CheckStatus
from workbench.errors import WorkbenchError
from workbench.files import scratch_folder
from workbench.measure.candidates import resolve
from workbench.runtime.machine import survey_machine


def run_check(name: str, label: str, nvidia_gpus: int) -> tuple[CheckStatus, str, str]:
    """Run that check, and return its status, what it saw, and the log of a failure."""
    try:
        [target] = resolve(label, None, survey_machine())
        with scratch_folder() as folder:
            return "passed", CHECKS[name](Subject(target, folder, nvidia_gpus)), ""
    except NotApplicableError as why:
        return "skipped", str(why), ""
    except CheckFailedError as error:
        return "failed", str(error), error.log
    except Exception as error:
        return "failed", *described(error)


def described(error: Exception) -> tuple[str, str]:
    """Return the cause of an unexpected error, and its traceback followed by its log."""
    log = "".join(traceback.format_exception(error)) + getattr(error, "log", "")
    if isinstance(error, WorkbenchError):
        return error.reason, log
    return f"{type(error).__name__}: {error}", log
