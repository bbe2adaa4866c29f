"""Settle a size for every side of every input, and remember which were assumed."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from workbench.errors import WorkbenchError, choices
from workbench.models.graph import Dim, Graph, TensorInfo
from workbench.models.guesses import GUESSES, Guess
from workbench.results.text import dimensions

_CHANNELS, _AUDIO_SAMPLES = 3, 16_000
_STATE = re.compile(r"state|(?:initial_)?[hc]_?[n\d]?|(?:lstm|gru|rnn)_state", re.IGNORECASE)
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
    supplied: Collection[str] = (),
) -> Sizes:
    """`dims` and `shapes` are what the user gave, the shapes of their `supplied` arrays included.

    ONNX Runtime lets one name stand for two sizes, as in a merged decoder's two caches. So real
    arrays may disagree with each other, and such a name then has no size in `dims`.
    """
    for name in dims:
        if name not in graph.dim_names:
            fallback = "This model names no dimensions; use `--shape INPUT=1x3x224x224`."
            remedy = choices(name, graph.dim_names) if graph.dim_names else fallback
            raise WorkbenchError(f"The model's inputs have no dimension '{name}'.", remedy)
    known, assumed = dict(dims), dict[str, int]()
    for name, shape in shapes.items():
        if name not in supplied:
            _learn(find_input(graph, name), shape, known)
    typed = dict(known)
    ambiguous: set[str] = set()
    for name, shape in shapes.items():
        if name in supplied:
            own = dict(typed)
            _learn(
                find_input(graph, name),
                shape,
                own,
                may_disagree=set(graph.dim_names) - typed.keys(),
            )
            ambiguous.update(side for side, n in own.items() if known.setdefault(side, n) != n)

    infos = [
        info
        for info in graph.inputs
        if info.container != "optional" or info.name in shapes or guess.fills_optionals
    ]
    cached = [info for info in infos if _cache_axis(graph, info) is not None]
    masks = [p for p in infos if graph.uses[p.name].role == "mask" or "mask" in p.name.lower()]
    settled = dict(shapes)

    def size(info: TensorInfo, axis: int, side: Dim, rank: int) -> int:
        if isinstance(side, int) or side in known:
            return side if isinstance(side, int) else known[side or ""]
        if cached and info in masks and axis == rank - 1 and axis:
            # A decoder's mask covers its cache and its new tokens.
            past = settled[cached[0].name][_cache_axis(graph, cached[0]) or 0]
            others = (settled[p.name] for p in infos if p not in (*cached, *masks))
            value = past + next((shape[1] for shape in others if len(shape) > 1), 1)
        else:
            value = _sum(side or "", known) or _guess(graph, info, axis, rank, side or "", guess)
        assumed[side or f"{info.name}[{axis}]"] = value
        known.update({side: value} if side else {})
        return value

    for info in sorted(infos, key=lambda info: (info in masks, info.shape is None)):
        if info.name not in settled:
            rank = graph.uses[info.name].rank or 1
            sides = (None,) * rank if info.shape is None else info.shape
            settled[info.name] = tuple(size(info, *each, len(sides)) for each in enumerate(sides))
    certain = {side: value for side, value in known.items() if side not in ambiguous}
    return Sizes({info.name: settled[info.name] for info in infos}, certain, assumed)


def lengths(graph: Graph, shapes: dict[str, tuple[int, ...]]) -> tuple[int, int]:
    """The length of the model's sequence, and that of its cache."""
    axes = {info.name: _cache_axis(graph, info) for info in graph.inputs if info.name in shapes}
    past = next((shapes[name][axis] for name, axis in axes.items() if axis), 0)
    fed = (shape for name, shape in shapes.items() if not axes[name] and "mask" not in name.lower())
    return next((shape[1] for shape in fed if len(shape) > 1), 1), past


def find_input(graph: Graph, name: str) -> TensorInfo:
    infos = {info.name: info for info in graph.inputs}
    if name not in infos:
        raise WorkbenchError(f"The model has no input '{name}'.", choices(name, infos))
    return infos[name]


def _learn(
    info: TensorInfo,
    shape: tuple[int, ...],
    known: dict[str, int],
    may_disagree: Collection[str] = (),
) -> None:
    if info.shape is None:
        return
    pairs = list(zip(info.shape, shape, strict=False))
    if len(shape) != len(info.shape) or any(isinstance(a, int) and a != b for a, b in pairs):
        if info.holds_sequence:  # ONNX Runtime does not check the shapes in one.
            return
        raise WorkbenchError(
            f"Input '{info.name}' is declared as {dimensions(info.shape)}, "
            f"so it cannot be {dimensions(shape)}.",
            "Give a shape of the same rank that keeps the fixed sizes.",
        )
    for side, size in pairs:
        if isinstance(side, str) and known.setdefault(side, size) != size:
            if info.holds_sequence or side in may_disagree:
                continue
            raise WorkbenchError(
                f"Dimension '{side}' is {size} in input '{info.name}' and {known[side]} elsewhere.",
                "Give it one size in `--dim`, `--shape` and `--inputs`.",
            )


def _sum(name: str, known: dict[str, int]) -> int | None:
    """Exporters name some sides as sums, such as `past + sequence`."""
    terms = found.groups() if (found := _SUM.fullmatch(name)) else ("",)
    sizes = [int(term) if term.isdecimal() else known.get(term, -1) for term in terms]
    return sum(sizes) if min(sizes) >= 0 else None


def _cache_axis(graph: Graph, info: TensorInfo) -> int | None:
    use, shape = graph.uses[info.name], info.shape or ()
    is_open = [axis for axis, side in enumerate(shape) if axis and not isinstance(side, int)]
    if use.role == "cache" and shape and use.axis % len(shape) in is_open:
        return use.axis % len(shape)
    named = [axis for axis in is_open if re.search("past|seq|len", str(shape[axis]).lower())]
    return next(iter(named or is_open), None) if "past" in info.name.lower() else None


def _guess(graph: Graph, info: TensorInfo, axis: int, rank: int, name: str, guess: Guess) -> int:
    dictated = graph.uses[info.name].sizes
    if size := dictated.get(axis) or dictated.get(axis - rank):
        return size
    if axis == _cache_axis(graph, info):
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
    # A recurrent state is layers × batch × features.
    if axis == 0 or ((axis, rank) == (1, 3) and _STATE.fullmatch(info.name)):
        return guess.batch
    if rank == 4:
        channel_axis = 3 if info.shape and info.shape[3] in (1, 3) else 1
        return _CHANNELS if axis == channel_axis else guess.image
    return guess.sequence
