"""Free a batch that the export fixed, and keep the result only if it is right row by row."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arguments import Pairs, as_pairs
from workbench.convert.batch_rewrite import free_batch
from workbench.convert.rewrites import NOTHING_REPAIRED
from workbench.convert.variants import ModelVariant
from workbench.diagnosis.operands.dry_run import DryRunner
from workbench.diagnosis.operands.search import Survey
from workbench.diagnosis.operands.size_limits import merged_batches
from workbench.errors import WorkbenchError
from workbench.measure.agreement import judge
from workbench.measure.experiment import Experiment
from workbench.measure.runner import SessionRunner
from workbench.measure.settings import Settings
from workbench.models.graph import Graph, read_graph
from workbench.models.shapes import find_input
from workbench.results.records import Agreement, Finding
from workbench.results.text import shell_word
from workbench.runtime.conversion import ConversionError, ConversionProcess
from workbench.worker import arrays
from workbench.worker.protocol import Feeds, Outputs

_BATCHES = (1, 2, 3, 5)


class _UncheckableError(Exception):
    """The changed model runs, but its rows cannot be compared with the original's."""


@dataclass(frozen=True)
class FixedBatch:
    axes: dict[str, int]  # by input that has it
    names: dict[str, str]  # for those of them in which it gets or has a name
    shapes: dict[str, list[int]]  # of all inputs, at which the model works

    @property
    def size(self) -> int:
        return next(self.shapes[name][axis] for name, axis in self.axes.items())

    @property
    def checked_at(self) -> list[int]:
        """At the old batch itself, the shapes would not show which axis of an output has it."""
        return [count for count in _BATCHES if count == 1 or count != self.size]


def with_free_batch(
    start: ModelVariant,
    folder: Path,
    dynamic_axes: Pairs,
    settings: Settings,
    convert: ConversionProcess,
) -> ModelVariant:
    """`start` with its batch freed or, with a finding that says why not, as it is."""
    graph = start.graph
    batch = _fixed_batch(graph, asked := _asked(graph, dynamic_axes))
    if batch is None:
        return dataclasses.replace(start, findings=[*start.findings, *_declared(graph)])
    (folder := folder / "freed").mkdir()
    target = folder / graph.path.name
    try:
        note = convert(
            free_batch, str(graph.path), str(target), batch.axes, batch.names, batch.shapes
        )
        agreement = _row_by_row(graph, target, batch, settings)
    except ConversionError as error:
        why = f"the constants could not be made to follow it: {error.reason}"
    except _UncheckableError as error:
        why = str(error)
    except WorkbenchError as error:
        why = f"the changed model does not run: {error.reason}"
    else:
        if agreement.verdict not in ("differ", "unproven"):
            note += f", and checked row by row at batch {', '.join(map(str, batch.checked_at))}"
            notes = [note] if start.note == NOTHING_REPAIRED else [start.note, note]
            return ModelVariant("repaired", read_graph(target), "; ".join(notes), checked=agreement)
        why = "the check is not conclusive" if agreement.verdict == "unproven" else "rows differ"
        why += f" when a batch is compared with the original, row by row: {agreement.detail}"
    message = f"The batch stays fixed at {batch.size}, because {why}."
    remedy = (
        f"Run it at batch {batch.size}. For other sizes, export it again with a dynamic batch, "
        "from an example of two or more rows, and take each size from the input's shape."
    )
    if asked and len(asked) < len(graph.inputs):
        remedy += " If other inputs have a batch too, name each with `--dynamic`."
    finding = Finding("batch-not-freed", "warning", message, remedy)
    return dataclasses.replace(start, findings=[*start.findings, finding])


def _asked(graph: Graph, dynamic_axes: Pairs) -> dict[str, tuple[int, str]]:
    """The axis and its new name, by input."""
    asked: dict[str, tuple[int, str]] = {}
    for key, name in as_pairs(dynamic_axes, "INPUT.AXIS=NAME").items():
        put, _, axis = str(key).rpartition(".")
        info = find_input(graph, put or axis)
        rank = len(info.shape or ()) if info.container == "tensor" else 0
        if put in asked or axis not in map(str, range(rank)):
            raise WorkbenchError(
                f"'{key}' cannot be made dynamic: in an .onnx model only the batch can, on one "
                "declared axis of each input.",
                "Write it as in `--dynamic input.0=batch`. For other axes, export again.",
            )
        asked[put] = int(axis), str(name)
    return asked


