"""A node as the dry run sees it, and the table of rules that say what each operator produces."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from workbench.diagnosis.operands.sizes import UNKNOWN, DryTensor


@dataclass(eq=False)
class Operation:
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
    def title(self) -> str:
        if self.name:
            return f"{self.operator} '{self.name}'"
        return f"the {self.operator} that makes '{next(filter(None, self.outputs), '')}'"

    def has(self, position: int) -> bool:
        return position < len(self.inputs) and bool(self.inputs[position])

    def listed(self, name: str, operands: Sequence[DryTensor], position: int) -> list[Any] | None:
        """What older opsets hold in an attribute, and newer ones take as an operand."""
        if name in self.attributes:
            return list(self.attributes[name])
        return operands[position].numbers if self.has(position) else None


@dataclass(eq=False)
class Scope:
    operations: list[Operation]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


ShapeRule = Callable[[Operation, list[DryTensor]], DryTensor | list[DryTensor]]
RULES: dict[str, ShapeRule] = {}


def rule(operators: str) -> Callable[[ShapeRule], ShapeRule]:
    def register(function: ShapeRule) -> ShapeRule:
        RULES.update(dict.fromkeys(operators.split(), function))
        return function

    return register


def optional(operands: list[DryTensor], position: int) -> DryTensor:
    return operands[position] if position < len(operands) else UNKNOWN


def axis_of(axis: int, rank: int) -> int:
    return range(rank)[axis]
