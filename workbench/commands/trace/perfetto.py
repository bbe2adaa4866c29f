"""Write a recording as a clean Chrome trace, which ui.perfetto.dev opens."""

from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from workbench.traces.events import Events, Kind, shape_text

_ROUNDING_US = 2
_MOST_TRACKS = 64
_TRACK_NAME = {"ph": "M", "name": "thread_name", "pid": 1}
_CATEGORIES = {Kind.NODE: "Node", Kind.KERNEL: "Device", Kind.COPY: "Copy", Kind.WAIT: "Wait"}
_CATEGORIES[Kind.CALL] = "Call"


def perfetto_text(events: Events) -> bytes:
    encode, text = msgspec.json.Encoder().encode_into, bytearray(b'{"traceEvents": [\n')
    for event in _events(events):
        encode(event, text, -1)
        text += b",\n"
    return bytes(text.removesuffix(b",\n")) + b"\n]}\n"


def _events(events: Events) -> Iterator[dict[str, Any]]:
    """Perfetto drops a slice that overlaps another on its track without nesting in it."""
    order = np.lexsort((-np.arange(len(events.start)), -events.duration, events.start))
    tracks: dict[str, list[tuple[int, list[float]]]] = {}  # by name: number, and the open ends
    names: list[dict[str, Any]] = []
    columns = (events.label, events.start, events.duration, events.thread, events.shape)
    rows = zip(*(column[order].tolist() for column in columns), strict=True)
    for number, start, took, thread, shape in rows:
        label = events.labels[number]
        nests = events.recorder == "ort" and label.kind <= Kind.LOADING
        role = "" if nests else _CATEGORIES.get(label.kind, "Run")
        name = f"{events.threads[thread].replace('thread -1', '')} {role.lower()}".strip()
        start, end, lanes = round(start, 3), round(start + took, 3), tracks.setdefault(name, [])
        found = next((lane for lane in lanes if _fits(lane[1], start, end, nests)), None)
        if found is None and len(lanes) < _MOST_TRACKS:
            lanes.append(found := (len(names) + 1, []))
            names.append({**_TRACK_NAME, "tid": found[0], "args": {"name": name}})
        track, ends = found or lanes[-1]
        ends.append(end := min([end, *ends[-1:]]))
        inputs = shape_text(events.shapes[shape])
        arguments = {"op_name": label.operator, "provider": label.provider, "inputs": inputs}
        arguments["of"] = label.detail
        yield {
            "cat": _CATEGORIES.get(label.kind, "Session"),
            "name": label.name,
            "ph": "X",
            "pid": 1,
            "tid": track,
            "ts": start,
            "dur": round(end - start, 3),
            "args": {key: value for key, value in arguments.items() if value},
        }
    yield from names


def _fits(ends: list[float], start: float, end: float, nests: bool) -> bool:
    while ends and ends[-1] <= start:
        ends.pop()
    return not ends or (nests and end <= ends[-1] + _ROUNDING_US)
