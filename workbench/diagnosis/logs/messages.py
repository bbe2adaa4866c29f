"""Split a log into messages, each of which may be wrapped over many lines."""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

Level = Literal["raised", "error", "warning", "note", "other"]  # other: the text does not say

# Lengths in characters. They bound the time that the patterns take on any text.
LONGEST_MESSAGE = 10_000
_LONGEST_PREFIX = 200  # that a logger puts before a line
_LONGEST_FRAME = 600
_FRAMES_KEPT = 2000
_LONGEST_SINGLE_MESSAGE = 150  # A longer line is searched for the start of another message.
_NEVER_WRAPPED = 130  # No box or narrow terminal has lines this long.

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
_HAS_STATUS = re.compile(r"\[ONNXRuntimeError\]|Status Message")
# A log pasted as one line.
_IN_MID_LINE = re.compile(
    r"(?<=\S) +(?=\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d+ \[[VIWEF]:onnxruntime"
    r"|onnxruntime\.capi\.onnxruntime_pybind11_state\.\w+: |Falling back to \[)"
)
_FRAME = re.compile(
    r'File "?[^"]{1,400}?"?(?:, line |:)\d+,? in ([\w<>.]+)|\S{1,400}\.py:\d+ in ([\w<>]+)'
)
_SOURCE_LINE = re.compile(r"(?:❱ |-*> ?)?\d+(?: |$)|[~^]+$")
_DUMPS_STACK = re.compile(r"Fatal Python error|Windows fatal exception")
_CHAINED = re.compile(r"During handling of the above|The above exception was the direct")


