"""The calls of one model in one configuration: their shapes, and a sample of their inputs."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import tensors
from .journal import Journal

MOST_SHAPES = 10_000
MOST_SETS = 96
MOST_SAMPLE_BYTES = 256 * 10**6  # for each process
_EARLY_SETS, _EARLY_OF_A_SHAPE, _USUAL_SETS = 32, 16, 56
_FREQUENT = 20  # A shape with one call in this many gets a sample, however late it comes.
_SIZE_STEP, _SMALL_BYTES = 1.25, 2**16
_FREE_NS, _SHARE_OF_TIME = 30 * 10**6, 0.005


class Sampler:
    """Saves inputs, within a limit on bytes. Further large sets are limited in time too."""

    def __init__(self, journal: Journal) -> None:
        self._journal, self._began = journal, time.perf_counter_ns()
        self._count = self._bytes = self._spent_ns = 0

    def save(self, track: Track, shape: int, feeds: Mapping[str, Any], is_needed: bool) -> bool:
        start = time.perf_counter_ns()
        size = sum(tensors.bytes_of(value, track.types.get(name)) for name, value in feeds.items())
        allowed_ns = _FREE_NS + _SHARE_OF_TIME * (start - self._began)
        is_affordable = size <= _SMALL_BYTES or self._spent_ns < allowed_ns
        limit = MOST_SAMPLE_BYTES if is_needed else MOST_SAMPLE_BYTES // 2
        if not (is_needed or is_affordable) or self._bytes + size > limit:
            return False
        arrays = {k: tensors.as_array(value, track.types.get(k)) for k, value in feeds.items()}
        if any(each is None for each in arrays.values()) or not self._journal.has_room(size):
            return False
        self._count, self._bytes = self._count + 1, self._bytes + size
        name = f"inputs-{self._count}-{start}"
        layouts = {}
        with (self._journal.folder / name).open("wb") as file:
            for key, array in arrays.items():
                # In the order in which it lies in memory: a transposed image is slow to gather.
                axes = np.argsort([-abs(step) for step in array.strides], kind="stable").tolist()
                flat = np.asarray(array.transpose(axes), order="C").reshape(-1)
                # Not np.save, which can swallow an exception of the program's signal handler.
                file.write(flat.view(np.uint8).data)
                layouts[key] = array.dtype.str, array.shape, axes
        self._journal.note("inputs", session=track.number, shape=shape, file=name, layouts=layouts)
        self._journal.own_work(start)
        self._spent_ns += time.perf_counter_ns() - start
        return True


class Shape:
    __slots__ = ("calls", "number", "sets")

    def __init__(self, number: int) -> None:
        self.number, self.calls, self.sets = number, 0, 0


class Track:
    def __init__(
        self, number: int, session: Any, journal: Journal, sampler: Sampler | None
    ) -> None:
        self.number, self._journal, self._sampler = number, journal, sampler
        ports = [*session.get_inputs(), *session.get_overridable_initializers()]
        self.types = {each.name: tensors.numpy_type(each.type) for each in ports}
        self.outputs = [each.name for each in session.get_outputs()]
        self.instances = self.calls = self._sets = 0
        self.has_run = False
        self._shapes: dict[int, Shape] = {}
        self._sizes: set[int] = set()
        self._other, self._numbers = Shape(-1), itertools.count()

    def shape(self, feeds: Mapping[str, Any]) -> int:
        """Count a call, and give the number of its shapes. This is on the path of every one."""
        sides = [v.shape if type(v) is np.ndarray else tensors.shape_of(v) for v in feeds.values()]
        key = hash((*feeds, *sides))
        shape = self._shapes.get(key) or self._new_shape(key, feeds)
        self.calls += 1
        shape.calls = calls = shape.calls + 1
        if self._sampler and (calls <= _EARLY_OF_A_SHAPE or not calls & (calls - 1)):
            self._consider(shape, feeds)
        return shape.number

    def _new_shape(self, key: int, feeds: Mapping[str, Any]) -> Shape:
        if len(self._shapes) >= MOST_SHAPES:
            return self._other
        shape = Shape(next(self._numbers))  # It is noted first, in case an interrupt comes between.
        self._journal.note(
            "shape",
            session=self.number,
            shape=shape.number,
            inputs={name: tensors.shape_of(value) for name, value in feeds.items()},
            bytes={k: tensors.bytes_of(value, self.types.get(k)) for k, value in feeds.items()},
        )
        return self._shapes.setdefault(key, shape)

    def _consider(self, shape: Shape, feeds: Mapping[str, Any]) -> None:
        """Early calls, then ever rarer ones; and always a new size, or a frequent shape."""
        if self._sets >= MOST_SETS or shape is self._other or self._sampler is None:
            return
        elements = sum(math.prod(tensors.shape_of(value)) for value in feeds.values())
        size = round(math.log(elements + 1, _SIZE_STEP))
        is_needed = not shape.sets and (
            size not in self._sizes or shape.calls * _FREQUENT >= self.calls
        )
        room = _USUAL_SETS if shape.calls > _EARLY_OF_A_SHAPE else _EARLY_SETS
        is_wanted = is_needed or self._sets < room
        if is_wanted and self._sampler.save(self, shape.number, feeds, is_needed):
            self._sizes.add(size)
            self._sets, shape.sets = self._sets + 1, shape.sets + 1
