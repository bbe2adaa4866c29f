"""Join a model and its quantized copy into one, in which an input switches each node between them.

One session then shows what any choice of nodes to quantize would do, with no further conversion.
"""

from collections.abc import Collection, Mapping

import onnx
from onnx import TensorProto, helper

from workbench.convert.rewrites import tidied
from workbench.convert.storage import load, save

SWITCHES = "workbench/quantized"  # the new input: a boolean for each tensor in `switched`
_COPY = "int8/"


def join(
    source: str,
    quantized: str,
    target: str,
    shared: Mapping[str, str],
    switched: list[str],
    exposed: Collection[str],
) -> None:
    """Write the joint model. Neither of the two may have branches or loops.

    `shared` has each tensor's name in the copy. `exposed` become further outputs.
    """
    model = load(source)
    copy = load(quantized)
    graph = model.graph
    _prefix_names(copy.graph)
    quantizers = _read_joint_tensors(copy.graph, shared)
    switches = _add_switches(graph, shared, switched)
    graph.node.extend([*copy.graph.node, *quantizers, *switches])
    graph.initializer.extend(copy.graph.initializer)
    for name in set(exposed) - {output.name for output in graph.output}:
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    model.ClearField("opset_import")
    model.opset_import.extend(copy.opset_import)
    save(tidied(model), target)


def _prefix_names(copy: onnx.GraphProto) -> None:
    """Rename all tensors but the inputs, so that none clashes with one of the source."""
    kept = {"", *(value.name for value in copy.input)}  # An empty name is an absent operand.

    def renamed(name: str) -> str:
        return name if name in kept else _COPY + name

    for node in copy.node:
        node.name = ""
        node.input[:] = [renamed(name) for name in node.input]
        node.output[:] = [renamed(name) for name in node.output]
    for tensor in copy.initializer:
        tensor.name = _COPY + tensor.name


def _read_joint_tensors(copy: onnx.GraphProto, shared: Mapping[str, str]) -> list[onnx.NodeProto]:
    """Make the copy's nodes read the joint tensors, through a quantizer where they had one.

    Return the new nodes of those quantizers.
    """
    makers = {}
    for node in copy.node:
        makers.update(dict.fromkeys(node.output, node))
    replacements = {_COPY + name: name for name in shared}
    old_integers = set()  # Their quantizers go on reading the copy's own tensors.
    added = []
    for name, counterpart in shared.items():
        in_copy = _COPY + counterpart
        dequantize = makers[in_copy]
        if dequantize.op_type != "DequantizeLinear":
            continue
        quantize = makers.get(dequantize.input[0])
        if quantize is None or quantize.op_type != "QuantizeLinear":
            continue
        old_integers.add(quantize.output[0])
        replacements[in_copy] = f"{in_copy}/again"
        added.append(_rewired(quantize, reads=name, writes=f"{in_copy}/integers"))
        added.append(_rewired(dequantize, reads=f"{in_copy}/integers", writes=f"{in_copy}/again"))
    for node in copy.node:
        if node.output[0] not in old_integers:
            node.input[:] = [replacements.get(name, name) for name in node.input]
    return added


def _add_switches(
    graph: onnx.GraphProto, shared: Mapping[str, str], switched: list[str]
) -> list[onnx.NodeProto]:
    """Add the input of switches, and return the nodes that choose each tensor's version by it."""
    float_names = {name: f"{name}/float" for name in switched}
    for node in graph.node:
        node.output[:] = [float_names.get(name, name) for name in node.output]
    added = []
    for place, name in enumerate(switched):
        index = f"{SWITCHES}/{place}"
        is_on = f"{index}/on"
        graph.initializer.append(helper.make_tensor(index, TensorProto.INT64, [], [place]))
        added.append(helper.make_node("Gather", [SWITCHES, index], [is_on]))
        versions = [_COPY + shared[name], float_names[name]]
        added.append(helper.make_node("Where", [is_on, *versions], [name]))
    graph.input.append(helper.make_tensor_value_info(SWITCHES, TensorProto.BOOL, [len(switched)]))
    return added


def _rewired(node: onnx.NodeProto, reads: str, writes: str) -> onnx.NodeProto:
    twin = onnx.NodeProto()
    twin.CopyFrom(node)
    twin.input[0] = reads
    twin.output[0] = writes
    return twin
