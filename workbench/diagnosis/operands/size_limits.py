"""The limits that a model sets on the sizes that it declares as dynamic, found before any run."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import TypeVar

from msgspec.structs import replace

from workbench.diagnosis.operands import wording
from workbench.diagnosis.operands.dry_run import DryRunner
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.search import SizeLimit, Survey, TooLargeError
from workbench.diagnosis.operands.sizes import UNKNOWN
from workbench.diagnosis.operands.sources import absorbing, sources
from workbench.results.records import Finding

T = TypeVar("T")


def branch_surveys(runner: DryRunner) -> dict[str, Survey]:
    """One for each side of the first If that an input switches, by what to call it; or one only."""
    for node in (node for node in runner.main.operations if node.operator == "If"):
        condition = node.inputs[0]
        found = sources(runner, [(condition, True)])
        if found.values and found.shapes <= found.values:
            switch = f"of {node.title}, which {wording.quoted(sorted(found.values))} switches"
            return {
                f"the {side}-branch {switch}": Survey(runner.taking({condition: side == "then"}))
                for side in ("then", "else")
            }
    return {"": Survey(runner)}


def in_branches(found: Mapping[str, list[T]]) -> Iterator[tuple[T, str]]:
    """Each with the branch that it holds in, or with none if it holds in all."""
    for place, (branch, own) in enumerate(found.items()):
        for each in own:
            if not all(each in other for other in found.values()):
                yield each, branch
            elif place == 0:
                yield each, ""


def limit_findings(survey: Survey) -> Iterator[Finding]:
    """Only a size that the export fixed is a problem. The others are how the model was built."""
    sizes = survey.sizes or {}
    for limit in survey.limits:
        finding = wording.stated(limit, survey.search, sizes)
        is_problem = finding.id == "batch-fixed" or (limit.kind == "fixed" and _is_lost(limit))
        yield replace(finding, severity="warning" if is_problem else "info")
    for name, node in merged_batches(survey):
        message = (
            f"The export fixed batch {sizes[name]} in {node.title}. A larger '{name}' does not "
            "fail, but its rows are joined, and the output keeps the first size."
        )
        remedy = wording.freeing(survey.search.runner, sizes[name])
        yield Finding("batch-fixed", "warning", message, remedy)
    if not survey.is_complete:
        message = "The model is too large to search all of its dynamic dimensions for limits."
        yield Finding(
            "limits-not-checked", "info", message, "Try your sizes with `workbench select`."
        )


def _is_lost(limit: SizeLimit) -> bool:
    return wording.is_exported(limit) and not limit.given


def merged_batches(survey: Survey) -> Iterator[tuple[str, Operation]]:
    """Batches that an output is declared to have, but that a Reshape joins into one row."""
    search, sizes = survey.search, survey.sizes or {}
    runner: DryRunner = search.runner
    for name in filter(search.is_batch, sizes):
        outputs = [o.name for o in runner.graph.outputs if o.shape and o.shape[0] in (name, 1)]
        with contextlib.suppress(TooLargeError):
            if not outputs or search.fault(larger := sizes | {name: sizes[name] + 2}):
                continue
            walk = runner.walk(search.axes, larger)
            declared = {o.name: o.shape or () for o in runner.graph.outputs}
            for output in outputs:
                shape, said = walk.tensors.get(output, UNKNOWN).shape or (), declared[output]
                # An output that is declared with one row and a dynamic length may be meant so.
                is_unmeant = said[0] == name or all(isinstance(side, int) for side in said)
                is_lost = shape[:1] == (sizes[name],) and None not in shape and shape != said
                if is_unmeant and is_lost and (node := absorbing(runner, walk, [output], name)):
                    yield name, node
                    break
