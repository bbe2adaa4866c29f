"""The calls of one model in one configuration: their shapes, and a sample of their inputs."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import tensors
from .journal import Journal

# These bound the recorder's memory and files in a program that runs for a long time.
MOST_SHAPES = 10_000  # for each track
MOST_SETS = 264  # of inputs, for each track
MOST_SAMPLE_BYTES = 256 * 10**6  # for each process

# Each of a shape's first calls may be saved. After them, only one whose number is a power of two.
# A classifier needs this many to show that under 2% of its clear answers change.
_EARLY_CALLS = 200
# Early calls may fill a track's sample only so far, and later ones a little further. That leaves
# room up to MOST_SETS for the sets that are needed: those of a new size, or of a frequent shape.
_MOST_EARLY_SETS = 200
_MOST_USUAL_SETS = 224
_FREQUENT = 20  # A shape with one call in this many gets a sample, however late it comes.
_SIZE_STEP = 1.25  # Inputs within about this factor of each other count as one size.

# Saving delays the program. Sets that are neither needed nor small may take this long, plus this
# share of the time so far.
_FREE_NS = 50 * 10**6
_SHARE_OF_TIME = 0.02
_SMALL_BYTES = 2**16
# A few very large sets, such as a decoder's with its cache, would leave no room for any others.
_LARGE_BYTES = 4 * 10**6
_MOST_BYTES_IN_LARGE_SETS = 48 * 10**6


class Sampler:
    """Saves inputs, within a limit on bytes. Further large sets are limited in time too."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._began_ns = time.perf_counter_ns()
        self._saved_sets = 0
        self._saved_bytes = 0
        self._bytes_in_large_sets = 0
        self._spent_ns = 0

    def save(self, track: Track, shape: int, feeds: Mapping[str, Any], is_needed: bool) -> bool:
        """Save one call's inputs if the limits allow it, and return whether they were saved."""
        start = time.perf_counter_ns()
        size = sum(track.bytes_by_input(feeds).values())
        if not self._can_afford(size, start, is_needed):
            return False
        arrays = {}
        for name, value in feeds.items():
            arrays[name] = tensors.as_array(value, track.types.get(name))
        if any(array is None for array in arrays.values()) or not self._journal.has_room(size):
            return False

        self._saved_sets += 1
        self._saved_bytes += size
        if size > _LARGE_BYTES:
            self._bytes_in_large_sets += size
        file = f"inputs-{self._saved_sets}-{start}"
        layouts = _write_arrays(self._journal.folder / file, arrays)
        self._journal.note("inputs", session=track.number, shape=shape, file=file, layouts=layouts)
        self._journal.own_work(start)
        if not is_needed:
            self._spent_ns += time.perf_counter_ns() - start
        return True

    def _can_afford(self, size: int, now_ns: int, is_needed: bool) -> bool:
        if is_needed:
            return self._saved_bytes + size <= MOST_SAMPLE_BYTES
        if self._saved_bytes + size > MOST_SAMPLE_BYTES // 2:  # The rest is for needed sets.
            return False
        if size > _LARGE_BYTES and self._bytes_in_large_sets + size > _MOST_BYTES_IN_LARGE_SETS:
            return False
        allowed_ns = _FREE_NS + _SHARE_OF_TIME * (now_ns - self._began_ns)
        return size <= _SMALL_BYTES or self._spent_ns < allowed_ns


def _write_arrays(path: Path, arrays: dict[str, Any]) -> dict[str, Any]:
    """Write the arrays one after another, and return the type, shape and order of axes of each."""
    layouts = {}
    with path.open("wb") as file:
        for name, array in arrays.items():
            # In the order in which it lies in memory: a transposed image is slow to gather.
            axes = np.argsort([-abs(step) for step in array.strides], kind="stable").tolist()
            flat = np.asarray(array.transpose(axes), order="C").reshape(-1)
            # Not np.save, which can swallow an exception of the program's signal handler.
            file.write(flat.view(np.uint8).data)
            layouts[name] = (array.dtype.str, array.shape, axes)
    return layouts


