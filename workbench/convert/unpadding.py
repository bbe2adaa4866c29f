"""Make a model run each row of a padded batch by itself, without its padding.

The whole graph becomes the body of a Loop over the rows. Its inputs and outputs stay as they were.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from workbench.convert.storage import load, save
from workbench.models.graph import Graph, TensorInfo
from workbench.models.uses import subgraphs

LEAST_OPSET = 13  # Squeeze and Unsqueeze take their axes as an input.
_OURS = "unpadded/"


def padding_mask(graph: Graph) -> TensorInfo | None:
    """Return the input that marks the padding of a batch of sequences, if there is one."""
    masks = [port for port in graph.inputs if "mask" in port.name.lower() and _is_padded(port)]
    return masks[0] if len(masks) == 1 else None


def _is_padded(port: TensorInfo) -> bool:
    shape = port.shape or ()
    return len(shape) == 2 and not isinstance(shape[1], int)


def why_not_unpadded(graph: Graph) -> str | None:
    """Say why the model's rows cannot be cut to their own lengths, if so."""
    if padding_mask(graph) is None:
        return "the model has no mask over a length that may vary"
    if any(len(port.shape or ()) < 2 or isinstance(_side(port, 1), int) for port in graph.inputs):
        return "an input is not a batch of sequences"
    for port in graph.outputs:
        if not port.shape or not all(isinstance(side, int) for side in port.shape[1:]):
            return f"output {port.name} has values for the padding, which the program may read"
    return None


def _side(port: TensorInfo, axis: int) -> object:
    return (port.shape or ())[axis]


def unpad(source: str, target: str, mask: str) -> str:
    """Write the model that cuts each row after the last position that `mask` keeps."""
    model = load(source)
    body = model.graph
    weights = {tensor.name for tensor in body.initializer}
    inputs = [value for value in body.input if value.name not in weights]
    outer = helper.make_graph([], body.name, inputs, body.output)
    input_names = [value.name for value in outer.input]
    output_names = [value.name for value in outer.output]

    _rename(body, {name: _of_row(name) for name in (*input_names, *output_names)})
    body.value_info.extend(inputs)
    for place, node in enumerate(_cutting(input_names, mask)):
        body.node.insert(place, node)
    del body.input[:]
    body.input.append(helper.make_tensor_value_info(_OURS + "row", TensorProto.INT64, []))
    body.input.append(helper.make_tensor_value_info(_OURS + "go", TensorProto.BOOL, []))
    for value in body.output:
        value.type.tensor_type.shape.dim[0].dim_value = 1
    body.output.insert(0, helper.make_tensor_value_info(_OURS + "go on", TensorProto.BOOL, []))

    stacked = [f"{_OURS}stacked/{name}" for name in output_names]
    for name, numbers in {"first": 0, "0": [0], "1": [1], "0, 1": [0, 1]}.items():
        outer.initializer.append(numpy_helper.from_array(np.array(numbers, np.int64), _OURS + name))
    outer.node.append(_node("Shape", [mask], "shape"))
    outer.node.append(_node("Gather", [_OURS + "shape", _OURS + "first"], "rows"))
    outer.node.append(helper.make_node("Loop", [_OURS + "rows", ""], stacked, "rows", body=body))
    for rows, name in zip(stacked, output_names, strict=True):
        outer.node.append(helper.make_node("Squeeze", [rows, _OURS + "1"], [name]))
    model.graph.CopyFrom(outer)
    save(model, target)
    return f"each row is cut where {mask} ends"


def _of_row(name: str) -> str:
    return f"{_OURS}one/{name}"


def _node(operator: str, inputs: list[str], output: str, **attributes: int) -> onnx.NodeProto:
    node = helper.make_node(operator, inputs, [_OURS + output], _OURS + output)
    node.attribute.extend(helper.make_attribute(*item) for item in attributes.items())
    return node


def _cutting(inputs: list[str], mask: str) -> list[onnx.NodeProto]:
    """Return the nodes that make one row's inputs. A row with nothing unmasked stays whole."""

    def ours(*names: str) -> list[str]:
        return [_OURS + name for name in names]

    nodes = [
        _node("Identity", ours("go"), "go on"),
        _node("Gather", [mask, *ours("row")], "mask"),
        _node("Cast", ours("mask"), "is kept", to=TensorProto.BOOL),
        _node("Cast", ours("is kept"), "kept", to=TensorProto.FLOAT),
        _node("ArgMax", ours("kept"), "last", select_last_index=1),
        _node("Unsqueeze", ours("row", "0"), "index"),
        _node("Concat", ours("index", "0"), "starts", axis=0),
        _node("Concat", ours("index", "last"), "lasts", axis=0),
        _node("Add", ours("lasts", "1"), "ends"),
    ]
    for name in inputs:
        bounds = ours("starts", "ends", "0, 1")
        nodes.append(helper.make_node("Slice", [name, *bounds], [_of_row(name)]))
    return nodes


def _rename(graph: onnx.GraphProto, names: dict[str, str]) -> None:
    for body in subgraphs(graph):
        for node in body.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
        for value in (*body.input, *body.output, *body.value_info):
            value.name = names.get(value.name, value.name)
