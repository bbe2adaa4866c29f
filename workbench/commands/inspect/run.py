"""Describe a model from its graph alone, without its external weights or its provider."""

import functools
import os
from collections.abc import Iterator
from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import Paths
from workbench.commands.inspect.outline import refusal
from workbench.commands.inspect.result import Declared, DimensionLimit, Inspection
from workbench.diagnosis.loading import known_remedy, operator_cause
from workbench.diagnosis.obstacles import REPAIRABLE, Limits, obstacles, runtime_limits
from workbench.diagnosis.operands.dry_run import DryRunner
from workbench.diagnosis.operands.size_limits import branch_surveys, in_branches, limit_findings
from workbench.eps import CPU, describe_provider
from workbench.errors import ProviderUnavailableError, WorkbenchError
from workbench.files import PathLike
from workbench.measure.candidates import Target, resolve
from workbench.measure.failures import check_installed
from workbench.measure.process import Process
from workbench.measure.runner import try_loading
from workbench.measure.settings import Settings
from workbench.models.cautions import cautions
from workbench.models.graph import Graph, TensorInfo
from workbench.models.locate import DEFAULT_MODEL, open_model
from workbench.options import PYTHON_FLAG, Flag
from workbench.results.base import current_environment
from workbench.results.records import Finding, Severity
from workbench.runtime.machine import survey_machine
from workbench.runtime.runtimes import find_runtime, python_command
from workbench.worker import api

_SECONDS = 120
_VERDICTS: dict[str, tuple[Severity, str]] = {
    "EP_SUPPORTED_OPTIMAL": ("info", "it suits this machine's device"),
    "EP_SUPPORTED_PREFER_RECOMPILATION": (
        "warning",
        "it runs here, but was made for another device",
    ),
    "EP_UNSUPPORTED": ("error", "this machine's device cannot run it"),
    "EP_NOT_APPLICABLE": (
        "info",
        "the provider does not say, so you must load the model to find out",
    ),
}


def inspect(
    model: PathLike = DEFAULT_MODEL,
    *,
    python: Annotated[PathLike | None, PYTHON_FLAG] = None,
    custom_ops: Annotated[Paths, Flag("LIBRARY", label="Custom operators", repeatable=True)] = None,
) -> Inspection:
    """Describe a model, its limits, and why it would not load.

    The limits are those of dynamic dimensions, such as the longest sequence or a fixed batch.
    Weights are not read.

    Args:
        model: The model: a path, hf:OWNER/REPO/FILE or sample:NAME.
        python: Use the ONNX Runtime that this Python interpreter has.
        custom_ops: A library of custom operators to register.

    Returns:
        The model's inputs, outputs, operators and versions.
    """
    graph = open_model(model, whole=False)
    known, findings = _obstacles(graph, python, custom_ops)
    loads = None if known is None else not findings
    findings += cautions(graph)
    if "float16" in {*graph.parameters, *(port.type_name for port in graph.inputs)}:
        message = (
            "The model is in fp16. The CPU provider computes it in fp32, which can hide an "
            "overflow."
        )
        remedy = "`workbench select` checks the range of every tensor."
        findings.append(Finding("fp16-unchecked", "info", message, remedy))
    verdict = None
    if graph.contexts:
        verdict, finding = _compatibility(graph, python)
        findings += [*_missing_binaries(graph), *_missing_provider(graph, python), finding]
    limits, of_limits = _size_limits(graph)
    given = os.fspath(model)
    inputs, outputs = (
        tuple(Declared(port.name, _type_of(port), port.shape) for port in ports)
        for ports in (graph.inputs, graph.outputs)
    )
    return Inspection(
        environment=current_environment(
            onnxruntime=known.version if known else None, wheel="ONNX Runtime"
        ),
        name=given if given.startswith(("hf:", "sample:")) else graph.path.name,
        file_bytes=graph.path.stat().st_size,
        inputs=inputs,
        outputs=outputs,
        operators=dict(graph.operators.most_common()),
        is_ort_format=graph.is_ort_format,
        ir_version=graph.ir_version,
        opsets={domain or "ai.onnx": version for domain, version in graph.opsets.items()},
        supported={"IR": known.ir, **{k or "ai.onnx": v for k, v in known.opsets.items()}}
        if known
        else {},
        subgraph_nodes=len(graph.nodes) - graph.outer_nodes,
        parameters=dict(graph.parameters.most_common()),
        loads=None if graph.contexts or (graph.is_ort_format and loads) else loads,
        external_data=graph.external_data,
        contexts=graph.contexts,
        compatibility=verdict,
        limits=limits,
    ).with_findings([*findings, *of_limits])


