"""Open a trace in any form in which a user has one: a raw file, a saved result or the result."""

from pathlib import Path
from typing import NamedTuple

from workbench.commands.trace.result import Trace
from workbench.commands.trace.sides import ComparedTrace, of_recording, of_result
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.results.base import Result
from workbench.results.saved import is_saved_result, load
from workbench.traces.analysis import Analysis
from workbench.traces.formats.recognition import read_events


class OpenedTrace(NamedTuple):
    """A raw trace that was read, or a result that has one summed up."""

    source: str
    content: Analysis | Trace
    path: Path | None

    def compared(self) -> ComparedTrace:
        """Return it as one side of a comparison."""
        if isinstance(self.content, Trace):
            return of_result(self.source, self.content)
        return of_recording(self.source, self.content)


def open_trace(given: PathLike | Result, name: str = "") -> OpenedTrace:
    """Return the trace. `name` stands for a result that has no file."""
    if isinstance(given, Result):
        return OpenedTrace(name, _as_trace(given), None)
    path = absolute(given)
    if is_saved_result(path):
        return OpenedTrace(path.name, _as_trace(load(path)), path)
    return OpenedTrace(path.name, Analysis(read_events(path)), path)


def _as_trace(result: Result) -> Trace:
    if not isinstance(result, Trace):
        raise WorkbenchError(
            f"A result of the kind '{result.kind}' holds no trace.",
            "Give a trace file, or the result of `workbench profile`.",
        )
    return result
