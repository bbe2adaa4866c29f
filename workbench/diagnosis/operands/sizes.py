"""What a dry run knows of a tensor: sizes that remember where they come from, and small values."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

FEW = 16  # Up to this many values each keep their own origin, as the sizes in a shape must.
MOST_VALUES = 2**18
AxisSize = int | None  # None: it cannot be known without running the model
AxisSizes = tuple[AxisSize, ...]


class SizeOrigin(NamedTuple):
    """`input`, `weight`: an axis of that tensor. `number`: a value held in that constant."""

    kind: Literal["input", "weight", "number", "computed"] = "computed"
    name: str = ""
    axis: int = 0
    opens: frozenset[str] = frozenset()  # the open dimensions that it depends on
    table: tuple[str, int] | None = None  # a constant that was too short for a Slice; its length


class Size(int):
    origin: SizeOrigin


_NOWHERE = SizeOrigin()


def traced(value: int, source: SizeOrigin) -> Size:
    made = Size(value)
    made.origin = source
    return made


def origin(side: object) -> SizeOrigin:
    return getattr(side, "origin", _NOWHERE)


def opens_of(sides: Iterable[object]) -> frozenset[str]:
    return frozenset().union(*(origin(side).opens for side in sides))


def derived(formula: Callable[..., int], *parts: AxisSize) -> AxisSize:
    if None in parts:
        return None
    value, sources = formula(*parts), [each for each in parts if origin(each).opens]
    if abs(value) > 2**63:
        return None  # It would overflow.
    if not sources:
        return int(value)
    table = next((found for each in sources if (found := origin(each).table)), None)
    return traced(value, SizeOrigin(opens=opens_of(sources), table=table))


def product(sides: AxisSizes) -> AxisSize:
    notable = [side for side in sides if side != 1 or origin(side).opens]
    return notable[0] if len(notable) == 1 else derived(lambda *all_: math.prod(all_), *notable)


class NotKnownError(Exception):
    """A rule needs what only a real run can tell."""


@dataclass(slots=True, eq=False)
class DryTensor:
    shape: AxisSizes | None = None
    values: Any = None  # An array. Few values are objects, with None for an unknown one.
    opens: frozenset[str] = frozenset()  # the open dimensions that the values depend on

    @property
    def sides(self) -> AxisSizes:
        if self.shape is None:
            raise NotKnownError
        return self.shape

    @property
    def items(self) -> list[Any]:
        """The values of a shape or of a list of axes, as far as they are known."""
        if self.values is not None:
            return list(self.values.ravel().tolist())
        if (count := product(self.sides)) is None or count > FEW:
            raise NotKnownError
        return [None] * count

    @property
    def numbers(self) -> list[Any]:
        if None in (items := self.items):
            raise NotKnownError
        return items

    @property
    def array(self) -> Any:
        """The values as plain numbers."""
        if self.values is None:
            raise NotKnownError
        if self.values.dtype != object:
            return self.values
        return np.array(self.numbers).reshape(self.values.shape)


UNKNOWN = DryTensor()


def fits(shape: AxisSizes) -> bool:
    """Whether values of this shape are worth computing."""
    return None not in shape and math.prod(side or 0 for side in shape) <= MOST_VALUES


def holding(shape: AxisSizes, values: Any, source: SizeOrigin = _NOWHERE) -> DryTensor:
    """Many floats are data, and are dropped. A few may be the scales of a size."""
    values = np.asarray(values)
    if values.dtype != object and values.size <= FEW:
        is_float = values.dtype.kind == "f"
        items = [each if is_float else traced(int(each), source) for each in values.ravel()]
        values = objects(items).reshape(values.shape)
    elif values.dtype == object and values.size > FEW:
        opens = source.opens | opens_of(flat := values.ravel().tolist())
        if None in flat:
            return DryTensor(shape)
        return holding(shape, np.array(flat).reshape(values.shape), SizeOrigin(opens=opens))
    elif values.dtype.kind == "f":
        return DryTensor(shape)
    return DryTensor(shape, values, source.opens)


def objects(items: Iterable[object]) -> Any:
    listed = list(items)
    made = np.empty(len(listed), object)
    for place, item in enumerate(listed):  # Assigning them at once would turn float32 into float.
        made[place] = item
    return made


def computed_from(*operands: DryTensor) -> SizeOrigin:
    return SizeOrigin(opens=frozenset().union(*(each.opens for each in operands)))


Requirement = Literal[
    "equal", "elements", "divisible", "index", "window", "channels", "features", "count", "state"
]  # fmt: skip


class MismatchError(Exception):
    """A node that ONNX Runtime is sure to refuse: it has `got` where it needs `wanted`."""

    def __init__(
        self,
        need: Requirement,
        got: int,
        wanted: int,
        *,
        operand: int = 0,
        axis: int = 0,
        pairs: Iterable[tuple[AxisSize, AxisSize]] = (),
    ) -> None:
        super().__init__(need)
        self.need, self.got, self.wanted, self.operand, self.axis = need, got, wanted, operand, axis
        self.result: DryTensor | None = None  # if an optimizer lets the node pass, what it gives
        self.pairs = [*pairs, (got, wanted), (wanted, got)]  # a size, and what would suit it

    @property
    def opens(self) -> frozenset[str]:
        return opens_of((self.got, self.wanted))

    @property
    def table(self) -> tuple[str, int] | None:
        return origin(self.got).table or origin(self.wanted).table


def require_equal(
    need: Requirement, got: AxisSize, wanted: AxisSize, operand: int = 0, axis: int = 0
) -> None:
    if got is not None and wanted is not None and got != wanted:
        raise MismatchError(need, got, wanted, operand=operand, axis=axis)


def broadcast(shapes: Iterable[AxisSizes]) -> AxisSizes:
    result: AxisSizes = ()
    for place, shape in enumerate(shapes):
        if not result or not shape:
            result = result or shape
            continue
        extra = len(result) - len(shape)
        left, right = (1,) * -extra + result, (1,) * extra + shape
        merged: list[AxisSize] = []
        for axis, (a, b) in enumerate(zip(left, right, strict=True)):
            if a == b:
                merged.append(a if origin(a).opens else b)
            elif a == 1 or b == 1:
                merged.append(b if a == 1 else a)
            else:
                require_equal("equal", a, b, place, axis)
                merged.append(b if a is None else a)
        result = tuple(merged)
    return result
