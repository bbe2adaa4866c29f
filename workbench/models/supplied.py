"""Inputs that the user supplies: an npz file, or a mapping of arrays."""

import zipfile
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.models.graph import Graph, Port
from workbench.models.shapes import find_input
from workbench.models.values import numpy_type
from workbench.results.text import size
from workbench.worker.arrays import Array

Inputs = PathLike | Mapping[str, Any] | None

MAX_UNPACKED_BYTES = 8 * 10**9
_HOW = "Save the inputs with `numpy.savez(file, input_name=array, …)`, as plain arrays."


def supplied_inputs(graph: Graph, inputs: PathLike | Mapping[str, Any]) -> dict[str, Any]:
    arrays = dict(inputs) if isinstance(inputs, Mapping) else read_arrays(inputs)
    if not arrays:
        raise WorkbenchError("The inputs hold no arrays.", _HOW)
    if list(arrays) == ["arr_0"] and len(graph.inputs) == 1:  # saved without a name
        arrays = {graph.inputs[0].name: arrays["arr_0"]}
    supplied: dict[str, Any] = {}
    for name, values in arrays.items():
        port = find_input(graph, name)
        if port.container == "sequence":
            supplied[name] = [_converted(port, item) for item in values]
        else:
            supplied[name] = _converted(port, values)
    return supplied


def read_arrays(inputs: PathLike) -> dict[str, Array]:
    path = absolute(inputs)
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                unpacked = sum(member.file_size for member in archive.infolist())
            if unpacked > MAX_UNPACKED_BYTES:
                raise WorkbenchError(
                    f"{path} unpacks to {size(unpacked)}; the limit is {size(MAX_UNPACKED_BYTES)}.",
                    "Save the inputs of one run, not a data set.",
                )
        loaded = np.load(path, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"arr_0": loaded}
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror or error}.", _HOW) from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error):
        cause = f"{path} is not a whole npz file of plain arrays. Pickled objects are never loaded."
        raise WorkbenchError(cause, _HOW) from None


def _converted(port: Port, values: Any) -> Array:
    """The values in the type that the model declares, if that loses nothing but precision."""
    array, wanted = np.asarray(values), numpy_type(port)
    is_text = array.dtype.kind in "OUS"
    if is_text == (wanted.kind == "O") and array.dtype.kind != "c":
        with np.errstate(all="ignore"):
            converted = array.astype(wanted, order="C")
        if wanted.kind == "f":
            if np.array_equal(np.isfinite(converted), np.isfinite(array)):
                return converted
        elif is_text or np.array_equal(converted, array):
            return converted
    raise WorkbenchError(
        f"Input '{port.name}' is {port.type_name}, and the given {array.dtype} values do not fit.",
        f"Save that array as {port.type_name}.",
    )
