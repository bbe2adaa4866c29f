"""Settle a size for every side of every input, and remember which were assumed."""

import re
from dataclasses import dataclass

from workbench.arguments import Pairs, as_count, as_pairs
from workbench.errors import WorkbenchError, choices
from workbench.models.graph import Graph, Port
from workbench.results.text import dimensions

_IMAGE_SIDE, _CHANNELS, _SEQUENCE, _AUDIO_SAMPLES = 224, 3, 16, 16_000
_SIZES_BY_WORD = (
    (r"batch|^n$|^bs?$", 1),
    (r"height|width|^[hw]$", _IMAGE_SIDE),
    (r"channel|^c$", _CHANNELS),
    (r"sample|audio|wav", _AUDIO_SAMPLES),
    (r"seq|len|token|time|frame", _SEQUENCE),
)


@dataclass(frozen=True)
class Sizes:
    shapes: dict[str, tuple[int, ...]]
    dims: dict[str, int]
    assumed: dict[str, int]  # by dimension name, or as `input[axis]`


def parse_dims(dims: Pairs) -> dict[str, int]:
    pairs = as_pairs(dims, "NAME=SIZE").items()
    return {name: as_count(size, f"Dimension '{name}'", least=0) for name, size in pairs}


def settle_sizes(graph: Graph, dims: dict[str, int], shapes: dict[str, tuple[int, ...]]) -> Sizes:
    """`dims` and `shapes` are what the user gave, the shapes of their own arrays included."""
    for name in dims:
        if name not in graph.dim_names:
            fallback = "This model names no dimensions; use `--shape INPUT=1x3x224x224`."
            remedy = choices(name, graph.dim_names) if graph.dim_names else fallback
            raise WorkbenchError(f"The model's inputs have no dimension '{name}'.", remedy)
    known, assumed = dict(dims), dict[str, int]()
    for name, shape in shapes.items():
        _learn(find_input(graph, name), shape, known)

    def size(port: Port, axis: int) -> int:
        side = (port.shape or (None,))[axis]
        if isinstance(side, int):
            return side
        if side in known:
            return known[side]
        if side is None:
            return assumed.setdefault(f"{port.name}[{axis}]", _guess(port, axis, ""))
        known[side] = assumed[side] = _guess(port, axis, side.lower())
        return known[side]

    settled = {
        port.name: shapes[port.name]
        if port.name in shapes
        else tuple(size(port, axis) for axis in range(1 if port.shape is None else len(port.shape)))
        for port in graph.inputs
        if port.container != "optional" or port.name in shapes
    }
    return Sizes(settled, known, assumed)


def find_input(graph: Graph, name: str) -> Port:
    ports = {port.name: port for port in graph.inputs}
    if name not in ports:
        raise WorkbenchError(f"The model has no input '{name}'.", choices(name, ports))
    return ports[name]


def _learn(port: Port, shape: tuple[int, ...], known: dict[str, int]) -> None:
    if port.shape is None:
        return
    pairs = list(zip(port.shape, shape, strict=False))
    if len(shape) != len(port.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        raise WorkbenchError(
            f"Input '{port.name}' is declared as {dimensions(port.shape)}, "
            f"so it cannot be {dimensions(shape)}.",
            "Give a shape of the same rank that keeps the fixed sizes.",
        )
    for side, size in pairs:
        if isinstance(side, str) and known.setdefault(side, size) != size:
            raise WorkbenchError(
                f"Dimension '{side}' is {size} in input '{port.name}' and {known[side]} elsewhere.",
                "Give it one size in `--dim`, `--shape` and `--inputs`.",
            )


def _guess(port: Port, axis: int, name: str) -> int:
    is_cache = "past" in port.name.lower()
    if is_cache and axis > 0:
        return 0  # A decoder's first step, on which mask and tokens have one length.
    for pattern, size in _SIZES_BY_WORD:
        if re.search(pattern, name) and (axis > 0 or size != _AUDIO_SAMPLES):
            return size
    if axis == 0:
        return 1
    if port.shape is not None and len(port.shape) == 4:
        channel_axis = 3 if port.shape[3] in (1, 3) else 1
        return _CHANNELS if axis == channel_axis else _IMAGE_SIDE
    return _SEQUENCE