class Shape:
    """Counts the calls whose inputs have the same shapes, and the sets that were saved of them."""

    __slots__ = ("calls", "number", "sets")

    def __init__(self, number: int) -> None:
        self.number = number
        self.calls = 0
        self.sets = 0


class Track:
    """The calls to all of a process's sessions that have one model and the same arguments."""

    def __init__(
        self, number: int, session: Any, journal: Journal, sampler: Sampler | None
    ) -> None:
        self.number = number
        self._journal = journal
        self._sampler = sampler
        ports = [*session.get_inputs(), *session.get_overridable_initializers()]
        self.types = {port.name: tensors.numpy_type(port.type) for port in ports}
        self.outputs = [port.name for port in session.get_outputs()]
        self.instances = 0
        self.calls = 0
        self.has_run = False
        self._shapes: dict[int, Shape] = {}  # by the hash of the inputs' names and shapes
        self._shape_numbers = itertools.count()
        self._other_shapes = Shape(-1)  # It stands for all after the first MOST_SHAPES.
        self._saved_sets = 0
        self._saved_sizes: set[int] = set()

    def count_call(self, feeds: Mapping[str, Any]) -> int:
        """Count a call, and return the number of its shape. This is on the path of every call."""
        sides = []
        for value in feeds.values():
            if type(value) is np.ndarray:
                sides.append(value.shape)
            else:
                sides.append(tensors.shape_of(value))
        key = hash((*feeds, *sides))
        shape = self._shapes.get(key) or self._new_shape(key, feeds)
        self.calls += 1
        calls = shape.calls + 1
        shape.calls = calls
        # The second test is for a power of two.
        if self._sampler and (calls <= _EARLY_CALLS or not calls & (calls - 1)):
            self._consider_saving(shape, feeds)
        return shape.number

    def bytes_by_input(self, feeds: Mapping[str, Any]) -> dict[str, int]:
        """Return the size of each input of a call."""
        sizes = {}
        for name, value in feeds.items():
            sizes[name] = tensors.bytes_of(value, self.types.get(name))
        return sizes

    def _new_shape(self, key: int, feeds: Mapping[str, Any]) -> Shape:
        if len(self._shapes) >= MOST_SHAPES:
            return self._other_shapes
        shape = Shape(next(self._shape_numbers))
        # It is noted before it is kept, in case an interrupt comes between.
        self._journal.note(
            "shape",
            session=self.number,
            shape=shape.number,
            inputs={name: tensors.shape_of(value) for name, value in feeds.items()},
            bytes=self.bytes_by_input(feeds),
            objects=[name for name, value in feeds.items() if tensors.holds_objects(value)],
        )
        return self._shapes.setdefault(key, shape)

    def _consider_saving(self, shape: Shape, feeds: Mapping[str, Any]) -> None:
        """Save these inputs if the sample has room, or lacks their size or a frequent shape."""
        if self._saved_sets >= MOST_SETS or shape is self._other_shapes or self._sampler is None:
            return
        elements = sum(math.prod(tensors.shape_of(value)) for value in feeds.values())
        size = round(math.log(elements + 1, _SIZE_STEP))
        is_new_size = size not in self._saved_sizes
        is_large = sum(self.bytes_by_input(feeds).values()) > _LARGE_BYTES
        is_frequent = shape.calls * _FREQUENT >= self.calls and not is_large
        is_needed = not shape.sets and (is_new_size or is_frequent)
        most_sets = _MOST_USUAL_SETS if shape.calls > _EARLY_CALLS else _MOST_EARLY_SETS
        if not is_needed and self._saved_sets >= most_sets:
            return
        if self._sampler.save(self, shape.number, feeds, is_needed):
            self._saved_sizes.add(size)
            self._saved_sets += 1
            shape.sets += 1
