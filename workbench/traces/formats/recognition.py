"""Tell a recording's format from its content."""

import re
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.traces.events import Events
from workbench.traces.formats.nsys import read_nsys
from workbench.traces.formats.ort import read_ort
from workbench.traces.formats.source import raw_blocks, text_blocks
from workbench.traces.formats.trtexec import read_trtexec

# The first object of a list, up to any object inside it.
_FIRST_OBJECT = re.compile(rb"\s*\[\s*\{[^{}]*")
_TRTEXEC_KEY = re.compile(rb'"(count|averageMs|computeMs)"\s*:')


def read_events(path: Path) -> Events:
    """Read a recording of any known format. Raises WorkbenchError for any other file."""
    head = next(raw_blocks(path), b"")
    if head.startswith(b"SQLite format 3\0"):
        return read_nsys(path)
    if head.startswith(b"NVIDIA Tegra Profiler Report"):
        remedy = "Export it first: `nsys export --type sqlite FILE`."
        raise WorkbenchError(f"{path} is a report that only Nsight Systems reads.", remedy)
    first_object = _FIRST_OBJECT.match(next(text_blocks(path)))
    if first_object and _TRTEXEC_KEY.search(first_object[0]) and b'"cat"' not in first_object[0]:
        return read_trtexec(path)
    return read_ort(path)


def is_recording(path: Path) -> bool:
    """Say whether a file begins as a recording of a known format does."""
    if next(raw_blocks(path), b"").startswith(b"SQLite format 3\0"):
        return True
    head = next(text_blocks(path))
    return bool(_FIRST_OBJECT.match(head)) or b'"traceEvents"' in head
