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
    """`shared` has each tensor's name in the copy. `exposed` become further outputs.

    Neither model may have branches or loops.
    """
    model, copy = load(source), load(quantized)
    graph, fed = model.graph, {each.name for each in copy.graph.input}
    for node in copy.graph.node:
        node.name = ""
        for names in (node.input, node.output):
            names[:] = [name if name in fed or not name else _COPY + name for name in names]
    for tensor in copy.graph.initializer:
        tensor.name = _COPY + tensor.name

    # The copy's nodes read the joint tensors, through a quantizer where they had one.
    makers = {name: node for node in copy.graph.node for name in node.output}
    reads, own, added = {_COPY + name: name for name in shared}, set[str](), []
    for name, theirs in ((name, _COPY + theirs) for name, theirs in shared.items()):
        if makers[theirs].op_type == "DequantizeLinear" and makers[theirs].input[0] in makers:
            first, second = makers[makers[theirs].input[0]], makers[theirs]
            if first.op_type == "QuantizeLinear":
                own.add(first.output[0])
                reads[theirs] = f"{theirs}/again"
                added.append(_rewired(first, name, f"{theirs}/integers"))
                added.append(_rewired(second, f"{theirs}/integers", reads[theirs]))
    for node in (node for node in copy.graph.node if node.output[0] not in own):
        node.input[:] = [reads.get(name, name) for name in node.input]

    chosen = set(switched)
    for node in graph.node:
        node.output[:] = [f"{name}/float" if name in chosen else name for name in node.output]
    for place, name in enumerate(switched):
        index, is_on = f"{SWITCHES}/{place}", f"{SWITCHES}/{place}/on"
        graph.initializer.append(helper.make_tensor(index, TensorProto.INT64, [], [place]))
        added.append(helper.make_node("Gather", [SWITCHES, index], [is_on]))
        added.append(
            helper.make_node("Where", [is_on, _COPY + shared[name], f"{name}/float"], [name])
        )
    graph.input.append(helper.make_tensor_value_info(SWITCHES, TensorProto.BOOL, [len(switched)]))
    graph.node.extend([*copy.graph.node, *added])
    graph.initializer.extend(copy.graph.initializer)
    for name in set(exposed) - {each.name for each in graph.output}:
        graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
    model.ClearField("opset_import")
    model.opset_import.extend(copy.opset_import)
    save(tidied(model), target)


def _rewired(node: onnx.NodeProto, reads: str, writes: str) -> onnx.NodeProto:
    (twin := onnx.NodeProto()).CopyFrom(node)
    twin.input[0], twin.output[0] = reads, writes
    return twin
