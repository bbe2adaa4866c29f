"""The limits that a model sets on the sizes that it declares as dynamic, found before any run."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from workbench.diagnosis.operands import wording
from workbench.diagnosis.operands.dry_run import DryRunner
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.search import ChosenSizes, SizeSearch, Survey, TooLargeError
from workbench.diagnosis.operands.sources import absorbing, value_sources
from workbench.results.records import Finding

T = TypeVar("T")


def branch_surveys(runner: DryRunner) -> dict[str, Survey]:
    """Return a survey for each side of the first If that an input switches, by what to call it.

    A model without such an If gets one survey, with an empty name.
    """
    for node in runner.main.operations:
        if node.operator != "If":
            continue
        condition = node.inputs[0]
        sources = value_sources(runner, condition)
        if sources.values and sources.shapes <= sources.values:
            switch = f"of {node.title}, which {wording.quoted(sorted(sources.values))} switches"
            return {
                f"the then-branch {switch}": Survey(runner.taking({condition: True})),
                f"the else-branch {switch}": Survey(runner.taking({condition: False})),
            }
    return {"": Survey(runner)}


def in_branches(by_branch: Mapping[str, list[T]]) -> Iterator[tuple[T, str]]:
    """Yield each item with the branch that it holds in, or once with "" if it holds in all."""
    for place, (branch, items) in enumerate(by_branch.items()):
        for item in items:
            if not all(item in others for others in by_branch.values()):
                yield item, branch
            elif place == 0:
                yield item, ""


def limit_findings(survey: Survey) -> Iterator[Finding]:
    """Yield a finding for each limit.

    Only a size that the export fixed is a warning. The others are how the model was built.
    """
    sizes = survey.sizes or {}
    for limit in survey.limits:
        finding = wording.stated(limit, survey.search, sizes)
        is_fixed_by_export = (
            limit.kind == "fixed" and wording.is_exported(limit) and not limit.given
        )
        if finding.id == "batch-fixed" or is_fixed_by_export:
            yield replace(finding, severity="warning")
        else:
            yield replace(finding, severity="info")
    for name, node in merged_batches(survey):
        batch = int(sizes[name])
        message = (
            f"The export fixed batch {batch} in {node.title}. A larger '{name}' does not "
            "fail, but its rows are joined, and the output keeps the first size."
        )
        remedy = wording.freeing(survey.search.runner, batch)
        data = {"dimension": name, "least": batch, "most": batch}
        yield Finding("batch-fixed", "warning", message, remedy, subject=node.label, data=data)
    if not survey.is_complete:
        message = "The model is too large to search all of its dynamic dimensions for limits."
        remedy = "Try your sizes with `workbench select`."
        yield Finding("limits-not-checked", "info", message, remedy)


def merged_batches(survey: Survey) -> Iterator[tuple[str, Operation]]:
    """Yield each batch that an output is declared to have, with a Reshape that joins its rows."""
    sizes = survey.sizes or {}
    for name in filter(survey.search.is_batch, sizes):
        with contextlib.suppress(TooLargeError):
            if node := _merging_node(survey.search, sizes, name):
                yield name, node


def _merging_node(search: SizeSearch, sizes: ChosenSizes, batch: str) -> Operation | None:
    runner = search.runner
    declared_shapes = {}
    for output in runner.graph.outputs:
        if output.shape and output.shape[0] in (batch, 1):
            declared_shapes[output.name] = output.shape
    larger = sizes | {batch: sizes[batch] + 2}
    if not declared_shapes or search.fault(larger):
        return None

    walk = runner.walk(search.axes, larger)
    for name, declared in declared_shapes.items():
        # An output that is declared with one row and a dynamic length may be meant so.
        if declared[0] != batch and not all(isinstance(side, int) for side in declared):
            continue
        shape = walk.tensor(name).shape
        if not shape or None in shape or shape == declared or shape[0] != sizes[batch]:
            continue
        if node := absorbing(runner, walk, [name], batch):
            return node
    return None
