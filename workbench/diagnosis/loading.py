"""Why ONNX Runtime refused to load a model."""

import re

from workbench.diagnosis.kernels.trials import NO_KERNEL, missing_cpu_kernel
from workbench.diagnosis.logs.recognition import recognise
from workbench.diagnosis.obstacles import Limits, obstacles, runtime_limits
from workbench.diagnosis.schemas import schema_at, standard_versions
from workbench.models.graph import Graph
from workbench.runtime.failure import Cause, LoadFailure, TryLoading

_NO_SCHEMA = re.compile(r"No Op registered for (\w+) with domain_version of (\d+)")
_DEPRECATED = re.compile(r"Op registered for (\w+) is deprecated in domain_version of (\d+)")
_BAD_TYPE = re.compile(r"Type 'tensor\((\w+)\)' of input parameter .*? of operator \((\w+)\)")


def load_cause(failure: LoadFailure) -> Cause:
    """Say why the model does not load: from its graph, then the operator at fault, then the log."""
    graph = failure.workload.graph
    reason = failure.error.reason
    start = f"ONNX Runtime {failure.runtime_version} cannot load {failure.workload.record.name}"
    limits = runtime_limits(failure.worker, failure.runtime_version)

    if findings := list(obstacles(graph, limits, failure.has_custom_ops)):
        messages = " ".join(finding.message for finding in findings)
        remedies = dict.fromkeys(finding.remedy for finding in findings)
        return Cause(f"{start}. {messages}", " ".join(remedies))
    if cause := operator_cause(graph, reason, limits, failure.try_loading):
        return Cause(f"{start}. {cause.message}", cause.remedy)
    remedy = known_remedy(failure.error.log) or "Export the model again, or upgrade ONNX Runtime."
    return Cause(f"{start}: {reason}.", remedy, is_certain=False)


def known_remedy(log: str) -> str | None:
    """Return the remedy for the first known error in a log."""
    for finding in recognise(log):
        if finding.severity == "error":
            return finding.remedy
    return None


def operator_cause(
    graph: Graph, reason: str, limits: Limits, try_loading: TryLoading
) -> Cause | None:
    """Say what is wrong with the operator that ONNX Runtime's `reason` names, if it names one."""
    if match := _NO_SCHEMA.search(reason):
        return _not_yet_standard(graph, operator=match[1], opset=int(match[2]))
    if match := _DEPRECATED.search(reason):
        return _deprecated(graph, operator=match[1], opset=int(match[2]))
    if match := _BAD_TYPE.search(reason):
        return _type_refused(graph, limits, operator=match[2], type_name=match[1])
    match = NO_KERNEL.search(reason)
    if match and not graph.is_ort_format:
        return missing_cpu_kernel(graph, limits, try_loading, match["operator"], match["node"])
    return None


def _domain_of(graph: Graph, operator: str) -> str:
    return next((node.domain for node in graph.nodes if node.operator == operator), "")


def _not_yet_standard(graph: Graph, operator: str, opset: int) -> Cause | None:
    domain = _domain_of(graph, operator)
    first = min(standard_versions(domain, operator), default=0)
    if first <= opset:
        return None
    since = f"opset {first}"
    if domain:
        since += f" of {domain}"
    message = f"{operator} is standard from {since}, and the model imports opset {opset}."
    return Cause(message, f"Export the model again at opset {first} or later.")


def _deprecated(graph: Graph, operator: str, opset: int) -> Cause:
    message = f"{operator} is deprecated at opset {opset}, which the model imports."
    for version in standard_versions(_domain_of(graph, operator), operator):
        if version > opset:
            remedy = f"Export the model again at opset {version} or later, which has it again."
            return Cause(message, remedy)
    return Cause(message, "Export the model again, with a current exporter.")


def _type_refused(graph: Graph, limits: Limits, operator: str, type_name: str) -> Cause | None:
    domain = _domain_of(graph, operator)
    opset = graph.opsets.get(domain, 0)
    versions = standard_versions(domain, operator)

    def takes_type(version: int) -> bool:
        schema = schema_at(domain, operator, version)
        assert schema is not None
        wanted = f"tensor({type_name})"
        return any(wanted in constraint.allowed_type_strs for constraint in schema.type_constraints)

    in_force = max((version for version in versions if version <= opset), default=None)
    if in_force is None or takes_type(in_force):  # Then another of its operands takes that type.
        return None
    message = f"{operator} does not take {type_name} at opset {opset}, which the model imports."
    newest = limits.opsets.get(domain, opset)
    for version in versions:
        if opset < version <= newest and takes_type(version):
            remedy = f"Export the model again at opset {version} or later."
            return Cause(f"{message} It does from opset {version}.", remedy)
    return Cause(message, "Export again with a cast to another type before that node.")
