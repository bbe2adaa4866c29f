"""Why a node failed, from the model: with the inputs that were fed, or from the message alone."""

import contextlib
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from workbench.diagnosis.operands import wording
from workbench.diagnosis.operands.dry_run import DryRunner, Fault, Walk, conditions_for, input_axes
from workbench.diagnosis.operands.node_report import NodeReport
from workbench.diagnosis.operands.operators import Operation
from workbench.diagnosis.operands.search import (
    LARGEST,
    ChosenSizes,
    SizeLimit,
    SizeLine,
    SizeSearch,
    Survey,
    TooLargeError,
    shifted,
)
from workbench.diagnosis.operands.sizes import open_name, opens_of, origin
from workbench.diagnosis.operands.sources import deciding, input_held_in, value_sources
from workbench.diagnosis.operands.wording import named_in_message, quoted, sentence, what_fails
from workbench.models.graph import Graph, read_graph
from workbench.results.records import Finding

# How many numbers of a message, or axes of the inputs, are tried. Each costs a dry run.
_MOST_TRIED = 8
# How many nodes that an error may mean are traced back. Each costs a walk through the graph.
_MOST_TRACED = 64


@dataclass(frozen=True)
class NodeDiagnosis:
    """What the model says about a failed node, and which inputs and sizes matter to it."""

    finding: Finding
    is_cause: bool  # False: it only says where the operands come from
    values_of: frozenset[str] | None = frozenset()  # inputs whose values matter; None: not known
    dimensions: frozenset[str] = frozenset()  # the open ones that matter
    working: Mapping[str, int] | None = None  # sizes for those of them that must change


class _BrokenLimit(NamedTuple):
    limit: SizeLimit
    gave: int | None  # the size that broke it, if the message holds that


def explain_node(
    model: Path,
    *,
    node: str,
    operator: str,
    message: str,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
) -> Finding | None:
    """Return the cause as an error or, where the model does not show one, what is true of the node.

    `node`, `operator` and `message` are ONNX Runtime's. If it named no node, the result is None.
    Raises WorkbenchError if the file is not a model.
    """
    report = NodeReport.read(message)
    if not report.operator:
        report = NodeReport(node, operator, message)
    diagnosis = diagnose(read_graph(model), report, shapes)
    return diagnosis.finding if diagnosis else None


def diagnose(
    graph: Graph,
    report: NodeReport,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    values: Mapping[str, Any] | None = None,
    assumed: Collection[str] = (),
) -> NodeDiagnosis | None:
    """Explain the failure of a node, with the shapes and values of the inputs if they are known.

    `assumed` names the dimensions whose sizes the user did not choose.
    """
    if not (report.node or report.operator):
        return None
    runner = DryRunner(graph)
    nodes = report.candidates(runner)
    if len(nodes) == 1:
        runner = runner.taking(conditions_for(nodes[0]))
    diagnosis = None
    with contextlib.suppress(TooLargeError):
        if shapes is not None:
            diagnosis = _from_inputs(runner, report, nodes, shapes, values, assumed)
        elif report.is_about_sizes:
            diagnosis = _from_message(Survey(runner), report, nodes)
    if diagnosis:
        return diagnosis

    # No cause was found, so say what is known of the node.
    if len(nodes) == 1:
        return _operands_only(runner, nodes[0])
    if nodes:
        return _ambiguous(runner, report, nodes)
    return _not_in_model(report, is_same_model=shapes is not None)


def shapes_of(feeds: Mapping[str, Any]) -> dict[str, tuple[int, ...]]:
    """Return the shape of each input that is a tensor."""
    return {name: value.shape for name, value in feeds.items() if isinstance(value, np.ndarray)}


# With the inputs that were fed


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
    if not walk.faults:
        return _bad_index(runner, report, nodes, walk)
    # ONNX Runtime may have fused or removed the node that fails first in the file.
    faults = [fault for fault in walk.faults if fault.node in nodes] or walk.faults
    fault = next(filter(report.shows, faults), faults[0])

    with_usual_values = runner.walk(axes, sizes, stops=False)
    if any(other.node is fault.node for other in with_usual_values.faults):
        return _of_sizes(SizeSearch(runner, axes), fault, sizes, assumed)
    return _of_values(runner, fault)


