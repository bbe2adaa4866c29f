"""Add what the model says to the explanation of its error."""

from workbench.commands.inspect.run import inspect
from workbench.diagnosis.kernels.error import made_by_optimizer
from workbench.diagnosis.known import kind_of
from workbench.diagnosis.logs.partial import UNRECOGNISED
from workbench.diagnosis.logs.records import ParsedError
from workbench.diagnosis.logs.wording import MODEL_CAN_TELL
from workbench.diagnosis.operands.failures import explain_node
from workbench.models.graph import Graph, TensorInfo
from workbench.results.records import Finding
from workbench.results.text import dimensions

_MOST_LISTED = 12  # A decoder has dozens of inputs and outputs for its cache.
_NOTHING = Finding(
    "model-adds-nothing",
    "info",
    "The model shows nothing more about this text.",
    "Follow the other findings. `workbench inspect MODEL` lists its inputs and their limits.",
)


def with_model(findings: list[Finding], error: ParsedError | None, graph: Graph) -> list[Finding]:
    """Return the findings after the model's. A cause that it shows replaces the likely ones."""
    if error and any(map(_is_about_kernel, findings)):
        fault = made_by_optimizer(error, graph)
        if fault:
            others = [finding for finding in findings if not _is_about_kernel(finding)]
            return [fault, *(finding for finding in others if finding.id != "kernels-here")]

    added = _from_model(findings, error, graph)
    if not added:
        added = [_NOTHING]
    if added[0].severity == "error":
        findings = [finding for finding in findings if not _lacks_cause(finding)]
    known_ids = {finding.id for finding in findings}
    return [finding for finding in added if finding.id not in known_ids] + findings


def _is_about_kernel(finding: Finding) -> bool:
    return kind_of(finding.id).is_about_kernel


def _lacks_cause(finding: Finding) -> bool:
    return finding.id == UNRECOGNISED or MODEL_CAN_TELL in finding.data


def _from_model(findings: list[Finding], error: ParsedError | None, graph: Graph) -> list[Finding]:
    if any(kind_of(finding.id).is_about_inputs for finding in findings):
        return [_inputs_finding(graph)]
    if error is None:
        return []
    if error.phase == "run":
        of_node = explain_node(
            graph.path, node=error.node or "", operator=error.operator or "", message=error.detail
        )
        # Where the operands come from helps only while the cause is open.
        is_open = any(MODEL_CAN_TELL in finding.data for finding in findings)
        if of_node and (is_open or of_node.severity == "error"):
            return [of_node]
    elif error.phase == "load" or error.status == "NOT_IMPLEMENTED":
        errors = [
            finding for finding in inspect(graph.path).findings if finding.severity == "error"
        ]
        # That one repeats the text.
        return [finding for finding in errors if finding.id != "does-not-load"]
    return []


def _inputs_finding(graph: Graph) -> Finding:
    message = f"The model takes {_listed(graph.inputs)}. It returns {_listed(graph.outputs)}."
    data = {
        "inputs": [tensor.name for tensor in graph.inputs[:_MOST_LISTED]],
        "outputs": [tensor.name for tensor in graph.outputs[:_MOST_LISTED]],
    }
    return Finding("model-inputs", "info", message, "Use these names, types and shapes.", data=data)


def _listed(tensors: tuple[TensorInfo, ...]) -> str:
    if not tensors:
        return "nothing"
    described = [_described(tensor) for tensor in tensors[:_MOST_LISTED]]
    if len(tensors) > _MOST_LISTED:
        described.append("…")
    return ", ".join(described)


def _described(tensor: TensorInfo) -> str:
    shape = "any shape" if tensor.shape is None else dimensions(tensor.shape)
    return f"'{tensor.name}' ({tensor.type_name}, {shape})"
