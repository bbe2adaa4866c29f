"""What ONNX's schemas say about an operator, at each opset.

onnx is slow to import, and most logs are explained without it, so each function imports it.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from onnx.defs import OpSchema

NO_LAST_VERSION = 2**31 - 1  # as ONNX and ONNX Runtime write "and every later one"
OLDEST_OPSET = 7  # that ONNX Runtime supports


class OpsetRange(NamedTuple):
    """Opsets in a row. `last` is None if the range includes the newest one."""

    first: int
    last: int | None


def schema_at(domain: str, operator: str, opset: int) -> "OpSchema | None":
    """Return the definition of an operator that is in force at an opset, if ONNX has one."""
    import onnx.defs

    try:
        return onnx.defs.get_schema(operator, opset, domain)
    except onnx.defs.SchemaError:
        return None


@functools.cache
def standard_versions(domain: str, operator: str) -> tuple[int, ...]:
    """Return the opsets at which ONNX defined or changed an operator, oldest first."""
    versions = []
    opset = NO_LAST_VERSION
    while opset > 0:
        schema = schema_at(domain, operator, opset)
        if schema is None:
            break
        if not schema.deprecated:
            versions.append(schema.since_version)
        opset = schema.since_version - 1
    return tuple(reversed(versions))


def history(operator: str) -> list["OpSchema"]:
    """Return every definition of an operator, oldest first, for an error that names no domain."""
    return [schema for schema in _all_schemas() if schema.name == operator]


@functools.cache
def _all_schemas() -> list["OpSchema"]:
    import onnx.defs

    schemas = onnx.defs.get_all_schemas_with_history()
    return sorted(schemas, key=lambda schema: schema.since_version)


def opsets_where(operator: str, holds: Callable[["OpSchema"], bool]) -> OpsetRange | None:
    """Return the latest range of opsets in which `holds` is true of the operator."""
    latest = None
    for schema in history(operator):
        if holds(schema) and not schema.deprecated:
            if latest is None or latest.last:
                latest = OpsetRange(schema.since_version, None)
        elif latest and not latest.last:
            latest = OpsetRange(latest.first, schema.since_version - 1)
    return latest
