"""How the graph uses each input, which decides what values and sizes are valid for it."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import onnx

from workbench.models.operands import STEERING, Operand

Role = Literal[
    "data", "index", "mask", "length", "last position", "shape", "sizes", "count", "scales",
    "trips", "cache",
]  # fmt: skip


@dataclass(frozen=True)
class Use:
    """What an input is for, as far as the nodes that read it show."""

    role: Role = "data"
    rows: int = 0  # for an index: the size of the smallest table that it looks up
    axis: int = 0  # for a cache: the one along which it grows
    subject: str = ""  # for a shape or sizes: the tensor that they are for
    sizes: dict[int, int] = field(default_factory=dict)  # by axis, where a weight dictates them
    rank: int | None = None  # the same
    operand: Operand | None = None  # where it steers an operator directly


# Operators whose output holds the values of their first input.
_KEEP_VALUES = {
    "Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split",
    "Squeeze", "Tile", "Transpose", "Unsqueeze",
}  # fmt: skip
# (operator, position of the indices) -> position of the table
_LOOKUPS = {
    ("Gather", 1): 0,
    ("GatherElements", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
}
# The places, as `operator:position`, at which a tensor has each role.
_POSITIONS: dict[Role, str] = {
    "shape": "Reshape:1",
    "sizes": "Resize:3",
    "scales": "Resize:2 Upsample:1",
    "trips": "Loop:0",
    "count": "TopK:1 Tile:1 Expand:1 ConstantOfShape:0 OneHot:1 NonMaxSuppression:2",
    "length": "LSTM:4 GRU:4 RNN:4 ReverseSequence:1 Range:1 Slice:2 GroupQueryAttention:6",
    "last position": "GroupQueryAttention:5",
    "mask": "Attention:3 MultiHeadAttention:4 EmbedLayerNormalization:7",
}
# `operator:position` -> the axis along which that cache grows
_CACHES = {
    "GroupQueryAttention:3": 2,
    "GroupQueryAttention:4": 2,
    "MultiHeadAttention:6": 2,
    "MultiHeadAttention:7": 2,
    "Attention:4": -2,
    "Attention:5": 2,
}
_COMPARISONS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_LIKE_A_MASK = {
    "Where:0", "Sub:1", "Not:0", "And:0", "And:1", "CumSum:0", "Equal:0", "Mul:0", "Mul:1",
}  # fmt: skip
_WHOLE = (onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.BOOL)


def subgraphs(graph: Any) -> Iterator[onnx.GraphProto]:
    """Yield the graph or function, and every body of an If, Loop or Scan within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from subgraphs(attribute.g)


def all_bodies(model: onnx.ModelProto) -> Iterator[onnx.GraphProto]:
    """Yield the main graph and the model's functions, each with its subgraphs."""
    for top in (model.graph, *model.functions):
        yield from subgraphs(top)


def tensors(graphs: Iterable[onnx.GraphProto]) -> Iterator[onnx.TensorProto]:
    """Yield the tensors that these graphs store, as initializers or in attributes."""
    for graph in graphs:
        yield from getattr(graph, "initializer", ())  # A function has none.
        for node in graph.node:
            for attribute in node.attribute:
                if attribute.HasField("t"):
                    yield attribute.t


def int_attribute(node: onnx.NodeProto, name: str, default: int) -> int:
    """Return a node's integer attribute, or the default if it has none of that name."""
    for attribute in node.attribute:
        if attribute.name == name:
            return int(attribute.i)
    return default


class _Reader(NamedTuple):
    """A node that reads a tensor, and the tensor's position among its inputs."""

    node: onnx.NodeProto
    position: int

    @property
    def word(self) -> str:
        """The key of this place in the tables above, such as "Reshape:1"."""
        return f"{self.node.op_type}:{self.position}"


def _role_at(word: str) -> Role | None:
    for role, words in _POSITIONS.items():
        if word in words.split():
            return role
    return None


