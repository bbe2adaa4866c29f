"""Which operators that only change a shape share their input's buffer, and which copy it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from workbench.commands.copies.result import Aliasing, Reshaping
from workbench.errors import ProviderError
from workbench.models.graph import Graph

if TYPE_CHECKING:
    from workbench.worker.pipelines import OpenPipeline

_ROW = 1024
_ROWS = (1, 64, 1024, 16384)  # 4 kB to 67 MB
_COPIES_ABOVE, _ALIASES_BELOW = 3.0, 1.75  # time at the largest size over time at the smallest
# Each operator on x[1, n, 1024], and the shape that it gives.
_OPERATORS: dict[str, tuple[str, list[Any]]] = {
    "Reshape": ("Reshape(x, rows)", ["n", _ROW]),
    "Squeeze": ("Squeeze(x, zero)", ["n", _ROW]),
    "Unsqueeze": ("Unsqueeze(x, zero)", [1, 1, "n", _ROW]),
    "Flatten": ("Flatten<axis = 2>(x)", ["n", _ROW]),
    "Identity": ("Identity(x)", [1, "n", _ROW]),
}


def reshaping_nodes(graphs: dict[str, Graph]) -> tuple[Reshaping, ...]:
    return tuple(
        Reshaping(
            f"{name}.{node.title}" if len(graphs) > 1 else node.title, node.operator, bool(written)
        )
        for name, graph in graphs.items()
        for node in graph.nodes
        if node.operator in _OPERATORS
        for written in [{port.name for port in graph.outputs} & set(node.outputs)]
    )


def measure_aliasing(pipeline: "OpenPipeline", folder: Path) -> Iterator[Aliasing]:
    """A view costs the same at any size; a copy does not."""
    for operator, (call, shape) in _OPERATORS.items():
        for writes_output in (False, True):
            file = folder / f"{operator}-{writes_output}.onnx"
            onnx.save(_model(call, len(shape), writes_output), file)
            result = shape if writes_output else [1] * len(shape)
            shapes = [[[1, n, _ROW], [n if s == "n" else s for s in result]] for n in _ROWS]
            try:
                times = pipeline.operator_ms(file, shapes)
            except ProviderError:
                times = None
            if times:
                growth = times[-1] / min(times[:2])
                verdict = "aliases" if growth < _ALIASES_BELOW else "unclear"
                yield Aliasing(
                    operator=operator,
                    writes_output=writes_output,
                    sizes=tuple(4 * _ROW * n for n in _ROWS),
                    ms=tuple(times),
                    verdict="copies" if growth > _COPIES_ABOVE else verdict,
                )


def _model(call: str, rank: int, writes_output: bool) -> onnx.ModelProto:
    # Inside the graph, the next node reads one element, which costs the same at any size.
    body = f"y = {call}" if writes_output else f"t = {call} y = Slice(t, starts, ends)"
    starts, ends, sides = (", ".join([word] * rank) for word in "01?")
    return onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 17]>
        g (float[1, n, {_ROW}] x) => (float[{sides}] y)
        <int64[2] rows = {{-1, {_ROW}}}, int64[1] zero = {{0}},
         int64[{rank}] starts = {{{starts}}}, int64[{rank}] ends = {{{ends}}}> {{ {body} }}""")