def _size_limits(graph: Graph) -> tuple[tuple[DimensionLimit, ...], list[Finding]]:
    sides = [side for info in graph.inputs for side in info.shape or ()]
    if graph.is_ort_format or all(isinstance(side, int) for side in sides):
        return (), []
    surveys = branch_surveys(DryRunner(graph)).items()
    limits = {
        branch: [
            DimensionLimit(e.dimension, e.least, e.most, e.stride, e.given) for e in own.limits
        ]
        for branch, own in surveys
    }
    findings = {branch: [*limit_findings(own)] for branch, own in surveys}
    return tuple(replace(each, branch=branch or None) for each, branch in in_branches(limits)), [
        replace(each, message=f"{each.message} That holds in {branch}.") if branch else each
        for each, branch in in_branches(findings)
    ]


def _obstacles(
    graph: Graph, python: PathLike | None, custom_ops: Paths
) -> tuple[Limits | None, list[Finding]]:
    options, python = (
        Settings.parse({"custom_ops": custom_ops}).all_session_options,
        python_command(python),
    )
    try:
        target = Target("cpu", CPU, find_runtime(python), session_options=options)
    except WorkbenchError as error:
        message = f"The workbench could not check whether the model loads. {error.cause}"
        return None, [
            *obstacles(graph, None),
            Finding("not-checked", "warning", message, error.remedy),
        ]
    with Process(target, {}, _SECONDS) as child:
        known = runtime_limits(child.worker, target.runtime.version)
        found = list(obstacles(graph, known, bool(options)))
        hidden_by = {each.id for each in found} - REPAIRABLE - {"external-data-missing"}
        if not (hidden_by or graph.contexts or graph.is_ort_format) and (
            why := refusal(child, graph, known.ir)
        ):
            remedy = "Export the model again; if a kernel is missing, another provider may have it."
            remedy = known_remedy(why) or remedy
            message = f"The model does not load on the CPU provider: {why}."
            if cause := operator_cause(graph, why, known, functools.partial(try_loading, child)):
                message, remedy = f"The model does not load. {cause.message}", cause.remedy
            found.append(Finding("does-not-load", "error", message, remedy))
    return known, found


def _type_of(port: TensorInfo) -> str:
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
            message = f"The binary '{each.file}' is {each.binary}, so it was not opened."
            severity: Severity = "warning" if each.binary == "a link" else "error"
            yield Finding(
                "context-binary-elsewhere", severity, message, "Keep it beside the model."
            )


def _missing_provider(graph: Graph, python: PathLike | None) -> Iterator[Finding]:
    for maker in dict.fromkeys(each.made_by for each in graph.contexts if each.made_by):
        try:
            check_installed(
                resolve([describe_provider(maker).name], None, survey_machine(python))[0]
            )
        except ProviderUnavailableError as error:
            message = f"Only {maker} can load this model, since it compiled it, and {error.reason}."
            yield Finding("context-provider-missing", "warning", message, error.remedy)
        except WorkbenchError:
            continue  # There is no ONNX Runtime to ask, or it is no provider that is known here.


def _compatibility(graph: Graph, python: PathLike | None) -> tuple[str | None, Finding]:
    maker, verdict = graph.contexts[0].made_by, None
    why = "the model has no compatibility information"
    if note := graph.metadata.get(f"ep_compatibility_info.{maker}"):
        try:
            [target] = resolve([describe_provider(maker).name], None, survey_machine(python))[:1]
            with Process(target, {}, _SECONDS) as child:
                verdict = child.call(api.compilation.compatibility, child.provider, note)
            why = "its provider has no device on this machine"
        except WorkbenchError as error:
            why = error.cause.rstrip(".")
    severity, meaning = _VERDICTS.get(verdict or "", ("info", f"unknown, because {why}"))
    message = f"Compatibility{f' ({verdict})' if verdict else ''}: {meaning}."
    remedy = "To be sure, compile the source model on the machine that will run it."
    return verdict, Finding("compatibility", severity, message, remedy)
