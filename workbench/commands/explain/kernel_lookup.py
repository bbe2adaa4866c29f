"""Ask the installed ONNX Runtime about a kernel that was missing."""

import re

from workbench.diagnosis.kernels.registry import Registry
from workbench.diagnosis.logs.records import ParsedError
from workbench.eps import CPU
from workbench.errors import WorkbenchError
from workbench.measure.candidates import Target
from workbench.measure.process import Process
from workbench.results.records import Finding
from workbench.runtime.runtimes import find_runtime
from workbench.worker import api

_TIMEOUT_SECONDS = 30  # No model is loaded, so only a hang takes this long.
_KERNEL = re.compile(r"(?P<operator>[A-Z]\w*)\((?P<version>\d{1,3})\)")


def installed_kernels(error: ParsedError) -> Finding | None:
    """List the CPU's kernels for the error's operator, if an ONNX Runtime here can tell."""
    wanted = _KERNEL.search(error.detail)
    if not wanted:
        return None
    try:
        target = Target(CPU.name, CPU, find_runtime())
        with Process(target, None, _TIMEOUT_SECONDS) as child:
            kernels = child.call(api.node_survey.kernels, CPU.ort_name, None)
    except WorkbenchError:
        return None
    if not kernels:
        return None
    return Registry(CPU.name, kernels).installed_kernels(
        wanted["operator"], int(wanted["version"]), target.runtime.version
    )
