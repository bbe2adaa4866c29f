"""How the user's inputs can share a run: joined along axis 0, and padded where a mask allows."""

from dataclasses import dataclass

import numpy as np

from workbench.diagnosis.operands.dry_run import DryRunner, input_axes
from workbench.diagnosis.operands.wording import what_fails
from workbench.measure.experiment import Experiment
from workbench.measure.input_sets import by_coverage
from workbench.models.graph import Graph

# An axis may equal the padded length by chance in one set, but hardly in this many.
_SETS_LOOKED_AT = 8

Shapes = dict[str, tuple[int, ...]]  # of one set of inputs, by name


@dataclass(frozen=True)
class Batching:
    """What a recipe needs to know to join requests, and to split their outputs again."""

    joined: list[str]  # inputs with an open first axis; the others must be equal within a batch
    padded: dict[str, int]  # input -> the axis that is filled up with zeros
    trimmed: list[list[int]]  # for each output, the axes that are as long as that


def plan_batching(experiment: Experiment) -> Batching | str:
    """Return how requests can share a run, or the reason why they cannot.

    Whether the results stay the same is checked later, by running it.
    """
    graph = experiment.workload.graph
    all_shapes = [dict(input_set.shapes) for input_set in experiment.reference.sets]
    joined = _with_open_batch(graph)
    if not joined or not all(set(joined) <= shapes.keys() for shapes in all_shapes):
        return "the model's batch size is fixed"
    if fault := _fault_of_larger_batch(graph, all_shapes[0], joined):
        return f"the model's batch size is fixed: {fault}"

    padded = _padded_axes(graph, all_shapes, joined)
    timed = experiment.reference.timed
    timed_shapes = {input_set.shapes for input_set in timed}
    if not padded and len(timed) > 1 and len(timed_shapes) > len(timed) / 2:
        return "the inputs have different shapes, and no mask input that would allow padding"

    trimmed = _trimmed_axes(experiment, joined, padded)
    if trimmed is None:
        return "the outputs do not have one row for each input row"
    return Batching(joined, padded, trimmed)


def _with_open_batch(graph: Graph) -> list[str]:
    """Return the names of the inputs whose first axis has no fixed size."""
    names = []
    for port in graph.inputs:
        if port.container == "tensor" and port.shape and not isinstance(port.shape[0], int):
            names.append(port.name)
    return names


def _fault_of_larger_batch(graph: Graph, shapes: Shapes, joined: list[str]) -> str | None:
    """Say what fails at twice the batch, where an export has fixed its size inside the graph."""
    doubled = dict(shapes)
    for name in joined:
        doubled[name] = (2 * shapes[name][0], *shapes[name][1:])
    fault = DryRunner(graph).walk(*input_axes(graph, doubled)).fault
    if not fault:
        return None
    return what_fails(fault)


def _padded_axes(graph: Graph, all_shapes: list[Shapes], joined: list[str]) -> dict[str, int]:
    """Return the axis to pad for each input. Padding needs one common length, and a mask."""
    padded = {}
    for name in joined:
        for axis in range(1, len(all_shapes[0][name])):
            sizes = {shapes[name][axis] for shapes in all_shapes}
            if len(sizes) == 1:
                continue
            if name in padded:  # A second axis varies.
                return {}
            padded[name] = axis

    for shapes in all_shapes:
        lengths = {shapes[name][axis] for name, axis in padded.items()}
        if len(lengths) > 1:
            return {}
    if not any(graph.uses[name].role == "mask" or "mask" in name.lower() for name in padded):
        return {}
    return padded


def _trimmed_axes(
    experiment: Experiment, joined: list[str], padded: dict[str, int]
) -> list[list[int]] | None:
    """Return each output's axes that have the padded length; None if one has no row per request."""
    reference = experiment.reference
    common_axes: list[set[int]] = []
    for place in by_coverage(reference.sets)[:_SETS_LOOKED_AT]:
        shapes = dict(reference.sets[place].shapes)
        rows = shapes[joined[0]][:1]
        lengths = {shapes[name][axis] for name, axis in padded.items()}  # one, or none
        axes_here = []
        for output in reference.outputs[place].values():
            if not isinstance(output, np.ndarray) or output.shape[:1] != rows:
                return None
            later_axes = range(1, output.ndim)
            axes_here.append({axis for axis in later_axes if output.shape[axis] in lengths})
        if not common_axes:
            common_axes = axes_here
        for common, here in zip(common_axes, axes_here, strict=True):
            common.intersection_update(here)
    return [sorted(axes) for axes in common_axes]
