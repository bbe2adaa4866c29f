"""From `FILE.py:FUNCTION`, which builds a PyTorch module, to an ONNX model."""

import os
import re
from pathlib import Path

from workbench.arguments import Pairs, as_pairs
from workbench.convert import torch_export
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.runtime.client import WorkerError
from workbench.runtime.runtimes import Runtime
from workbench.worker import api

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
    with runtime.worker(_SECONDS) as child:
        if missing := sorted(set(_NEEDED) - set(child.call(api.runtime.locate_modules, _NEEDED))):
            raise WorkbenchError(
                f"Exporting needs {', '.join(missing)} in {runtime.interpreter.python}.",
                'Run `pip install "ort-workbench[torch]"`, or give `--python` an interpreter '
                "that has these packages.",
            )
        file, opened = str(source[0]), as_pairs(axes, "INPUT.AXIS=NAME")
        try:
            return child.call(torch_export.export, file, source[1], str(target), opset, opened)
        except WorkerError as error:
            raise WorkbenchError(
                f"{source[0].name}:{source[1]} could not be exported: {error.reason}.",
                "The function must return the module and a dict of example inputs.",
            ) from None