def _of_sizes(
    search: SizeSearch, fault: Fault, sizes: ChosenSizes, assumed: Collection[str]
) -> NodeDiagnosis:
    opens = fault.mismatch.opens
    working = _working_sizes(search, fault, sizes, assumed) or {}
    changed = {name: size for name, size in working.items() if size != sizes[name]}
    for name in changed:
        if name not in opens:
            continue
        for limit in SizeLine(search, working, name).limits():
            if not limit.allows(sizes[name]):
                finding = wording.stated(limit, search, working, sizes[name], name in assumed)
                message = f"{finding.message} {sentence(what_fails(fault))}"
                finding = replace(finding, message=message)
                return NodeDiagnosis(finding, is_cause=True, dimensions=opens, working=changed)
    finding = wording.must_agree(fault) or _mismatch(fault)
    return NodeDiagnosis(finding, is_cause=True, dimensions=opens, working=changed or None)


def _working_sizes(
    search: SizeSearch, fault: Fault, sizes: ChosenSizes, assumed: Collection[str]
) -> ChosenSizes | None:
    """Find sizes that work. One that was only assumed gives way before one that the user chose."""
    opens = fault.mismatch.opens
    if not opens:
        return None
    chosen = sizes.keys() - set(assumed)
    if opens - chosen:
        working = search.settled(sizes, kept=chosen)
        chosen_outgrows_table = opens & chosen and fault.mismatch.table
        if working is not None and not chosen_outgrows_table:
            return working
    return search.settled(sizes)


def _mismatch(fault: Fault) -> Finding:
    if opens := fault.mismatch.opens:
        remedy = f"Change the size of {quoted(sorted(opens))}."
    else:
        remedy = "No input decides these sizes, so the model itself is not valid. Export it again."
    message = sentence(what_fails(fault))
    data = wording.fault_data(fault)
    return Finding("size-mismatch", "error", message, remedy, subject=fault.node.label, data=data)


def _of_values(runner: DryRunner, fault: Fault) -> NodeDiagnosis:
    node = fault.node
    mismatch = fault.mismatch
    inputs = frozenset(deciding(runner, node).values)
    if mismatch.need == "index":
        indices = node.inputs[mismatch.operand]
        finding = _outside_table(runner, node, indices, index=mismatch.got, rows=mismatch.wanted)
    else:
        names = quoted(sorted(inputs)) or "the inputs"
        finding = Finding(
            "values-do-not-fit",
            "error",
            f"{sentence(what_fails(fault))} The values of {names} decide that.",
            f"Check the values of {names}.",
            subject=node.label,
            data={"operator": node.operator, "inputs": named_in_message(inputs)},
        )
    return NodeDiagnosis(finding, is_cause=True, values_of=inputs)


def _outside_table(
    runner: DryRunner, node: Operation, indices: str, index: int, rows: int
) -> Finding:
    """Word an index, held in the tensor `indices`, that lies outside the node's table."""
    where = f"{node.title} looks it up in {wording.table_of(rows)}"
    if held := input_held_in(runner, indices):
        inputs = {held}
        message = f"The input '{held}' holds {index}, and {where}."
        remedy = f"Keep the values of '{held}' from 0 to {rows - 1}."
        if origin(rows).kind == "weight" and "pos" not in held.lower():
            remedy += " If they are token ids, use the tokenizer that belongs to this model."
    else:
        inputs = value_sources(runner, indices).values
        names = quoted(sorted(inputs))
        message = f"The index {index} is computed from the values of {names}, and {where}."
        remedy = f"Check the values of {names}."
    # The index is a value of the user's input, so it stays out of the data.
    data = {"operator": node.operator, "inputs": named_in_message(inputs), "rows": int(rows)}
    return Finding("index-outside-table", "error", message, remedy, subject=node.label, data=data)


# From the message alone


