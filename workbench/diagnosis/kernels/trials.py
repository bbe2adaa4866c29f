"""Find out what a node lacks by loading it alone, with other types and at other opsets.

This is for where the registry cannot be read. Asking for it crashes a build whose GPU libraries
are missing.
"""

import contextlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import onnx
from onnx import TensorProto, helper

from workbench.diagnosis.obstacles import Limits
from workbench.diagnosis.schemas import standard_versions
from workbench.models.graph import Graph, parse, type_name
from workbench.models.uses import subgraphs
from workbench.runtime.failure import Cause, TryLoading

NO_KERNEL = re.compile(
    r"find an implementation for (?P<operator>\w+)\(\d+\) node with name '(?P<node>.*?)'"
)
_USUAL_TYPES = (TensorProto.FLOAT, TensorProto.UINT8, TensorProto.INT64, TensorProto.INT32)
_MOST_NODES = 8  # of one name that differ in their types; each costs a session


@dataclass(frozen=True)
class LoneNode:
    """A node with all that a model of only that node needs."""

    node: onnx.NodeProto
    input_types: Sequence[int]  # of the inputs that it has
    opsets: Mapping[str, int]
    ir_version: int
    output_types: Sequence[int] | None = None  # None leaves them to be inferred

    def at_opset(self, opset: int) -> "LoneNode":
        """Return the node at another opset of its own domain."""
        return replace(self, opsets={**self.opsets, self.node.domain: opset})

    def retyped(self, old: int, new: int) -> "LoneNode":
        """Return the node with one element type in place of another."""

        def swapped(types: Sequence[int]) -> list[int]:
            return [new if kind == old else kind for kind in types]

        changed = replace(self, input_types=swapped(self.input_types))
        if self.output_types is None:
            return changed
        return replace(changed, output_types=swapped(self.output_types))

    def model(self) -> bytes:
        """Return the serialized model."""
        node = onnx.NodeProto()
        node.CopyFrom(self.node)
        # A node may read one tensor twice, and a graph may not have two inputs of one name.
        for place, name in enumerate(self.node.input):
            if name:
                node.input[place] = f"input {place}"
        inputs = _ports(node.input, self.input_types)
        outputs = _ports(node.output, self.output_types)
        imports = []
        for domain, opset in self.opsets.items():
            if domain in ("", node.domain):
                imports.append(helper.make_opsetid(domain, opset))
        graph = helper.make_graph([node], "node", inputs, outputs)
        model = helper.make_model(graph, ir_version=self.ir_version, opset_imports=imports)
        return bytes(model.SerializeToString())


def _ports(names: Sequence[str], types: Sequence[int] | None) -> list[onnx.ValueInfoProto]:
    present = [name for name in names if name]
    if types is None:
        return [onnx.ValueInfoProto(name=name) for name in present]
    pairs = zip(present, types, strict=True)
    return [helper.make_tensor_value_info(name, kind, None) for name, kind in pairs]


def missing_cpu_kernel(
    graph: Graph, limits: Limits, try_loading: TryLoading, operator: str, name: str
) -> Cause | None:
    """Say which kernel the CPU provider lacks for the named node, and what would have one."""
    model = parse(graph.path)[0]
    with contextlib.suppress(Exception):  # Then fewer types are known.
        model = onnx.shape_inference.infer_shapes(model)
    ir_version = min(model.ir_version, limits.ir)
    for node, types in itertools.islice(_typed_nodes(model, operator, name), _MOST_NODES):
        opsets = {node.domain: 1, **graph.opsets}
        alone = LoneNode(node, types, opsets, ir_version)
        reason = try_loading(alone.model())
        if reason and NO_KERNEL.search(reason):
            return _with_nearest_kernel(alone, limits, try_loading)
    return None


def _typed_nodes(
    model: onnx.ModelProto, operator: str, name: str
) -> Iterator[tuple[onnx.NodeProto, list[int]]]:
    """Yield one node of that name for each list of input types. Many nodes have no name."""
    graphs = list(subgraphs(model.graph))
    type_of = {}
    for graph in graphs:
        for value in (*graph.input, *graph.value_info, *graph.output):
            type_of[value.name] = value.type.tensor_type.elem_type
    for graph in graphs:
        for tensor in graph.initializer:
            type_of[tensor.name] = tensor.data_type

    seen = []
    for graph in graphs:
        for node in graph.node:
            if node.op_type != operator or node.name != name:
                continue
            types = [type_of.get(tensor, TensorProto.UNDEFINED) for tensor in node.input if tensor]
            if TensorProto.UNDEFINED not in types and types not in seen:
                seen.append(types)
                yield node, types


def _with_nearest_kernel(alone: LoneNode, limits: Limits, try_loading: TryLoading) -> Cause:
    """Try a later opset, then a usual type, then an earlier opset."""
    node = alone.node
    opset = alone.opsets[node.domain]
    types = list(dict.fromkeys(alone.input_types))
    message = (
        f"The CPU provider of ONNX Runtime {limits.version} has no kernel for {node.op_type} "
        f"with {' and '.join(map(type_name, types))} at opset {opset}"
    )
    if node.name:
        message += f", which the node '{node.name}' needs"
    message += "."

    def loads(variant: LoneNode) -> bool:
        return not try_loading(variant.model())

    newest = limits.opsets.get(node.domain, opset)
    versions = standard_versions(node.domain, node.op_type)
    supported = [version for version in versions if version <= newest]
    for version in supported:
        if version > opset and loads(alone.at_opset(version)):
            remedy = f"Export the model again at opset {version} or later."
            return Cause(f"{message} It has one at opset {version}.", remedy)

    for new, old in itertools.product(_USUAL_TYPES, types):
        if new != old and _is_float(new) == _is_float(old) and loads(alone.retyped(old, new)):
            message += f" It has one with {type_name(new)} in place of {type_name(old)}."
            return Cause(message, _retyping_remedy(node.op_type, type_name(new)))

    for version in reversed(supported):
        if version < opset and loads(alone.at_opset(version)):
            remedy = f"Upgrade ONNX Runtime, or export the model again at opset {version}."
            return Cause(f"{message} It has one at opset {version}.", remedy)

    remedy = "Try a later ONNX Runtime or another provider, or export without that operator."
    return Cause(message, remedy)


def _is_float(element_type: int) -> bool:
    return type_name(element_type).startswith(("float", "bfloat"))


def _retyping_remedy(operator: str, new_type: str) -> str:
    if operator.endswith("Integer") or operator.startswith("QLinear"):
        return f"Quantize again with {new_type}, or upgrade ONNX Runtime."
    return f"Export again with {new_type} there, or cast around that node."
