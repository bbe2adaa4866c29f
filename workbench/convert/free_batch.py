"""Free a batch that the export fixed, and keep the result only if it is right row by row."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from workbench.arguments import Pairs, as_pairs
from workbench.convert.batch_rewrite import make_batch_dynamic
from workbench.convert.child import ConversionError, ConversionProcess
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
from workbench.worker import arrays
from workbench.worker.protocol import Feeds, Outputs

_BATCHES = (1, 2, 3, 5)  # to check at: several, since a wrong guess may be right at one size
_ROWS_NEEDED = max(_BATCHES)
_MOST_FLAGS = 8  # in one remedy


class _UncheckableError(Exception):
    """The changed model runs, but its rows cannot be compared with the original's."""


class _AskedAxis(NamedTuple):
    axis: int
    name: str


@dataclass(frozen=True)
class FixedBatch:
    """Where a model's inputs have the batch that is to be freed."""

    axes: dict[str, int]  # by input that has it
    names: dict[str, str]  # for those of them in which it gets or has a name
    shapes: dict[str, list[int]]  # of all inputs, at which the model works

    @property
    def size(self) -> int:
        """The batch at which the model works."""
        return next(self.shapes[name][axis] for name, axis in self.axes.items())

    @property
    def checked_at(self) -> list[int]:
        """The batches to check. At the old one, no shape would show which axis has the batch."""
        return [count for count in _BATCHES if count == 1 or count != self.size]


def with_free_batch(
    start: ModelVariant,
    folder: Path,
    dynamic_axes: Pairs,
    settings: Settings,
    convert: ConversionProcess,
) -> ModelVariant:
    """Return `start` with its batch freed, or as it is and with a finding that says why."""
    graph = start.graph
    asked = _asked_axes(graph, dynamic_axes)
    batch = _fixed_batch(graph, asked)
    if batch is None:
        return dataclasses.replace(start, findings=[*start.findings, *_declared_findings(graph)])
    target = folder / "freed" / graph.path.name
    target.parent.mkdir()
    try:
        note = convert(
            make_batch_dynamic, str(graph.path), str(target), batch.axes, batch.names, batch.shapes
        )
        agreement = _row_by_row(graph, target, batch, settings)
    except ConversionError as error:
        why = f"the constants could not be made to follow it: {error.reason}"
    except _UncheckableError as error:
        why = str(error)
    except WorkbenchError as error:
        why = f"the changed model does not run: {error.reason}"
    else:
        if agreement.verdict == "match":
            note += f", and checked row by row at batch {', '.join(map(str, batch.checked_at))}"
            if start.note != NOTHING_REPAIRED:
                note = f"{start.note}; {note}"
            return ModelVariant("repaired", read_graph(target), note, checked=agreement)
        why = "the check is not conclusive" if agreement.verdict == "unproven" else "rows differ"
        why += f" when a batch is compared with the original, row by row: {agreement.detail}"
    finding = _not_freed_finding(batch, why, only_some_asked=0 < len(asked) < len(graph.inputs))
    return dataclasses.replace(start, findings=[*start.findings, finding])


def _not_freed_finding(batch: FixedBatch, why: str, only_some_asked: bool) -> Finding:
    message = f"The batch stays fixed at {batch.size}, because {why}."
    remedy = (
        f"Run it at batch {batch.size}. For other sizes, export it again with a dynamic batch, "
        "from an example of two or more rows, and take each size from the input's shape."
    )
    if only_some_asked:
        remedy += " If other inputs have a batch too, name each with `--dynamic`."
    return Finding("batch-not-freed", "warning", message, remedy, data={"batch": batch.size})


def _asked_axes(graph: Graph, dynamic_axes: Pairs) -> dict[str, _AskedAxis]:
    """Return the axis that the user named for each input."""
    asked: dict[str, _AskedAxis] = {}
    for key, name in as_pairs(dynamic_axes, "INPUT.AXIS=NAME").items():
        input_name, _, axis = str(key).rpartition(".")
        info = find_input(graph, input_name or axis)  # Without a dot, the whole key is in `axis`.
        rank = len(info.shape or ()) if info.container == "tensor" else 0
        if input_name in asked or axis not in map(str, range(rank)):
            raise WorkbenchError(
                f"'{key}' cannot be made dynamic: in an .onnx model only the batch can, on one "
                "declared axis of each input.",
                "Write it as in `--dynamic input.0=batch`. For other axes, export again.",
            )
        asked[input_name] = _AskedAxis(int(axis), str(name))
    return asked


def _fixed_batch(graph: Graph, asked: dict[str, _AskedAxis]) -> FixedBatch | None:
    """Return the batch to free. Callers rely on a declared size, so it changes only on request."""
    survey = Survey(DryRunner(graph))
    sizes = survey.sizes or survey.guess
    if asked:
        return _asked_batch(asked, _input_shapes(survey, sizes))
    hidden = _hidden_batch(survey, sizes)
    if hidden is None:
        return None
    dimensions, size = hidden
    axes = {}
    for input_name, sides in survey.search.axes.items():
        for axis, side in enumerate(sides):
            if side in dimensions:
                axes[input_name] = axis
    names = {}
    if len(dimensions) == 1 and dimensions.issubset(graph.dim_names):
        names = dict.fromkeys(axes, min(dimensions))
    return FixedBatch(axes, names, _input_shapes(survey, sizes | dict.fromkeys(dimensions, size)))


