"""From `FILE.py:FUNCTION`, which builds a PyTorch module, to an ONNX model."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from workbench.arguments import Pairs, as_pairs
from workbench.convert import rewrites, torch_export
from workbench.convert.child import ConversionProcess
from workbench.convert.variants import ModelVariant
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.models.graph import read_graph
from workbench.results.records import Finding
from workbench.runtime.client import WorkerError
from workbench.runtime.runtimes import Runtime
from workbench.worker import api

_DEFAULT_OPSET = 18  # the lowest that the dynamo exporter writes by itself
_SECONDS = 3600  # It ends an export that hangs, and leaves a large model time.
_NEEDED = ["torch", "onnxscript", "onnx"]
_ANY_IR_VERSION = 999
_MOST_ERROR = 1e-3  # well above what fp32 sums in another order give


class TorchSource(NamedTuple):
    """A function that returns a PyTorch module and its example inputs."""

    file: Path
    function: str


def torch_source(model: PathLike) -> TorchSource | None:
    """Read `FILE.py:FUNCTION`. Return None if the model is given in another form."""
    match = re.fullmatch(r"(.+\.py):(\w+)", os.fspath(model))
    if not match:
        return None
    file = absolute(match[1])
    if not file.is_file():
        raise WorkbenchError(f"There is no file {file}.", "Check its name.")
    return TorchSource(file, match[2])


def exported(
    source: TorchSource,
    folder: Path,
    runtime: Runtime,
    convert: ConversionProcess,
    *,
    opset: int | None,
    dynamic_axes: Pairs,
) -> ModelVariant:
    """Export the module into `folder`, with a finding if its outputs are not PyTorch's."""
    raw = folder / "raw.onnx"
    error = _export(source, raw, runtime, opset or _DEFAULT_OPSET, dynamic_axes)
    target = folder / f"{source.function}.exported.onnx"
    convert(rewrites.repair, str(raw), str(target), _ANY_IR_VERSION)
    note = f"differs from PyTorch by {error:.1e}, checked at two sizes"
    made = ModelVariant("exported", read_graph(target), note)
    if not error <= _MOST_ERROR:
        message = (
            f"The outputs of the exported model differ from PyTorch's by {error:.2g} (relative L2 "
            "error)."
        )
        remedy = "Look for Python branches on tensor values, and for layers that stay random."
        data = {"error": error}
        made.findings.append(
            Finding("export-differs", "error", message, remedy, subject=made.name, data=data)
        )
    return made


def _export(
    source: TorchSource, target: Path, runtime: Runtime, opset: int, dynamic_axes: Pairs
) -> float:
    """Run the export in that runtime's Python, and return the error against PyTorch."""
    with runtime.worker(_SECONDS) as child:
        present = child.call(api.runtime.locate_modules, _NEEDED)
        if missing := sorted(set(_NEEDED) - set(present)):
            raise WorkbenchError(
                f"Exporting needs {', '.join(missing)} in {runtime.interpreter.python}.",
                'Run `pip install "ort-workbench[torch]"`, or give `--python` an interpreter '
                "that has these packages.",
            )
        axes = as_pairs(dynamic_axes, "INPUT.AXIS=NAME")
        file, function = source
        try:
            return child.call(torch_export.export, str(file), function, str(target), opset, axes)
        except WorkerError as error:
            raise WorkbenchError(
                f"{file.name}:{function} could not be exported: {error.reason}.",
                "The function must return the module and a dict of example inputs.",
            ) from None
