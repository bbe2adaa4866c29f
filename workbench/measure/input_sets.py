"""The sets of inputs of an experiment. They lie on disk, so memory does not grow with them."""

import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from workbench.models.graph import Graph
from workbench.worker import arrays
from workbench.worker.protocol import Feeds, Outputs

# Past these limits only a sample is kept. Higher ones would check more, and take time and disk.
MOST_SETS = 10_000
MOST_BYTES = 4 * 10**9  # on disk: for the inputs, and again for the reference's outputs
# Beside the sample, one set is kept of each of the first so many shapes.
_MOST_RARE_SHAPES = 100

SetShapes = tuple[tuple[str, tuple[int, ...]], ...]  # each input's name and shape


@dataclass(frozen=True)
class InputSet:
    """The inputs of one run, in a file."""

    name: str
    file: Path
    shapes: SetShapes = ()
    is_supplied: bool = False
    is_typical: bool = True  # False: a sample took it for its rare shape, so it is not timed
    # The user's only set, rearranged. It can show that outputs follow the inputs, and no more.
    is_probe: bool = False

    @classmethod
    def saved(
        cls, name: str, feeds: Feeds, file: Path, is_supplied: bool, is_typical: bool = True
    ) -> "InputSet":
        """Write the feeds to the file, and return their set."""
        arrays.save(file, feeds)
        return cls(name, file, _shapes(feeds), is_supplied, is_typical)

    @property
    def elements(self) -> int:
        """The number of values in all its inputs."""
        return _elements(self.shapes)


def _shapes(feeds: Feeds) -> SetShapes:
    shapes = []
    for name, value in feeds.items():
        if isinstance(value, list) and value:  # A sequence counts as its first tensor.
            shapes.append((name, np.shape(value[0])))
        else:
            shapes.append((name, np.shape(value)))
    return tuple(shapes)


def _elements(shapes: SetShapes) -> int:
    return sum(int(np.prod(shape)) for _, shape in shapes)


def spool(supplied: Iterable[tuple[str, Feeds]], folder: Path) -> tuple[list[InputSet], int]:
    """Write the supplied sets to the folder. Return those that are kept, and how many there were.

    Past the limits it keeps a random sample, the first set, the smallest, the largest, and one of
    each rare shape.
    """
    reservoir = _Reservoir(folder)
    for name, feeds in supplied:
        reservoir.offer(name, feeds)
    return reservoir.sets(), reservoir.count


class _Reservoir:
    """A sample of a stream of sets, on disk. A set's number is its place in the stream."""

    def __init__(self, folder: Path) -> None:
        self.count = 0
        self._folder = folder
        self._random = random.Random(0)
        self._written_bytes = 0
        self._kept: dict[int, InputSet] = {}
        # The reasons to keep a set. Each holds numbers.
        self._sample: list[int] = []
        self._first_of_shape: dict[SetShapes, int] = {}
        self._smallest = 0
        self._largest = 0

    def offer(self, name: str, feeds: Feeds) -> None:
        number = self.count
        self.count += 1
        shapes = _shapes(feeds)
        may_be_displaced = {self._smallest, self._largest}

        is_sampled = False
        if len(self._sample) == number and number < MOST_SETS and self._written_bytes < MOST_BYTES:
            self._sample.append(number)
            is_sampled = True
        else:
            place = self._random.randrange(self.count)
            if 0 < place < len(self._sample):  # The first set stays.
                may_be_displaced.add(self._sample[place])
                self._sample[place] = number
                is_sampled = True
        self._note_shapes(number, shapes)

        if is_sampled or self._stands_out(number):
            file = self._folder / f"set-{number}.npz"
            self._kept[number] = InputSet.saved(name, feeds, file, is_supplied=True)
            self._written_bytes += file.stat().st_size
        for old in may_be_displaced:
            if not self._stands_out(old) and old not in self._sample:
                self._kept.pop(old).file.unlink()

    def sets(self) -> list[InputSet]:
        typical = set(self._sample)
        return [replace(kept, is_typical=number in typical) for number, kept in self._kept.items()]

    def _note_shapes(self, number: int, shapes: SetShapes) -> None:
        if len(self._first_of_shape) < _MOST_RARE_SHAPES:
            self._first_of_shape.setdefault(shapes, number)
        if number == 0:
            return
        if _elements(shapes) < self._kept[self._smallest].elements:
            self._smallest = number
        if _elements(shapes) > self._kept[self._largest].elements:
            self._largest = number

    def _stands_out(self, number: int) -> bool:
        is_extreme = number in (self._smallest, self._largest)
        return is_extreme or number in self._first_of_shape.values()


def _by_size(sets: Sequence[InputSet]) -> list[int]:
    """Their places, from the smallest set to the largest."""
    return sorted(range(len(sets)), key=lambda place: sets[place].elements)


def by_coverage(sets: Sequence[InputSet]) -> list[int]:
    """Return their places, in an order of which every beginning covers the range of sizes."""
    ranked = _by_size(sets)
    # Reversing the bits of 0, 1, 2, … halves each gap in turn.
    spread_ranks = sorted(range(len(sets)), key=lambda rank: f"{rank:020b}"[::-1])
    spread = [ranked[rank] for rank in spread_ranks]
    return list(dict.fromkeys([0, ranked[-1], *spread]))


def stratified(sets: Sequence[InputSet], count: int) -> list[InputSet]:
    """Return up to that many sets, with the sizes of the whole mix, in the user's order."""
    ranked = _by_size(sets)
    chosen = {ranked[int((stratum + 0.5) * len(sets) / count)] for stratum in range(count)}
    return [sets[place] for place in sorted(chosen)]


def by_share(sets: Sequence[InputSet], shares: Mapping[str, float], count: int) -> list[InputSet]:
    """Return that many sets, among which each comes as often as its share of the calls asks."""
    ranked = sorted(sets, key=lambda input_set: input_set.elements)
    ends = np.cumsum([shares.get(input_set.name, 1 / len(sets)) for input_set in ranked])
    places = np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])
    return sorted((ranked[place] for place in places), key=sets.index)


def sizes_of(graph: Graph, input_set: InputSet) -> dict[str, int]:
    """Return the size of each open dimension, under its name or as `input[axis]`."""
    declared_shapes = {port.name: port.shape for port in graph.inputs}
    sizes = {}
    for name, shape in input_set.shapes:
        declared = declared_shapes[name] or [None] * len(shape)
        for axis, (dimension, size) in enumerate(zip(declared, shape, strict=False)):
            if not isinstance(dimension, int):
                sizes[dimension or f"{name}[{axis}]"] = size
    return sizes


def one_of_each_shape(sets: Iterable[InputSet]) -> list[InputSet]:
    """Return the last set of each combination of shapes."""
    by_shapes = {input_set.shapes: input_set for input_set in sets}
    return list(by_shapes.values())


def size_ranges(graph: Graph, sets: Sequence[InputSet]) -> dict[str, tuple[int, int]]:
    """Return the least and the largest size of each dimension that varies among the sets."""
    seen: dict[str, set[int]] = {}
    for input_set in one_of_each_shape(sets):
        for name, size in sizes_of(graph, input_set).items():
            seen.setdefault(name, set()).add(size)
    return {name: (min(sizes), max(sizes)) for name, sizes in seen.items() if len(sizes) > 1}


class StoredOutputs(Sequence[Outputs]):
    """Outputs in files, each read when it is needed."""

    def __init__(self, files: Sequence[Path]) -> None:
        self.files = files

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, place: Any) -> Any:
        return arrays.load(self.files[place])

    def __iter__(self) -> Iterator[Outputs]:
        return map(arrays.load, self.files)
