"""Split a log into messages, each of which may be wrapped over many lines."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Level = Literal["raised", "error", "warning", "note", "other"]  # other: the text does not say

LONGEST_MESSAGE = 10_000
_OF_ORT = re.compile(r"\[([VIWEF]): ?onnxruntime|\b([VIWEF])[/ ]onnxruntime\b")
_LEVELS: dict[str, Level] = {"C": "error", "F": "error", "E": "error", "W": "warning"}
_EXCEPTION = (
    r"(?:W/System\.err: )?(?:Uncaught |Unhandled exception\. |Caused by: )?(?:\(in promise\) )?"
    r"(?:[\w.]{0,200}(?:Error|Exception|_state\.\w+)|Fail|EPFail|Invalid(?:Argument|Graph|Protobuf)"
    r"|NotImplemented|NoSuchFile)(?::|$)"
)
_CRASH = (
    r"terminate called|terminating (?:with|due to)|libc\+\+abi"
    r"|Fatal Python error|Windows fatal exception"
    r"|.{0,80}?(?:Segmentation fault|was sent (?:code 13[49]|SIG(?:SEGV|ABRT|KILL))"
    r"|Illegal instruction|Bus error|Aborted \(core)"
    r"|Killed$|free\(\): |double free|corrupted size"
    r"|Process finished with exit code (?!0|1$)"
)
_RAISED = re.compile(f"{_EXCEPTION}|{_CRASH}|Exception thrown at .{{0,300}}?Access violation")
_HANDLED = re.compile(r"\** ?EP Error|Falling back to \[")
_PYTHON_WARNING = re.compile(r"(?:.{1,300}?:\d+: )?\w*Warning: ")
_LOGGED = re.compile(
    r"(?:\[[^\]]{1,40}\] *|[\d:.,/ TZ-]{8,40}){0,3}\[? *[\[(]?"
    r"(TRACE|DEBUG|INFO|WARN(?:ING)?|ERROR|CRITICAL|FATAL)\b"
)
_SOUNDS_BAD = re.compile(
    r"\[ONNXRuntimeError\]|\[ErrorCode:|^(?:Error|Fatal|Failed|Exception|Unable|Cannot|Could not)\b"
    r"|^[A-Z_]{4,20} : |\b(?:[Ee]rror|ERROR|Exception|Assertion .{0,200} failed)[:.]|was false\."
)
_STARTS_BADLY = re.compile(r"Error|Fatal|Exception|[A-Z_]{4,20} : |.*\[ONNXRuntimeError\]")
_NEVER_WRAPPED = 130  # No box or narrow terminal has lines this long.
# A log pasted as one line.
_IN_MID_LINE = re.compile(
    r"(?<=\S) +(?=\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+ \[[VIWEF]:onnxruntime"
    r"|onnxruntime\.capi\.onnxruntime_pybind11_state\.\w+: |Falling back to \[)"
)
_FRAME = re.compile(
    r'File "?[^"]{1,400}?"?(?:, line |:)\d+,? in ([\w<>.]+)|\S{1,400}\.py:\d+ in ([\w<>]+)'
)
_SOURCE_LINE = re.compile(r"(?:❱ |-*> ?)?\d+(?: |$)|[~^]+$")
_DUMPS_STACK = re.compile(r"Fatal Python error|Windows fatal exception")  # after it, newest first
_CHAINED = re.compile(r"During handling of the above|The above exception was the direct")


@dataclass
class LogMessage:
    line: int
    level: Level
    function: str = ""  # the last of its traceback
    frames: str = ""  # the lines of its traceback that name files
    is_chained: bool = False  # raised while the one before was handled
    lines: list[str] = field(default_factory=list)

    @functools.cached_property
    def text(self) -> str:
        """As it was before it was wrapped between words."""
        return " ".join(self.lines)

    @functools.cached_property
    def glued(self) -> str:
        """As it was before it was wrapped inside words, but for the spaces at the breaks."""
        return "".join(self.lines)

    @property
    def whole(self) -> str:
        """With the last frame of its traceback, which shows whose code raised it."""
        return " ".join([self.text, *self.frames.splitlines()[-1:]])

    @property
    def dumps_stack(self) -> bool:
        return bool(_DUMPS_STACK.match(self.lines[0]))

    def search(self, pattern: str) -> re.Match[str] | None:
        return compiled(pattern).search(self.text) or compiled(pattern).search(self.glued)

    def find_all(self, pattern: str) -> list[re.Match[str]]:
        found = [*compiled(pattern).finditer(self.text)]
        return found or [*compiled(pattern).finditer(self.glued)]


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Every space of a pattern is optional, since a line may have been broken there."""
    return re.compile(pattern.replace(" ", " ?").replace(r"\d+", r"\d{1,20}"))


