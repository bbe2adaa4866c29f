"""Try a model on ONNX Runtime without its weights, to learn what only loading shows."""

import re

import onnx

from workbench.convert.repairs import repair
from workbench.errors import ProviderError
from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner
from workbench.models.graph import Graph, parse
from workbench.models.uses import subgraphs
from workbench.models.weightless import is_unread


def refusal(child: Process, graph: Graph, most_ir: int) -> str | None:
    """Say why the model would not load even once repaired, or return None."""
    model, _ = parse(graph.path)
    repair(model, most_ir)
    unread = _take_unread_weights(model)
    for name, tensor in unread.items():
        as_input = onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
        model.graph.input.append(as_input)
    file = child.worker.folder / "outline.onnx"
    file.write_bytes(model.SerializeToString())
    try:
        SessionRunner(child, file, graph_optimization_level="ORT_DISABLE_ALL").activate()
    except ProviderError as error:
        why = re.sub(r"Load model from .*? failed:\s*", "", error.reason)
        if unread and re.search("constant|initializer", why, re.IGNORECASE):
            return None  # It may only miss the weights that were taken out.
        return why
    return None


def _take_unread_weights(model: onnx.ModelProto) -> dict[str, onnx.TensorProto]:
    """Remove the initializers and constants whose values were not read, and return them."""
    unread = {}
    for graph in list(subgraphs(model.graph)):
        for tensor in list(graph.initializer):
            if is_unread(tensor):
                unread[tensor.name] = tensor
                graph.initializer.remove(tensor)
        for node in list(graph.node):
            if node.op_type == "Constant" and node.attribute and is_unread(node.attribute[0].t):
                unread[node.output[0]] = node.attribute[0].t
                graph.node.remove(node)
    return unread
