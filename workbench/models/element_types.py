"""The numpy type that holds an input's values, and the conversion of given values to it."""

from typing import Any

import numpy as np
from onnx import helper

from workbench.errors import WorkbenchError
from workbench.models.graph import Graph, TensorInfo
from workbench.worker.arrays import Array

_NARROW = ("bfloat", "float8", "float6e", "float4", "int4", "uint4", "int2", "uint2")


def is_narrow(info: TensorInfo) -> bool:
    """Say whether numpy lacks this type. The worker packs such values just before a run."""
    return info.type_name.startswith(_NARROW)


def numpy_type(info: TensorInfo) -> np.dtype[Any]:
    """Return the type of the arrays that hold this input's values, or raise if there is none."""
    if info.container == "tensor" and is_narrow(info):
        if info.type_name.startswith("int"):
            return np.dtype(np.int8)
        if info.type_name.startswith("uint"):
            return np.dtype(np.uint8)
        return np.dtype(np.float32)
    if info.container not in ("tensor", "sequence", "optional") or not info.element_type:
        kind = info.container
    elif is_narrow(info) or info.type_name.startswith("type "):
        kind = f"{info.container} of {info.type_name}"
    else:
        return np.dtype(helper.tensor_dtype_to_np_dtype(info.element_type))
    raise WorkbenchError(
        f"Input '{info.name}' is of type {kind}, which the workbench cannot feed.",
        "Export the model with tensors as inputs.",
    )


def rounded(info: TensorInfo, array: Array) -> Array:
    """Return a copy with the nearest values that the input's type has."""
    dtype = numpy_type(info)
    with np.errstate(all="ignore"):
        if is_narrow(info):
            array = array.astype(dtype).astype(_exact_type(info))
        return array.astype(dtype, order="C")


def _exact_type(info: TensorInfo) -> np.dtype[Any]:
    exact = np.dtype(helper.tensor_dtype_to_np_dtype(info.element_type))
    if exact.type.__module__ == "numpy":
        cause = f"Input '{info.name}' is {info.type_name}, which the installed onnx cannot convert."
        raise WorkbenchError(cause, "Run `pip install --upgrade onnx`.")
    return exact


def converted(info: TensorInfo, values: Any) -> Array:
    """Return the values in the declared type. Raise if that would lose more than precision."""
    wanted = numpy_type(info)
    array = _as_array(info, values)
    convertible_kinds = "OUS" if wanted.kind == "O" else "fiub"  # text, or numbers
    if array.dtype.kind in convertible_kinds:
        result = rounded(info, array)
        if _keeps_values(array, result):
            return result
    advised = wanted if is_narrow(info) else info.type_name
    raise WorkbenchError(
        f"Input '{info.name}' is {info.type_name}, and the given {array.dtype} values do not fit.",
        f"Save that array as {advised}.",
    )


def _keeps_values(given: Array, result: Array) -> bool:
    if result.dtype.kind == "f":
        return np.array_equal(np.isfinite(result), np.isfinite(given))
    if result.dtype.kind == "O":
        return all(isinstance(item, str | bytes) for item in result.flat)
    return np.array_equal(result, given)


def _as_array(info: TensorInfo, values: Any) -> Array:
    def refusal(what: str, remedy: str) -> WorkbenchError:
        return WorkbenchError(f"Input '{info.name}' is given as {what}.", remedy)

    if values is None:
        raise refusal("None, and it is not optional", "Give an array, or leave the name out.")
    if np.ma.is_masked(values):
        raise refusal("a masked array", "Choose the masked values with `array.filled(value)`.")
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        why = f"a {type(values).__name__} that numpy cannot convert: {str(error).rstrip('.')}"
        raise refusal(why, "Give a numpy array. Pad rows to one length.") from None
    if array.dtype.names:
        fields = f"a structured array, with the fields {', '.join(array.dtype.names)}"
        raise refusal(fields, "Give one plain array for each input, such as `array[field]`.")
    if is_narrow(info) and array.dtype.itemsize == _exact_type(info).itemsize:
        if array.dtype.type is np.void:  # numpy.save forgets such a type, and keeps its bits.
            array = array.view(_exact_type(info))
        elif array.dtype.kind == "u" and "float" in info.type_name:
            either = f"{array.dtype}, which could be {info.type_name} values or their bits"
            raise refusal(either, "Give the values as float32.")
    if array.dtype.type.__module__ == "ml_dtypes":
        return array.astype(np.float32)
    return array


def check_numpy_types(graph: Graph, command: str) -> None:
    """Refuse a type that numpy lacks, for a command that calls `session.run` with numpy arrays."""
    for info in (*graph.inputs, *graph.outputs):
        if is_narrow(info):
            raise WorkbenchError(
                f"'{info.name}' is {info.type_name}, which numpy lacks, and `{command}` passes "
                "numpy arrays to and from the model.",
                "Export the model with a Cast to float32 there. `workbench select` and "
                "`workbench profile` take the model as it is.",
            )