def _fixed_batch(graph: Graph, asked: dict[str, tuple[int, str]]) -> FixedBatch | None:
    """A declared size is what callers rely on, so it changes only on request."""
    survey = Survey(DryRunner(graph))
    search, sizes = survey.search, survey.sizes or survey.guess

    def shapes(sizes: dict[str, int]) -> dict[str, list[int]]:
        return {
            name: [sizes[side] if isinstance(side, str) else side for side in own]
            for name, own in search.axes.items()
        }

    if asked:
        axes = {put: axis for put, (axis, _) in asked.items()}
        batch = FixedBatch(axes, {put: name for put, (_, name) in asked.items()}, shapes(sizes))
        if {batch.shapes[put][axis] for put, axis in axes.items()} != {batch.size} - {0}:
            cause = "The axes that `--dynamic` names must have one size, of 1 or more."
            raise WorkbenchError(cause, "Name only the axes that hold the batch.")
        return batch
    found = [
        ({each.dimension, *each.partners}, each.least or 1)
        for each in survey.limits
        if each.kind == "fixed" and search.is_batch(each.dimension)
    ]
    for group, size in found or [({name}, sizes[name]) for name, _ in merged_batches(survey)]:
        every = search.axes.items()
        axes = {put: n for put, own in every for n, side in enumerate(own) if side in group}
        names = (
            dict.fromkeys(axes, min(group))
            if group <= {*graph.dim_names} and len(group) == 1
            else {}
        )
        return FixedBatch(axes, names, shapes(sizes | dict.fromkeys(group, size)))
    return None


def _declared(graph: Graph) -> list[Finding]:
    batched = [info for info in graph.inputs if info.shape and len(info.shape) > 1]
    if not batched or any(info.shape and info.shape[0] != 1 for info in batched):
        return []
    flags = " ".join(f"--dynamic {shell_word(f'{info.name}.0=batch')}" for info in batched[:8])
    message = "The inputs declare a size of 1 on axis 0, and the repair left that as it is."
    return [Finding("batch-declared", "info", message, f"To free that batch, add `{flags}`.")]


def _row_by_row(original: Graph, freed: Path, batch: FixedBatch, settings: Settings) -> Agreement:
    plain = dataclasses.replace(settings, metric=None, max_drop=None, fixed_shapes=False)
    with Experiment(freed, "cpu", plain) as experiment:
        sets = experiment.workload.numbered_feeds(range(max(_BATCHES)))
        file = experiment.scratch / "rows.npz"
        axes = batch.axes.items()
        rows = [
            {name: np.take(each[name], [row], axis) for name, axis in axes}
            for each in sets
            for row in range(min(max(_BATCHES), *(each[name].shape[axis] for name, axis in axes)))
        ][: max(_BATCHES)]
        if len(rows) < max(_BATCHES):
            raise _UncheckableError("the inputs have no rows to check the result with")

        def run(runner: SessionRunner, own: list[Feeds]) -> Outputs:
            joined = {name: np.concatenate([row[name] for row in own], axis) for name, axis in axes}
            arrays.save(file, {**sets[0], **joined})
            return runner.infer(file)[0]

        with experiment.runner(experiment.cpu, original.path) as runner:
            runner.activate()
            alone = [run(runner, [row] * batch.size) for row in rows]
        with experiment.runner(experiment.cpu) as runner:
            runner.activate()
            together = {count: run(runner, rows[-count:]) for count in batch.checked_at}
        if random := experiment.reference.random:
            raise _UncheckableError(f"the output '{min(random)}' is random, and cannot be checked")
        pairs = [
            (f"batch {count}", _joined(alone[-count:], made, batch.size), made)
            for count, made in together.items()
        ]
        # Kernels sum in another order for another batch.
        return judge(pairs, experiment.allowance(experiment.cpu, is_fused=True))


def _joined(alone: list[Outputs], together: Outputs, batch: int) -> Outputs:
    """What a batch must give. Each of `alone` is of one row, repeated to fill the fixed batch."""
    expected: dict[str, Any] = {}
    for name, made in together.items():
        parts = [each[name] for each in alone]
        if isinstance(made, list):
            expected[name] = [item for part in parts for item in part[: len(part) // batch]]
            continue
        old, new = np.shape(parts[0]), np.shape(made)
        axes = [n for n, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
        is_alike = len(old) == len(new) and all(np.shape(part) == old for part in parts)
        if is_alike and len(axes) == 1 and old[axes[0]] % batch == 0:
            firsts = [np.split(part, batch, axes[0])[0] for part in parts]
            expected[name] = np.concatenate(firsts, axes[0])
        elif not axes and all(np.array_equal(part, parts[0]) for part in parts):
            expected[name] = parts[0]
        else:
            raise _UncheckableError(f"the output '{name}' has no part for each row of a batch")
    return expected
