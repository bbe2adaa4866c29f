"""What the model says about the weights that each traced node reads."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator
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

_LARGEST_READ_WHOLE = 10**9
_SAMPLE, _MANY_DENORMALS = 100_000, 0.01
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
    return bool(_scan(_read(graph), graph.path)[1])


def model_facts(graph: Graph, origins: Origins) -> ModelFacts:
    model = _read(graph)
    halves, denormals = _scan(model, graph.path)
    tree_nodes, categorical_splits = _trees(model)
    # Before IR version 4 every weight had to be an input, so ONNX Runtime takes it as constant.
    overridable = graph.overridable if graph.ir_version >= 4 else ()

    def traced(nodes: Iterator[Node]) -> frozenset[str]:
        titles = {node.title for node in nodes}
        return frozenset(name for name, (own, _) in origins.items() if titles.intersection(own))

    computing = [node for node in graph.nodes if node.operator not in _NO_ARITHMETIC]
    tiny = _derived(graph, denormals)
    return ModelFacts(
        reading_fp16=traced(node for node in computing if halves.intersection(node.inputs)),
        reading_denormals=traced(node for node in computing if tiny.intersection(node.inputs)),
        reading_overridable=traced(_unprepared(graph, _derived(graph, overridable))),
        denormal_weights=tuple(sorted(denormals, key=lambda name: -denormals[name])),
        overridable_weights=len(overridable),
        tree_nodes=tree_nodes,
        categorical_splits=categorical_splits,
        is_ort_format=graph.is_ort_format,
    )


def _derived(graph: Graph, weights: Collection[str]) -> set[str]:
    """These weights, and what is computed from them without the model's inputs."""
    constant = set(graph.nodes) - downstream(graph.nodes, (each.name for each in graph.inputs))
    made = (name for node in downstream(constant, weights) for name in node.outputs if name)
    return {*weights, *made}


def _unprepared(graph: Graph, variable: set[str]) -> Iterator[Node]:
    for node in graph.nodes:
        places = _PREPARED.get(node.operator, ())
        wanted = (name for place, name in enumerate(node.inputs) if place in places)
        if variable.intersection([*wanted, *node.outputs]):
            yield node


def _trees(model: onnx.ModelProto) -> tuple[int, int]:
    """How many tree nodes there are, and how many of them test for a category."""
    nodes = (node for body in subgraphs(model.graph) for node in body.node)
    ensembles = (node for node in nodes if node.op_type.startswith("TreeEnsemble"))
    modes = Counter[bytes | int]()
    for each in (a for node in ensembles for a in node.attribute if a.name == "nodes_modes"):
        modes.update(each.strings or each.t.raw_data or each.t.int32_data)
    return modes.total(), sum(modes[mode] for mode in _CATEGORICAL)


def _scan(model: onnx.ModelProto, path: Path) -> tuple[set[str], dict[str, float]]:
    """The fp16 weights, and about how many denormal values each weight has, if it has many."""
    weights: dict[str, TensorProto] = {}
    for body in subgraphs(model.graph):
        weights.update((each.name, each) for each in body.initializer)
        for node in (n for n in body.node if n.op_type == "Constant" and n.output):
            weights.update((node.output[0], a.t) for a in node.attribute if a.HasField("t"))
    places = {tensor.name: place for tensor, place in external_tensors(model)}
    denormals = {}
    for name, tensor in (pair for pair in weights.items() if pair[1].data_type in _FLOATS):
        # `trace` takes a model whose weights are missing or damaged.
        with contextlib.suppress(OSError, ValueError, WorkbenchError):
            values: Array = np.zeros(0)
            if tensor.data_location == TensorProto.EXTERNAL:
                location, offset, _ = places[tensor.name]
                file, count = data_file(path, location), int(np.prod(tensor.dims))
                values = np.memmap(file, _FLOATS[tensor.data_type], "r", offset, (count,))
            elif not is_unread(tensor):
                values = numpy_helper.to_array(tensor).ravel()
            # A single one is an epsilon.
            if values.size > 1 and (share := _denormal_share(values)) >= _MANY_DENORMALS:
                denormals[name] = share * values.size
    return {n for n, each in weights.items() if each.data_type == TensorProto.FLOAT16}, denormals


def _denormal_share(values: Array) -> float:
    if values.size > _SAMPLE:
        values = values[np.sort(np.random.default_rng(0).integers(values.size, size=_SAMPLE))]
    # By their bits: in a thread that flushes denormals, each of them equals zero.
    bits = np.asarray(values).view(f"<u{values.itemsize}") << 1 >> 1
    return float(np.mean((bits > 0) & (bits < 1 << np.finfo(values.dtype).nmant)))
