"""Walk back from a tensor to the inputs and constants that decide it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from workbench.diagnosis.operands.dry_run import DryRunner, Fault, Walk
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.sizes import open_name, origin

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
# The operators whose result holds the values of their first operand.
_KEEP_VALUES = {
    "Cast", "Expand", "Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip


class _Dependency(NamedTuple):
    tensor: str
    by_value: bool  # False: only its shape counts


@dataclass
class Sources:
    """The inputs and constants that something depends on."""

    values: set[str] = field(default_factory=set)  # inputs whose values count
    shapes: set[str] = field(default_factory=set)  # inputs whose shapes count
    constants: list[str] = field(default_factory=list)


def _shaping(node: Operation) -> tuple[int, ...]:
    """Return the positions of the operands whose values decide the shape of the result."""
    if node.operator.startswith("Reduce"):
        return (1,)
    return _SHAPING.get(node.operator, ())


def sources(runner: DryRunner, wanted: Iterable[tuple[str, bool]]) -> Sources:
    """Return what some tensors come from.

    Each tensor is given with whether its values count, or only its shape.
    """
    inputs = {info.name for info in runner.graph.inputs}
    owners = {}  # by an input of a body: the node that has that body
    for operation in runner.operations:
        for body in operation.bodies.values():
            owners.update(dict.fromkeys(body.inputs, operation))

    result = Sources()
    pending = list(wanted)
    seen = set(pending)
    while pending:
        name, by_value = pending.pop(0)
        if name in inputs:
            if by_value:
                result.values.add(name)
            else:
                result.shapes.add(name)
        elif name in runner.constants:
            if by_value:
                result.constants.append(name)
        elif node := runner.producers.get(name) or owners.get(name):
            for dependency in _dependencies(node, name, by_value):
                if dependency not in seen:
                    seen.add(dependency)
                    pending.append(dependency)
    return result


def _dependencies(node: Operation, tensor: str, by_value: bool) -> list[_Dependency]:
    """Return what a node reads to make this tensor, which is an output or an input of its body."""
    bodies = node.bodies.values()
    if node.operator == "Loop" and any(tensor in body.inputs[:1] for body in bodies):
        # It is the number of the step, which only the trip count bounds.
        return [_Dependency(name, by_value=True) for name in node.inputs[:1] if name]
    if node.operator in ("Shape", "Size"):
        by_value = False
    dependencies = []
    for position, name in enumerate(node.inputs):
        if name:
            dependencies.append(_Dependency(name, by_value or position in _shaping(node)))
    for body in bodies:
        for name in body.outputs:
            dependencies.append(_Dependency(name, by_value))
    return dependencies


def value_sources(runner: DryRunner, tensor: str) -> Sources:
    """Return what the values of one tensor come from."""
    return sources(runner, [_Dependency(tensor, by_value=True)])


def deciding(runner: DryRunner, node: Operation) -> Sources:
    """Return what decides whether a node fails. Of an operator without a rule, any operand may."""
    is_understood = node.rule or node.operator in _SHAPING or node.operator in _CHECKED
    checked = (*_shaping(node), *_CHECKED.get(node.operator, ()))
    wanted = []
    for position, name in enumerate(node.inputs):
        if name:
            wanted.append(_Dependency(name, by_value=not is_understood or position in checked))
    # The nodes around it decide whether it runs, and how often.
    owner = node.owner
    while owner:
        for position, name in enumerate(owner.inputs):
            if name and position in _shaping(owner):
                wanted.append(_Dependency(name, by_value=True))
        owner = owner.owner
    return sources(runner, wanted)


def input_held_in(runner: DryRunner, name: str) -> str | None:
    """Return the input whose very values this tensor holds."""
    for _ in runner.operations:  # Bounded, since a broken model may have a cycle.
        node = runner.producers.get(name)
        if node is None or node.operator not in _KEEP_VALUES:
            break
        name = node.inputs[0]
    if any(info.name == name for info in runner.graph.inputs):
        return name
    return None


def _ancestors(runner: DryRunner, names: Iterable[str]) -> list[Operation]:
    """Return the nodes that lead to these tensors, in the order of execution."""
    by_place: dict[int, Operation] = {}
    pending = list(names)
    while pending:
        node = runner.producers.get(pending.pop())
        if node and node.place not in by_place:
            by_place[node.place] = node
            pending += node.inputs
    return [by_place[place] for place in sorted(by_place)]


def absorbing(runner: DryRunner, walk: Walk, names: Iterable[str], batch: str) -> Operation | None:
    """Find a Reshape before these tensors that writes a constant where the batch was.

    `view(1, -1)` is exported so. It does not fail itself: its -1 takes up the other rows.
    """
    for node in _ancestors(runner, names):
        if node.operator != "Reshape":
            continue
        before = walk.tensor(node.inputs[0]).shape
        after = walk.tensor(node.outputs[0]).shape
        if before and after and len(after) > 1 and open_name(before[0]) == batch:
            is_lost = all(open_name(side) != batch for side in after)
            if is_lost and origin(after[0]).kind == "number" and after[0] != before[0]:
                return node
    return None


def fixing(runner: DryRunner, walk: Walk, fault: Fault, batch: str) -> Operation:
    """Return the node in which the export fixed the batch."""
    return absorbing(runner, walk, fault.node.inputs, batch) or fault.node
