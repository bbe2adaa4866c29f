"""A log of ONNX Runtime, as timed entries."""

import itertools
import re
from datetime import datetime
from typing import NamedTuple

LONGEST_ENTRY = 4000  # characters; much of the program's own output may follow an entry
_STAMP = re.compile(r"(\d{4}-\d\d-\d\d)[ T](\d\d:\d\d:\d\d)(\.\d+)?\s*\[[VIWEF]:\s*onnxruntime")


class LogEntry(NamedTuple):
    """What a log says at one timestamp."""

    line: int
    seconds: float
    text: str  # to the next timestamp, so wrapped lines are whole

    @property
    def squeezed(self) -> str:
        """The text without spaces, which is the same wherever its lines were wrapped."""
        return "".join(self.text.split())


def entries(text: str) -> list[LogEntry]:
    """Return an entry for each of ONNX Runtime's timestamps in the text."""
    stamps = list(_STAMP.finditer(text))
    log = []
    line = 1
    counted_to = 0
    for stamp, following in itertools.zip_longest(stamps, stamps[1:]):
        line += text.count("\n", counted_to, stamp.start())
        counted_to = stamp.start()
        day, time, fraction = stamp.groups(default="0")
        try:
            whole_seconds = datetime.fromisoformat(f"{day}T{time}+00:00").timestamp()
        except ValueError:
            continue
        end = stamp.end() + LONGEST_ENTRY
        if following:
            end = min(end, following.start())
        message = text[stamp.end() : end].partition("]")[2].strip()
        log.append(LogEntry(line, whole_seconds + float(fraction), message))
    return log
