"""Load a model with all its weights, and save it so that it needs no other model's files."""

from pathlib import Path

import onnx

from workbench.models.external_data import data_file, external_tensors
from workbench.models.uses import subgraphs, tensors

MADE_BY = "prepared by"
LARGEST_SINGLE_FILE = 2**31 - 2**27  # of weights: protobuf's limit, less room for the graph


def load(path: str) -> onnx.ModelProto:
    """Read a model with all its weights.

    onnx's own loader refuses links, and Hugging Face's cache is made of them.
    """
    model = onnx.load_model_from_string(Path(path).read_bytes())
    for tensor, (location, offset, length) in external_tensors(model):
        with data_file(Path(path), location).open("rb") as file:
            file.seek(offset)
            tensor.raw_data = file.read(length)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
    return model


def is_large(model: onnx.ModelProto) -> bool:
    """Say whether the weights are too large to be saved in the model's own file."""
    weight_bytes = sum(len(tensor.raw_data) for tensor in tensors(subgraphs(model.graph)))
    return weight_bytes > LARGEST_SINGLE_FILE


def save(model: onnx.ModelProto, path: str) -> None:
    """Write one file or, past protobuf's limit, that and NAME.data."""
    notes = {entry.key: entry.value for entry in model.metadata_props}
    onnx.helper.set_model_props(model, {**notes, MADE_BY: "ort-workbench"})
    data = Path(f"{path}.data")
    data.unlink(missing_ok=True)  # onnx would append to it.
    onnx.save(model, path, save_as_external_data=is_large(model), location=data.name)
