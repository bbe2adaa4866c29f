"""What the installed ONNX Runtime's kernel registry says about a kernel that was missing."""

import re

from workbench.diagnosis.logs.records import ParsedError
from workbench.eps import CPU
from workbench.errors import WorkbenchError
from workbench.measure.candidates import Target
from workbench.measure.process import Process
from workbench.results.records import Finding
from workbench.runtime.runtimes import find_runtime
from workbench.worker import api
from workbench.worker.protocol import KernelInfo

_SECONDS = 30


def installed_kernels(error: ParsedError) -> Finding | None:
    """None where there is no ONNX Runtime to ask, or its registry cannot be read."""
    wanted = re.search(r"([A-Z]\w*)\((\d{1,3})\)", error.detail)
    if not wanted:
        return None
    try:
        target = Target(CPU.name, CPU, find_runtime())
        with Process(target, None, _SECONDS) as child:
            kernels = child.call(api.node_survey.kernels, CPU.ort_name, None)
    except WorkbenchError:
        return None
    return _finding(wanted[1], int(wanted[2]), kernels, target.runtime.version) if kernels else None


def _finding(operator: str, version: int, kernels: list[KernelInfo], runtime: str) -> Finding:
    start = f"The CPU provider of ONNX Runtime {runtime}, which is installed here, has"
    own = [each for each in kernels if each["operator"] == operator]
    fitting = [each for each in own if each["versions"][0] <= version <= each["versions"][1]]
    if not own:
        message = f"{start} no {operator} kernel for any type."
        remedy = "Use a provider that has this operator, or export the model without it."
    elif not fitting:
        first = min(each["versions"][0] for each in own)
        message = (
            f"{start} {operator} kernels from version {first}, and none for version {version}."
        )
        remedy = "Export the model at another opset."
    else:
        types: dict[str, set[str]] = {}
        for name, kinds in (pair for each in fitting for pair in each["types"].items()):
            types.setdefault(name, set()).update(
                re.sub(r"^tensor\((.*)\)", r"\1", k) for k in kinds
            )
        listed = (
            (f"{name}: " if len(types) > 1 else "")
            + (", ".join(sorted(kinds)) if len(kinds) < 12 else "most types")
            for name, kinds in sorted(types.items())
        )
        message = f"{start} {operator}({version}) for {'; '.join(listed) or 'its usual types'}."
        if len(types) > 1 and len(fitting) > 1:
            message += " Not every combination of them exists."
        remedy = (
            "If the node has another type, cast it to a listed one. If its type is listed, try "
            f"ONNX Runtime {runtime}: the one that failed may be older, or a reduced build."
        )
    return Finding("kernels-here", "info", message, remedy)
