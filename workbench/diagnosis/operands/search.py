"""Find by dry runs which sizes a model takes.

Each size that is tried costs a dry run. So the lists of sizes in this module trade the limits that
can be found against the time that `inspect` takes.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from workbench.diagnosis.operands.dry_run import DryRunner, Fault, InputAxes, input_axes
from workbench.diagnosis.operands.sizes import MismatchError, divide_up, open_name, origin
from workbench.errors import WorkbenchError
from workbench.models.guesses import GUESSES
from workbench.models.shapes import settle_sizes

# No larger size is tried. A dimension that works at this size counts as having no upper limit.
LARGEST = 2**18
# The nodes visited in all dry runs of a model together. It bounds the time for a large model.
MOST_STEPS = 400_000
# How many faults, one after the other, are mended on the way to sizes that work.
_MOST_CHANGES = 12
# The strides that a size may have to be a multiple of. The smallest that works is reported.
_STRIDES = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 24, 28, 32, 56, 64, 128, 224, 256)
# The strides that a failing size is rounded up to, the likeliest first.
_LIKELY_STRIDES = (2, 4, 8, 16, 32, 64, 128, 256, 14, 3, 5, 7)
# Where several sizes work, the round one is what the model was built for.
_ROUND_UNITS = (100, 32, 2, 1)
# What to try when the fault gives no hint.
_USUAL_SIZES = (32, 48, 64, 128)
# A dimension that can grow by each of these is taken to have no stride and no limit nearby.
_PROBES = (1, 2, 9, 35)
# What exporters call a dimension that nobody named, and the usual short names of a batch.
_NO_MEANING = re.compile(r"n|bs?|bsz|s\d+|unk_*\d+|.*dynamic.*|.*dim_?\d*|.*\[0\]", re.IGNORECASE)

Bound = Literal["fixed", "most", "least", "range", "multiple"]
ChosenSizes = dict[str, int]  # by open dimension


class TooLargeError(Exception):
    """The search has used up its steps."""


@dataclass(frozen=True)
class SizeLimit:
    """The sizes that a model takes for one dimension that it declares as dynamic."""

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
        """Say whether this size is within the limit."""
        if size < (self.least or 0):
            return False
        if self.most is not None and size > self.most:
            return False
        return size % self.stride == 0


class SizeSearch:
    """Dry runs of one model at many sizes, none of them twice."""

    def __init__(self, runner: DryRunner, axes: InputAxes) -> None:
        self.runner = runner
        self.axes = axes
        self._faults: dict[tuple[tuple[str, int], ...], Fault | None] = {}
        self._inputs: dict[str, set[str]] = {}  # by dimension
        for name, sides in axes.items():
            for side in sides:
                if isinstance(side, str):
                    self._inputs.setdefault(side, set()).add(name)

    def fault(self, sizes: Mapping[str, int]) -> Fault | None:
        """Return the first fault at these sizes, or raise TooLargeError."""
        key = tuple(sizes.items())
        if key not in self._faults:
            if self.runner.steps > MOST_STEPS:
                raise TooLargeError
            self._faults[key] = self.runner.walk(self.axes, sizes).fault
        return self._faults[key]

    def is_batch(self, dimension: str) -> bool:
        """Recognise a batch by its name or, if that says nothing, as the first of several axes."""
        if "batch" in dimension.lower():
            return True
        if not _NO_MEANING.fullmatch(dimension):
            return False
        return any(len(sides) > 1 and sides[0] == dimension for sides in self.axes.values())

    def shares_input(self, dimension: str, others: Iterable[str]) -> bool:
        """Say whether some input has both this dimension and one of the others."""
        return any(self._inputs[dimension] & self._inputs[other] for other in others)

    def settled(self, sizes: ChosenSizes, kept: Collection[str] = ()) -> ChosenSizes | None:
        """Return sizes near these at which no node fails. Those of `kept` do not change."""
        for _ in range(_MOST_CHANGES):
            fault = self.fault(sizes)
            if fault is None:
                return sizes
            better = None
            for change in self._changes(sizes, fault):
                if any(name in kept or not 0 < size <= LARGEST for name, size in change.items()):
                    continue
                changed = sizes | change
                next_fault = self.fault(changed)
                if next_fault is None:
                    return changed
                if next_fault.progress <= fault.progress:
                    continue
                if next_fault.mismatch.opens.isdisjoint(change):
                    # What fails now has another cause, so this change was right.
                    better = changed
                    break
                if better is None:
                    better = changed
            if better is None:
                return None
            sizes = better
        return None

    def _changes(self, sizes: ChosenSizes, fault: Fault) -> Iterator[ChosenSizes]:
        """Yield changes of size that may mend a fault, the likeliest first."""
        mismatch = fault.mismatch
        involved = [name for name in sizes if name in mismatch.opens]
        batches = [name for name in involved if self.is_batch(name)]
        others = [name for name in involved if name not in batches]
        if mismatch.is_beyond_table:
            for name in others:
                yield {name: sizes[name] - mismatch.excess}
        for name in batches:
            yield {name: 1}
        if wished := _wishes(fault):
            yield wished
        yield from self._changes_to_match(sizes, mismatch, batches, others)
        if mismatch.need != "divisible":
            yield from self._changes_by_bisection(sizes, fault, others)
        for stride in (*_LIKELY_STRIDES, mismatch.wanted or 1):
            yield {name: _round_up(sizes[name], stride) for name in others or batches}
        for more in (1, 2, 3):
            for name in others:
                yield {name: sizes[name] + more}
        for usual in _USUAL_SIZES:
            for name in others:
                yield {name: usual}

    def _changes_to_match(
        self, sizes: ChosenSizes, mismatch: MismatchError, batches: list[str], others: list[str]
    ) -> Iterator[ChosenSizes]:
        """Yield changes that bring one size of a mismatch to the other."""
        for size, target in ((mismatch.got, mismatch.wanted), (mismatch.wanted, mismatch.got)):
            target_opens = origin(target).opens
            for name in batches + others:
                if name not in origin(size).opens:
                    continue
                if name in batches and size and sizes[name] * target % size == 0:
                    yield {name: sizes[name] * target // size}  # A batch is a factor.
                elif target_opens and not self.shares_input(name, target_opens):
                    yield {name: sizes[name] + target - size}  # A length is a term of a sum.

    def _changes_by_bisection(
        self, sizes: ChosenSizes, fault: Fault, names: list[str]
    ) -> Iterator[ChosenSizes]:
        """Yield sizes that are just large enough: for the dimensions together, then for each."""
        in_one_size = origin(fault.mismatch.got).opens ^ origin(fault.mismatch.wanted).opens
        one_sided = [name for name in names if name in in_one_size]
        groups = [[name] for name in one_sided]
        if len(one_sided) > 1:
            groups.insert(0, one_sided)
        for group in groups:
            least = self._least_size(sizes, group, fault)
            for unit in _ROUND_UNITS:
                yield dict.fromkeys(group, _round_up(least, unit))

    def _least_size(self, sizes: ChosenSizes, names: list[str], fault: Fault) -> int:
        """Return the least size for all of `names` that is not too small for this node."""

        def is_enough(size: int) -> bool:
            next_fault = self.fault(sizes | dict.fromkeys(names, size))
            if next_fault is None or next_fault.progress > fault.progress:
                return True
            mismatch = next_fault.mismatch
            if origin(mismatch.got).opens.intersection(names):
                return mismatch.got > mismatch.wanted
            return mismatch.wanted > mismatch.got

        # 1 is never tried, since it broadcasts with anything.
        return _edge(is_enough, good=LARGEST, bad=1)

    def limits(self, sizes: ChosenSizes) -> Iterator[SizeLimit]:
        """Yield the limits of each dimension, starting from sizes that work."""
        covered = set[str]()
        for name in sizes:
            if name not in covered:
                line = SizeLine(self, sizes, name)
                yield from line.limits()
                covered.update(line.partners)


def _round_up(size: int, unit: int) -> int:
    return divide_up(size, unit) * unit


def shifted(sizes: ChosenSizes, names: Iterable[str], change: int) -> ChosenSizes:
    """Return the sizes of these dimensions, all changed by the same amount but at least 1."""
    return {name: max(sizes[name] + change, 1) for name in names}


def _wishes(fault: Fault) -> ChosenSizes:
    """Return the size that a node wants for each open dimension that reaches it unchanged."""
    wished: ChosenSizes = {}
    for size, suitable in fault.mismatch.pairs:
        name = open_name(size)
        if not name or suitable is None or suitable <= 0:
            continue
        if size != suitable and name not in origin(suitable).opens:
            wished.setdefault(name, int(suitable))
            if origin(suitable).opens:
                break  # Two open sizes would only swap.
    return wished


def _edge(works: Callable[[int], bool], good: int, bad: int) -> int:
    """Find by bisection the size nearest to `bad` that works."""
    while abs(good - bad) > 1:
        middle = (good + bad) // 2
        if works(middle):
            good = middle
        else:
            bad = middle
    return good


class SizeLine:
    """A search along one dimension. Those that must follow it change too, and the others stay."""

    def __init__(self, search: SizeSearch, sizes: ChosenSizes, name: str) -> None:
        self._search = search
        self._sizes = sizes
        self._name = name
        self.partners: list[str] = []  # the dimensions that were found to follow it

    @property
    def _moving(self) -> list[str]:
        return [self._name, *self.partners]

    def _fault_at(self, size: int, *more_partners: str) -> Fault | None:
        change = size - self._sizes[self._name]
        moved = shifted(self._sizes, [*self._moving, *more_partners], change)
        return self._search.fault(self._sizes | moved)

    def fault(self, size: int) -> Fault | None:
        """Return what still fails once the other inputs agree with this size."""
        while True:
            fault = self._fault_at(size)
            if fault is None or fault.mismatch.table:
                return fault
            partners = self._partners_that_help(size, fault)
            if not partners:
                return fault
            self.partners += partners

    def _partners_that_help(self, size: int, fault: Fault) -> list[str]:
        """Return dimensions that get the run past this fault if they change too."""
        if not fault.mismatch.is_between_open_sizes:
            return []
        free = sorted(fault.mismatch.opens.difference(self._moving))
        of_other_inputs = [
            name for name in free if not self._search.shares_input(self._name, [name])
        ]
        groups = [[name] for name in of_other_inputs]
        groups.append(of_other_inputs)
        groups += [[name] for name in free]
        for group in groups:
            next_fault = self._fault_at(size, *group)
            if next_fault is None or next_fault.progress > fault.progress:
                return group
        return []

    def works(self, size: int) -> bool:
        """Say whether no node fails at this size."""
        return self.fault(size) is None

    def limits(self) -> Iterator[SizeLimit]:
        """Yield the limits of the dimension, if they follow a rule that can be stated."""
        start = self._sizes[self._name]
        probes = [start + more for more in _PROBES]
        failing = next((size for size in probes if not self.works(size)), None)
        if failing is None:
            yield from self._upper_limit(good=probes[-1])
            yield from self._lower_limit()
        elif stride := self._stride(start):
            yield from self._limit("multiple", failing, stride=stride)
        else:
            yield from self._narrow_limit(start, failing)

    def _upper_limit(self, good: int) -> Iterator[SizeLimit]:
        if self._search.is_batch(self._name) or self.works(LARGEST):
            return
        most = self._most(good, LARGEST)
        # Bisection also finds an edge where sizes work and fail in turn, so look on both sides.
        if not all(map(self.works, (most - 1, most - 2))):
            return
        if not any(map(self.works, (most + 2, most + 64, most * 2))):
            yield from self._limit("most", most + 1, most=most)

    def _lower_limit(self) -> Iterator[SizeLimit]:
        start = self._sizes[self._name]
        if start <= 1:
            return
        fault = self.fault(1)
        if fault and fault.mismatch.need in ("window", "count"):
            least = _edge(self.works, good=start, bad=1)
            yield from self._limit("least", least - 1, least=least)

    def _most(self, good: int, bad: int) -> int:
        """Return the largest size between these two that works."""
        fault = self.fault(bad)
        if fault is None:
            return good
        # A table's length is the likely answer, and saves a bisection.
        likely = bad - fault.mismatch.excess
        if good <= likely < bad and self.works(likely) and not self.works(likely + 1):
            return likely
        return _edge(self.works, good, bad)

    def _stride(self, start: int) -> int | None:
        """Return the number whose multiples work, where the sizes between them do not."""
        for stride in _STRIDES:
            first = _round_up(max(start, 1), stride)
            # `first` is often the start, which works for any stride, so others are tried before it.
            if all(self.works(first + steps * stride) for steps in (1, 2, 3, 0, 4)):
                # All sizes may work up to a limit that lies just beyond the first sizes tried.
                if all(map(self.works, range(first + 1, first + stride))):
                    return None
                return stride
        return None

    def _narrow_limit(self, start: int, failing: int) -> Iterator[SizeLimit]:
        """Yield the limit of a dimension that fails just above its start."""
        wished = start
        if fault := self.fault(failing):
            wished = _wishes(fault).get(self._name, start)
        if start == 1 and wished > failing and self.works(wished):  # 1 worked by broadcasting.
            start = wished
            failing = wished + 1
        most = self._most(start, failing)
        least = self._least(start)
        if any(map(self.works, _sizes_outside(least, most))):
            return  # The sizes that work follow no rule that can be stated.
        if least == most:
            yield from self._limit("fixed", most + 1, least=least, most=most)
        elif least <= 1:
            yield from self._limit("most", most + 1, most=most)
        else:
            yield from self._limit("range", most + 1, least=least, most=most)

    def _least(self, start: int) -> int:
        if start <= 1 or not self.works(start - 1):
            return start
        if self.works(1) and self.works(2):  # 1 alone may work by broadcasting.
            return 1
        return _edge(self.works, good=start, bad=1)

    def _limit(
        self,
        kind: Bound,
        failing: int,
        least: int | None = None,
        most: int | None = None,
        stride: int = 1,
    ) -> Iterator[SizeLimit]:
        """Yield this limit, unless the fault at the size `failing` may have another cause."""
        fault = self.fault(failing)
        if fault is None:
            return
        mismatch = fault.mismatch
        if fault.node.owner and mismatch.opens.isdisjoint(self._moving):
            return  # One branch of an If fails for another reason.
        others = mismatch.opens.difference(self._moving)
        are_in_same_input = all(self._search.shares_input(self._name, [name]) for name in others)
        if mismatch.is_between_open_sizes and not mismatch.table and not are_in_same_input:
            return  # Another input may have to follow in a way that was not tried.
        yield SizeLimit(
            dimension=self._name,
            kind=kind,
            fault=fault,
            failing=failing,
            least=least,
            most=most,
            stride=stride,
            partners=tuple(self.partners),
            given=self._deciding_sizes(others),
        )

    def _deciding_sizes(self, names: Collection[str]) -> ChosenSizes:
        """Return the sizes of those of these dimensions that a limit depends on."""
        deciding = {}
        for name, size in self._sizes.items():
            if name not in names:
                continue
            is_batch = self._search.is_batch(name)
            if is_batch and not self._search.fault(self._sizes | {name: size + 1}):
                continue  # It is only a factor of both sizes.
            deciding[name] = size
        return deciding


def _sizes_outside(least: int, most: int) -> list[int]:
    """Return a sample of the sizes that must fail if only this range works."""
    sizes = {most + more for more in (1, 2, 3, 4, 8, 16, 32, 64)}
    sizes |= {most * factor for factor in (2, 3, 4)}
    sizes |= {size for size in (least - 1, least - 2, least // 2) if size > 1}
    return sorted(sizes - {0})


class Survey:
    """Sizes at which a model works, found from the guesses that inputs are generated with."""

    def __init__(self, runner: DryRunner) -> None:
        graph = runner.graph
        guessed = {}
        with contextlib.suppress(WorkbenchError):
            guessed = settle_sizes(graph, {}, {}, GUESSES[0]).shapes
        ranked = {info.name for info in graph.inputs if info.shape is not None}
        shapes = {name: shape for name, shape in guessed.items() if name in ranked}
        axes, self.guess = input_axes(graph, shapes)
        self.search = SizeSearch(runner, axes)
        self.is_complete = True  # until the search runs out of steps

    @functools.cached_property
    def sizes(self) -> ChosenSizes | None:
        """Sizes near the guess at which no node fails, if any were found."""
        try:
            return self.search.settled(self.guess)
        except TooLargeError:
            self.is_complete = False
            return None

    @functools.cached_property
    def limits(self) -> list[SizeLimit]:
        """The limits that were found before the steps ran out."""
        limits: list[SizeLimit] = []
        try:
            for limit in self.search.limits(self.sizes or {}):
                limits.append(limit)
        except TooLargeError:
            self.is_complete = False
        return limits
