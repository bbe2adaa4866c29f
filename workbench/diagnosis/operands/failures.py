"""Why a node failed, from the model: with the inputs that were fed, or from the message alone."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from workbench.diagnosis.operands import wording
from workbench.diagnosis.operands.dry_run import (
    DryRunner,
    Fault,
    conditions_for,
    input_axes,
    open_name,
)
from workbench.diagnosis.operands.node_report import NodeReport
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.search import (
    LARGEST,
    SizeLimit,
    SizeLine,
    SizeSearch,
    Survey,
    TooLargeError,
)
from workbench.diagnosis.operands.sizes import UNKNOWN, opens_of, origin
from workbench.diagnosis.operands.sources import deciding, input_held_in, sources
from workbench.diagnosis.operands.wording import quoted, sentence, what_fails
from workbench.models.graph import Graph, read_graph
from workbench.results.records import Finding

_MOST_TRIED = 8  # numbers of a message, or axes of the inputs


@dataclass(frozen=True)
class NodeDiagnosis:
    finding: Finding
    is_cause: bool  # False: it only says where the operands come from
    values_of: frozenset[str] | None = frozenset()  # inputs whose values matter; None: not known
    dimensions: frozenset[str] = frozenset()  # the open ones that matter
    working: Mapping[str, int] | None = None  # sizes for those of them that must change


def explain_node(
    model: Path,
    *,
    node: str,
    operator: str,
    message: str,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
) -> Finding | None:
    """The cause as an error or, where the model does not show one, what is true of the node.

    `node`, `operator` and `message` are ONNX Runtime's. None: it named no node, and the model says
    nothing about the message. Raises WorkbenchError if the file is not a model.
    """
    report = NodeReport.read(message)
    report = report if report.operator else NodeReport(node, operator, message)
    found = diagnose(read_graph(model), report, shapes)
    return found.finding if found else None


def diagnose(
    graph: Graph,
    report: NodeReport,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    values: Mapping[str, Any] | None = None,
    assumed: Collection[str] = (),
) -> NodeDiagnosis | None:
    """`assumed` names the dimensions whose sizes the user did not choose."""
    if not (report.node or report.operator):
        return None
    runner = DryRunner(graph)
    nodes = report.candidates(runner)
    if len(nodes) == 1:
        runner = runner.taking(conditions_for(nodes[0]))
    with contextlib.suppress(TooLargeError):
        if shapes is None:
            found = _from_message(Survey(runner), report, nodes) if report.is_about_sizes else None
        else:
            found = _from_inputs(runner, report, nodes, shapes, values, assumed)
        if found:
            return found
    return _partly(runner, report, nodes, is_same_model=shapes is not None)


def _from_inputs(
    runner: DryRunner,
    report: NodeReport,
    nodes: list[Operation],
    shapes: Mapping[str, tuple[int, ...]],
    values: Mapping[str, Any] | None,
    assumed: Collection[str],
) -> NodeDiagnosis | None:
    axes, sizes = input_axes(runner.graph, shapes)
    walk = runner.walk(axes, sizes, values, stops=False)
    named = [each for each in walk.faults if each.node in nodes]
    # ONNX Runtime may have fused or removed the node that fails first in the file.
    if not (faults := named or walk.faults):
        return _bad_index(runner, report, nodes, walk.tensors)
    fault = next((each for each in faults if report.shows(each)), faults[0])
    if all(each.node is not fault.node for each in runner.walk(axes, sizes, stops=False).faults):
        return _of_values(runner, fault)
    search, opens = SizeSearch(runner, axes), fault.mismatch.opens
    # A size that was only assumed gives way before one that the user chose.
    chosen = sizes.keys() - set(assumed)
    working = search.settled(sizes, chosen) if opens - chosen else None
    if working is None or (opens & chosen and fault.mismatch.table):
        working = search.settled(sizes) if opens else None
    changed = {name: size for name, size in (working or {}).items() if size != sizes[name]}
    for name in (name for name in changed if name in opens):
        assert working is not None
        for limit in SizeLine(search, working, name).limits():
            if not limit.allows(sizes[name]):
                finding = wording.stated(limit, search, working, sizes[name], name in assumed)
                finding = replace(
                    finding, message=f"{finding.message} {sentence(what_fails(fault))}"
                )
                return NodeDiagnosis(finding, True, dimensions=opens, working=changed)
    finding = wording.must_agree(fault) or _mismatch(fault)
    return NodeDiagnosis(finding, True, dimensions=opens, working=changed or None)


def _mismatch(fault: Fault) -> Finding:
    remedy = "No input decides these sizes, so the model itself is not valid. Export it again."
    if opens := fault.mismatch.opens:
        remedy = f"Change the size of {quoted(sorted(opens))}."
    return Finding("size-mismatch", "error", sentence(what_fails(fault)), remedy)


def _of_values(runner: DryRunner, fault: Fault) -> NodeDiagnosis:
    node, mismatch = fault.node, fault.mismatch
    inputs = frozenset(deciding(runner, node).values)
    if mismatch.need == "index":
        finding = _outside_table(runner, node, mismatch.operand, mismatch.got, mismatch.wanted)
    else:
        names = quoted(sorted(inputs)) or "the inputs"
        message = f"{sentence(what_fails(fault))} The values of {names} decide that."
        finding = Finding("values-do-not-fit", "error", message, f"Check the values of {names}.")
    return NodeDiagnosis(finding, True, inputs)


def _outside_table(runner: DryRunner, node: Operation, at: int, index: int, rows: int) -> Finding:
    where = f"{node.title} looks it up in {wording.table_of(rows)}"
    if held := input_held_in(runner, node.inputs[at]):
        message = f"The input '{held}' holds {index}, and {where}."
        remedy = f"Keep the values of '{held}' from 0 to {rows - 1}."
        if origin(rows).kind == "weight" and "pos" not in held.lower():
            remedy += " If they are token ids, use the tokenizer that belongs to this model."
    else:
        names = quoted(sorted(sources(runner, [(node.inputs[at], True)]).values))
        message = f"The index {index} is computed from the values of {names}, and {where}."
        remedy = f"Check the values of {names}."
    return Finding("index-outside-table", "error", message, remedy)


def _bad_index(
    runner: DryRunner, report: NodeReport, nodes: list[Operation], tensors: Mapping[str, Any]
) -> NodeDiagnosis | None:
    """The message gives the index and the range, so the values need not be at hand."""
    found = []
    for node in (node for node in nodes if node.operator == "Gather" and report.index is not None):
        table, axis = (
            tensors.get(node.inputs[0], UNKNOWN).shape or (),
            node.attributes.get("axis", 0),
        )
        rows = table[axis] if -len(table) <= axis < len(table) else None
        inputs = frozenset(sources(runner, [(node.inputs[1], True)]).values)
        if rows is None or origin(rows).opens or not inputs:
            continue
        if rows - 1 in report.numbers:
            finding = _outside_table(runner, node, 1, report.index or 0, rows)
            found.append(NodeDiagnosis(finding, True, inputs))
        elif len(nodes) == 1 and len(report.numbers) > 1:
            return _other_model(f"{node.title} has a table of {rows} rows here")
    return found[0] if len(found) == 1 else None


def _other_model(here: str) -> NodeDiagnosis:
    message = f"The error does not fit this model: {here}, and the error gives other sizes."
    remedy = "Give `--model` the file that the failing session loaded."
    return NodeDiagnosis(Finding("other-model", "warning", message, remedy), False, None)


def _from_message(
    survey: Survey, report: NodeReport, nodes: list[Operation]
) -> NodeDiagnosis | None:
    """Look for sizes at which the node fails as the message says."""
    search, runner = survey.search, survey.search.runner
    sizes = survey.sizes or survey.guess
    tensors = runner.walk(search.axes, sizes, stops=False).tensors
    if report.is_about_reuse:
        return _before_reuse(survey, report, nodes, tensors)
    possible: list[tuple[SizeLimit, Fault]] = []
    shown: list[tuple[SizeLimit, int | None]] = []
    for limit in survey.limits:
        for size, others in _sizes_to_try(limit, report, nodes, sizes, tensors):
            change = size - sizes[limit.dimension]
            moved = {
                name: max(sizes[name] + change, 1) for name in (limit.dimension, *limit.partners)
            }
            for fault in runner.walk(search.axes, sizes | others | moved, stops=False).faults:
                if limit.dimension not in fault.mismatch.opens or (
                    nodes and fault.node not in nodes
                ):
                    continue
                if report.shows(fault):
                    # Only then does the message hold the input's own size.
                    seen = (*fault.operands[0].sides, fault.mismatch.got, fault.mismatch.wanted)
                    is_own = any(open_name(side) == limit.dimension for side in seen)
                    is_own = is_own and size in report.numbers and fault.mismatch.need != "index"
                    shown.append((limit, size if is_own else None))
                elif len(nodes) == 1:
                    possible.append((limit, fault))
    fitting = [(limit, None) for limit, fault in possible if not report.contradicts(fault)]
    tie = None if shown else _disagreement(survey, sizes, report, nodes)
    if tie and not fitting:
        return NodeDiagnosis(tie, True)
    if chosen := {limit.dimension: (limit, gave) for limit, gave in reversed(shown or fitting)}:
        said = [wording.stated(limit, search, sizes, gave) for limit, gave in chosen.values()][::-1]
        message = " ".join(each.message for each in said)
        remedy = " ".join(dict.fromkeys(each.remedy for each in said))
        if not nodes:
            message += f" The error has the same sizes, though {report.title} is not in the file."
        if tie:
            message, remedy = f"{message} Or else: {tie.message}", f"{remedy} {tie.remedy}"
        return NodeDiagnosis(replace(said[0], message=message, remedy=remedy), True)
    if found := _bad_index(runner, report, nodes, tensors):
        return found
    if possible:
        limit = possible[0][0]
        rule = f"'{limit.dimension}' to be {wording.allowed(limit)}"
        return _other_model(f"here {nodes[0].title} needs {rule}")
    for fault in runner.walk(search.axes, sizes, stops=False).faults:
        if fault.node in nodes and not fault.mismatch.opens and not report.contradicts(fault):
            return NodeDiagnosis(_mismatch(fault), True)
    return None


def _before_reuse(
    survey: Survey, report: NodeReport, nodes: list[Operation], tensors: Mapping[str, Any]
) -> NodeDiagnosis | None:
    """The plan of memory can meet two sizes that differ before the node that needs them equal."""
    if len(nodes) != 1 or len(report.shapes) < 2 or not survey.sizes:
        return None
    made = tensors.get(next(iter(nodes[0].outputs), ""), UNKNOWN).shape or ()
    sides = zip(made, *report.shapes[:2], strict=False)
    opens = opens_of(side for side, planned, needed in sides if planned != needed)
    limits = [e for e in survey.limits if e.dimension in opens and e.kind == "multiple"]
    if not limits:
        return None
    return NodeDiagnosis(wording.stated(limits[0], survey.search, survey.sizes), True)


def _sizes_to_try(
    limit: SizeLimit,
    report: NodeReport,
    nodes: list[Operation],
    sizes: dict[str, int],
    tensors: Mapping[str, Any],
) -> Iterator[tuple[int, dict[str, int]]]:
    """Sizes beyond the limit, each with what the message says of the other dimensions."""
    others: dict[str, int] = {}
    for node in (node for node in nodes[:1] if report.shapes and node.inputs):
        own = tensors.get(node.inputs[0], UNKNOWN).shape or ()
        if len(own) == len(report.shapes[0]):
            pairs = zip(own, report.shapes[0], strict=True)
            others = {name: n for side, n in pairs if (name := open_name(side)) and n > 0}
    near = [limit.failing, (limit.least or 1) - 1, (limit.least or 1) // 2, 1]
    if limit.kind == "multiple":
        near += [sizes[limit.dimension] + 2**n for n in range(limit.stride.bit_length())]
    for size in dict.fromkeys([*report.numbers[:_MOST_TRIED], *near]):
        if 0 < size <= LARGEST and not limit.allows(size):
            yield size, others


def _disagreement(
    survey: Survey, sizes: dict[str, int], report: NodeReport, nodes: list[Operation]
) -> Finding | None:
    """ONNX Runtime does not check that axes of one name have one size, so each is tried alone."""
    if len(nodes) != 1 or survey.sizes is None:
        return None
    runner, [node] = survey.search.runner, nodes
    larger = {k: 2 if v == 1 else v for k, v in sizes.items()}  # 1 would broadcast.
    sizes = sizes if survey.search.fault(larger) else larger
    shapes = {
        name: tuple(sizes[side] if isinstance(side, str) else side for side in own)
        for name, own in survey.search.axes.items()
    }
    axes, apart = input_axes(runner.graph, shapes, by_name=False)
    tensors = runner.walk(axes, apart).tensors
    operands = [tensors.get(name, UNKNOWN) for name in node.inputs]
    opens = {n for each in operands for side in each.shape or () for n in origin(side).opens}
    opens.update(*(each.opens for each in operands))
    pairs: dict[frozenset[str], str] = {}
    for name in sorted(opens)[:_MOST_TRIED]:
        for fault in runner.walk(axes, apart | {name: apart[name] + 1}, stops=False).faults:
            got, wanted = fault.mismatch.got, fault.mismatch.wanted
            if fault.node is node and wording.must_agree(fault):
                pairs[fault.mismatch.opens] = f"{_named(got)} to agree with {_named(wanted)}"
    if not pairs:
        return None
    message = sentence(f"{node.title} needs {', and '.join(pairs.values())}")
    remedy = "Give those inputs sizes that agree. A mask must cover every token, past ones too."
    if not any("mask" in name.lower() for each in pairs for name in each):
        remedy = "Give those inputs sizes that agree."
    return Finding("sizes-disagree", "error", message, remedy)


def _named(size: int) -> str:
    return wording.where_from(size) if open_name(size) else f"a size {wording.where_from(size)}"


def _partly(
    runner: DryRunner, report: NodeReport, nodes: list[Operation], is_same_model: bool
) -> NodeDiagnosis:
    if len(nodes) == 1:
        found = deciding(runner, nodes[0])
        parts = {"values": found.values, "shape": found.shapes - found.values}
        checks = [
            f"the {what} of {quoted(sorted(names))}" for what, names in parts.items() if names
        ]
        remedy = f"Check {', and '.join(checks)}."
        if not checks:
            remedy = "No input reaches this node. Export the model again."
        finding = Finding(
            "node-operands", "info", wording.operand_sources(runner, nodes[0]), remedy
        )
        return NodeDiagnosis(finding, False, frozenset(found.values))
    if nodes:
        message = f"{len(nodes):,} nodes of this model could be {report.title}."
        remedy = "Give each node a name of its own, and run the model again."
        values = frozenset().union(*(deciding(runner, node).values for node in nodes[:64]))
        finding = Finding("node-ambiguous", "info", message, remedy)
        return NodeDiagnosis(finding, False, values if len(nodes) <= 64 else None)
    message = f"{sentence(f'{report.title} is not in this model')} ONNX Runtime "
    if is_same_model:
        message += "made that node while it optimized the graph."
    else:
        message += (
            "may have made it while it optimized the graph, or the error is of another model."
        )
    remedy = (
        "Run it with `graph_optimization_level` at `ORT_DISABLE_ALL`, so that the error names a "
        "node of the file."
    )
    return NodeDiagnosis(Finding("node-not-in-model", "info", message, remedy), False, None)


def shapes_of(feeds: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}
