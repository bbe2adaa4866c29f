"""Edits to a model's labels that leave its arithmetic alone.

onnx-ir has passes of similar names, but they give other results. `NameFixPass` renames tensors too,
and comparisons match those by name. `RemoveInitializersFromInputsPass` also changes the inputs of
subgraphs, which go by position. `RemoveUnusedOpsetsPass` drops "ai.onnx" and the domains that only
functions use. Besides, `inspect` makes these edits, and importing onnx-ir would slow it down.
"""

import onnx

from workbench.models.graph import FIRST_IR_WITH_PLAIN_WEIGHTS, find_stale_casts
from workbench.models.uses import subgraphs


def repair(model: onnx.ModelProto, most_ir: int) -> list[str]:
    """Fix the model in place, and return a clause for each thing that was done."""
    graphs = list(subgraphs(model.graph))
    done = []
    if model.ir_version > most_ir:
        done.append(f"IR version {model.ir_version} changed to {most_ir}")
        model.ir_version = most_ir
    for domain in drop_unused_domains(model):
        done.append(f"unused domain {domain} dropped")
    for graph in graphs:
        for node, declared_type in find_stale_casts(graph):
            target = next(attribute for attribute in node.attribute if attribute.name == "to")
            target.i = declared_type
            done.append(f"Cast '{node.name or node.output[0]}' given its declared type")
    if count := sum(name_nodes(graph, unnamed_too=False) for graph in graphs):
        done.append(f"{count} of the nodes that shared a name were renamed")
    if count := unlist_weights(model):
        done.append(f"{count} of the inputs made plain weights")
    return done


def unlist_weights(model: onnx.ModelProto) -> int:
    """Remove the weights from the inputs of the main graph, and return how many there were."""
    weights = {tensor.name for tensor in model.graph.initializer}
    listed = [value for value in model.graph.input if value.name in weights]
    for value in listed:
        model.graph.input.remove(value)
    if listed:
        model.ir_version = max(model.ir_version, FIRST_IR_WITH_PLAIN_WEIGHTS)
    return len(listed)


def drop_unused_domains(model: onnx.ModelProto) -> list[str]:
    """Remove the imports of domains that no node uses, and return their names."""
    bodies: list[onnx.GraphProto | onnx.FunctionProto] = [*subgraphs(model.graph), *model.functions]
    used = {"", "ai.onnx"}
    for body in bodies:
        used.update(node.domain for node in body.node)
    unused = [opset for opset in model.opset_import if opset.domain not in used]
    for opset in unused:
        model.opset_import.remove(opset)
    return [opset.domain for opset in unused]


def name_nodes(graph: onnx.GraphProto, unnamed_too: bool = True) -> int:
    """Give each node a name of its own, and return how many got a new one."""
    seen = set()
    count = 0
    for node in graph.node:
        needs_name = node.name in seen if node.name else unnamed_too
        if needs_name:
            first_output = next(filter(None, node.output), "")
            node.name = f"{node.name or node.op_type} → {first_output}"
            count += 1
        seen.add(node.name)
    return count
