"""Try a model on ONNX Runtime without its weights, to learn what only loading shows."""

import re

import onnx

from workbench.errors import ProviderError
from workbench.measure.process import Process
from workbench.measure.runner import SessionRunner
from workbench.models.graph import Graph, parse
from workbench.models.repairs import repair
from workbench.models.uses import subgraphs
from workbench.models.weightless import is_unread


def refusal(child: Process, graph: Graph, most_ir: int) -> str | None:
    """Why it would not load even once repaired. The unread weights become inputs."""
    model, _ = parse(graph.path)
    repair(model, most_ir)
    unread: dict[str, onnx.TensorProto] = {}
    for each in list(subgraphs(model.graph)):
        for tensor in [tensor for tensor in each.initializer if is_unread(tensor)]:
            unread[tensor.name] = tensor
            each.initializer.remove(tensor)
        for node in [node for node in each.node if node.op_type == "Constant" and node.attribute]:
            if is_unread(node.attribute[0].t):
                unread[node.output[0]] = node.attribute[0].t
                each.node.remove(node)
    for name, tensor in unread.items():
        model.graph.input.append(
            onnx.helper.make_tensor_value_info(name, tensor.data_type, tensor.dims)
        )
    (file := child.worker.folder / "outline.onnx").write_bytes(model.SerializeToString())
    try:
        SessionRunner(child, file, graph_optimization_level="ORT_DISABLE_ALL").activate()
    except ProviderError as error:
        why = re.sub(r"Load model from .*? failed:\s*", "", error.reason)
        misses_its_weights = unread and re.search("constant|initializer", why, re.IGNORECASE)
        return None if misses_its_weights else why
    return None
