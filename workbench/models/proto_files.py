"""ONNX's test data: each .pb file holds one input, found by its name or by the file's number."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper

from workbench.errors import WorkbenchError, choices
from workbench.models.graph import Graph, TensorInfo
from workbench.worker.protocol import Feeds

NUMBERED = re.compile(r"(input|output)_(\d{1,9})\.pb", re.IGNORECASE)
_KINDS = (onnx.TensorProto, onnx.SequenceProto, onnx.OptionalProto)


def read_test_data(graph: Graph, files: Sequence[Path]) -> tuple[Feeds, list[str]]:
    """Return the values, and a clause for each file that names them unlike the model."""
    feeds = {}
    sources: dict[str, Path] = {}
    renamed = []
    for file in files:
        try:
            content = file.read_bytes()
        except OSError as error:
            cause = f"Cannot read {file}: {error.strerror}."
            raise WorkbenchError(cause, "Check its name and its permissions.") from None
        info, stored_name = _input_of(graph, file, content)
        earlier = sources.setdefault(info.name, file)
        if earlier != file:
            cause = f"{earlier} and {file.name} both hold input '{info.name}'."
            raise WorkbenchError(cause, "Keep one file for each input.")
        try:
            feeds[info.name] = _value(_kind(info).FromString(content))
        except (DecodeError, ValueError, TypeError, KeyError) as error:
            cause = (
                f"{file} is not a complete ONNX {info.container}, as input '{info.name}' needs: "
                f"{str(error).rstrip('.')}."
            )
            raise WorkbenchError(cause, "Write it with `onnx.save_tensor`, or use .npz.") from None
        if stored_name not in ("", info.name):
            renamed.append(f"{file.name} holds '{stored_name}', and was used for '{info.name}'")
    return feeds, renamed


def _kind(info: TensorInfo) -> Any:
    """Return the protobuf message that holds this input."""
    if info.container == "sequence":
        return onnx.SequenceProto
    if info.container == "optional":
        return onnx.OptionalProto
    return onnx.TensorProto


def _name_in(content: bytes, kind: Any) -> str:
    try:
        name = kind.FromString(content).name
    except DecodeError:
        return ""
    return name if isinstance(name, str) else ""


def _input_of(graph: Graph, file: Path, content: bytes) -> tuple[TensorInfo, str]:
    """Return the input that the file is for, and the name that is stored in it."""
    numbered = NUMBERED.fullmatch(file.name)
    if numbered and numbered[1].lower() == "output":
        raise WorkbenchError(f"{file} is an expected output.", "Give its folder, or input_0.pb.")
    stored_names = {kind: _name_in(content, kind) for kind in _KINDS}
    for info in graph.inputs:
        if stored_names[_kind(info)] == info.name:
            return info, info.name
    by_name = {info.name: info for info in graph.inputs}
    info = _input_by_file_name(graph.inputs, by_name, file)
    stored_name = stored_names[_kind(info)]
    for other in by_name:
        if other != info.name and stored_name.lower() == other.lower():
            cause = f"{file} holds '{stored_name}', but its place is that of input '{info.name}'."
            raise WorkbenchError(cause, choices(stored_name, by_name))
    return info, stored_name


def _input_by_file_name(
    inputs: Sequence[TensorInfo], by_name: dict[str, TensorInfo], file: Path
) -> TensorInfo:
    numbered = NUMBERED.fullmatch(file.name)
    if numbered and int(numbered[2]) < len(inputs):
        return inputs[int(numbered[2])]
    if file.stem in by_name:
        return by_name[file.stem]
    if numbered:
        raise WorkbenchError(
            f"{file} is input number {numbered[2]}, counted from 0, and the model takes "
            f"{len(inputs)}.",
            "Give the test data of this model.",
        )
    if len(inputs) == 1:
        return inputs[0]
    cause = f"Nothing says which input {file} is for."
    raise WorkbenchError(cause, f"Name the file after it. {choices(file.stem, by_name)}")


def _value(stored: Any) -> Any:
    if isinstance(stored, onnx.OptionalProto):
        if stored.HasField("tensor_value"):
            return _value(stored.tensor_value)
        if stored.HasField("sequence_value"):
            return _value(stored.sequence_value)
        return None
    if isinstance(stored, onnx.SequenceProto):
        if stored.elem_type not in (stored.UNDEFINED, stored.TENSOR):
            raise ValueError("it holds something other than tensors")
        return [_value(tensor) for tensor in stored.tensor_values]
    if stored.data_location == stored.EXTERNAL:
        raise ValueError("it points at another file")
    return numpy_helper.to_array(stored)
