"""Put each product's weight where quantizers, and ONNX Runtime's prepacking, look for it.

Both take only an initializer of the node's own graph. Exporters also leave weights in Constant
nodes, behind an Identity, behind a Transpose when they are tied to an embedding, and outside the
branch that reads them.
"""

import itertools
from collections.abc import Iterator

import onnx
from onnx import TensorProto, helper, numpy_helper

from workbench.models.uses import int_attribute, subgraphs

PRODUCTS = ("MatMul", "Gemm", "Attention", "Conv")  # Each has its weight as its second input.
_Weights = dict[str, TensorProto]  # by name


def expose_weights(model: onnx.ModelProto) -> None:
    """Make every product's weight an initializer of its own graph. No output changes."""
    _expose(model.graph, {}, itertools.count())
    drop_unread_weights(model)


def _expose(graph: onnx.GraphProto, outer: _Weights, numbers: Iterator[int]) -> None:
    fed = {value.name for value in graph.input}  # A caller may replace such a weight.
    outer = {name: tensor for name, tensor in outer.items() if name not in fed}
    local = {tensor.name: tensor for tensor in graph.initializer if tensor.name not in fed}
    results = {value.name for value in graph.output}
    copies: dict[str, str] = {}  # the names of outer weights in this graph

    def add(tensor: TensorProto, name: str) -> None:
        graph.initializer.append(tensor)
        local[name] = graph.initializer[-1]
        local[name].name = name

    folded = []
    for place, node in enumerate(graph.node):
        matrix = _constant_matrix(node, local, outer)
        if matrix is not None and node.output[0] not in results:
            add(matrix, node.output[0])
            folded.append(place)
        elif node.op_type in PRODUCTS and node.input[1] in outer and node.input[1] not in local:
            name = node.input[1]
            if name not in copies:
                copies[name] = f"{name}/copy{next(numbers)}"
                add(outer[name], copies[name])
            node.input[1] = copies[name]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _expose(attribute.g, outer | local, numbers)
    for place in reversed(folded):
        del graph.node[place]


def _constant_matrix(node: onnx.NodeProto, local: _Weights, outer: _Weights) -> TensorProto | None:
    """Return the weight that a node only passes on, if it does."""
    if node.op_type == "Constant":
        tensor = node.attribute[0].t
        return tensor if len(tensor.dims) >= 2 else None
    if node.op_type not in ("Identity", "Transpose"):
        return None
    source = local.get(node.input[0], outer.get(node.input[0]))
    if source is None or len(source.dims) < 2:
        return None
    if node.op_type == "Identity":
        return source
    order = list(node.attribute[0].ints) if node.attribute else None
    return numpy_helper.from_array(numpy_helper.to_array(source).transpose(order))


def split_gemms(model: onnx.ModelProto) -> None:
    """Write each plain Gemm with a weight as a MatMul and an Add."""
    for graph in subgraphs(model.graph):
        weights = {tensor.name: tensor for tensor in graph.initializer}
        for place in reversed(range(len(graph.node))):
            node = graph.node[place]
            if not (_is_plain_gemm(node) and node.input[1] in weights):
                continue
            if int_attribute(node, "transB", 0):
                matrix = numpy_helper.to_array(weights[node.input[1]]).T
                node.input[1] = f"{node.output[0]}/weight"
                graph.initializer.append(numpy_helper.from_array(matrix, node.input[1]))
            if any(node.input[2:]):
                product = f"{node.output[0]}/product"
                add = helper.make_node("Add", [product, node.input[2]], node.output)
                graph.node.insert(place + 1, add)
                node.output[0] = product
            node.op_type = "MatMul"
            del node.input[2:]
            node.ClearField("attribute")
    drop_unread_weights(model)


def _is_plain_gemm(node: onnx.NodeProto) -> bool:
    if node.op_type != "Gemm" or int_attribute(node, "transA", 0):
        return False
    return all(
        attribute.f == 1 for attribute in node.attribute if attribute.name in ("alpha", "beta")
    )


def drop_unread_weights(model: onnx.ModelProto) -> None:
    """Remove the initializers that nothing reads."""
    for graph in subgraphs(model.graph):
        read = {value.name for value in graph.input}
        for body in subgraphs(graph):
            read.update(value.name for value in body.output)
            for node in body.node:
                read.update(node.input)
        for place in reversed(range(len(graph.initializer))):
            if graph.initializer[place].name not in read:
                del graph.initializer[place]
