"""Walk back from a tensor to the inputs and constants that decide it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from workbench.diagnosis.operands.dry_run import DryRunner, Fault, Walk, open_name
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.sizes import UNKNOWN, origin

# The operands whose values decide the shape of the result.
_SHAPING = {
    "Reshape": (1,), "Expand": (1,), "Tile": (1,), "TopK": (1,), "Split": (1,), "Squeeze": (1,),
    "Unsqueeze": (1,), "Upsample": (1,), "OneHot": (1,), "Compress": (1,), "Pad": (1, 3),
    "Resize": (1, 2, 3), "Slice": (1, 2, 3, 4), "Range": (0, 1, 2), "ConstantOfShape": (0,),
    "NonZero": (0,), "Unique": (0,), "NonMaxSuppression": (0, 1, 2, 3, 4), "If": (0,),
    "Loop": (0, 1), "SplitToSequence": (1,), "STFT": (1, 3), "DFT": (1, 2), "Col2Im": (1, 2),
    "CenterCropPad": (1,), "AffineGrid": (1,), "MaxUnpool": (2,), "StringNormalizer": (0,),
    "StringSplit": (0,), "ImageDecoder": (0,), "HannWindow": (0,), "HammingWindow": (0,),
    "BlackmanWindow": (0,), "MelWeightMatrix": (0, 1), "SequenceAt": (1,),
}  # fmt: skip
# The operands whose values the node checks, beside those.
_CHECKED = {
    "Gather": (1,), "GatherElements": (1,), "GatherND": (1,), "ScatterElements": (1,),
    "Scatter": (1,), "ScatterND": (1,), "LSTM": (4,), "GRU": (4,), "RNN": (4,), "CumSum": (1,),
    "ReverseSequence": (1,), "EmbedLayerNormalization": (0, 1, 8), "RotaryEmbedding": (1, 3),
    "GroupQueryAttention": (5, 6), "Div": (1,), "Mod": (1,), "Cast": (0,), "Attention": (3,),
}  # fmt: skip
_KEEP_VALUES = {
    "Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip


@dataclass
class Sources:
    values: set[str] = field(default_factory=set)  # inputs whose values count
    shapes: set[str] = field(default_factory=set)  # inputs whose shapes count
    constants: list[str] = field(default_factory=list)


def _shaping(node: Operation) -> tuple[int, ...]:
    return (1,) if node.operator.startswith("Reduce") else _SHAPING.get(node.operator, ())


def sources(runner: DryRunner, wanted: Iterable[tuple[str, bool]]) -> Sources:
    """Each tensor comes with whether its values count, or only its shape."""
    found, pending = Sources(), list(wanted)
    inputs, seen = {info.name for info in runner.graph.inputs}, set(pending)
    owners = {
        name: node for node in runner.operations for b in node.bodies.values() for name in b.inputs
    }
    while pending:
        name, by_value = pending.pop(0)
        if name in inputs:
            (found.values if by_value else found.shapes).add(name)
        elif name in runner.constants:
            found.constants += [name] if by_value else []
        elif node := runner.producers.get(name) or owners.get(name):
            by_value = by_value and node.operator not in ("Shape", "Size")
            earlier = [(n, by_value or p in _shaping(node)) for p, n in enumerate(node.inputs) if n]
            earlier += [(n, by_value) for body in node.bodies.values() for n in body.outputs]
            if node.operator == "Loop" and any(name in b.inputs[:1] for b in node.bodies.values()):
                earlier = [(n, True) for n in node.inputs[:1] if n]  # the number of the step
            pending += [each for each in dict.fromkeys(earlier) if each not in seen]
            seen.update(earlier)
    return found


def deciding(runner: DryRunner, node: Operation) -> Sources:
    """What decides whether this node fails. Of an operator without a rule, any operand may."""
    is_understood = node.rule or node.operator in _SHAPING or node.operator in _CHECKED
    checked = (*_shaping(node), *_CHECKED.get(node.operator, ()))
    wanted = [(n, not is_understood or p in checked) for p, n in enumerate(node.inputs) if n]
    owner = node.owner
    while owner:  # They decide whether it runs, and how often.
        wanted += [(n, True) for p, n in enumerate(owner.inputs) if n and p in _shaping(owner)]
        owner = owner.owner
    return sources(runner, wanted)


def input_held_in(runner: DryRunner, name: str) -> str | None:
    """The input whose very values this tensor holds."""
    for _ in runner.operations:
        if not ((node := runner.producers.get(name)) and node.operator in _KEEP_VALUES):
            break
        name = node.inputs[0]
    return name if any(info.name == name for info in runner.graph.inputs) else None


def ancestors(runner: DryRunner, names: Iterable[str]) -> Iterator[Operation]:
    found, pending = dict[int, Operation](), list(names)
    while pending:
        if (node := runner.producers.get(pending.pop())) and node.place not in found:
            found[node.place] = node
            pending += node.inputs
    return (found[place] for place in sorted(found))


def absorbing(runner: DryRunner, walk: Walk, names: Iterable[str], batch: str) -> Operation | None:
    """A Reshape before these tensors that writes a constant where the batch was, as
    `view(1, -1)` does. It does not fail itself: its -1 takes up the other rows."""
    for node in (node for node in ancestors(runner, names) if node.operator == "Reshape"):
        before, after = (walk.tensors.get(n[0], UNKNOWN).shape for n in (node.inputs, node.outputs))
        if before and after and len(after) > 1 and open_name(before[0]) == batch:
            is_lost = all(open_name(side) != batch for side in after)
            if is_lost and origin(after[0]).kind == "number" and after[0] != before[0]:
                return node
    return None


def fixing(runner: DryRunner, walk: Walk, fault: Fault, batch: str) -> Operation:
    """The node in which the export fixed the batch."""
    return absorbing(runner, walk, fault.node.inputs, batch) or fault.node