def _bad_index(
    runner: DryRunner, report: NodeReport, nodes: list[Operation], walk: Walk
) -> NodeDiagnosis | None:
    """Explain a failed Gather from the index and the range that the message gives."""
    if report.index is None:
        return None
    diagnoses = []
    for node in nodes:
        if node.operator != "Gather":
            continue
        table = walk.tensor(node.inputs[0]).shape or ()
        axis = node.attributes.get("axis", 0)
        if not -len(table) <= axis < len(table):
            continue
        rows = table[axis]
        inputs = frozenset(value_sources(runner, node.inputs[1]).values)
        if rows is None or origin(rows).opens or not inputs:
            continue
        if rows - 1 in report.numbers:
            finding = _outside_table(runner, node, node.inputs[1], report.index, rows)
            diagnoses.append(NodeDiagnosis(finding, is_cause=True, values_of=inputs))
        elif len(nodes) == 1 and len(report.numbers) > 1:
            here = f"{node.title} has a table of {rows} rows here"
            return _other_model(node, here, {"rows": int(rows)})
    if len(diagnoses) == 1:
        return diagnoses[0]
    return None


def _other_model(node: Operation, here: str, data: dict[str, Any]) -> NodeDiagnosis:
    message = f"The error does not fit this model: {here}, and the error gives other sizes."
    remedy = "Give `--model` the file that the failing session loaded."
    finding = Finding("other-model", "warning", message, remedy, subject=node.label, data=data)
    return NodeDiagnosis(finding, is_cause=False, values_of=None)


def _from_message(
    survey: Survey, report: NodeReport, nodes: list[Operation]
) -> NodeDiagnosis | None:
    """Look for sizes at which the node fails as the message says."""
    search = survey.search
    sizes = survey.sizes or survey.guess
    walk = search.runner.walk(search.axes, sizes, stops=False)
    if report.is_about_reuse:
        return _before_reuse(survey, report, nodes, walk)

    shown: list[_BrokenLimit] = []  # The message holds the very sizes of their faults.
    fitting: list[_BrokenLimit] = []  # It does not, but nothing in it speaks against them.
    contradicted: list[SizeLimit] = []
    for limit, size, fault in _faults_beyond_limits(survey, sizes, report, nodes, walk):
        if report.shows(fault):
            gave = size if _holds_input_size(report, fault, limit.dimension, size) else None
            shown.append(_BrokenLimit(limit, gave))
        elif len(nodes) != 1:
            continue
        elif report.contradicts(fault):
            contradicted.append(limit)
        else:
            fitting.append(_BrokenLimit(limit, gave=None))

    disagreement = None
    if not shown:
        disagreement = _disagreement(survey, sizes, nodes)
    if shown or fitting:
        finding = _state_together(shown or fitting, search, sizes)
        message = finding.message
        remedy = finding.remedy
        if not nodes:
            message += f" The error has the same sizes, though {report.title} is not in the file."
        if disagreement:
            message += f" Or else: {disagreement.message}"
            remedy += f" {disagreement.remedy}"
        return NodeDiagnosis(replace(finding, message=message, remedy=remedy), is_cause=True)
    if disagreement:
        return NodeDiagnosis(disagreement, is_cause=True)
    if diagnosis := _bad_index(search.runner, report, nodes, walk):
        return diagnosis
    if contradicted:
        limit = contradicted[0]
        here = f"here {nodes[0].title} needs '{limit.dimension}' to be {wording.allowed(limit)}"
        return _other_model(nodes[0], here, {"dimension": limit.dimension})
    for fault in walk.faults:  # The node may fail whatever the inputs are.
        if fault.node in nodes and not fault.mismatch.opens and not report.contradicts(fault):
            return NodeDiagnosis(_mismatch(fault), is_cause=True)
    return None


