"""Which operators that only change a shape share their input's buffer, and which copy it."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import onnx

from workbench.commands.copies.result import Aliasing, Reshaping
from workbench.errors import ProviderError
from workbench.models.graph import Graph

if TYPE_CHECKING:  # Only the child process imports it.
    from workbench.worker.pipelines import OpenPipeline

_ROW = 1024  # float32 values
_ROW_BYTES = 4 * _ROW
_ROWS = (1, 64, 1024, 16384)  # 4 kB to 67 MB
# The time at the largest size over the time at the smallest. A view costs the same at any size,
# and a copy does not. Between these two, noise could be the cause, so the verdict is "unclear".
_COPIES_ABOVE = 3.0
_ALIASES_BELOW = 1.75
# Each operator on x[1, n, 1024], and the shape that it gives.
_OPERATORS: dict[str, tuple[str, list[Any]]] = {
    "Reshape": ("Reshape(x, rows)", ["n", _ROW]),
    "Squeeze": ("Squeeze(x, zero)", ["n", _ROW]),
    "Unsqueeze": ("Unsqueeze(x, zero)", [1, 1, "n", _ROW]),
    "Flatten": ("Flatten<axis = 2>(x)", ["n", _ROW]),
    "Identity": ("Identity(x)", [1, "n", _ROW]),
}


def reshaping_nodes(graphs: dict[str, Graph]) -> tuple[Reshaping, ...]:
    """Return the nodes of these models that only change a shape."""
    nodes = []
    for model, graph in graphs.items():
        prefix = f"{model}." if len(graphs) > 1 else ""
        outputs = {port.name for port in graph.outputs}
        for node in graph.nodes:
            if node.operator in _OPERATORS:
                writes_output = not outputs.isdisjoint(node.outputs)
                nodes.append(Reshaping(prefix + node.title, node.operator, writes_output))
    return tuple(nodes)


def measure_aliasing(pipeline: "OpenPipeline", folder: Path) -> tuple[Aliasing, ...]:
    """Time each operator at several sizes, inside a graph and at its end."""
    measured = []
    for operator in _OPERATORS:
        for writes_output in (False, True):
            times = _time_operator(pipeline, operator, writes_output, folder)
            if not times:
                continue
            aliasing = Aliasing(
                operator=operator,
                writes_output=writes_output,
                sizes=tuple(_ROW_BYTES * rows for rows in _ROWS),
                ms=tuple(times),
                verdict=_verdict(times),
            )
            measured.append(aliasing)
    return tuple(measured)


def _time_operator(
    pipeline: "OpenPipeline", operator: str, writes_output: bool, folder: Path
) -> list[float] | None:
    """The milliseconds at each size, or None if the provider does not run the operator."""
    call, shape = _OPERATORS[operator]
    file = folder / f"{operator}-{writes_output}.onnx"
    onnx.save(_model(call, len(shape), writes_output), file)
    shapes = []
    for rows in _ROWS:
        if writes_output:
            output_shape = [rows if side == "n" else side for side in shape]
        else:
            output_shape = [1] * len(shape)
        shapes.append([[1, rows, _ROW], output_shape])
    try:
        return pipeline.operator_ms(file, shapes)
    except ProviderError:
        return None


def _verdict(times: list[float]) -> str:
    growth = times[-1] / min(times[:2])
    if growth > _COPIES_ABOVE:
        return "copies"
    if growth < _ALIASES_BELOW:
        return "aliases"
    return "unclear"


def _model(call: str, rank: int, writes_output: bool) -> onnx.ModelProto:
    # Inside the graph, the next node reads one element, which costs the same at any size.
    body = f"y = {call}" if writes_output else f"t = {call} y = Slice(t, starts, ends)"
    starts = ", ".join(["0"] * rank)
    ends = ", ".join(["1"] * rank)
    sides = ", ".join(["?"] * rank)
    return onnx.parser.parse_model(f"""<ir_version: 9, opset_import: ["": 17]>
        g (float[1, n, {_ROW}] x) => (float[{sides}] y)
        <int64[2] rows = {{-1, {_ROW}}}, int64[1] zero = {{0}},
         int64[{rank}] starts = {{{starts}}}, int64[{rank}] ends = {{{ends}}}> {{ {body} }}""")
