"""The program's memory over time, and whether it keeps growing."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from workbench.commands.watch.journals import ProcessJournal, are_calls
from workbench.commands.watch.result import ProcessMemory, Watch
from workbench.eps.options import release
from workbench.results.records import Finding
from workbench.results.text import counted, listing, size

_MOST_PROCESSES = 8  # More would crowd the plot.
# The calls are cut into this many equal parts. The first is warm-up, in which arenas fill.
_PARTS = 5
_LEAST_CALLS = 10 * _PARTS
# Memory is still growing if each later part adds at least this share of what they add on average.
_STEADY = 0.3
# Python's own heap drifts by a few MB, so less than this is not called growth.
_LEAST_GROWTH_BYTES = 16 * 10**6
# Larger inputs need a larger arena. Growth within this many times the largest is put down to that.
_ARENA_FACTOR = 4
# Growth within this factor of the outputs' size is probably the outputs, kept.
_LIKE_THE_OUTPUTS = 1.5
_FIRST_WITHOUT_LIST_LEAK = (1, 20)


def peak_bytes(journals: Sequence[ProcessJournal]) -> int | None:
    """Return the most that any one process had resident, if that was read."""
    return max(map(_peak, journals), default=0) or None


def _peak(process: ProcessJournal) -> int:
    return max((int(note["peak"]) for note in process.notes["memory"]), default=0)


def memory_over_time(journals: Sequence[ProcessJournal]) -> Iterator[ProcessMemory]:
    """Yield the readings of the largest processes."""
    for process in sorted(journals, key=_peak, reverse=True)[:_MOST_PROCESSES]:
        readings = process.notes["memory"]
        if readings:
            growth_bytes, growth_calls = _growth(process)
            yield ProcessMemory(
                times_ms=tuple(round(note["at_ns"] / 1e6, 1) for note in readings),
                resident_bytes=tuple(note["resident"] for note in readings),
                growth_bytes=growth_bytes,
                growth_calls=growth_calls,
            )


def _growth(process: ProcessJournal) -> tuple[int, int]:
    """Return by how many bytes memory grew steadily, and in how many calls."""
    starts = np.sort(process.rows["start_ns"][are_calls(process.rows)])
    if len(starts) < _LEAST_CALLS:
        return 0, 0
    times = np.array([note["at_ns"] for note in process.notes["memory"]])
    private = np.array([note["private"] for note in process.notes["memory"]])
    bounds = starts[np.linspace(0, len(starts) - 1, _PARTS + 1).astype(int)]
    # The lowest reading of each part, so that memory which is freed again does not count.
    floors = []
    for start, end in itertools.pairwise(bounds[1:]):
        in_part = private[(times >= start) & (times < end)]
        if not len(in_part):
            return 0, 0
        floors.append(in_part.min())
    rises = np.diff(floors)
    if rises.sum() < _LEAST_GROWTH_BYTES or rises.min() < _STEADY * rises.mean():
        return 0, 0
    return int(rises.sum()), len(starts) * len(rises) // _PARTS


def memory_findings(result: Watch) -> Iterator[Finding]:
    """Yield a finding if a process's memory was still growing when the recording ended."""
    if not result.memory:
        return
    worst = max(result.memory, key=lambda process: process.growth_bytes)
    if worst.growth_bytes <= _ARENA_FACTOR * _largest_inputs(result):
        return
    per_call = worst.growth_bytes / worst.growth_calls
    message = (
        f"Memory keeps growing: by {size(worst.growth_bytes)} in "
        f"{counted(worst.growth_calls, 'call')} after warm-up, which is {size(per_call)} a call."
    )
    cause, remedy = _cause_of_growth(result, per_call)
    data = {
        "growth_bytes": worst.growth_bytes,
        "calls": worst.growth_calls,
        "bytes_per_call": per_call,
        "cause": cause,
    }
    yield Finding(
        "memory-grows", "info" if cause == "outputs" else "warning", message, remedy, data=data
    )


def _largest_inputs(result: Watch) -> int:
    """Return the most bytes of input that a call had, of the sessions whose shapes vary."""
    largest = 0
    for session in result.sessions:
        if len(session.shapes) > 1:
            largest = max(largest, *(shape.input_bytes for shape in session.shapes))
    return largest


def _cause_of_growth(result: Watch, per_call: float) -> tuple[str, str]:
    """Return a word for the cause that the recording points to, and its remedy."""
    as_objects = [name for session in result.sessions for name in session.object_inputs]
    version = result.environment.onnxruntime
    if as_objects and version and release(version) < _FIRST_WITHOUT_LIST_LEAK:
        return "lists", (
            f"ONNX Runtime {version} never frees an input that is given as a Python list. Give "
            f"{listing(as_objects)} as `numpy.array(…)`, or upgrade ONNX Runtime."
        )
    if any(session.recreated for session in result.sessions):
        return "sessions", "The program keeps making sessions. Create each once, and keep it."
    calls = sum(session.runs for session in result.sessions)
    outputs_per_call = sum(session.output_bytes for session in result.sessions) / calls
    if outputs_per_call / _LIKE_THE_OUTPUTS <= per_call <= outputs_per_call * _LIKE_THE_OUTPUTS:
        return "outputs", (
            "That is the size of the outputs, so the program probably keeps them. If it needs "
            "only a part of each, keep a copy of that part: a slice keeps the whole array."
        )
    return "unknown", (
        "The recording does not show who holds it. `memray run --native` on the program tells "
        "its Python objects from ONNX Runtime's own memory."
    )
