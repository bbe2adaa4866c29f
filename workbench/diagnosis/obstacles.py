"""Every reason that can be seen in a graph for ONNX Runtime to refuse it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from onnx import TensorProto, helper

from workbench.diagnosis.schemas import standard_versions
from workbench.errors import WorkbenchError
from workbench.models.cautions import MOST_NAMES, quoted_names
from workbench.models.graph import Graph
from workbench.results.records import Finding
from workbench.results.text import counted, shell_word
from workbench.runtime.client import Worker
from workbench.worker import api, arrays

REPAIRABLE = {"ir-too-new", "unused-domain", "duplicate-names", "stale-cast"}
_MOST_OPERATORS = 50  # that are looked up and listed; a damaged file may have thousands
_DOMAINS = ("", "ai.onnx.ml", "com.microsoft")
# ONNX Runtime refuses a model of this version, and its error names the newest that it reads.
_FAR_AHEAD = 999
# Every ONNX Runtime that we support reads these, so a probe fails only for what it asks about.
_SAFE_IR = 7
_SAFE_OPSET = 13


@dataclass(frozen=True)
class Limits:
    """What one ONNX Runtime loads."""

    version: str
    ir: int
    opsets: dict[str, int]
    operators: frozenset[str] | None  # as `domain:name`; None where it cannot say


def runtime_limits(worker: Worker, version: str) -> Limits:
    """Ask the ONNX Runtime of a worker what it can load."""
    probes = {"IR": _probe(_FAR_AHEAD, {})}
    for domain in _DOMAINS:
        probes[domain] = _probe(_SAFE_IR, {domain: _FAR_AHEAD})
    newest, operators = worker.call(api.introspection.limits, probes)
    ir = newest.pop("IR", _FAR_AHEAD)
    return Limits(version, ir, newest, frozenset(operators) if operators else None)


def _probe(ir: int, opsets: dict[str, int]) -> arrays.Array:
    """Return the bytes of an empty model with these versions."""
    port = helper.make_tensor_value_info("x", TensorProto.FLOAT, [1])
    graph = helper.make_graph([], "probe", [port], [port])
    opsets = {"": _SAFE_OPSET, **opsets}
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    model = helper.make_model(graph, ir_version=ir, opset_imports=imports)
    return np.frombuffer(model.SerializeToString(), np.uint8)


def obstacles(
    graph: Graph, limits: Limits | None, has_custom_ops: bool = False
) -> Iterator[Finding]:
    """Yield each reason why the model would not load. Without `limits`, those of any runtime."""
    try:
        graph.check_external_data()
    except WorkbenchError as error:
        yield Finding("external-data-missing", "error", error.cause, error.remedy)
    if graph.is_ort_format:
        return  # ONNX Runtime wrote it, so only loading it can tell.
    repair = f"`workbench prepare {shell_word(str(graph.path))} --repair` writes a"
    if limits:
        yield from _too_new(graph, limits, repair)
    if graph.duplicate_names:
        message = f"Nodes share a name: {quoted_names(graph.duplicate_names)}."
        data = {"nodes": graph.duplicate_names[:MOST_NAMES]}
        yield Finding("duplicate-names", "error", message, f"{repair} renamed copy.", data=data)
    if graph.stale_casts:
        message = (
            f"The Cast node {quoted_names(graph.stale_casts)} produces a different type from the "
            "one declared for its output. A converter changed the tensor's type, but not the node."
        )
        remedy = f"{repair} repaired copy."
        data = {"nodes": graph.stale_casts[:MOST_NAMES]}
        yield Finding("stale-cast", "error", message, remedy, graph.stale_casts[0], data)
    if limits and limits.operators is not None and not has_custom_ops:
        yield from _unknown_operators(graph, limits.operators, limits.version)


def _too_new(graph: Graph, limits: Limits, repair: str) -> Iterator[Finding]:
    runtime = f"ONNX Runtime {limits.version}"
    if graph.ir_version > limits.ir:
        message = f"The model has IR version {graph.ir_version}; {runtime} reads up to {limits.ir}."
        remedy = f"{repair} copy with a lower IR version, and checks it."
        data = {"ir_version": graph.ir_version, "newest": limits.ir, "onnxruntime": limits.version}
        yield Finding("ir-too-new", "error", message, remedy, data=data)

    used_domains = {node.domain for node in graph.nodes}
    for domain, opset in graph.opsets.items():
        newest = limits.opsets.get(domain, opset)
        if opset <= newest:
            continue
        name = domain or "ai.onnx"
        message = f"The model imports {name} at opset {opset}; {runtime} supports up to {newest}."
        data = {"opset": opset, "newest": newest, "onnxruntime": limits.version}
        if domain in used_domains or not domain:
            remedy = f"Upgrade ONNX Runtime, or export again at opset {newest} or lower."
            yield Finding("opset-too-new", "error", message, remedy, name, data)
        else:
            message += " No node uses that domain."
            remedy = f"{repair} copy without the import."
            yield Finding("unused-domain", "error", message, remedy, name, data)


def _unknown_operators(graph: Graph, known: frozenset[str], version: str) -> Iterator[Finding]:
    unknown: Counter[str] = Counter()
    for node in graph.nodes:
        name = f"{node.domain}:{node.operator}"
        if name not in known and name not in graph.functions:
            unknown[name] += 1

    for name in list(unknown)[:_MOST_OPERATORS]:
        if finding := _too_new_or_misplaced(name, known, version):
            del unknown[name]
            yield finding
    if not unknown:
        return

    counts = {name.lstrip(":"): count for name, count in unknown.most_common(_MOST_OPERATORS)}
    listed = ", ".join(f"{name} ({count})" for name, count in counts.items())
    yield Finding(
        "unknown-operators",
        "error",
        f"ONNX Runtime {version} does not have {counted(len(unknown), 'operator')}: {listed}.",
        "Give their library with `--custom-ops LIBRARY`, or export without them.",
        data={"count": len(unknown), "operators": counts, "onnxruntime": version},
    )


def _too_new_or_misplaced(name: str, known: frozenset[str], version: str) -> Finding | None:
    """Explain an unknown operator that is not simply a custom one."""
    runtime = f"ONNX Runtime {version}"
    domain, _, operator = name.rpartition(":")
    if opsets := standard_versions(domain, operator):
        message = f"{operator} is standard from opset {opsets[0]}, and {runtime} lacks it."
        remedy = f"Upgrade ONNX Runtime, or export again at an opset below {opsets[0]}."
        data = {"first_opset": opsets[0], "onnxruntime": version}
        return Finding("operator-too-new", "error", message, remedy, operator, data)

    namesakes = [other for other in known if other.endswith(f":{operator}")]
    if domain or not namesakes:
        return None
    home = min(namesakes).rpartition(":")[0]
    message = f"{operator} is not a standard operator. {runtime} has one in '{home}'."
    remedy = f"If that one is meant, set the node's domain to '{home}', and import it."
    data = {"domain": home, "onnxruntime": version}
    return Finding("operator-domain", "error", message, remedy, operator, data)
