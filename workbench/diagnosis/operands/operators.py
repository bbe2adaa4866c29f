"""A node as the dry run sees it, and the table of rules that say what each operator produces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.diagnosis.operands.sizes import UNKNOWN, DryTensor


@dataclass(eq=False)
class Operation:
    """One node of a model, with its attributes read."""

    name: str
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    opset: int
    place: int  # in the order of execution, subgraphs included
    rule: "ShapeRule | None" = None
    owner: "Operation | None" = None  # the If, Loop or Scan that it is in
    bodies: dict[str, "Scope"] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The node's name or, if it has none, that of its first output."""
        return self.name or next(filter(None, self.outputs), "")

    @property
    def title(self) -> str:
        """What a sentence calls the node."""
        if self.name:
            return f"{self.operator} '{self.name}'"
        return f"the {self.operator} that makes '{self.label}'"

    def has(self, position: int) -> bool:
        """Say whether the optional operand at this position is given."""
        return position < len(self.inputs) and bool(self.inputs[position])

    def listed(self, name: str, operands: Sequence[DryTensor], position: int) -> list[Any] | None:
        """Return what older opsets hold in an attribute, and newer ones take as an operand."""
        if name in self.attributes:
            return list(self.attributes[name])
        if self.has(position):
            return operands[position].numbers
        return None


@dataclass(eq=False)
class Scope:
    """The main graph, or the body of an If, a Loop or a Scan."""

    operations: list[Operation]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


ShapeRule = Callable[[Operation, list[DryTensor]], DryTensor | list[DryTensor]]
RULES: dict[str, ShapeRule] = {}


def rule(operators: str) -> Callable[[ShapeRule], ShapeRule]:
    """Register a function as the rule of these operators, whose names are separated by spaces."""

    def register(function: ShapeRule) -> ShapeRule:
        for operator in operators.split():
            RULES[operator] = function
        return function

    return register


def optional(operands: list[DryTensor], position: int) -> DryTensor:
    """Return the operand at this position, or an unknown tensor if there are fewer."""
    if position < len(operands):
        return operands[position]
    return UNKNOWN


def axis_of(axis: int, rank: int) -> int:
    """Count an axis from the front. One that is out of range raises IndexError."""
    return range(rank)[axis]
