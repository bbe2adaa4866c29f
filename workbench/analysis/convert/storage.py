"""Load a model with all its weights, and save it so that it needs no other model's files."""

from collections.abc import Iterator
from pathlib import Path

import onnx
from onnx import TensorProto

from workbench.models.uses import subgraphs

MADE_BY = "prepared by"
LARGEST_SINGLE_FILE = 2**31 - 2**27


def _tensors(model: onnx.ModelProto) -> Iterator[TensorProto]:
    for graph in subgraphs(model.graph):
        yield from graph.initializer
        yield from (a.t for node in graph.node for a in node.attribute if a.HasField("t"))


def load(path: str) -> onnx.ModelProto:
    """onnx's own loader refuses links, and Hugging Face's cache is made of them."""
    model = onnx.load_model_from_string(Path(path).read_bytes())
    for tensor in (each for each in _tensors(model) if each.data_location == TensorProto.EXTERNAL):
        entries = {entry.key: entry.value for entry in tensor.external_data}
        with (Path(path).parent / entries["location"]).open("rb") as file:
            file.seek(int(entries.get("offset") or 0))
            tensor.raw_data = file.read(int(entries.get("length") or -1))
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model


def is_large(model: onnx.ModelProto) -> bool:
    return sum(len(tensor.raw_data) for tensor in _tensors(model)) > LARGEST_SINGLE_FILE


def save(model: onnx.ModelProto, path: str) -> None:
    """One file or, past protobuf's limit, that and NAME.data."""
    notes = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, {**notes, MADE_BY: "ort-workbench"})
    data = Path(f"{path}.data")
    data.unlink(missing_ok=True)  # onnx would append to it.
    onnx.save(model, path, save_as_external_data=is_large(model), location=data.name)
