"""Decode the JSON of ONNX Runtime's profiler a block at a time, saving what is whole."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from workbench.files import utf16_encoding
from workbench.results.text import size
from workbench.traces.formats import source
from workbench.traces.formats.source import byte_range, not_a_trace, text_blocks
from workbench.worker.trace_text import with_escaped_names

MAX_EVENT_BYTES = 16 * 10**6
_BARE_LIST = re.compile(rb"\s*\[\s*")
_WRAPPED_LIST = re.compile(rb'"traceEvents"\s*:\s*\[\s*')
_EVENT_OPENING = re.compile(rb'\{\s*"\w+"')
UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_NO_SEPARATOR = re.compile(r"[^\s,]")


class Arguments(msgspec.Struct, gc=False):
    """Only what is used. Raw text costs next to nothing until it is decoded."""

    op_name: str = ""
    provider: str = ""
    parent_name: str = ""
    shapes: str | None = None  # of a WebGPU dispatch
    mem_bytes_in_use: float = -1
    mem_in_use_peak: float = -1
    input_type_shape: msgspec.Raw = msgspec.Raw()
    parameter_size: msgspec.Raw = msgspec.Raw()
    thread_scheduling_stats: msgspec.Raw = msgspec.Raw()


NO_ARGUMENTS = Arguments()


class Event(msgspec.Struct, gc=False):
    cat: str = ""
    name: str = ""
    ts: float = 0
    dur: float = -1
    tid: int | str = 0
    args: Arguments | None = None


_decode = msgspec.json.Decoder(list[Event], strict=False).decode
_decode_one = json.JSONDecoder(strict=False).raw_decode


def event_boundaries(path: Path, parts: int) -> list[int]:
    """Offsets that cut a file into stretches of whole events; none if it must be read in order."""
    length, head = path.stat().st_size, next(byte_range(path, 0, 100))
    if source.is_gzip(path) or utf16_encoding(head):
        return []
    opening, edges = _opening(_from_first_event(path, next(text_blocks(path)))), {0, length}
    for part in range(1, parts):
        start = length * part // parts
        if cut := _last_boundary(next(byte_range(path, start, length)), opening):
            edges.add(start + cut)
    return sorted(edges)


def _from_first_event(path: Path, head: bytes) -> bytes:
    if not head.strip():
        raise not_a_trace(path, "it is empty, as when the process was killed")
    is_object = head.lstrip().startswith(b"{")
    start = _WRAPPED_LIST.search(head) if is_object else _BARE_LIST.match(head)
    if start is None:
        raise not_a_trace(path, "it is other JSON" if is_object else "it is not JSON")
    if head[start.end() : start.end() + 1] not in (b"{", b"]", b""):
        raise not_a_trace(path, "it holds no events")
    return head[start.end() :]


def _opening(text: bytes) -> bytes:
    """Every event opens as the first does, however the file was laid out."""
    found = _EVENT_OPENING.match(text)
    return found[0] if found else b"{"


class EventReader:
    """Iterates over lists of events. Afterwards `closed` and `unreadable` tell of damage."""

    def __init__(self, path: Path, start: int = 0, end: int | None = None) -> None:
        self.path, self.closed, self.unreadable = path, False, 0
        self._start, self._end = start, end

    def __iter__(self) -> Iterator[list[Event]]:
        path, end = self.path, self._end
        blocks = text_blocks(path) if end is None else byte_range(path, self._start, end)
        pending = next(blocks)
        if self._start == 0:
            pending = _from_first_event(self.path, pending.removeprefix(codecs.BOM_UTF8))
        opening = _opening(pending)
        for block in blocks:
            pending += block
            if cut := _last_boundary(pending, opening):
                yield self._events(pending, cut, opening)
                pending = pending[cut:]
            if self.closed:
                return
            if len(pending) > MAX_EVENT_BYTES:
                raise source.too_large(self.path, f"{size(MAX_EVENT_BYTES)} in one event")
        if cut := _last_boundary(pending, opening):
            yield self._events(pending, cut, opening)
        if not self.closed:
            yield self._salvage(pending[cut:], opening, is_last=True)

    def _events(self, pending: bytes, cut: int, opening: bytes) -> list[Event]:
        text = b"".join((b"[", memoryview(pending)[: pending.rfind(b",", 0, cut)], b"]"))
        with contextlib.suppress(*UNREADABLE):
            return _decode(text)
        with contextlib.suppress(*UNREADABLE):
            return _decode(with_escaped_names(text.decode(errors="replace")))
        return self._salvage(text[1:-1], opening, is_last=False)

    def _salvage(self, content: bytes, opening: bytes, is_last: bool) -> list[Event]:
        """The slow way, event by event: fix what can be fixed and count the rest."""
        text, events, place = content.decode(errors="replace"), [], 0
        next_event = re.compile(r"\}\s*,\s*(?=" + re.escape(opening.decode()) + ")")
        while found := _NO_SEPARATOR.search(text, place):
            if text[place := found.start()] == "]":
                self.closed = True
                break
            following = next_event.search(text, place)
            end = following.end() if following else len(text)
            event, length = _first_event(text[place:end])
            if event is not None:
                events.append(event)
            elif following or not is_last or text.rstrip().endswith(("]", "]}")):
                self.unreadable += 1
            place += length
        return events


def _first_event(text: str) -> tuple[Event | None, int]:
    """The event that the text starts with, if it can be read, and how much text it takes."""
    for spelling in (text, with_escaped_names(text)):
        try:
            value, end = _decode_one(spelling)
        except (ValueError, RecursionError):
            continue
        length = len(text) - (len(spelling) - end)
        try:
            return _decode(json.dumps([value]))[0], length
        except UNREADABLE:
            return None, length
    return None, len(text)


def _last_boundary(text: bytes, opening: bytes) -> int:
    """Where the last event begins, or 0. A nested object follows a colon, not a comma."""
    place = len(text)
    while (place := text.rfind(opening, 0, place)) > 0:
        if text[max(0, place - 200) : place].rstrip().endswith(b","):
            return place
    return 0
