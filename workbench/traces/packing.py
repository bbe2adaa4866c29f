"""Columns of whole numbers as short text. The viewer's `data.js` reads it."""

import base64
import zlib
from collections.abc import Mapping

import numpy as np

from workbench.traces.records import Packed
from workbench.worker.arrays import Array

_LARGEST = 2**51  # JavaScript counts exactly up to 2**53.


def compressed(content: bytes) -> str:
    """Without slashes, so that no part of it is taken for a private path."""
    return base64.urlsafe_b64encode(zlib.compress(content, 5)).decode()


def pack(columns: Mapping[str, Array]) -> Packed:
    """The sign goes in the lowest bit. A column's low bytes come first, which compresses well."""
    widths, planes, rows = {}, [], 0
    for name, column in columns.items():
        whole = np.clip(column, -_LARGEST, _LARGEST).astype(np.int64)
        unsigned, rows = ((whole << 1) ^ (whole >> 63)).astype("<u8"), len(whole)
        widths[name] = (int(unsigned.max(initial=0)).bit_length() + 7) // 8
        planes.append(unsigned.view(np.uint8).reshape(-1, 8)[:, : widths[name]].T.tobytes())
    return Packed(rows, widths, compressed(b"".join(planes)))


def ticks_per_us(*times: Array) -> int:
    """Nanoseconds, where the recorder gives fractions of a microsecond."""
    is_whole = all((each == np.round(each)).all() for each in times)
    return 1 if is_whole or max(np.abs(each).max() for each in times) > _LARGEST / 1000 else 1000


def pack_events(ticks: int, start: Array, duration: Array, nested: Array, **more: Array) -> Packed:
    """Events in order. The gap after the one before is a far smaller number than the start."""
    start, duration, nested = (np.round(each * ticks) for each in (start, duration, nested))
    gap = start - np.concatenate([[0], (start + duration)[:-1]])[: len(start)]
    more["run"] = np.diff(more["run"], prepend=0)
    return pack({"gap": gap, "duration": duration, "nested": nested, **more})
