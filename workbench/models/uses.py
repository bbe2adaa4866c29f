"""How the graph uses each input, which decides what values are valid for it."""

from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import onnx


@dataclass(frozen=True)
class Use:
    role: Literal["data", "index", "shape", "scales", "trips"] = "data"
    rows: int = 0  # for an index: the size of the smallest table that it looks up


# Operators whose output holds the values of their first input.
_KEEP_VALUES = {
    "Cast", "Concat", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split",
    "Squeeze", "Tile", "Transpose", "Unsqueeze",
}  # fmt: skip
# (operator, position of the indices) -> position of the table
_LOOKUPS = {
    ("Gather", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
}
_CONTROLS = {
    ("Reshape", 1): Use("shape"),
    ("Resize", 2): Use("scales"),
    ("Upsample", 1): Use("scales"),
    ("Loop", 0): Use("trips"),
}


def subgraphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    """The graph, and every body of an If, Loop or Scan within it."""
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from subgraphs(attribute.g)


def input_uses(graphs: list[onnx.GraphProto], names: list[str]) -> dict[str, Use]:
    readers: dict[str, list[tuple[onnx.NodeProto, int]]] = defaultdict(list)
    tables = {weight.name: tuple(weight.dims) for graph in graphs for weight in graph.initializer}
    for node in (node for graph in graphs for node in graph.node if node.output):
        for position, name in enumerate(node.input):
            readers[name].append((node, position))
        if node.op_type == "Constant" and node.attribute:
            tables[node.output[0]] = tuple(node.attribute[0].t.dims)
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and node.input:
            tables[node.output[0]] = tables.get(node.input[0], ())
    return {name: _follow(name, readers, tables) for name in names}


def _follow(
    name: str,
    readers: dict[str, list[tuple[onnx.NodeProto, int]]],
    tables: dict[str, tuple[int, ...]],
) -> Use:
    pending, seen, rows, control = deque([name]), {name}, [], None
    while pending:
        for node, position in readers.get(pending.popleft(), ()):
            control = control or _CONTROLS.get((node.op_type, position))
            if (table := _LOOKUPS.get((node.op_type, position))) is not None:
                shape = tables.get(node.input[table], ()) if table < len(node.input) else ()
                axis = next((each.i for each in node.attribute if each.name == "axis"), 0)
                rows += [shape[axis]] if -len(shape) <= axis < len(shape) else []
            elif node.op_type in _KEEP_VALUES and (position == 0 or node.op_type == "Concat"):
                pending.extend(set(node.output) - seen)
                seen.update(node.output)
    return Use("index", min(rows)) if rows else control or Use()