def _asked_batch(asked: dict[str, _AskedAxis], shapes: dict[str, list[int]]) -> FixedBatch:
    axes = {input_name: wanted.axis for input_name, wanted in asked.items()}
    names = {input_name: wanted.name for input_name, wanted in asked.items()}
    sizes = {shapes[input_name][axis] for input_name, axis in axes.items()}
    if len(sizes) > 1 or 0 in sizes:
        cause = "The axes that `--dynamic` names must have one size, of 1 or more."
        raise WorkbenchError(cause, "Name only the axes that hold the batch.")
    return FixedBatch(axes, names, shapes)


def _hidden_batch(survey: Survey, sizes: dict[str, int]) -> tuple[set[str], int] | None:
    """Return the dimensions of a batch that is declared dynamic and is not, and its size."""
    for limit in survey.limits:
        if limit.kind == "fixed" and survey.search.is_batch(limit.dimension):
            return {limit.dimension, *limit.partners}, limit.least or 1
    merged = next(iter(merged_batches(survey)), None)
    if merged is None:
        return None
    dimension, _ = merged
    return {dimension}, sizes[dimension]


def _input_shapes(survey: Survey, sizes: dict[str, int]) -> dict[str, list[int]]:
    shapes = {}
    for name, sides in survey.search.axes.items():
        shapes[name] = [sizes[side] if isinstance(side, str) else side for side in sides]
    return shapes


def _declared_findings(graph: Graph) -> list[Finding]:
    """Say how to free a batch of 1 that every input declares."""
    batched = [info for info in graph.inputs if info.shape and len(info.shape) > 1]
    if not batched or any(info.shape and info.shape[0] != 1 for info in batched):
        return []
    names = [info.name for info in batched[:_MOST_FLAGS]]
    flags = " ".join(f"--dynamic {shell_word(f'{name}.0=batch')}" for name in names)
    message = "The inputs declare a size of 1 on axis 0, and the repair left that as it is."
    remedy = f"To free that batch, add `{flags}`."
    return [Finding("batch-declared", "info", message, remedy, data={"inputs": names})]


def _row_by_row(original: Graph, freed: Path, batch: FixedBatch, settings: Settings) -> Agreement:
    """Compare batches through the freed model with their rows through the original."""
    plain = dataclasses.replace(settings, metric=None, max_drop=None, fixed_shapes=False)
    with Experiment(freed, "cpu", plain) as experiment:
        sets = experiment.workload.numbered_feeds(range(_ROWS_NEEDED))
        rows = _single_rows(sets, batch.axes)
        file = experiment.scratch / "rows.npz"

        def run(runner: SessionRunner, batch_rows: list[Feeds]) -> Outputs:
            feeds = dict(sets[0])
            for name, axis in batch.axes.items():
                feeds[name] = np.concatenate([row[name] for row in batch_rows], axis)
            arrays.save(file, feeds)
            return runner.infer(file)[0]

        with experiment.runner(experiment.cpu, original.path) as runner:
            runner.activate()
            alone = [run(runner, [row] * batch.size) for row in rows]
        with experiment.runner(experiment.cpu) as runner:
            runner.activate()
            together = {count: run(runner, rows[-count:]) for count in batch.checked_at}
        if random := experiment.reference.random:
            raise _UncheckableError(f"the output '{min(random)}' is random, and cannot be checked")
        pairs = []
        for count, outputs in together.items():
            expected = _joined(alone[-count:], outputs, batch.size)
            pairs.append((f"batch {count}", expected, outputs))
        # Kernels sum in another order for another batch.
        return judge(pairs, experiment.allowance(experiment.cpu, is_fused=True))


def _single_rows(sets: list[Feeds], axes: dict[str, int]) -> list[Feeds]:
    """Return the first rows of these sets, each as a batch of one."""
    rows = []
    for feeds in sets:
        count = min(feeds[name].shape[axis] for name, axis in axes.items())
        for row in range(count):
            rows.append({name: np.take(feeds[name], [row], axis) for name, axis in axes.items()})
            if len(rows) == _ROWS_NEEDED:
                return rows
    raise _UncheckableError("the inputs have no rows to check the result with")


def _joined(alone: list[Outputs], together: Outputs, batch: int) -> Outputs:
    """Return what a batch must give. Each of `alone` is of one row, repeated to fill `batch`."""
    expected: dict[str, Any] = {}
    for name, actual in together.items():
        parts = [outputs[name] for outputs in alone]
        if isinstance(actual, list):
            expected[name] = []
            for part in parts:
                expected[name] += part[: len(part) // batch]
        else:
            expected[name] = _joined_tensor(name, parts, np.shape(actual), batch)
    return expected


def _joined_tensor(name: str, parts: list[Any], new_shape: tuple[int, ...], batch: int) -> Any:
    """Join the first row of each part, along the one axis on which the shapes differ."""
    old_shape = np.shape(parts[0])
    shared_rank = min(len(old_shape), len(new_shape))
    axes = [axis for axis in range(shared_rank) if old_shape[axis] != new_shape[axis]]
    have_one_shape = all(np.shape(part) == old_shape for part in parts)
    is_alike = have_one_shape and len(old_shape) == len(new_shape)
    if is_alike and len(axes) == 1 and old_shape[axes[0]] % batch == 0:
        first_rows = [np.split(part, batch, axes[0])[0] for part in parts]
        return np.concatenate(first_rows, axes[0])
    if not axes and all(np.array_equal(part, parts[0]) for part in parts):
        return parts[0]  # It does not depend on the rows.
    raise _UncheckableError(f"the output '{name}' has no part for each row of a batch")
