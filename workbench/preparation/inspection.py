"""Describe a model from its graph alone, without its external weights or its provider."""

import os
from collections.abc import Iterator

from workbench.catalog.table import describe_provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.candidates import resolve
from workbench.measure.launch import Child
from workbench.measure.machine import survey_machine
from workbench.models.graph import Graph, Port
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.preparation.result import Declared, Inspection
from workbench.results.base import current_environment
from workbench.results.records import Finding, Severity

_SECONDS = 120
_VERDICTS: dict[str, tuple[Severity, str]] = {
    "EP_SUPPORTED_OPTIMAL": ("info", "it suits this machine's device"),
    "EP_SUPPORTED_PREFER_RECOMPILATION": (
        "warning",
        "it runs here, but was made for another device",
    ),
    "EP_UNSUPPORTED": ("error", "this machine's device cannot run it"),
    "EP_NOT_APPLICABLE": ("info", "the provider gives no verdict, so only loading it can tell"),
}


def inspect(model: PathLike = DEFAULT_MODEL, *, python: PathLike | None = None) -> Inspection:
    """Inputs, outputs and operators; for a compiled model, what made it and what it lacks."""
    graph, findings = open_model(model, whole=False), []
    try:
        graph.check_external_data()
    except WorkbenchError as error:
        findings.append(Finding("external-data-missing", "error", error.cause, error.remedy))
    verdict = None
    if graph.contexts:
        verdict, finding = _compatibility(graph, python)
        findings += [*_missing_binaries(graph), finding]
    given = os.fspath(model)
    inputs, outputs = (
        tuple(Declared(port.name, _type_of(port), port.shape) for port in ports)
        for ports in (graph.inputs, graph.outputs)
    )
    return Inspection(
        environment=current_environment(),
        name=given if given.startswith(("hf:", "sample:")) else graph.path.name,
        file_bytes=graph.path.stat().st_size,
        inputs=inputs,
        outputs=outputs,
        operators=dict(graph.operators.most_common()),
        external_data=graph.external_data,
        contexts=graph.contexts,
        compatibility=verdict,
    ).with_findings(findings)


def _type_of(port: Port) -> str:
    if port.container == "tensor":
        return port.type_name
    return f"{port.container} of {port.type_name}" if port.element_type else port.container


def _missing_binaries(graph: Graph) -> Iterator[Finding]:
    for each in graph.contexts:
        if each.binary == "missing":
            message = (
                f"The binary of a compiled partition is missing: {each.file or each.partition}."
            )
            remedy = "Put it beside the model, or compile again from the source model."
            yield Finding("context-binary-missing", "error", message, remedy)
        elif each.binary in ("outside the folder", "a link"):
            message = f"The binary '{each.file}' is {each.binary}, and was not followed."
            severity: Severity = "warning" if each.binary == "a link" else "error"
            yield Finding(
                "context-binary-elsewhere", severity, message, "Keep it beside the model."
            )


def _compatibility(graph: Graph, python: PathLike | None) -> tuple[str | None, Finding]:
    maker, verdict = graph.contexts[0].made_by, None
    why = "the model records nothing for ONNX Runtime to judge"
    if note := graph.metadata.get(f"ep_compatibility_info.{maker}"):
        try:
            [target] = resolve([describe_provider(maker).name], None, survey_machine(python))[:1]
            with Child(target, {}, _SECONDS) as child:
                verdict = child.call("compatibility", note=note)
            why = "its provider has no device to ask"
        except WorkbenchError as error:
            why = error.cause.rstrip(".")
    severity, meaning = _VERDICTS.get(verdict or "", ("info", f"unknown, as {why}"))
    message = f"Compatibility{f' ({verdict})' * bool(verdict)}: {meaning}."
    remedy = "To be sure, compile the source model on the machine that will run it."
    return verdict, Finding("compatibility", severity, message, remedy)
