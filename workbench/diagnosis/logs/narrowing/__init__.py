"""Narrow a symptom's general text down, from the fields of the error that has it."""

from collections.abc import Callable, Mapping

from workbench.diagnosis.logs.narrowing import installation, schemas, tensors
from workbench.diagnosis.logs.records import ParsedError
from workbench.results.records import Finding

# By a symptom's id. Each gets its groups, with its general `meaning` and `remedy`, and returns
# None where the fields say no more than those.
NARROWERS: dict[str, Callable[[Mapping[str, str], ParsedError], Finding | None]] = {
    "missing-library": installation.missing_library,
    "dll-dependency": installation.dll_dependency,
    "dll-clash": installation.dll_clash,
    "provider-fallback": installation.fallback,
    "provider-not-in-build": installation.not_in_build,
    "unknown-provider": installation.wrong_name,
    "shapes-disagree": tensors.shapes_disagree,
    "out-of-memory": tensors.out_of_memory,
    "input-type": tensors.input_type,
    "input-shape": tensors.input_shape,
    "index-out-of-range": tensors.index_out_of_range,
    "libraries-mixed": installation.libraries_mixed,
    "no-wheel": installation.no_wheel,
    "not-a-model": tensors.not_a_model,
    "reshape": tensors.empty_tensor,
    "input-too-small": tensors.empty_tensor,
    "side-not-multiple": tensors.empty_tensor,
    "mixed-types": tensors.mixed_types,
    "unknown-operator": schemas.unknown_operator,
    "attribute-not-in-opset": schemas.unknown_attribute,
    "type-not-allowed": schemas.type_not_allowed,
    "no-kernel": schemas.missing_kernel,
}
