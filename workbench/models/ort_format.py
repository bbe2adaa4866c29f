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
_GRAPH_ATTRIBUTE, _INTEGER_ATTRIBUTE = 5, 2


def is_ort_format(head: bytes) -> bool:
    return head[4:8] == b"ORTM"


@dataclass(frozen=True)
class _Table:
    data: mmap.mmap
    reads: Iterator[int]  # counts those of the whole file
    place: int = 0

    def read(self, code: str, place: int) -> int:
        if place < 0 or next(self.reads) > _MOST_OBJECTS:
            raise DecodeError("damaged")
        return int(struct.unpack_from(f"<{code}", self.data, place)[0])

    def follow(self, place: int) -> "_Table":
        return _Table(self.data, self.reads, place + self.read("I", place))

    def _field(self, number: int) -> int:
        layout = self.place - self.read("i", self.place)
        present = 4 + 2 * number < self.read("H", layout)
        offset = self.read("H", layout + 4 + 2 * number) if present else 0
        return offset and self.place + offset

    def as_text(self) -> str:
        start = self.place + 4
        return self.data[start : start + min(self.read("I", self.place), 4096)].decode()

    def number(self, field: int, code: str) -> int:
        return self.read(code, place) if (place := self._field(field)) else 0

    def table(self, field: int) -> Any:
        return self.follow(place) if (place := self._field(field)) else None

    def text(self, field: int) -> str:
        return found.as_text() if (found := self.table(field)) else ""

    def items(self, field: int, width: int = 4) -> range:
        first = found.place + 4 if (found := self.table(field)) else 0
        return range(first, first and first + width * self.read("I", first - 4), width)

    def tables(self, field: int) -> list["_Table"]:
        return [self.follow(place) for place in self.items(field)]

    def texts(self, field: int) -> list[str]:
        return [each.as_text() for each in self.tables(field)]


def parse_ort_format(path: Path) -> onnx.ModelProto:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            stored = _Table(data, itertools.count()).follow(0).table(1)
            model = onnx.ModelProto(ir_version=stored.number(0, "q"), producer_name=stored.text(2))
            for each in stored.tables(1):
                model.opset_import.add(domain=each.text(0), version=each.number(1, "q"))
            _fill_graph(model.graph, stored.table(7))
        except (struct.error, ValueError, AttributeError, RecursionError) as error:
            raise DecodeError(str(error)) from None
    return model


def _fill_graph(graph: onnx.GraphProto, stored: _Table) -> None:
    for each in stored.tables(0):
        dims = [each.read("q", place) for place in each.items(2, 8)]
        graph.initializer.add(name=each.text(0), dims=dims, data_type=each.number(3, "i"))
    for each in stored.tables(2):
        node = graph.node.add(name=each.text(0), domain=each.text(2), op_type=each.text(5))
        node.input.extend(each.texts(8))
        node.output.extend(each.texts(9))
        for attribute in each.tables(10):
            if (kind := attribute.number(2, "i")) == _GRAPH_ATTRIBUTE:
                _fill_graph(node.attribute.add(name=attribute.text(0)).g, attribute.table(7))
            elif kind == _INTEGER_ATTRIBUTE:
                node.attribute.add(name=attribute.text(0), i=attribute.number(4, "q"))
    types = {each.text(0): each.table(2) for each in stored.tables(1)}
    for infos, field in ((graph.input, 5), (graph.output, 6)):
        for name in stored.texts(field):
            _fill_type(infos.add(name=name).type, types.get(name))


def _fill_type(declared: onnx.TypeProto, stored: Any) -> None:
    kind = stored.number(1, "B") if stored else 0
    if kind == 1:
        tensor = stored.table(2)
        declared.tensor_type.elem_type = tensor.number(0, "i")
        if shape := tensor.table(1):
            declared.tensor_type.shape.SetInParent()
            for size in (each.table(0) for each in shape.tables(0)):
                side = declared.tensor_type.shape.dim.add()
                if size and size.number(0, "b") == 1:
                    side.dim_value = size.number(1, "q")
                elif size:
                    side.dim_param = size.text(2)
    elif kind == 2:
        _fill_type(declared.sequence_type.elem_type, stored.table(2).table(0))
    elif kind == 3:
        declared.map_type.SetInParent()
