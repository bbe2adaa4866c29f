"""How a command ends: it shows its result, and exits with the status of its checks."""

import sys
from typing import TYPE_CHECKING, TextIO

if TYPE_CHECKING:
    from workbench.results.base import Result

# Exit statuses
GATE_FAILED = 1
NOTEBOOK_FAILED = 3
GATE_UNDECIDED = 4

# In a pipe, a wide line serves better than a wrapped cell.
_WIDTH_IN_A_PIPE = 140


def gate_status(result: "Result") -> int:
    """Return the exit status for the checks that were asked for."""
    if getattr(result, "gate", None) == "undecided":
        return GATE_UNDECIDED
    if getattr(result, "passed", None) is False or getattr(result, "fits", None) is False:
        return GATE_FAILED
    return 0


def show(result: "Result", as_json: bool, stream: TextIO) -> None:
    """Print the result to `stream`, or as JSON to standard output."""
    if as_json:
        sys.stdout.buffer.write(result.to_json() + b"\n")
        sys.stdout.flush()
        return
    from rich.console import Console

    width = None if stream.isatty() else _WIDTH_IN_A_PIPE
    Console(file=stream, width=width, highlight=False).print(result, crop=False)
