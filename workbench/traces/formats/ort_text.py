"""Decode the JSON of ONNX Runtime's profiler a block at a time, saving what is whole."""

import codecs
import contextlib
import json
import re
from collections.abc import Iterator
from pathlib import Path

import msgspec

from workbench.files import text_encoding
from workbench.results.text import size
from workbench.traces.formats import source
from workbench.traces.formats.source import byte_range, not_a_trace, text_blocks
from workbench.worker.profiles import with_escaped_names

# Text is held until its event ends, so without a limit a wrong file could fill the memory.
MAX_EVENT_BYTES = 16 * 10**6
UNREADABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_HEAD_BYTES = 100  # enough to tell the encoding
_MOST_INDENTATION = 200  # bytes of white space between a comma and the next event
_BARE_LIST = re.compile(rb"\s*\[\s*")
_WRAPPED_LIST = re.compile(rb'"traceEvents"\s*:\s*\[\s*')
_EVENT_OPENING = re.compile(rb'\{\s*"\w+"')
_NO_SEPARATOR = re.compile(r"[^\s,]")


class Arguments(msgspec.Struct, gc=False):
    """The arguments of an event that are used. Raw text costs next to nothing to skip over."""

    op_name: str = ""
    provider: str = ""
    parent_name: str = ""
    shapes: str | None = None  # of a WebGPU dispatch
    mem_bytes_in_use: float = -1
    mem_in_use_peak: float = -1
    input_type_shape: msgspec.Raw = msgspec.Raw()
    output_type_shape: msgspec.Raw = msgspec.Raw()
    parameter_size: msgspec.Raw = msgspec.Raw()
    thread_scheduling_stats: msgspec.Raw = msgspec.Raw()


NO_ARGUMENTS = Arguments()


class Event(msgspec.Struct, gc=False):
    """One event, with the names of the Chrome trace format."""

    cat: str = ""
    name: str = ""
    ts: float = 0
    dur: float = -1
    tid: int | str = 0
    args: Arguments | None = None


_decode = msgspec.json.Decoder(list[Event], strict=False).decode
_decode_one = json.JSONDecoder(strict=False).raw_decode


def event_boundaries(path: Path, parts: int) -> list[int]:
    """Return offsets that cut a file into stretches of whole events.

    There are none if the file must be read in order.
    """
    length = path.stat().st_size
    head = next(byte_range(path, 0, _HEAD_BYTES))
    if source.is_gzip(path) or not text_encoding(head).startswith("utf-8"):
        return []
    opening = _opening(_from_first_event(path, next(text_blocks(path))))
    edges = {0, length}
    for part in range(1, parts):
        start = length * part // parts
        block = next(byte_range(path, start, length))
        if cut := _last_boundary(block, opening):
            edges.add(start + cut)
    return sorted(edges)


def _from_first_event(path: Path, head: bytes) -> bytes:
    """Return the first block of a file without what comes before its first event."""
    if not head.strip():
        raise not_a_trace(path, "it is empty, as when the process was killed")
    if head.lstrip().startswith(b"{"):
        list_start = _WRAPPED_LIST.search(head)
        if list_start is None:
            raise not_a_trace(path, "it is other JSON")
    else:
        list_start = _BARE_LIST.match(head)
        if list_start is None:
            raise not_a_trace(path, "it is not JSON")
    rest = head[list_start.end() :]
    if rest[:1] not in (b"{", b"]", b""):
        raise not_a_trace(path, "it holds no events")
    return rest


def _opening(text: bytes) -> bytes:
    """Return how the first event opens. Every event opens so, however the file was laid out."""
    match = _EVENT_OPENING.match(text)
    return match[0] if match else b"{"


class EventReader:
    """Iterates over lists of the events in a file, or in a stretch of it.

    Afterwards `closed` says whether the list of events was ended, and `unreadable` how many of them
    were damaged.
    """

    def __init__(self, path: Path, start: int = 0, end: int | None = None) -> None:
        self.path = path
        self.closed = False
        self.unreadable = 0
        self._start = start
        self._end = end

    def __iter__(self) -> Iterator[list[Event]]:
        if self._end is None:
            blocks = text_blocks(self.path)
        else:
            blocks = byte_range(self.path, self._start, self._end)
        pending = next(blocks)  # the text that is read and not yet decoded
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
            # The last event is followed by the end of the list, or is cut off.
            yield self._salvage(pending[cut:], opening, is_last=True)

    def _events(self, pending: bytes, cut: int, opening: bytes) -> list[Event]:
        """Decode the whole events before `cut`, in the quickest way that works."""
        last_comma = pending.rfind(b",", 0, cut)
        text = b"".join((b"[", memoryview(pending)[:last_comma], b"]"))  # The view saves a copy.
        with contextlib.suppress(*UNREADABLE):
            return _decode(text)
        with contextlib.suppress(*UNREADABLE):
            return _decode(with_escaped_names(text.decode(errors="replace")))
        return self._salvage(text[1:-1], opening, is_last=False)

    def _salvage(self, content: bytes, opening: bytes, is_last: bool) -> list[Event]:
        """Decode the slow way, event by event: fix what can be fixed and count the rest."""
        text = content.decode(errors="replace")
        next_event = re.compile(r"\}\s*,\s*(?=" + re.escape(opening.decode()) + ")")
        events = []
        place = 0
        while character := _NO_SEPARATOR.search(text, place):
            if character[0] == "]":
                self.closed = True
                break
            place = character.start()
            following = next_event.search(text, place)
            end = following.end() if following else len(text)
            event, length = _first_event(text[place:end])
            if event is not None:
                events.append(event)
            elif following or not is_last or text.rstrip().endswith(("]", "]}")):
                self.unreadable += 1  # It is damaged, and not merely where the file was cut off.
            place += length
        return events


def _first_event(text: str) -> tuple[Event | None, int]:
    """Return the event that the text starts with, if it can be read, and the length of its text."""
    for spelling in (text, with_escaped_names(text)):
        try:
            value, end = _decode_one(spelling)
        except (ValueError, RecursionError):
            continue
        length = len(text) - (len(spelling) - end)  # From the end, since escapes add characters.
        try:
            return _decode(json.dumps([value]))[0], length
        except UNREADABLE:
            return None, length
    return None, len(text)


def _last_boundary(text: bytes, opening: bytes) -> int:
    """Return where the last event begins, or 0. A nested object follows a colon, not a comma."""
    place = text.rfind(opening)
    while place > 0:
        before = text[max(0, place - _MOST_INDENTATION) : place]
        if before.rstrip().endswith(b","):
            return place
        place = text.rfind(opening, 0, place)
    return 0
