"""Narrow a symptom's general text down, from the fields of the error that has it.

A symptom names its function in `narrowed_by`. The function returns None where the fields say no
more than the general text does.
"""

from collections.abc import Callable

from workbench.diagnosis.kernels import error as kernels
from workbench.diagnosis.logs.narrowing import installation, operators, tensors
from workbench.diagnosis.logs.wording import Clues
from workbench.results.records import Finding

_FUNCTIONS: list[Callable[[Clues], Finding | None]] = [
    installation.dll_clash,
    installation.dll_dependency,
    installation.fallback,
    installation.libraries_mixed,
    installation.missing_library,
    installation.no_wheel,
    installation.not_in_build,
    installation.wrong_name,
    kernels.missing_kernel,
    kernels.unknown_operator,
    operators.type_not_allowed,
    operators.unknown_attribute,
    tensors.empty_tensor,
    tensors.index_out_of_range,
    tensors.input_shape,
    tensors.input_type,
    tensors.mixed_types,
    tensors.not_a_model,
    tensors.out_of_memory,
    tensors.shapes_disagree,
]
NARROWERS = {function.__name__: function for function in _FUNCTIONS}
