"""What the model says about the weights that each traced node reads."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

from workbench.errors import WorkbenchError
from workbench.models.external_data import data_file, external_tensors
from workbench.models.graph import Graph, Node, parse
from workbench.models.uses import subgraphs
from workbench.models.weightless import is_unread
from workbench.traces.origins import downstream
from workbench.traces.records import ModelFacts, Origins
from workbench.worker.arrays import Array

# A larger file is read without its weights, which saves memory and leaves them unchecked.
_LARGEST_READ_WHOLE = 10**9
# Of a larger weight, so many values are looked at. That is plenty to see a share of 1%.
_SAMPLE = 100_000
# The share of denormal values from which a weight counts. A lower one would name more weights that
# cost no time.
_MANY_DENORMALS = 0.01
# Before this IR version every weight had to be an input, so ONNX Runtime takes it as constant.
_FLOATS: dict[int, str] = {TensorProto.FLOAT: "<f4", TensorProto.DOUBLE: "<f8"}
_NO_ARITHMETIC = ("Cast", "Concat", "Expand", "Gather", "Identity", "Reshape", "Transpose", "Where")
_CATEGORICAL = (b"BRANCH_EQ", 4, 6)  # From ai.onnx.ml 5, modes are numbers: EQ and MEMBER.
# The inputs that ONNX Runtime prepacks, reorders or folds away, if they are constant.
_PREPARED = {
    "Attention": (1,), "BatchNormalization": (1, 2, 3, 4), "Conv": (1, 2), "GRU": (1, 2),
    "DynamicQuantizeMatMul": (1,), "Gemm": (1,), "LSTM": (1, 2), "MatMul": (1,),
    "MatMulInteger": (1,), "MatMulNBits": (1,), "QLinearConv": (3,), "QLinearMatMul": (3,),
}  # fmt: skip


def _read(graph: Graph) -> onnx.ModelProto:
    if graph.is_ort_format or graph.path.stat().st_size > _LARGEST_READ_WHOLE:
        return parse(graph.path)[0]
    return onnx.load_model_from_string(graph.path.read_bytes())


def has_denormal_weights(graph: Graph) -> bool:
    """Say whether any weight of the model holds many denormal values."""
    return bool(_denormal_counts(_read(graph), graph.path))


def model_facts(graph: Graph, origins: Origins) -> ModelFacts:
    """Read from the model what may explain a slow trace whose nodes have these origins."""
    model = _read(graph)
    denormals = _denormal_counts(model, graph.path)
    weights = _weights(model)
    halves = {name for name in weights if weights[name].data_type == TensorProto.FLOAT16}
    overridable = graph.replaceable_weights
    modes = _tree_modes(model)
    return ModelFacts(
        reading_fp16=_traced(origins, _computing_with(graph, halves)),
        reading_denormals=_traced(origins, _computing_with(graph, _derived(graph, denormals))),
        reading_overridable=_traced(origins, _unprepared(graph, _derived(graph, overridable))),
        denormal_weights=tuple(sorted(denormals, key=lambda name: -denormals[name])),
        overridable_weights=len(overridable),
        tree_nodes=modes.total(),
        categorical_splits=sum(modes[mode] for mode in _CATEGORICAL),
        is_ort_format=graph.is_ort_format,
    )


def _traced(origins: Origins, nodes: Iterable[Node]) -> frozenset[str]:
    """Return the names of the trace's nodes that were made from any of these."""
    titles = {node.title for node in nodes}
    return frozenset(name for name in origins if titles.intersection(origins[name].made_from))


def _computing_with(graph: Graph, tensors: set[str]) -> Iterator[Node]:
    """Yield the nodes that do arithmetic on any of these tensors."""
    for node in graph.nodes:
        if node.operator not in _NO_ARITHMETIC and tensors.intersection(node.inputs):
            yield node


def _derived(graph: Graph, weights: Collection[str]) -> set[str]:
    """Return these weights, and what is computed from them without the model's inputs."""
    inputs = [info.name for info in graph.inputs]
    constant_nodes = set(graph.nodes) - downstream(graph.nodes, inputs)
    tensors = set(weights)
    for node in downstream(constant_nodes, weights):
        tensors.update(filter(None, node.outputs))
    return tensors


def _unprepared(graph: Graph, variable: set[str]) -> Iterator[Node]:
    """Yield the nodes that would be prepared or folded away if these tensors were constant."""
    for node in graph.nodes:
        places = _PREPARED.get(node.operator, ())
        prepared = [name for place, name in enumerate(node.inputs) if place in places]
        if variable.intersection([*prepared, *node.outputs]):
            yield node


def _tree_modes(model: onnx.ModelProto) -> Counter[bytes | int]:
    """Count the nodes of all tree ensembles by their kind of test."""
    modes = Counter[bytes | int]()
    for body in subgraphs(model.graph):
        for node in body.node:
            if not node.op_type.startswith("TreeEnsemble"):
                continue
            for attribute in node.attribute:
                if attribute.name == "nodes_modes":
                    modes.update(
                        attribute.strings or attribute.t.raw_data or attribute.t.int32_data
                    )
    return modes


def _weights(model: onnx.ModelProto) -> dict[str, TensorProto]:
    """Return the initializers and the tensors of Constant nodes, in subgraphs too."""
    weights = {}
    for body in subgraphs(model.graph):
        for tensor in body.initializer:
            weights[tensor.name] = tensor
        for node in body.node:
            if node.op_type != "Constant" or not node.output:
                continue
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    weights[node.output[0]] = attribute.t
    return weights


def _denormal_counts(model: onnx.ModelProto, path: Path) -> dict[str, float]:
    """Estimate how many denormal values each weight has, for those that have many."""
    places = {tensor.name: place for tensor, place in external_tensors(model)}
    counts = {}
    for name, tensor in _weights(model).items():
        if tensor.data_type not in _FLOATS:
            continue
        # `trace` takes a model whose weights are missing or damaged.
        with contextlib.suppress(OSError, ValueError, WorkbenchError):
            values: Array
            if tensor.data_location == TensorProto.EXTERNAL:
                location, offset, _ = places[tensor.name]
                file = data_file(path, location)
                count = int(np.prod(tensor.dims))
                values = np.memmap(file, _FLOATS[tensor.data_type], "r", offset, (count,))
            elif is_unread(tensor):
                continue
            else:
                values = numpy_helper.to_array(tensor).ravel()
            if values.size <= 1:
                continue  # A single one is an epsilon.
            share = _denormal_share(values)
            if share >= _MANY_DENORMALS:
                counts[name] = share * values.size
    return counts


def _denormal_share(values: Array) -> float:
    if values.size > _SAMPLE:
        places = np.random.default_rng(0).integers(values.size, size=_SAMPLE)
        values = values[np.sort(places)]  # In order, since the values may be read from disk.
    # By their bits: in a thread that flushes denormals, each of them equals zero.
    bits = np.asarray(values).view(f"<u{values.itemsize}")
    without_sign = bits << 1 >> 1
    smallest_normal = 1 << np.finfo(values.dtype).nmant
    return float(np.mean((without_sign > 0) & (without_sign < smallest_normal)))