class Uses:
    """An index of a model's graphs, from which the use of each input is read."""

    def __init__(self, graphs: list[onnx.GraphProto]) -> None:
        self._readers: dict[str, list[_Reader]] = defaultdict(list)
        self._weight_shapes: dict[str, tuple[int, ...]] = {}
        self._declared_shapes: dict[str, tuple[int, ...]] = {}  # only those that are fixed
        self._outputs: set[str] = set()
        for graph in graphs:
            self._index_values(graph)
        for graph in graphs:
            for node in graph.node:
                if node.output:
                    self._index_node(node)

    def _index_values(self, graph: onnx.GraphProto) -> None:
        for tensor in graph.initializer:
            self._weight_shapes[tensor.name] = tuple(tensor.dims)
        for value in (*graph.value_info, *graph.output):
            sides = value.type.tensor_type.shape.dim
            if sides and all(side.HasField("dim_value") and side.dim_value >= 0 for side in sides):
                self._declared_shapes[value.name] = tuple(side.dim_value for side in sides)
        self._outputs.update(value.name for value in graph.output)

    def _index_node(self, node: onnx.NodeProto) -> None:
        for position, name in enumerate(node.input):
            self._readers[name].append(_Reader(node, position))
        if node.op_type == "Constant" and node.attribute:
            self._weight_shapes[node.output[0]] = tuple(node.attribute[0].t.dims)
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input:
            self._weight_shapes[node.output[0]] = self._weight_shape(node, 0)

    def of(self, value: onnx.ValueInfoProto) -> Use:
        """Return the use of one of the model's inputs."""
        return replace(self._use(value), operand=self._operand(value.name))

    def _operand(self, name: str) -> Operand | None:
        for reader in self._readers.get(name, ()):
            if reader.word not in STEERING:
                continue
            node = reader.node
            subject = node.input[0]
            axes = [attribute.i for attribute in node.attribute if attribute.name == "axis"]
            subject_shape = self._declared_shapes.get(subject) or self._weight_shape(node, 0)
            return Operand(
                word=reader.word,
                subject=subject,
                axis=axes[0] if axes else None,
                subject_shape=subject_shape or None,
                result_shape=self._declared_shapes.get(node.output[0]),
            )
        return None

    def _use(self, value: onnx.ValueInfoProto) -> Use:
        readers = list(self._readers_of_values(value.name))
        table_rows = [rows for rows in map(self._table_rows, readers) if rows is not None]
        if table_rows:
            return Use("index", rows=min(table_rows))
        is_whole = value.type.tensor_type.elem_type in _WHOLE
        for reader in readers:
            role = _role_at(reader.word)
            # Scales are floats. For the rest, a float that becomes one is no such thing itself.
            if role and (is_whole or role == "scales"):
                return Use(role, subject=reader.node.input[0])
        rank = len(value.type.tensor_type.shape.dim)
        if is_whole and rank > 1 and any(reader.word in _LIKE_A_MASK for reader in readers):
            return Use("mask")
        if is_whole and rank == 1 and any(node.op_type in _COMPARISONS for node, _ in readers):
            return Use("length")
        return self._direct_use(value.name, is_whole)

    def _readers_of_values(self, name: str) -> Iterator[_Reader]:
        """Yield the readers of a tensor, and of any tensor that only rearranges its values."""
        pending = deque([name])
        seen = {name}
        while pending:
            for reader in self._readers.get(pending.popleft(), ()):
                yield reader
                node, position = reader
                if node.op_type in _KEEP_VALUES and (position == 0 or node.op_type == "Concat"):
                    pending.extend(sorted(set(node.output) - seen))
                    seen.update(node.output)

    def _weight_shape(self, node: onnx.NodeProto, position: int) -> tuple[int, ...]:
        if position >= len(node.input):
            return ()
        return self._weight_shapes.get(node.input[position], ())

    def _table_rows(self, reader: _Reader) -> int | None:
        """Return the size of the table, if the reader looks these indices up in one."""
        table = _LOOKUPS.get((reader.node.op_type, reader.position))
        if table is None:
            return None
        shape = self._weight_shape(reader.node, table)
        axis = int_attribute(reader.node, "axis", 0)
        if -len(shape) <= axis < len(shape):
            return shape[axis]
        return None

    def _direct_use(self, name: str, is_whole: bool) -> Use:
        """Recognise a cache, or sizes that a weight dictates, from the input's own readers."""
        for reader in self._readers.get(name, ()):
            node = reader.node
            weight = self._weight_shape(node, 1)
            if reader.word in _CACHES:
                return Use("cache", axis=_CACHES[reader.word])
            if reader.word == "Concat:0" and node.output[0] in self._outputs and not is_whole:
                axis = int_attribute(node, "axis", 0)
                if axis and self._readers[node.output[0]]:
                    return Use("cache", axis=axis)
            elif reader.word in ("Conv:0", "FusedConv:0") and len(weight) > 2:
                channels = weight[1] * int_attribute(node, "group", 1)
                return Use(sizes={1: channels}, rank=len(weight))
            elif reader.word in ("MatMul:0", "Gemm:0") and len(weight) == 2:
                features = weight[int_attribute(node, "transB", 0) % 2]
                return Use(sizes={-1: features}, rank=2)
        return Use()