def _faults_beyond_limits(
    survey: Survey, sizes: ChosenSizes, report: NodeReport, nodes: list[Operation], walk: Walk
) -> Iterator[tuple[SizeLimit, int, Fault]]:
    """Yield each limit with a size that breaks it, and a fault of the reported node there."""
    search = survey.search
    reported = _reported_sizes(report, nodes, walk)
    for limit in survey.limits:
        name = limit.dimension
        for size in _sizes_to_try(limit, report, start=sizes[name]):
            moved = shifted(sizes, (name, *limit.partners), size - sizes[name])
            trial = search.runner.walk(search.axes, sizes | reported | moved, stops=False)
            for fault in trial.faults:
                if name in fault.mismatch.opens and (not nodes or fault.node in nodes):
                    yield limit, size, fault


def _reported_sizes(report: NodeReport, nodes: list[Operation], walk: Walk) -> ChosenSizes:
    """Read the sizes of open dimensions from the message's shape of the node's first operand."""
    if not (nodes and nodes[0].inputs and report.shapes):
        return {}
    shape = walk.tensor(nodes[0].inputs[0]).shape or ()
    if len(shape) != len(report.shapes[0]):
        return {}
    sizes = {}
    for side, size in zip(shape, report.shapes[0], strict=True):
        name = open_name(side)
        if name and size > 0:
            sizes[name] = size
    return sizes


