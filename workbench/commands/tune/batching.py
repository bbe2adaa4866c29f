"""How the user's inputs can share a run: joined along axis 0, and padded where a mask allows."""

from dataclasses import dataclass

import numpy as np

from workbench.diagnosis.operands.dry_run import DryRunner, input_axes
from workbench.diagnosis.operands.wording import what_fails
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import by_coverage
from workbench.models.graph import Graph

_SETS_LOOKED_AT = 8


@dataclass(frozen=True)
class Batching:
    joined: list[str]  # inputs with an open first axis; the others must be equal within a batch
    padded: dict[str, int]  # input -> the axis that is filled up with zeros
    trimmed: list[list[int]]  # for each output, the axes that are as long as that


def plan_batching(experiment: Experiment) -> Batching | str:
    """Or why there can be none. Whether the results stay the same is checked by running it."""
    graph, sets = experiment.workload.graph, experiment.reference.sets
    shapes = [dict(each.shapes) for each in sets]
    joined = [
        i.name
        for i in graph.inputs
        if i.container == "tensor" and i.shape and not isinstance(i.shape[0], int)
    ]
    if not joined or not all(name in each for name in joined for each in shapes):
        return "the model's batch size is fixed"
    if fixed := _fixed_by_export(graph, shapes[0], joined):
        return fixed
    varying = {
        name: [
            axis
            for axis in range(1, len(shapes[0][name]))
            if len({s[name][axis] for s in shapes}) > 1
        ]
        for name in joined
    }
    padded = {name: axes[0] for name, axes in varying.items() if axes}
    has_mask = any(graph.uses[name].role == "mask" or "mask" in name.lower() for name in padded)
    one_length = all(
        len({each[n][axis] for n in padded for axis in varying[n]}) <= 1 for each in shapes
    )
    if not (has_mask and one_length and all(len(axes) <= 1 for axes in varying.values())):
        padded = {}
    timed = experiment.reference.timed
    if not padded and len(timed) > 1 and len({each.shapes for each in timed}) > len(timed) / 2:
        return "the inputs have different shapes, and no mask input that would allow padding"
    trimmed: list[set[int]] = []
    for place in by_coverage(sets)[:_SETS_LOOKED_AT]:
        own, outputs = shapes[place], list(experiment.reference.outputs[place].values())
        if not all(
            isinstance(o, np.ndarray) and o.shape[:1] == own[joined[0]][:1] for o in outputs
        ):
            return "the outputs do not have one row for each input row"
        length = next((own[name][axis] for name, axis in padded.items()), None)
        found = [{axis for axis in range(1, o.ndim) if o.shape[axis] == length} for o in outputs]
        trimmed = [a & b for a, b in zip(trimmed or found, found, strict=True)]
    return Batching(joined, padded, [sorted(axes) for axes in trimmed])


def _fixed_by_export(graph: Graph, shapes: dict[str, tuple[int, ...]], joined: list[str]) -> str:
    doubled = {k: (2 * v[0], *v[1:]) if k in joined else v for k, v in shapes.items()}
    fault = DryRunner(graph).walk(*input_axes(graph, doubled)).fault
    return f"the model's batch size is fixed: {what_fails(fault)}" if fault else ""
