"""Add what the model says to the explanation of its error."""

from msgspec.structs import replace

from workbench.commands.inspect.run import inspect
from workbench.diagnosis.logs.known.runs import TRACE_IT
from workbench.diagnosis.logs.known.settings import NO_OPTIMIZER
from workbench.diagnosis.logs.matching import node_title
from workbench.diagnosis.logs.records import ParsedError
from workbench.diagnosis.operands.failures import explain_node
from workbench.models.graph import Graph, TensorInfo
from workbench.results.records import Finding
from workbench.results.text import dimensions

_ABOUT_INPUTS = {
    "input-type",
    "input-shape",
    "input-name",
    "output-name",
    "input-not-sequence",
    "input-not-array",
}
_ABOUT_KERNELS = {"no-kernel", "kernels-here"}
_MOST_LISTED = 12
_NOTHING = Finding(
    "model-adds-nothing",
    "info",
    "The model shows nothing more about this text.",
    "Follow the other findings. `workbench inspect MODEL` lists its inputs and their limits.",
)


def with_model(findings: list[Finding], error: ParsedError | None, graph: Graph) -> list[Finding]:
    """A cause that the model shows replaces the list of likely ones."""
    lacks_kernel = any(each.id == "no-kernel" for each in findings)
    if error and lacks_kernel and _is_made_by_optimizer(error, graph):
        others = [each for each in findings if each.id not in _ABOUT_KERNELS]
        return [_optimizer_finding(error), *others]
    guesses = [each for each in findings if TRACE_IT in each.remedy]
    added = _from_model(findings, error, graph, bool(guesses)) or [_NOTHING]
    if added[0].severity == "error":
        findings = [each for each in findings if each not in guesses and each.id != "unrecognised"]
    findings = [
        replace(each, remedy=each.remedy.replace(TRACE_IT, "").strip()) for each in findings
    ]
    return [*(each for each in added if each.id not in {own.id for own in findings}), *findings]


def _is_made_by_optimizer(error: ParsedError, graph: Graph) -> bool:
    # ONNX Runtime also makes nodes when it expands a function, which no option turns off.
    if not error.operator or "_inlfunc_" in (error.node or ""):
        return False
    if error.operator not in graph.operators:
        return True
    if not error.node or graph.bodies:  # A body's nodes are known by title, not by operator.
        return False
    return all((node.name, node.operator) != (error.node, error.operator) for node in graph.nodes)


def _optimizer_finding(error: ParsedError) -> Finding:
    message = (
        f"The model does not have {node_title(error)}, for which there is no kernel. If this is "
        "the model that failed, a graph optimizer of ONNX Runtime made that node."
    )
    return Finding("optimizer-fault", "error", message, NO_OPTIMIZER)


def _from_model(
    findings: list[Finding], error: ParsedError | None, graph: Graph, is_open: bool
) -> list[Finding]:
    if any(each.id in _ABOUT_INPUTS for each in findings):
        message = f"The model takes {_listed(graph.inputs)}. It returns {_listed(graph.outputs)}."
        return [Finding("model-inputs", "info", message, "Use these names, types and shapes.")]
    if error and error.phase == "run":
        node, operator = error.node or "", error.operator or ""
        found = explain_node(graph.path, node=node, operator=operator, message=error.detail)
        return [found] if found and (is_open or found.severity == "error") else []
    if error and (error.phase == "load" or error.status == "NOT_IMPLEMENTED"):
        errors = [each for each in inspect(graph.path).findings if each.severity == "error"]
        return [each for each in errors if each.id != "does-not-load"]  # That repeats the text.
    return []


def _listed(tensors: tuple[TensorInfo, ...]) -> str:
    described = [_described(each) for each in tensors[:_MOST_LISTED]]
    return (", ".join(described) or "nothing") + (", …" if len(tensors) > _MOST_LISTED else "")


def _described(tensor: TensorInfo) -> str:
    shape = "any shape" if tensor.shape is None else dimensions(tensor.shape)
    return f"'{tensor.name}' ({tensor.type_name}, {shape})"
