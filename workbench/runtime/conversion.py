"""Run a converter in a child of its own: it may take gigabytes, or crash."""

import dataclasses
import functools
from typing import Any

from workbench.eps import CPU
from workbench.errors import WorkbenchError
from workbench.measure.failures import tidy
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.runtimes import Runtime, find_runtime

_SECONDS = 3600
_MODULE = "workbench.analysis.convert.converters"


class ConversionError(WorkbenchError):
    """A converter gave up on the model."""


class Converter:
    def __init__(self, seconds: float = _SECONDS) -> None:
        self._seconds = seconds

    @functools.cached_property
    def _runtime(self) -> Runtime:
        return find_runtime()  # This interpreter's, since the converters need the onnx package.

    def __call__(self, function: str, **arguments: Any) -> str:
        with Worker(self._runtime.interpreter.python, self._seconds) as child:
            try:
                child.call("load_runtime", plan=dataclasses.asdict(self._runtime.plan(CPU)))
                given = {"module": _MODULE, "function": function, "arguments": arguments}
                return str(child.call("call_function", None, **given) or "")
            except WorkerError as error:
                remedy = "Leave that step out, or export the model again with it."
                raise ConversionError(f"{tidy(error.cause)}.", remedy) from None
