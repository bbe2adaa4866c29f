"""The time of each size of transfer. ONNX Runtime records no event for boundary copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from workbench.measure.launch import Child

_MOST_SIZES = 12


def transfer_times(child: Child, ledger: Sequence[dict[str, Any]]) -> dict[tuple[str, int], float]:
    """(direction, bytes) -> ms. A growing cache has a size per step; those are interpolated."""
    times = {}
    for direction in ("h2d", "d2h"):
        sizes = sorted({row["bytes_each"] for row in ledger if row["direction"] == direction})
        places = np.linspace(0, len(sizes) - 1, min(len(sizes), _MOST_SIZES)).round()
        timed = [sizes[int(place)] for place in places]
        measured = [child.call("transfer_ms", direction=direction, size=size) for size in timed]
        times.update({(direction, n): float(np.interp(n, timed, measured)) for n in sizes})
    return times
