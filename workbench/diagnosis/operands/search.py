"""Find by dry runs which sizes a model takes."""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from workbench.diagnosis.operands.dry_run import DryRunner, Fault, InputAxes, input_axes, open_name
from workbench.diagnosis.operands.sizes import origin
from workbench.errors import WorkbenchError
from workbench.models.guesses import GUESSES
from workbench.models.shapes import settle_sizes

LARGEST = 2**18  # No larger size is tried.
MOST_STEPS = 400_000  # nodes visited, in all dry runs of a model together
_STRIDES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 24, 28, 32, 56, 64, 128, 224, 256)
_MOST_CHANGES = 12
# What exporters call a dimension that nobody named, and the usual short names of a batch.
_NO_MEANING = re.compile(r"n|bs?|bsz|s\d+|unk_*\d+|.*dynamic.*|.*dim_?\d*|.*\[0\]", re.IGNORECASE)
Bound = Literal["fixed", "most", "least", "range", "multiple"]


class TooLargeError(Exception):
    """The search has used up its steps."""


@dataclass(frozen=True)
class SizeLimit:
    dimension: str
    kind: Bound
    fault: Fault  # at the size `failing`
    failing: int
    least: int | None = None
    most: int | None = None
    stride: int = 1
    partners: tuple[str, ...] = ()  # dimensions of other inputs that must change with it
    given: dict[str, int] = field(default_factory=dict)  # other sizes that the limit depends on

    def allows(self, size: int) -> bool:
        is_within = (self.least or 0) <= size and (self.most is None or size <= self.most)
        return is_within and size % self.stride == 0


