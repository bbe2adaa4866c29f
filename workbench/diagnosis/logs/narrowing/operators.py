"""Narrow down errors of an operator that a model uses wrongly, from ONNX's schemas."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from workbench.diagnosis.logs.wording import Clues
from workbench.diagnosis.schemas import OLDEST_OPSET, history, opsets_where
from workbench.results.records import Finding

if TYPE_CHECKING:
    from onnx.defs import OpSchema

_CONVERT = "Do not only change the opset's number; `onnx.version_converter` converts a valid model."
# Beyond these, a list is too long to read in a sentence.
_MOST_INPUTS = 4
_MOST_TYPES = 12


def unknown_attribute(clues: Clues) -> Finding | None:
    """Say at which opsets the operator has that attribute."""
    operator = clues.get("name")
    attribute = clues.get("attribute")
    if not history(operator):
        return None
    opsets = opsets_where(operator, lambda schema: attribute in schema.attributes)
    data: dict[str, Any] = {"operator": operator, "attribute": attribute}
    if opsets is None:
        message = (
            f"{operator} has no attribute '{attribute}' in any opset that the workbench knows. "
            "Probably the converter left it on the node."
        )
        remedy = (
            "Convert the model again with a newer converter, or remove that attribute from the "
            "node."
        )
    elif opsets.last:
        message = (
            f"{operator} has the attribute '{attribute}' only up to opset {opsets.last}, and the "
            "model declares a later one."
        )
        remedy = f"Export the model again, or keep it at opset {opsets.last} or lower. {_CONVERT}"
        data["last_opset"] = opsets.last
    else:
        message = (
            f"{operator} has the attribute '{attribute}' from opset {opsets.first}, and the model "
            "declares an earlier one, or ONNX Runtime is too old to know that opset."
        )
        remedy = (
            f"Export or convert the model to opset {opsets.first} or later, before you quantize "
            f"or edit it. {_CONVERT}"
        )
        data["first_opset"] = opsets.first
    return clues.finding(message, remedy, data=data)


def type_not_allowed(clues: Clues) -> Finding | None:
    """Say which types the operator takes, and whether a later opset takes the given one."""
    operator = clues.get("name")
    tensor = clues.get("tensor")
    type_name = clues.get("type")
    schemas = history(operator)
    if not schemas:
        return None
    message = (
        f"The model is invalid: {clues.node} gets '{tensor}' as {type_name}, which is not allowed "
        "there."
    )
    remedy = "Cast it to an allowed type in the source model, and export again."
    data: dict[str, Any] = {"operator": operator, "tensor": tensor, "type": type_name}

    # The error does not say which input it is, so each that refuses the type is named.
    given = f"tensor({type_name})"
    refusing = [formal for formal in schemas[-1].inputs if given not in formal.types]
    for formal in refusing[:_MOST_INPUTS]:
        message += f" The input '{formal.name}' of {operator} takes {_listed(formal.types)}."

    def takes_as_data(schema: "OpSchema") -> bool:
        return bool(schema.inputs) and given in schema.inputs[0].types

    opsets = opsets_where(operator, takes_as_data)
    if opsets and not opsets.last and opsets.first > max(schemas[0].since_version, OLDEST_OPSET):
        first = opsets.first
        message += f" {operator} takes {type_name} data only from opset {first}."
        remedy = f"If the model's opset is lower, export at opset {first} or later. Or: {remedy}"
        data["first_opset"] = first
    if type_name in ("float16", "bfloat16"):
        remedy = (
            f"Convert the model again with {operator} kept in float32, or export at a newer opset."
        )
    return clues.finding(message, remedy, data=data)


def _listed(types: Iterable[str]) -> str:
    tensors = [name for name in sorted(types) if name.startswith("tensor")]
    if len(tensors) > _MOST_TYPES:
        return "most types"
    return ", ".join(name.removeprefix("tensor(").removesuffix(")") for name in tensors)