def _sizes_to_try(limit: SizeLimit, report: NodeReport, start: int) -> Iterator[int]:
    """Yield sizes that break a limit: the numbers in the message, and then some near the limit."""
    least = limit.least or 1
    near = [limit.failing, least - 1, least // 2, 1]
    if limit.kind == "multiple":
        # Each power of two makes another level of a pyramid the first to fail.
        near += [start + 2**power for power in range(limit.stride.bit_length())]
    for size in dict.fromkeys([*report.numbers[:_MOST_TRIED], *near]):
        if 0 < size <= LARGEST and not limit.allows(size):
            yield size


def _holds_input_size(report: NodeReport, fault: Fault, dimension: str, size: int) -> bool:
    """Say whether the message gives the size of the input itself, and not one computed from it."""
    mismatch = fault.mismatch
    sides = (*fault.operands[0].sides, mismatch.got, mismatch.wanted)
    reaches_node = any(open_name(side) == dimension for side in sides)
    return reaches_node and size in report.numbers and mismatch.need != "index"


def _state_together(broken: list[_BrokenLimit], search: SizeSearch, sizes: ChosenSizes) -> Finding:
    """State the first broken limit of each dimension, all in one finding."""
    by_dimension: dict[str, _BrokenLimit] = {}
    for candidate in broken:
        by_dimension.setdefault(candidate.limit.dimension, candidate)
    findings = [wording.stated(limit, search, sizes, gave) for limit, gave in by_dimension.values()]
    message = " ".join(finding.message for finding in findings)
    remedy = " ".join(dict.fromkeys(finding.remedy for finding in findings))
    return replace(findings[0], message=message, remedy=remedy)


def _before_reuse(
    survey: Survey, report: NodeReport, nodes: list[Operation], walk: Walk
) -> NodeDiagnosis | None:
    """Explain a buffer that could not be used again by the stride that the model needs.

    The plan of memory can meet two sizes that differ before the node that needs them equal.
    """
    if len(nodes) != 1 or len(report.shapes) < 2 or not survey.sizes:
        return None
    output = next(iter(nodes[0].outputs), "")
    axes = zip(walk.tensor(output).shape or (), *report.shapes[:2], strict=False)
    opens = opens_of(side for side, planned, needed in axes if planned != needed)
    for limit in survey.limits:
        if limit.dimension in opens and limit.kind == "multiple":
            return NodeDiagnosis(wording.stated(limit, survey.search, survey.sizes), is_cause=True)
    return None


def _disagreement(survey: Survey, sizes: ChosenSizes, nodes: list[Operation]) -> Finding | None:
    """Return a finding if the node fails when the sizes of two inputs differ."""
    if len(nodes) != 1 or survey.sizes is None:
        return None
    node = nodes[0]
    pairs = _sizes_that_must_agree(survey.search, sizes, node)
    if not pairs:
        return None
    axes = frozenset().union(*pairs)
    message = sentence(f"{node.title} needs {', and '.join(pairs.values())}")
    remedy = "Give those inputs sizes that agree."
    if any("mask" in axis.lower() for axis in axes):
        remedy += " A mask must cover every token, past ones too."
    data = {"operator": node.operator, "axes": sorted(axes)}
    return Finding("sizes-disagree", "error", message, remedy, subject=node.label, data=data)


def _sizes_that_must_agree(
    search: SizeSearch, sizes: ChosenSizes, node: Operation
) -> dict[frozenset[str], str]:
    """Describe each pair of sizes that a node compares, by the axes that they depend on.

    ONNX Runtime does not check that axes of one name have one size, so each is changed alone.
    """
    runner = search.runner
    without_ones = {name: 2 if size == 1 else size for name, size in sizes.items()}
    if not search.fault(without_ones):
        sizes = without_ones  # 1 would broadcast.
    shapes = {}
    for name, sides in search.axes.items():
        shapes[name] = tuple(sizes[side] if isinstance(side, str) else side for side in sides)
    axes, axis_sizes = input_axes(runner.graph, shapes, by_name=False)

    walk = runner.walk(axes, axis_sizes)
    reaching = set[str]()
    for name in node.inputs:
        operand = walk.tensor(name)
        reaching |= operand.opens | opens_of(operand.shape or ())

    pairs = {}
    for axis in sorted(reaching)[:_MOST_TRIED]:
        one_larger = axis_sizes | {axis: axis_sizes[axis] + 1}
        for fault in runner.walk(axes, one_larger, stops=False).faults:
            if fault.node is node and wording.must_agree(fault):
                got = _described(fault.mismatch.got)
                wanted = _described(fault.mismatch.wanted)
                pairs[fault.mismatch.opens] = f"{got} to agree with {wanted}"
    return pairs


def _described(size: int) -> str:
    if open_name(size):
        return wording.where_from(size)
    return f"a size {wording.where_from(size)}"


# Where no cause was found


def _operands_only(runner: DryRunner, node: Operation) -> NodeDiagnosis:
    sources = deciding(runner, node)
    only_shapes = sources.shapes - sources.values
    checks = []
    if sources.values:
        checks.append(f"the values of {quoted(sorted(sources.values))}")
    if only_shapes:
        checks.append(f"the shape of {quoted(sorted(only_shapes))}")
    if checks:
        remedy = f"Check {', and '.join(checks)}."
    else:
        remedy = "No input reaches this node. Export the model again."
    message = wording.operand_sources(runner, node)
    data = {
        "operator": node.operator,
        "values_of": named_in_message(sources.values),
        "shapes_of": named_in_message(only_shapes),
    }
    finding = Finding("node-operands", "info", message, remedy, subject=node.label, data=data)
    return NodeDiagnosis(finding, is_cause=False, values_of=frozenset(sources.values))


def _ambiguous(runner: DryRunner, report: NodeReport, nodes: list[Operation]) -> NodeDiagnosis:
    message = f"{len(nodes):,} nodes of this model could be {report.title}."
    remedy = "Give each node a name of its own, and run the model again."
    data = {"operator": report.operator, "count": len(nodes)}
    finding = Finding("node-ambiguous", "info", message, remedy, subject=report.node, data=data)
    inputs = None
    if len(nodes) <= _MOST_TRACED:
        inputs = frozenset().union(*(deciding(runner, node).values for node in nodes))
    return NodeDiagnosis(finding, is_cause=False, values_of=inputs)


def _not_in_model(report: NodeReport, is_same_model: bool) -> NodeDiagnosis:
    message = sentence(f"{report.title} is not in this model")
    if is_same_model:
        message += " ONNX Runtime made that node while it optimized the graph."
    else:
        message += (
            " ONNX Runtime may have made it while it optimized the graph, or the error is of "
            "another model."
        )
    remedy = (
        "Run it with `graph_optimization_level` at `ORT_DISABLE_ALL`, so that the error names a "
        "node of the file."
    )
    data = {"operator": report.operator}
    finding = Finding("node-not-in-model", "info", message, remedy, subject=report.node, data=data)
    return NodeDiagnosis(finding, is_cause=False, values_of=None)
