"""What a dry run knows of a tensor: sizes that remember where they come from, and small values."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

# Up to this many values each keep their own origin, as the sizes in a shape must.
FEW = 16
# Larger tensors are followed by shape only. More would find more bad indices, and take longer.
MOST_VALUES = 2**18
_INT64_LIMIT = 2**63

AxisSize = int | None  # None: it cannot be known without running the model
AxisSizes = tuple[AxisSize, ...]


class ShortTable(NamedTuple):
    """A constant that was too short for the Slice that cut it."""

    name: str
    length: int


class SizeOrigin(NamedTuple):
    """Where a size comes from.

    The kinds `input` and `weight` mean an axis of that tensor. `number` is a value held in that
    constant.
    """

    kind: Literal["input", "weight", "number", "computed"] = "computed"
    name: str = ""
    axis: int = 0
    opens: frozenset[str] = frozenset()  # the open dimensions that it depends on
    table: ShortTable | None = None


class Size(int):
    """An integer that remembers where it comes from."""

    origin: SizeOrigin


_NOWHERE = SizeOrigin()


def traced(value: int, source: SizeOrigin) -> Size:
    """Return the value as a size with this origin."""
    size = Size(value)
    size.origin = source
    return size


def origin(side: object) -> SizeOrigin:
    """Return where a size comes from. A plain number has an empty origin."""
    return getattr(side, "origin", _NOWHERE)


def opens_of(sides: Iterable[object]) -> frozenset[str]:
    """Return the open dimensions that any of these sizes depends on."""
    return frozenset().union(*(origin(side).opens for side in sides))


def open_name(side: object) -> str | None:
    """Return the open dimension that this size is, and does not merely depend on."""
    source = origin(side)
    if source.kind != "input":
        return None
    return next(iter(source.opens), None)


def derived(formula: Callable[..., int], *parts: AxisSize) -> AxisSize:
    """Apply a formula to sizes. The result depends on their open dimensions."""
    if None in parts:
        return None
    value = formula(*parts)
    if abs(value) > _INT64_LIMIT:
        return None  # It would overflow.
    open_parts = [part for part in parts if origin(part).opens]
    if not open_parts:
        return int(value)
    tables = (origin(part).table for part in open_parts)
    table = next(filter(None, tables), None)
    return traced(value, SizeOrigin(opens=opens_of(open_parts), table=table))


def depending_on(value: int, *parts: AxisSize) -> AxisSize:
    """Return a value that was computed from these sizes, with their open dimensions."""
    return derived(lambda *_: value, *parts)


def product(sides: AxisSizes) -> AxisSize:
    """Multiply sizes. A size that is only multiplied by a constant 1 keeps its origin."""
    notable = [side for side in sides if side != 1 or origin(side).opens]
    if len(notable) == 1:
        return notable[0]
    return derived(lambda *factors: math.prod(factors), *notable)


def sum_of(*sides: AxisSize) -> AxisSize:
    """Add sizes up."""
    return derived(lambda *terms: sum(terms), *sides)


def divide_up(dividend: int, divisor: int) -> int:
    """Divide whole numbers, and round up."""
    return -(-dividend // divisor)


class NotKnownError(Exception):
    """A rule needs what only a real run can tell."""


@dataclass(slots=True, eq=False)
class DryTensor:
    """What is known of a tensor. Its properties raise NotKnownError for what is not."""

    shape: AxisSizes | None = None
    values: Any = None  # An array. Few values are objects, with None for an unknown one.
    opens: frozenset[str] = frozenset()  # the open dimensions that the values depend on

    @property
    def sides(self) -> AxisSizes:
        """The shape, for a rule that cannot do without it."""
        if self.shape is None:
            raise NotKnownError
        return self.shape

    @property
    def items(self) -> list[Any]:
        """The values of a shape or of a list of axes, with None for each unknown one."""
        if self.values is not None:
            return list(self.values.ravel().tolist())
        count = product(self.sides)
        if count is None or count > FEW:
            raise NotKnownError
        return [None] * count

    @property
    def numbers(self) -> list[Any]:
        """The items, for a rule that needs all of them."""
        items = self.items
        if None in items:
            raise NotKnownError
        return items

    @property
    def array(self) -> Any:
        """The values as an array of plain numbers."""
        if self.values is None:
            raise NotKnownError
        if self.values.dtype != object:
            return self.values
        return np.array(self.numbers).reshape(self.values.shape)


UNKNOWN = DryTensor()


def element_count(shape: AxisSizes) -> int:
    """Return how many values a shape holds, or 0 if one of its sizes is not known."""
    return math.prod(side or 0 for side in shape)


def fits(shape: AxisSizes) -> bool:
    """Say whether values of this shape are worth computing."""
    return None not in shape and element_count(shape) <= MOST_VALUES


def holding(shape: AxisSizes, values: Any, source: SizeOrigin = _NOWHERE) -> DryTensor:
    """Make a tensor with these values: a few as objects with an origin, many as plain numbers.

    Many floats are data, and are dropped. A few may be the scales of a size.
    """
    values = np.asarray(values)
    if values.dtype != object and values.size <= FEW:
        items = list(values.ravel())
        if values.dtype.kind != "f":
            items = [traced(int(item), source) for item in items]
        values = objects(items).reshape(values.shape)
    elif values.dtype == object and values.size > FEW:
        items = values.ravel().tolist()
        if None in items:
            return DryTensor(shape)
        numbers = np.array(items).reshape(values.shape)
        return holding(shape, numbers, SizeOrigin(opens=source.opens | opens_of(items)))
    elif values.dtype.kind == "f":
        return DryTensor(shape)
    return DryTensor(shape, values, source.opens)


def objects(items: Iterable[object]) -> Any:
    """Return a flat array that holds these very objects."""
    listed = list(items)
    array = np.empty(len(listed), object)
    for place, item in enumerate(listed):  # Assigning them at once would turn float32 into float.
        array[place] = item
    return array


def computed_from(*operands: DryTensor) -> SizeOrigin:
    """Return the origin of values that are computed from the values of these tensors."""
    return SizeOrigin(opens=frozenset().union(*(operand.opens for operand in operands)))


SizeRequirement = Literal[
    "equal", "elements", "divisible", "index", "window", "channels", "features", "count", "state"
]  # fmt: skip


class MismatchError(Exception):
    """A node that ONNX Runtime is sure to refuse: it has `got` where it needs `wanted`."""

    def __init__(
        self,
        need: SizeRequirement,
        got: int,
        wanted: int,
        *,
        operand: int = 0,
        axis: int = 0,
        pairs: Iterable[tuple[AxisSize, AxisSize]] = (),
    ) -> None:
        super().__init__(need)
        self.need = need
        self.got = got
        self.wanted = wanted
        self.operand = operand
        self.axis = axis
        self.result: DryTensor | None = None  # if an optimizer lets the node pass, what it gives
        self.pairs = [*pairs, (got, wanted), (wanted, got)]  # a size, and what would suit it

    @property
    def opens(self) -> frozenset[str]:
        """The open dimensions that either size depends on."""
        return opens_of((self.got, self.wanted))

    @property
    def table(self) -> ShortTable | None:
        """The constant whose length cut either size short."""
        return origin(self.got).table or origin(self.wanted).table

    @property
    def is_between_open_sizes(self) -> bool:
        """Whether both sizes depend on open dimensions, so that either could give way."""
        return bool(origin(self.got).opens and origin(self.wanted).opens)

    @property
    def is_beyond_table(self) -> bool:
        """Whether a lookup or a Slice went past the end of a table."""
        return self.table is not None or self.need == "index"

    @property
    def excess(self) -> int:
        """By how much the larger size is too large."""
        difference = abs(self.got - self.wanted)
        if self.need == "index":
            return difference + 1  # The last valid index is one less than the number of rows.
        return difference


def require_equal(
    need: SizeRequirement, got: AxisSize, wanted: AxisSize, operand: int = 0, axis: int = 0
) -> None:
    """Raise MismatchError if both sizes are known, and differ."""
    if got is not None and wanted is not None and got != wanted:
        raise MismatchError(need, got, wanted, operand=operand, axis=axis)


def broadcast(shapes: Iterable[AxisSizes]) -> AxisSizes:
    """Return the shape that these broadcast to, or raise MismatchError."""
    result: AxisSizes = ()
    for operand, shape in enumerate(shapes):
        if not result:
            result = shape
        elif shape:
            result = _broadcast_pair(result, shape, operand)
    return result


def _broadcast_pair(first: AxisSizes, second: AxisSizes, operand: int) -> AxisSizes:
    rank = max(len(first), len(second))
    first = (1,) * (rank - len(first)) + first
    second = (1,) * (rank - len(second)) + second
    merged: list[AxisSize] = []
    for axis, (left, right) in enumerate(zip(first, second, strict=True)):
        if left == right:
            # Of two equal sizes, keep the one that says which dimension it depends on.
            merged.append(left if origin(left).opens else right)
        elif left == 1:
            merged.append(right)
        elif right == 1:
            merged.append(left)
        elif left is None:
            merged.append(right)
        else:
            require_equal("equal", left, right, operand, axis)
            merged.append(left)
    return tuple(merged)
