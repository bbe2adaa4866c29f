"""A log of ONNX Runtime, as timed entries."""

import itertools
import re
from datetime import datetime
from typing import NamedTuple

LONGEST_ENTRY = 4000
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.\d+)?\s*\[[VIWEF]:\s*onnxruntime")


class LogEntry(NamedTuple):
    line: int
    seconds: float
    text: str  # to the next timestamp, so wrapped lines are whole

    @property
    def squeezed(self) -> str:
        return "".join(self.text.split())


def entries(text: str) -> list[LogEntry]:
    stamps, found, line, counted = list(_STAMP.finditer(text)), [], 1, 0
    for stamp, following in itertools.zip_longest(stamps, stamps[1:]):
        line, counted = line + text.count("\n", counted, stamp.start()), stamp.start()
        try:
            whole = datetime.fromisoformat(f"{stamp[1]}T{stamp[2]}+00:00").timestamp()
        except ValueError:
            continue
        end = min(following.start() if following else len(text), stamp.end() + LONGEST_ENTRY)
        message = text[stamp.end() : end].partition("]")[2].strip()
        found.append(LogEntry(line, whole + float(stamp[3] or 0), message))
    return found
