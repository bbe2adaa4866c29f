"""Settle a size for every side of every input, and remember which were assumed."""

import re
from collections.abc import Collection
from dataclasses import dataclass

from workbench.errors import WorkbenchError, choices
from workbench.models.graph import Dim, Graph, TensorInfo
from workbench.models.guesses import GUESSES, Guess
from workbench.results.text import dimensions

_CHANNELS = 3  # red, green and blue
_AUDIO_SAMPLES = 16_000  # one second, at the usual rate of speech models
_STATE = re.compile(r"state|(?:initial_)?[hc]_?[n\d]?|(?:lstm|gru|rnn)_state", re.IGNORECASE)
_SUM = re.compile(r"\s*(\w+)\s*\+\s*(\w+)\s*")


@dataclass(frozen=True)
class Sizes:
    """The shape of each input, the size of each named dimension, and which sizes were assumed."""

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
    """Complete the `dims` and `shapes` that the user gave, those of `supplied` arrays included.

    ONNX Runtime lets one name stand for two sizes, as in a merged decoder's two caches. So real
    arrays may disagree with each other, and such a name then has no size in the result's `dims`.
    """
    _check_dim_names(graph, dims)
    known, ambiguous = _given_sizes(graph, dims, shapes, supplied)
    fed = []
    for info in graph.inputs:
        if info.container != "optional" or info.name in shapes or guess.fills_optionals:
            fed.append(info)
    filler = _ShapeFiller(graph, fed, guess, known, shapes)
    settled = filler.all_shapes()
    certain = {name: size for name, size in filler.known.items() if name not in ambiguous}
    return Sizes(settled, certain, filler.assumed)


def _check_dim_names(graph: Graph, dims: dict[str, int]) -> None:
    for name in dims:
        if name not in graph.dim_names:
            remedy = "This model names no dimensions; use `--shape INPUT=1x3x224x224`."
            if graph.dim_names:
                remedy = choices(name, graph.dim_names)
            raise WorkbenchError(f"The model's inputs have no dimension '{name}'.", remedy)


def _given_sizes(
    graph: Graph,
    dims: dict[str, int],
    shapes: dict[str, tuple[int, ...]],
    supplied: Collection[str],
) -> tuple[dict[str, int], set[str]]:
    """Return the sizes that the user gave by name, and the names on which arrays disagree."""
    typed = dict(dims)
    for name, shape in shapes.items():
        if name not in supplied:
            _learn(find_input(graph, name), shape, typed)
    known = dict(typed)
    untyped = set(graph.dim_names) - typed.keys()
    ambiguous = set()
    for name, shape in shapes.items():
        if name not in supplied:
            continue
        of_array = dict(typed)
        _learn(find_input(graph, name), shape, of_array, may_disagree=untyped)
        for side, size in of_array.items():
            if known.setdefault(side, size) != size:
                ambiguous.add(side)
    return known, ambiguous


class _ShapeFiller:
    """Assumes the sizes that nobody gave. A name keeps the first size that it gets."""

    def __init__(
        self,
        graph: Graph,
        fed: list[TensorInfo],
        guess: Guess,
        known: dict[str, int],
        shapes: dict[str, tuple[int, ...]],
    ) -> None:
        self.known = dict(known)
        self.assumed: dict[str, int] = {}
        self._graph = graph
        self._fed = fed
        self._guess = guess
        self._shapes = dict(shapes)
        self._caches = [info for info in fed if _cache_axis(graph, info) is not None]
        self._masks = [info for info in fed if _is_mask(graph, info)]

    def all_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each input that is fed."""
        # Masks come last, since their length may depend on the other inputs.
        for info in sorted(self._fed, key=lambda info: (info in self._masks, info.shape is None)):
            if info.name not in self._shapes:
                self._shapes[info.name] = self._shape(info)
        return {info.name: self._shapes[info.name] for info in self._fed}

    def _shape(self, info: TensorInfo) -> tuple[int, ...]:
        sides = info.shape
        if sides is None:
            sides = (None,) * (self._graph.uses[info.name].rank or 1)
        return tuple(self._size(info, axis, side, len(sides)) for axis, side in enumerate(sides))

    def _size(self, info: TensorInfo, axis: int, side: Dim, rank: int) -> int:
        if isinstance(side, int):
            return side
        name = side or ""
        if name in self.known:
            return self.known[name]
        if self._caches and info in self._masks and axis == rank - 1 and axis > 0:
            size = self._decoder_mask_length()
        else:
            size = _sum(name, self.known) or _guess(
                self._graph, info, axis, rank, name, self._guess
            )
        if name:
            self.known[name] = size
        self.assumed[name or f"{info.name}[{axis}]"] = size
        return size

    def _decoder_mask_length(self) -> int:
        """A decoder's mask covers its cache and its new tokens."""
        cache = self._caches[0]
        past = self._shapes[cache.name][_cache_axis(self._graph, cache) or 0]
        for info in self._fed:
            if info in self._caches or info in self._masks:
                continue
            shape = self._shapes[info.name]
            if len(shape) > 1:
                return past + shape[1]
        return past + 1


def _is_mask(graph: Graph, info: TensorInfo) -> bool:
    return graph.uses[info.name].role == "mask" or "mask" in info.name.lower()


def lengths(graph: Graph, shapes: dict[str, tuple[int, ...]]) -> tuple[int, int]:
    """Return the length of the model's sequence, and that of its cache."""
    axes = {info.name: _cache_axis(graph, info) for info in graph.inputs if info.name in shapes}
    past = next((shapes[name][axis] for name, axis in axes.items() if axis), 0)
    for name, shape in shapes.items():
        if not axes[name] and "mask" not in name.lower() and len(shape) > 1:
            return shape[1], past
    return 1, past


def find_input(graph: Graph, name: str) -> TensorInfo:
    """Return the input of that name, or raise an error that suggests the right one."""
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
    """Check a shape against the input's declared one, and add its named sizes to `known`."""
    if info.shape is None:
        return
    pairs = list(zip(info.shape, shape, strict=False))
    changes_fixed_size = any(isinstance(side, int) and side != size for side, size in pairs)
    if len(shape) != len(info.shape) or changes_fixed_size:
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
    """Return the size of a side with a name such as `past + sequence`, if its terms are known."""
    match = _SUM.fullmatch(name)
    if not match:
        return None
    total = 0
    for term in match.groups():
        size = int(term) if term.isdecimal() else known.get(term)
        if size is None or size < 0:
            return None
        total += size
    return total


def _cache_axis(graph: Graph, info: TensorInfo) -> int | None:
    """Return the axis along which this input grows, if it is a decoder's cache."""
    use = graph.uses[info.name]
    shape = info.shape or ()
    dynamic = [axis for axis in range(1, len(shape)) if not isinstance(shape[axis], int)]
    if use.role == "cache" and shape and use.axis % len(shape) in dynamic:
        return use.axis % len(shape)
    if "past" not in info.name.lower() or not dynamic:
        return None
    for axis in dynamic:
        if re.search("past|seq|len", str(shape[axis]).lower()):
            return axis
    return dynamic[0]


def _guess(graph: Graph, info: TensorInfo, axis: int, rank: int, name: str, guess: Guess) -> int:
    """Guess a size from the weights that read the input, the side's name, or else its place."""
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
