"""Run converters in a child: one may take gigabytes, or crash."""

import contextlib
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from workbench.errors import WorkbenchError
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.runtimes import find_runtime
from workbench.worker import api

P = ParamSpec("P")
T = TypeVar("T")
# A child that grew beyond this is ended: its memory is worth more than its imports.
_MOST_BYTES_KEPT = 10**9


class ConversionError(WorkbenchError):
    """A converter gave up on the model."""


class NothingToConvertError(ConversionError):
    """A converter found nothing in the model that it could change."""


class ConversionProcess(contextlib.ExitStack):
    """Calls converters in a child, which starts when it is first needed.

    One child serves many conversions, since their imports take longer than most of them. It is a
    `Worker`, and no process pool, for its timeout, its log and the ONNX Runtime that it loads.
    """

    def __init__(self, seconds: float = 3600) -> None:
        super().__init__()
        self._seconds = seconds
        self._child: Worker | None = None

    def __call__(self, function: Callable[P, T], *arguments: P.args, **keywords: P.kwargs) -> T:
        """Return what the function gives in the child. Any failure there ends the child."""
        try:
            if self._child is None or not self._child.is_alive:
                # This interpreter, since the converters need the onnx package.
                self._child = self.enter_context(find_runtime().worker(self._seconds))
            result = self._child.call(function, *arguments, **keywords)
            peak_bytes = self._child.call(api.processes.peak_memory)
            if peak_bytes and peak_bytes > _MOST_BYTES_KEPT:
                self.close()
            return result
        except BaseException as error:
            self.close()  # After an interrupt it would go on, and slow what is timed next.
            if not isinstance(error, WorkerError):
                raise
            remedy = "Leave that step out, or export the model again with it."
            raise ConversionError(f"{error.reason}.", remedy) from None