@dataclass
class LogMessage:
    """One message of a log, with the traceback that belongs to it."""

    line: int
    level: Level
    function: str = ""  # the last of its traceback
    frames: str = ""  # the lines of its traceback that name files
    is_chained: bool = False  # raised while the one before was handled
    lines: list[str] = field(default_factory=list)

    @functools.cached_property
    def text(self) -> str:
        """The message as it was before it was wrapped between words."""
        return " ".join(self.lines)

    @functools.cached_property
    def glued(self) -> str:
        """The message as it was before it was wrapped inside words, less spaces at the breaks."""
        return "".join(self.lines)

    @property
    def whole(self) -> str:
        """The text with the last frame of its traceback, which shows whose code raised it."""
        return " ".join([self.text, *self.frames.splitlines()[-1:]])

    @property
    def dumps_stack(self) -> bool:
        """Whether its frames come after it, newest first, as they do after a crash of Python."""
        return bool(_DUMPS_STACK.match(self.lines[0]))

    def search(self, pattern: str) -> re.Match[str] | None:
        """Return the first match, however the message was wrapped."""
        return compiled(pattern).search(self.text) or compiled(pattern).search(self.glued)

    def find_all(self, pattern: str) -> list[re.Match[str]]:
        """Return every match, however the message was wrapped."""
        if matches := list(compiled(pattern).finditer(self.text)):
            return matches
        return list(compiled(pattern).finditer(self.glued))


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile a pattern with every space optional, since a line may have been broken there."""
    # A number is bounded too, since Python refuses to convert a very long one.
    return re.compile(pattern.replace(" ", " ?").replace(r"\d+", r"\d{1,20}"))


def split_messages(text: str) -> list[LogMessage]:
    """Return the messages of a log.

    The code that a traceback quotes is left out: it holds messages that were never printed.
    """
    splitter = _Splitter()
    for number, raw in enumerate(text.split("\n"), 1):
        is_indented = raw.startswith(" ")
        for line in _pieces(" ".join(raw.split())):
            splitter.add(number, line, is_indented)
    return splitter.messages


def _pieces(line: str) -> Iterator[str]:
    """Yield a line in parts, if it holds several messages or is too long for one."""
    parts = [line]
    if len(line) > _LONGEST_SINGLE_MESSAGE:
        parts = _IN_MID_LINE.split(line)
    for part in parts:
        for start in range(0, len(part), LONGEST_MESSAGE):
            yield part[start : start + LONGEST_MESSAGE]


@dataclass
class _Traceback:
    """What has been read of the traceback of an exception that is still to come."""

    is_open: bool = False
    function: str = ""
    frames: str = ""
    is_chained: bool = False
    is_after_frame: bool = False  # so the next line may quote code


class _Splitter:
    """Sorts lines into messages, one line at a time."""

    def __init__(self) -> None:
        self.messages: list[LogMessage] = []
        self._traceback = _Traceback()
        self._length = 0  # of the last message

    def add(self, number: int, line: str, is_indented: bool) -> None:
        level = _level_started_by(line)
        if self._take_as_traceback(line, level, is_indented):
            return
        if not level and _SOUNDS_BAD.search(line) and not self._may_continue(line):
            level = "raised" if "[ONNXRuntimeError]" in line else "error"
        if level or self._last_is_complete():
            self._start_message(number, level or "other")
        self.messages[-1].lines.append(line)
        self._length += len(line)

    def _take_as_traceback(self, line: str, level: Level | None, is_indented: bool) -> bool:
        """Take a line that belongs to a traceback, and return whether it did."""
        traceback = self._traceback
        if not level and len(line) <= _LONGEST_FRAME:
            frame = _FRAME.match(line)
            if frame:
                self._add_frame(line, function=frame[1] or frame[2])
                return True
        if "Traceback (most recent call last)" in line and len(line) < _LONGEST_PREFIX:
            self._traceback = _Traceback(is_open=True, is_chained=traceback.is_chained)
            return True

        is_code = traceback.is_after_frame and (is_indented or line.startswith("raise "))
        traceback.is_after_frame = False
        if traceback.is_open and not level and (is_code or _SOURCE_LINE.match(line)):
            return True
        if _CHAINED.match(line):
            traceback.is_chained = True
            return True
        return False

    def _add_frame(self, line: str, function: str) -> None:
        """Keep the newest frames, which come first in a dump and last in a traceback."""
        if self.messages and self.messages[-1].dumps_stack:
            crash = self.messages[-1]
            crash.frames = f"{crash.frames[:_FRAMES_KEPT]}\n{line}"
            if not crash.function:
                crash.function = function
            return
        traceback = self._traceback
        traceback.function = function
        traceback.frames = f"{traceback.frames[-_FRAMES_KEPT:]}\n{line}"
        traceback.is_open = True
        traceback.is_after_frame = True

    def _last_is_complete(self) -> bool:
        if not self.messages or self._length > LONGEST_MESSAGE:
            return True
        return self._traceback.is_open and self.messages[-1].level != "other"

    def _start_message(self, number: int, level: Level) -> None:
        message = LogMessage(number, level)
        if level == "raised":
            message.function = self._traceback.function
            message.frames = self._traceback.frames
            message.is_chained = self._traceback.is_chained
            self._traceback = _Traceback()
        self.messages.append(message)
        self._length = 0

    def _may_continue(self, line: str) -> bool:
        """Return whether a line that sounds like an error is more likely the last one's rest."""
        if not self.messages:
            return False
        last = self.messages[-1]
        if last.level in ("raised", "error"):
            if "[ONNXRuntimeError]" not in line:
                return True
            return not any(map(_HAS_STATUS.search, last.lines))
        end = last.lines[-1]
        if end.endswith(":"):
            return True
        looks_wrapped = len(end) < _NEVER_WRAPPED and not end.endswith(".")
        return last.level == "warning" and looks_wrapped and not _STARTS_BADLY.match(line)


def _level_started_by(line: str) -> Level | None:
    """Return the level of the message that this line starts, or None if it may start none."""
    if _RAISED.match(line):
        return "raised"
    if _HANDLED.match(line):
        return "error"
    if of_ort := _OF_ORT.search(line, 0, _LONGEST_PREFIX):
        return _LEVELS.get(of_ort[1] or of_ort[2], "note")
    if _PYTHON_WARNING.match(line):
        return "warning"
    if logged := _LOGGED.match(line):
        initial = logged[1][0]
        return _LEVELS.get(initial, "note")
    return None
