"""Columns of whole numbers as short text. The viewer's `data.js` reads it."""

import base64
import zlib
from collections.abc import Mapping

import numpy as np

from workbench.traces.records import Packed
from workbench.worker.arrays import Array

_LARGEST = 2**51  # JavaScript counts exactly up to 2**53.
_COMPRESSION_LEVEL = 5  # of 9. A higher one gives a smaller page, and takes longer.
_NS_PER_US = 1000


def compressed(content: bytes) -> str:
    """Compress bytes to text without slashes, so that no part is taken for a private path."""
    return base64.urlsafe_b64encode(zlib.compress(content, _COMPRESSION_LEVEL)).decode()


def pack(columns: Mapping[str, Array]) -> Packed:
    """Pack columns of equal length, each with as few bytes a number as it needs."""
    widths = {}
    planes = []
    rows = 0
    for name, column in columns.items():
        whole = np.clip(column, -_LARGEST, _LARGEST).astype(np.int64)
        rows = len(whole)
        # The sign goes in the lowest bit, so that a small negative number stays small.
        unsigned = ((whole << 1) ^ (whole >> 63)).astype("<u8")
        widths[name] = (int(unsigned.max(initial=0)).bit_length() + 7) // 8
        # The lowest bytes of all numbers come first, then the next ones. That compresses well.
        bytes_by_row = unsigned.view(np.uint8).reshape(-1, 8)[:, : widths[name]]
        planes.append(bytes_by_row.T.tobytes())
    return Packed(rows, widths, compressed(b"".join(planes)))


def ticks_per_us(*times: Array) -> int:
    """Choose the unit to pack times in: nanoseconds if they have fractions, else microseconds."""
    if all((column == np.round(column)).all() for column in times):
        return 1
    if max(np.abs(column).max() for column in times) > _LARGEST / _NS_PER_US:
        return 1
    return _NS_PER_US


def pack_events(
    ticks: int,
    *,
    start: Array,
    duration: Array,
    nested: Array,
    lane: Array,
    label: Array,
    shape: Array,
    run: Array,
    copied_bytes: Array,
) -> Packed:
    """Pack events that are in order. `nested` is the time that each spends in its children."""
    start = np.round(start * ticks)
    duration = np.round(duration * ticks)
    previous_end = np.concatenate([[0], (start + duration)[:-1]])[: len(start)]
    # Starts and runs are stored as differences, which are far smaller numbers.
    return pack(
        {
            "gap": start - previous_end,
            "duration": duration,
            "nested": np.round(nested * ticks),
            "lane": lane,
            "label": label,
            "shape": shape,
            "run": np.diff(run, prepend=0),
            "bytes": copied_bytes,
        }
    )