def split_messages(text: str) -> list[LogMessage]:
    """The code that a traceback quotes is left out: it holds messages that were never printed."""
    found: list[LogMessage] = []
    function = frames = ""
    is_chained = in_traceback = after_frame = False
    length = 0
    for number, is_indented, line in _pieces(text):
        level = _starts_message(line)
        frame = None if level or len(line) > 600 else _FRAME.match(line)
        if frame and found and found[-1].dumps_stack:
            found[-1].frames = f"{found[-1].frames[:2000]}\n{line}"
            found[-1].function = found[-1].function or frame[1] or frame[2]
            continue
        if frame or ("Traceback (most recent call last)" in line and len(line) < 200):
            function = (frame[1] or frame[2]) if frame else ""
            frames = f"{frames[-2000:]}\n{line}" if frame else ""
            in_traceback, after_frame = True, bool(frame)
            continue
        is_source = in_traceback and (
            _SOURCE_LINE.match(line) or (after_frame and (is_indented or line.startswith("raise ")))
        )
        after_frame = False
        if is_source and not level:
            continue
        if _CHAINED.match(line):
            is_chained = True
            continue
        if not level and _SOUNDS_BAD.search(line) and not _may_continue(found, line):
            level = "raised" if "[ONNXRuntimeError]" in line else "error"
        if level == "raised":
            found.append(LogMessage(number, level, function, frames, is_chained))
            function, frames, is_chained, in_traceback, length = "", "", False, False, 0
        elif (
            level
            or not found
            or length > LONGEST_MESSAGE
            or (in_traceback and found[-1].level != "other")
        ):
            found.append(LogMessage(number, level or "other"))
            length = 0
        found[-1].lines.append(line)
        length += len(line)
    return found


def _pieces(text: str) -> Iterator[tuple[int, bool, str]]:
    for number, whole in enumerate(text.split("\n"), 1):
        line = " ".join(whole.split())
        for piece in _IN_MID_LINE.split(line) if len(line) > 150 else [line]:
            for start in range(0, len(piece), LONGEST_MESSAGE):
                yield number, whole.startswith(" "), piece[start : start + LONGEST_MESSAGE]


def _starts_message(line: str) -> Level | None:
    if _RAISED.match(line):
        return "raised"
    if _HANDLED.match(line):
        return "error"
    if own := _OF_ORT.search(line, 0, 200):
        return _LEVELS.get(own[1] or own[2], "note")
    if _PYTHON_WARNING.match(line):
        return "warning"
    if logged := _LOGGED.match(line):
        return _LEVELS.get(logged[1][0], "note")
    return None


def _may_continue(found: list[LogMessage], line: str) -> bool:
    """Whether a line that sounds like an error is more likely the rest of the last message."""
    if not found:
        return False
    last = found[-1]
    if last.level in ("raised", "error"):
        told = ("[ONNXRuntimeError]" in each or "Status Message" in each for each in last.lines)
        return "[ONNXRuntimeError]" not in line or not any(told)
    end = last.lines[-1]
    is_open = len(end) < _NEVER_WRAPPED and not end.endswith(".") and not _STARTS_BADLY.match(line)
    return end.endswith(":") or (is_open and last.level == "warning")
