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

MOST_SETS = 10_000
MOST_BYTES = 4 * 10**9  # on disk: for the inputs, and again for the reference's outputs
_MOST_RARE_SHAPES = 100


@dataclass(frozen=True)
class InputSet:
    name: str
    file: Path
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    is_supplied: bool = False
    is_typical: bool = True  # False: a sample took it for its rare shape, so it is not timed
    # The user's only set, rearranged. It can show that outputs follow the inputs, and no more.
    is_probe: bool = False

    @classmethod
    def saved(
        cls, name: str, feeds: Feeds, file: Path, is_supplied: bool, is_typical: bool = True
    ) -> "InputSet":
        arrays.save(file, feeds)
        return cls(name, file, _shapes(feeds), is_supplied, is_typical)

    @property
    def elements(self) -> int:
        return _elements(self.shapes)


def _shapes(feeds: Feeds) -> tuple[tuple[str, tuple[int, ...]], ...]:
    def shape(value: Any) -> tuple[int, ...]:
        return np.shape(value[0] if isinstance(value, list) and value else value)

    return tuple((name, shape(value)) for name, value in feeds.items())


def _elements(shapes: Iterable[tuple[str, tuple[int, ...]]]) -> int:
    return sum(int(np.prod(shape)) for _, shape in shapes)


def spool(supplied: Iterable[tuple[str, Feeds]], folder: Path) -> tuple[list[InputSet], int]:
    """The sets, and how many there were. Past the limits it keeps a random sample, the first set,
    the smallest, the largest, and one of each rare shape."""
    kept, sample, rare = dict[int, InputSet](), list[int](), dict[object, int]()
    count, spent, chooser, ends = 0, 0, random.Random(0), [0, 0]
    for number, (name, feeds) in enumerate(supplied):
        count, shapes, before = number + 1, _shapes(feeds), [*ends]
        if len(sample) == number < MOST_SETS and spent < MOST_BYTES:
            sample.append(number)
        elif 0 < (place := chooser.randrange(count)) < len(sample):
            before.append(sample[place])
            sample[place] = number
        if len(rare) < _MOST_RARE_SHAPES:
            rare.setdefault(shapes, number)
        if number and _elements(shapes) < kept[ends[0]].elements:
            ends[0] = number
        if number and _elements(shapes) > kept[ends[1]].elements:
            ends[1] = number
        if number in (sample[-1], *ends, rare.get(shapes)) or len(before) > 2:
            kept[number] = InputSet.saved(name, feeds, folder / f"set-{number}.npz", True)
            spent += kept[number].file.stat().st_size
        for gone in set(before) - {*ends, *rare.values()}:
            if gone not in sample:
                kept.pop(gone).file.unlink()
    typical = set(sample)
    return [replace(each, is_typical=n in typical) for n, each in kept.items()], count


def by_coverage(sets: Sequence[InputSet]) -> list[int]:
    """Their places, in an order of which every beginning covers the range of sizes."""
    ranked = sorted(range(len(sets)), key=lambda place: sets[place].elements)
    # Reversing the bits of 0, 1, 2, … halves each gap in turn.
    spread = sorted(range(len(sets)), key=lambda rank: f"{rank:020b}"[::-1])
    return list(dict.fromkeys([0, ranked[-1], *(ranked[rank] for rank in spread)]))


def stratified(sets: Sequence[InputSet], count: int) -> list[InputSet]:
    """That many, with the sizes of the whole mix, in the user's order."""
    ranked = sorted(range(len(sets)), key=lambda place: sets[place].elements)
    chosen = {ranked[int((n + 0.5) * len(sets) / count)] for n in range(count)}
    return [sets[place] for place in sorted(chosen)]


def by_share(sets: Sequence[InputSet], shares: Mapping[str, float], count: int) -> list[InputSet]:
    """That many, in which a set comes as often as its share of the real calls asks."""
    ranked = sorted(sets, key=lambda each: each.elements)
    ends = np.cumsum([shares.get(each.name, 1 / len(sets)) for each in ranked])
    places = np.searchsorted(ends, (np.arange(count) + 0.5) / count * ends[-1])
    return sorted((ranked[place] for place in places), key=sets.index)


def sizes_of(graph: Graph, each: InputSet) -> dict[str, int]:
    """Each open dimension by its name, or as `input[axis]`."""
    declared = {info.name: info.shape for info in graph.inputs}
    return {
        str(side or f"{name}[{axis}]"): size
        for name, shape in each.shapes
        for axis, (side, size) in enumerate(
            zip(declared[name] or [None] * len(shape), shape, strict=False)
        )
        if not isinstance(side, int)
    }


def size_ranges(graph: Graph, sets: Sequence[InputSet]) -> dict[str, tuple[int, int]]:
    seen: dict[str, set[int]] = {}
    for each in {each.shapes: each for each in sets}.values():
        for name, size in sizes_of(graph, each).items():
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
