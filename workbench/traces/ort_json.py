"""Decode the JSON of ONNX Runtime's profiler a block at a time, saving what is whole."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from workbench.errors import WorkbenchError
from workbench.results.text import size
from workbench.traces.source import text_blocks, too_large
from workbench.worker.trace_text import with_escaped_names

MAX_EVENT_BYTES = 16 * 10**6
_BARE_LIST = re.compile(rb"\s*\[\s*")
_WRAPPED_LIST = re.compile(rb'"traceEvents"\s*:\s*\[\s*')
_EVENT_OPENING = re.compile(rb'\{\s*"\w+"')
_SEPARATORS = re.compile(r"[\s,]*")


class Arguments(msgspec.Struct, frozen=True, gc=False):
    op_name: str = ""
    provider: str = ""


class Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    ts: float = 0
    dur: float = -1
    tid: int | str = 0
    args: Arguments | None = None


_decode = msgspec.json.Decoder(list[Event], strict=False).decode
_decode_one = json.JSONDecoder(strict=False).raw_decode


def not_a_trace(path: Path, why: str) -> WorkbenchError:
    return WorkbenchError(
        f"{path} is not an ONNX Runtime trace: {why}.",
        "Record one with `workbench profile MODEL --out FILE`, or with `enable_profiling` "
        "and `session.end_profiling()`.",
    )


class EventReader:
    """Iterates over lists of events. Afterwards `closed` and `unreadable` tell of damage."""

    def __init__(self, path: Path) -> None:
        self.path, self.closed, self.unreadable = path, False, 0

    def __iter__(self) -> Iterator[list[Event]]:
        blocks = text_blocks(self.path)
        pending = self._from_first_event(next(blocks))
        found = _EVENT_OPENING.match(pending)
        # Every event opens as the first does, however the file was laid out.
        opening = found[0] if found else b"{"
        for block in blocks:
            pending += block
            if cut := _last_boundary(pending, opening):
                yield self._events(pending[:cut].rstrip()[:-1], opening)
                pending = pending[cut:]
            if self.closed:
                return
            if len(pending) > MAX_EVENT_BYTES:
                raise too_large(self.path, f"{size(MAX_EVENT_BYTES)} in one event")
        if cut := _last_boundary(pending, opening):
            yield self._events(pending[:cut].rstrip()[:-1], opening)
        if not self.closed:
            yield self._salvage(pending[cut:], opening, is_last=True)

    def _from_first_event(self, head: bytes) -> bytes:
        if not head.strip():
            raise not_a_trace(self.path, "it is empty, as when the process was killed")
        is_object = head.lstrip().startswith(b"{")
        start = _WRAPPED_LIST.search(head) if is_object else _BARE_LIST.match(head)
        if start is None:
            raise not_a_trace(self.path, "it is other JSON" if is_object else "it is not JSON")
        if head[start.end() : start.end() + 1] not in (b"{", b"]", b""):
            raise not_a_trace(self.path, "it holds no events")
        return head[start.end() :]

    def _events(self, text: bytes, opening: bytes) -> list[Event]:
        try:
            return _decode(b"[" + text + b"]")
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            return self._salvage(text, opening, is_last=False)

    def _salvage(self, content: bytes, opening: bytes, is_last: bool) -> list[Event]:
        """The slow way, event by event: mend what can be mended and count the rest."""
        text, events, place = content.decode(errors="replace"), [], 0
        next_event = re.compile(r"\}\s*,\s*(?=" + re.escape(opening.decode()) + ")")
        while (place := _after_separators(text, place)) < len(text):
            if text[place] == "]":
                self.closed = True
                break
            following = next_event.search(text, place)
            end = following.end() if following else len(text)
            event, length = _mended(text[place:end])
            if event is not None:
                events.append(event)
            elif following or not is_last or text.rstrip().endswith(("]", "]}")):
                self.unreadable += 1
            place += length
        return events


def _after_separators(text: str, place: int) -> int:
    found = _SEPARATORS.match(text, place)
    return found.end() if found else place


def _mended(text: str) -> tuple[Event | None, int]:
    """The event that the text starts with, if it can be read, and how much text it takes."""
    for spelling in (text, with_escaped_names(text)):
        try:
            value, end = _decode_one(spelling)
        except (ValueError, RecursionError):
            continue
        length = len(text) - (len(spelling) - end)
        try:
            return msgspec.convert(value, Event, strict=False), length
        except (msgspec.ValidationError, UnicodeError):
            return None, length
    return None, len(text)


def _last_boundary(text: bytes, opening: bytes) -> int:
    """Where the last event begins, or 0. A nested object follows a colon, not a comma."""
    place = len(text)
    while (place := text.rfind(opening, 0, place)) > 0:
        if text[max(0, place - 200) : place].rstrip().endswith(b","):
            return place
    return 0
