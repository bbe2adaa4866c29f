"""From `FILE.py:FUNCTION`, which builds a PyTorch module, to an ONNX model."""

import dataclasses
import os
import re
from pathlib import Path

from workbench.arguments import Pairs, as_pairs
from workbench.eps import CPU
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.measure.failures import tidy
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.runtimes import Runtime

DEFAULT_OPSET = 18  # the lowest that the dynamo exporter writes by itself
_SECONDS = 3600
_NEEDED = ["torch", "onnxscript", "onnx"]


def torch_source(model: PathLike) -> tuple[Path, str] | None:
    found = re.fullmatch(r"(.+\.py):(\w+)", os.fspath(model))
    if found and not absolute(found[1]).is_file():
        raise WorkbenchError(f"There is no file {absolute(found[1])}.", "Check its name.")
    return (absolute(found[1]), found[2]) if found else None


def export(
    source: tuple[Path, str], target: Path, runtime: Runtime, opset: int, axes: Pairs
) -> float:
    with Worker(runtime.interpreter.python, _SECONDS) as child:
        if missing := sorted(set(_NEEDED) - set(child.call("locate_modules", names=_NEEDED))):
            raise WorkbenchError(
                f"Exporting needs {', '.join(missing)} in {runtime.interpreter.python}.",
                'Run `pip install "ort-workbench[torch]"`, or give `--python` one that has them.',
            )
        arguments = {"file": source[0], "function": source[1], "target": target, "opset": opset}
        arguments["axes"] = as_pairs(axes, "INPUT.AXIS=NAME")
        module = Path(__file__).with_name("torch_export.py")
        try:
            child.call("load_runtime", plan=dataclasses.asdict(runtime.plan(CPU)))
            return float(
                child.call("call_function", module=module, function="export", arguments=arguments)
            )
        except WorkerError as error:
            raise WorkbenchError(
                f"{source[0].name}:{source[1]} could not be exported: {tidy(error.cause)}.",
                "The function must return the module and a dict of example inputs.",
            ) from None
