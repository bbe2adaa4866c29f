"""Settle a size for every side of every input, and remember which were assumed."""

import re
from dataclasses import dataclass

from workbench.errors import WorkbenchError, choices
from workbench.models.graph import Graph, Side, TensorInfo
from workbench.models.guesses import GUESSES, Guess
from workbench.results.text import dimensions

_CHANNELS, _AUDIO_SAMPLES = 3, 16_000
_SUM = re.compile(r"\s*(\w+)\s*\+\s*(\w+)\s*")


@dataclass(frozen=True)
class Sizes:
    shapes: dict[str, tuple[int, ...]]
    dims: dict[str, int]
    assumed: dict[str, int]  # by dimension name, or as `input[axis]`


def settle_sizes(
    graph: Graph,
    dims: dict[str, int],
    shapes: dict[str, tuple[int, ...]],
    guess: Guess = GUESSES[0],
) -> Sizes:
    """`dims` and `shapes` are what the user gave, the shapes of their own arrays included."""
    for name in dims:
        if name not in graph.dim_names:
            fallback = "This model names no dimensions; use `--shape INPUT=1x3x224x224`."
            remedy = choices(name, graph.dim_names) if graph.dim_names else fallback
            raise WorkbenchError(f"The model's inputs have no dimension '{name}'.", remedy)
    known, assumed = dict(dims), dict[str, int]()
    for name, shape in shapes.items():
        _learn(find_input(graph, name), shape, known)

    ports = [p for p in graph.inputs if p.container != "optional" or p.name in shapes]
    cached = [port for port in ports if _cache_axis(graph, port) is not None]
    masks = [p for p in ports if graph.uses[p.name].role == "mask" or "mask" in p.name.lower()]
    settled = dict(shapes)

    def size(port: TensorInfo, axis: int, side: Side, rank: int) -> int:
        if isinstance(side, int) or side in known:
            return side if isinstance(side, int) else known[side or ""]
        if cached and port in masks and axis == rank - 1 and axis:
            # A decoder's mask covers its cache and its new tokens.
            past = settled[cached[0].name][_cache_axis(graph, cached[0]) or 0]
            others = (settled[p.name] for p in ports if p not in (*cached, *masks))
            value = past + next((shape[1] for shape in others if len(shape) > 1), 1)
        else:
            value = _sum(side or "", known) or _guess(graph, port, axis, rank, side or "", guess)
        assumed[side or f"{port.name}[{axis}]"] = value
        known.update({side: value} if side else {})
        return value

    for port in sorted(ports, key=lambda port: (port in masks, port.shape is None)):
        if port.name not in settled:
            rank = graph.uses[port.name].rank or 1
            sides = (None,) * rank if port.shape is None else port.shape
            settled[port.name] = tuple(size(port, *each, len(sides)) for each in enumerate(sides))
    return Sizes({port.name: settled[port.name] for port in ports}, known, assumed)


def lengths(graph: Graph, shapes: dict[str, tuple[int, ...]]) -> tuple[int, int]:
    """The length of the model's sequence, and that of its cache."""
    axes = {port.name: _cache_axis(graph, port) for port in graph.inputs if port.name in shapes}
    past = next((shapes[name][axis] for name, axis in axes.items() if axis), 0)
    fed = (shape for name, shape in shapes.items() if not axes[name] and "mask" not in name.lower())
    return next((shape[1] for shape in fed if len(shape) > 1), 1), past


def find_input(graph: Graph, name: str) -> TensorInfo:
    ports = {port.name: port for port in graph.inputs}
    if name not in ports:
        raise WorkbenchError(f"The model has no input '{name}'.", choices(name, ports))
    return ports[name]


def _learn(port: TensorInfo, shape: tuple[int, ...], known: dict[str, int]) -> None:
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


def _sum(name: str, known: dict[str, int]) -> int | None:
    """Exporters name some sides as sums, such as `past + sequence`."""
    terms = found.groups() if (found := _SUM.fullmatch(name)) else ("",)
    sizes = [int(term) if term.isdecimal() else known.get(term, -1) for term in terms]
    return sum(sizes) if min(sizes) >= 0 else None


def _cache_axis(graph: Graph, port: TensorInfo) -> int | None:
    use, shape = graph.uses[port.name], port.shape or ()
    is_open = [axis for axis, side in enumerate(shape) if axis and not isinstance(side, int)]
    if use.role == "cache" and shape and use.axis % len(shape) in is_open:
        return use.axis % len(shape)
    named = [axis for axis in is_open if re.search("past|seq|len", str(shape[axis]).lower())]
    return next(iter(named or is_open), None) if "past" in port.name.lower() else None


def _guess(graph: Graph, port: TensorInfo, axis: int, rank: int, name: str, guess: Guess) -> int:
    dictated = graph.uses[port.name].sizes
    if size := dictated.get(axis) or dictated.get(axis - rank):
        return size
    if axis == _cache_axis(graph, port):
        return guess.past  # A decoder's first step has an empty cache.
    by_word = (
        (r"batch|^n$|^bs?$", guess.batch),
        (r"height|width|^[hw]$", guess.image),
        (r"channel|^c$", _CHANNELS),
        (r"sample|audio|wav", _AUDIO_SAMPLES if axis else None),
        (r"seq|len|token|time|frame", guess.sequence),
    )
    for pattern, size in by_word:
        if size and re.search(pattern, name.lower()):
            return size
    if axis == 0:
        return guess.batch
    if rank == 4:
        channel_axis = 3 if port.shape and port.shape[3] in (1, 3) else 1
        return _CHANNELS if axis == channel_axis else guess.image
    return guess.sequence