class SizeSearch:
    def __init__(self, runner: DryRunner, axes: InputAxes) -> None:
        self.runner, self.axes = runner, axes
        self._seen: dict[tuple[tuple[str, int], ...], Fault | None] = {}
        self.inputs: dict[str, set[str]] = {}  # by dimension
        for name, own in axes.items():
            for side in (side for side in own if isinstance(side, str)):
                self.inputs.setdefault(side, set()).add(name)

    def fault(self, sizes: Mapping[str, int]) -> Fault | None:
        if (key := tuple(sizes.items())) not in self._seen:
            if self.runner.steps > MOST_STEPS:
                raise TooLargeError
            self._seen[key] = self.runner.walk(self.axes, sizes).fault
        return self._seen[key]

    def is_batch(self, dimension: str) -> bool:
        """By its name or, where the name says nothing, as the first of several axes."""
        leads = any(len(own) > 1 and own[0] == dimension for own in self.axes.values())
        return "batch" in dimension.lower() or (leads and bool(_NO_MEANING.fullmatch(dimension)))

    def settled(self, sizes: dict[str, int], kept: Collection[str] = ()) -> dict[str, int] | None:
        """Sizes near these, at which no node fails. Those of `kept` do not change."""
        for _ in range(_MOST_CHANGES):
            if (fault := self.fault(sizes)) is None:
                return sizes
            better = None
            for change in self._changes(sizes, fault):
                if all(0 < n <= LARGEST and name not in kept for name, n in change.items()):
                    if (found := self.fault(sizes | change)) is None:
                        return sizes | change
                    if found.progress > fault.progress and not found.mismatch.opens & {*change}:
                        better = sizes | change
                        break
                    better = better or (sizes | change if found.progress > fault.progress else None)
            if better is None:
                return None
            sizes = better
        return None

    def _changes(self, sizes: dict[str, int], fault: Fault) -> Iterator[dict[str, int]]:
        """The likeliest first."""
        mismatch = fault.mismatch
        got, wanted, names = (
            mismatch.got,
            mismatch.wanted,
            [n for n in sizes if n in mismatch.opens],
        )
        batches = [name for name in names if self.is_batch(name)]
        others = [name for name in names if name not in batches]
        if mismatch.table or mismatch.need == "index":
            excess = abs(got - wanted) + (mismatch.need == "index")
            yield from ({name: sizes[name] - excess} for name in others)
        yield from ({name: 1} for name in batches)
        if wished := wishes(fault):
            yield wished
        for a, b in ((got, wanted), (wanted, got)):
            for name in (name for name in batches + others if name in origin(a).opens):
                if a and sizes[name] * b % a == 0 and name in batches:
                    yield {name: sizes[name] * b // a}
                elif origin(b).opens and not self.inputs[name] & self._inputs_of(origin(b).opens):
                    yield {name: sizes[name] + b - a}
        one_sided = [n for n in others if (n in origin(got).opens) != (n in origin(wanted).opens)]
        if mismatch.need != "divisible":
            for group in ([one_sided] if len(one_sided) > 1 else []) + [[n] for n in one_sided]:
                least = self._solved(sizes, group, fault)
                # Where several sizes work, the round one is what the model was built for.
                for unit in (100, 32, 2, 1):
                    yield dict.fromkeys(group, -(-least // unit) * unit)
        for stride in (2, 4, 8, 16, 32, 64, 128, 256, 14, 3, 5, 7, wanted or 1):
            yield {name: -(-sizes[name] // stride) * stride for name in others or batches}
        yield from ({name: sizes[name] + more} for more in (1, 2, 3) for name in others)
        yield from ({name: usual} for usual in (32, 48, 64, 128) for name in others)

    def _inputs_of(self, dimensions: frozenset[str]) -> set[str]:
        return {name for each in dimensions for name in self.inputs[each]}

    def _solved(self, sizes: dict[str, int], names: list[str], fault: Fault) -> int:
        """The least size for all of `names` that is not too small for this node."""

        def is_enough(size: int) -> bool:
            found = self.fault(sizes | dict.fromkeys(names, size))
            if found is None or found.progress > fault.progress:
                return True
            own, other = found.mismatch.got, found.mismatch.wanted
            return own > other if origin(own).opens & {*names} else other > own

        # Not from 1, which broadcasts with anything.
        return _edge(is_enough, LARGEST, 1)

    def limits(self, sizes: dict[str, int]) -> Iterator[SizeLimit]:
        """Of each dimension, around sizes that work."""
        covered = set[str]()
        for name in sizes:
            if name not in covered:
                line = SizeLine(self, sizes, name)
                yield from line.limits()
                covered.update(line.partners)


def wishes(fault: Fault) -> dict[str, int]:
    """The open dimensions that the node meets unchanged, and the size that it wants for each."""
    for_each = [(open_name(a), a, b) for a, b in fault.mismatch.pairs if b and b > 0]
    wished: dict[str, int] = {}
    for name, own, size in for_each:
        if name and own != size and name not in origin(size).opens:
            wished.setdefault(name, int(size))
            if origin(size).opens:
                break  # Two open sizes would only swap.
    return wished


def _edge(works: Callable[[int], bool], good: int, bad: int) -> int:
    """The size nearest to `bad` that works."""
    while abs(good - bad) > 1:
        middle = (good + bad) // 2
        good, bad = (middle, bad) if works(middle) else (good, middle)
    return good


class SizeLine:
    """One dimension changes, with those that must follow it. The others stay."""

    def __init__(self, search: SizeSearch, sizes: dict[str, int], name: str) -> None:
        self._search, self._sizes, self._name, self.partners = search, sizes, name, list[str]()

    def _at(self, size: int, *more: str) -> Fault | None:
        change = size - self._sizes[self._name]
        moved = {n: max(self._sizes[n] + change, 1) for n in (self._name, *self.partners, *more)}
        return self._search.fault(self._sizes | moved)

    def fault(self, size: int) -> Fault | None:
        """What still fails once the other inputs agree with this size."""
        while (fault := self._at(size)) and not fault.mismatch.table:
            inputs, mismatch = self._search.inputs, fault.mismatch
            is_tie = origin(mismatch.got).opens and origin(mismatch.wanted).opens
            free = sorted(mismatch.opens - {self._name, *self.partners}) if is_tie else []
            apart = [name for name in free if not inputs[name] & inputs[self._name]]
            for more in [[name] for name in apart] + [apart, *([name] for name in free)]:
                found = self._at(size, *more)
                if found is None or found.progress > fault.progress:
                    self.partners += more
                    break
            else:
                break
        return fault

    def works(self, size: int) -> bool:
        return self.fault(size) is None

    def limits(self) -> Iterator[SizeLimit]:
        start = self._sizes[self._name]
        failing = next((n for n in (start + 1, start + 2, start + 9) if not self.works(n)), None)
        if failing is None and self.works(start + 35):
            yield from self._ends(start + 35)
        elif stride := self._stride(start):
            yield from self._limit("multiple", failing or start + 35, stride=stride)
        else:
            yield from self._narrow(start, failing or start + 35)

    def _ends(self, start: int) -> Iterator[SizeLimit]:
        if not self._search.is_batch(self._name) and not self.works(LARGEST):
            most = self._most(start, LARGEST)
            is_edge = all(map(self.works, (most - 1, most - 2)))
            if is_edge and not any(map(self.works, (most + 2, most + 64, most * 2))):
                yield from self._limit("most", most + 1, most=most)
        fault = self.fault(1) if self._sizes[self._name] > 1 else None
        if fault and fault.mismatch.need in ("window", "count"):
            least = _edge(self.works, self._sizes[self._name], 1)
            yield from self._limit("least", least - 1, least=least)

    def _most(self, good: int, bad: int) -> int:
        """A table's length is the likely answer, and saves a bisection."""
        if (fault := self.fault(bad)) is None:
            return good
        mismatch = fault.mismatch
        likely = bad - abs(mismatch.got - mismatch.wanted) - (mismatch.need == "index")
        if good <= likely < bad and self.works(likely) and not self.works(likely + 1):
            return likely
        return _edge(self.works, good, bad)

    def _stride(self, start: int) -> int | None:
        for stride in _STRIDES:
            first = -(-max(start, 1) // stride)
            if all(self.works((first + n) * stride) for n in (1, 2, 3, 0, 4)):
                # All sizes may work up to a limit that lies just beyond the first sizes tried.
                between = range(first * stride + 1, (first + 1) * stride)
                return None if all(map(self.works, between)) else stride
        return None

    def _narrow(self, start: int, failing: int) -> Iterator[SizeLimit]:
        fault = self.fault(failing)
        wished = wishes(fault).get(self._name, start) if fault else start
        if start == 1 and wished > failing and self.works(wished):  # 1 worked by broadcasting.
            start, failing = wished, wished + 1
        most = self._most(start, failing)
        least = start
        if start > 1 and self.works(start - 1):
            least = 1 if self.works(1) and self.works(2) else _edge(self.works, start, 1)
        beyond = {most + n for n in (1, 2, 3, 4, 8, 16, 32, 64)} | {most * n for n in (2, 3, 4)}
        below = {n for n in (least - 1, least - 2, least // 2) if n > 1}
        if any(map(self.works, sorted((beyond | below) - {0}))):
            return  # The sizes that work follow no rule that can be stated.
        kind: Bound = "fixed" if least == most else "most" if least <= 1 else "range"
        yield from self._limit(kind, most + 1, least=None if kind == "most" else least, most=most)

    def _limit(
        self,
        kind: Bound,
        failing: int,
        least: int | None = None,
        most: int | None = None,
        stride: int = 1,
    ) -> Iterator[SizeLimit]:
        if (fault := self.fault(failing)) is None:
            return
        inputs, mismatch = self._search.inputs, fault.mismatch
        if fault.node.owner and not mismatch.opens & {self._name, *self.partners}:
            return  # One branch of an If fails for another reason.
        others = mismatch.opens - {self._name, *self.partners}
        is_tie = origin(mismatch.got).opens and origin(mismatch.wanted).opens
        if (
            is_tie
            and not mismatch.table
            and any(not inputs[n] & inputs[self._name] for n in others)
        ):
            return  # Another input may have to follow in a way that was not tried.
        given = {name: size for name, size in self._sizes.items() if name in others}
        for name in [name for name in given if self._search.is_batch(name)]:
            if not self._search.fault(self._sizes | {name: given[name] + 1}):
                del given[name]  # It is only a factor of both sizes.
        partners = tuple(self.partners)
        yield SizeLimit(self._name, kind, fault, failing, least, most, stride, partners, given)


class Survey:
    """Sizes at which a model works, found from the guesses that inputs are generated with."""

    def __init__(self, runner: DryRunner) -> None:
        graph = runner.graph
        ranked = {info.name for info in graph.inputs if info.shape is not None}
        shapes = {}
        with contextlib.suppress(WorkbenchError):
            shapes = settle_sizes(graph, {}, {}, GUESSES[0]).shapes
        axes, self.guess = input_axes(graph, {k: v for k, v in shapes.items() if k in ranked})
        self.search, self.is_complete = SizeSearch(runner, axes), True

    @functools.cached_property
    def sizes(self) -> dict[str, int] | None:
        try:
            return self.search.settled(self.guess)
        except TooLargeError:
            self.is_complete = False
            return None

    @functools.cached_property
    def limits(self) -> list[SizeLimit]:
        found: list[SizeLimit] = []
        try:
            for each in self.search.limits(self.sizes or {}):
                found.append(each)
        except TooLargeError:
            self.is_complete = False
        return found
