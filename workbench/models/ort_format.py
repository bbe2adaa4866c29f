"""The outline of a model in the .ort format, a flatbuffer that the onnx package cannot read.

Fields are numbered as in ONNX Runtime's ort.fbs. Weights and most attributes are left out.
"""

import itertools
import mmap
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

_MOST_OBJECTS = 5_000_000  # Offsets may point at one another, so a small file could be endless.
_LONGEST_TEXT = 4096  # A damaged length must not copy the whole file.

# The values of ort.fbs's AttributeType, TypeInfoValue and DimensionValueType that are read.
_INTEGER_ATTRIBUTE = 2
_GRAPH_ATTRIBUTE = 5
_TENSOR_TYPE = 1
_SEQUENCE_TYPE = 2
_MAP_TYPE = 3
_FIXED_DIMENSION = 1


def is_ort_format(head: bytes) -> bool:
    """Say whether a file that starts with these bytes is in the .ort format."""
    return head[4:8] == b"ORTM"


@dataclass(frozen=True)
class _Table:
    """An object at some place in the flatbuffer. A `code` is a type code of `struct`."""

    data: mmap.mmap
    reads: Iterator[int]  # counts those of the whole file
    place: int = 0

    def read(self, code: str, place: int) -> int:
        """Return the number at that place in the file."""
        if place < 0 or next(self.reads) > _MOST_OBJECTS:
            raise DecodeError("damaged")
        return int(struct.unpack_from(f"<{code}", self.data, place)[0])

    def follow(self, place: int) -> "_Table":
        """Return the object that the offset at that place points to."""
        return _Table(self.data, self.reads, place + self.read("I", place))

    def _place_of(self, field: int) -> int:
        """Return where a field is stored, or 0 if it is absent."""
        layout = self.place - self.read("i", self.place)
        entry = 4 + 2 * field  # The layout has two sizes and then the offsets, of two bytes each.
        if entry >= self.read("H", layout):
            return 0
        offset = self.read("H", layout + entry)
        return self.place + offset if offset else 0

    def as_text(self) -> str:
        """Read this object as a string."""
        start = self.place + 4
        length = min(self.read("I", self.place), _LONGEST_TEXT)
        return self.data[start : start + length].decode()

    def number(self, field: int, code: str) -> int:
        """Return a field that is a number, or 0."""
        place = self._place_of(field)
        return self.read(code, place) if place else 0

    def table(self, field: int) -> Any:
        """Return a field that is an object, or None."""
        place = self._place_of(field)
        return self.follow(place) if place else None

    def text(self, field: int) -> str:
        """Return a field that is a string, or an empty one."""
        string = self.table(field)
        return string.as_text() if string else ""

    def items(self, field: int, width: int = 4) -> range:
        """Return the places of the items of a field that is a vector."""
        vector = self.table(field)
        if vector is None:
            return range(0)
        first = vector.place + 4
        count = self.read("I", vector.place)
        return range(first, first + width * count, width)

    def tables(self, field: int) -> list["_Table"]:
        """Return a field that is a vector of objects."""
        return [self.follow(place) for place in self.items(field)]

    def texts(self, field: int) -> list[str]:
        """Return a field that is a vector of strings."""
        return [string.as_text() for string in self.tables(field)]


def parse_ort_format(path: Path) -> onnx.ModelProto:
    """Return the outline as an ONNX model. A damaged file raises `DecodeError`."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            stored = _Table(data, itertools.count()).follow(0).table(1)
            model = onnx.ModelProto(ir_version=stored.number(0, "q"), producer_name=stored.text(2))
            for opset in stored.tables(1):
                model.opset_import.add(domain=opset.text(0), version=opset.number(1, "q"))
            _fill_graph(model.graph, stored.table(7))
        except (struct.error, ValueError, AttributeError, RecursionError) as error:
            raise DecodeError(str(error)) from None
    return model


def _fill_graph(graph: onnx.GraphProto, stored: _Table) -> None:
    for tensor in stored.tables(0):
        dims = [tensor.read("q", place) for place in tensor.items(2, width=8)]
        graph.initializer.add(name=tensor.text(0), dims=dims, data_type=tensor.number(3, "i"))
    for node in stored.tables(2):
        _add_node(graph, node)
    types = {value.text(0): value.table(2) for value in stored.tables(1)}
    for name in stored.texts(5):
        _fill_type(graph.input.add(name=name).type, types.get(name))
    for name in stored.texts(6):
        _fill_type(graph.output.add(name=name).type, types.get(name))


def _add_node(graph: onnx.GraphProto, stored: _Table) -> None:
    node = graph.node.add(name=stored.text(0), domain=stored.text(2), op_type=stored.text(5))
    node.input.extend(stored.texts(8))
    node.output.extend(stored.texts(9))
    for attribute in stored.tables(10):
        kind = attribute.number(2, "i")
        if kind == _GRAPH_ATTRIBUTE:
            _fill_graph(node.attribute.add(name=attribute.text(0)).g, attribute.table(7))
        elif kind == _INTEGER_ATTRIBUTE:
            node.attribute.add(name=attribute.text(0), i=attribute.number(4, "q"))


def _fill_type(declared: onnx.TypeProto, stored: _Table | None) -> None:
    if stored is None:
        return
    kind = stored.number(1, "B")
    if kind == _TENSOR_TYPE:
        tensor = stored.table(2)
        declared.tensor_type.elem_type = tensor.number(0, "i")
        if shape := tensor.table(1):
            _fill_shape(declared.tensor_type.shape, shape)
    elif kind == _SEQUENCE_TYPE:
        _fill_type(declared.sequence_type.elem_type, stored.table(2).table(0))
    elif kind == _MAP_TYPE:
        declared.map_type.SetInParent()


def _fill_shape(shape: onnx.TensorShapeProto, stored: _Table) -> None:
    shape.SetInParent()
    for dimension in stored.tables(0):
        size = dimension.table(0)
        side = shape.dim.add()
        if size is None:
            continue
        if size.number(0, "b") == _FIXED_DIMENSION:
            side.dim_value = size.number(1, "q")
        else:
            side.dim_param = size.text(2)
