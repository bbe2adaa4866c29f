"""Describe a model from its graph alone, without its external weights or its provider."""

import functools
import os
from collections.abc import Iterator, Mapping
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

_TIMEOUT_SECONDS = 120  # `inspect` takes no `timeout`, so this must suit the largest graph too.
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
    supported, findings = _obstacles(graph, python, custom_ops)
    loads = _loads(graph, supported, findings)
    findings += cautions(graph)
    findings += _unchecked_fp16(graph)
    verdict = None
    if graph.contexts:
        verdict, compatibility = _compatibility(graph, python)
        findings += _missing_binaries(graph)
        findings += _missing_provider(graph, python)
        findings.append(compatibility)
    limits, about_limits = _size_limits(graph)

    given = os.fspath(model)
    version = supported.version if supported else None
    return Inspection(
        environment=current_environment(onnxruntime=version, wheel="ONNX Runtime"),
        name=given if given.startswith(("hf:", "sample:")) else graph.path.name,
        file_bytes=graph.path.stat().st_size,
        inputs=tuple(map(_declared, graph.inputs)),
        outputs=tuple(map(_declared, graph.outputs)),
        operators=dict(graph.operators.most_common()),
        is_ort_format=graph.is_ort_format,
        ir_version=graph.ir_version,
        opsets=_by_domain_name(graph.opsets),
        supported={"IR": supported.ir, **_by_domain_name(supported.opsets)} if supported else {},
        subgraph_nodes=len(graph.nodes) - graph.outer_nodes,
        parameters=dict(graph.parameters.most_common()),
        loads=loads,
        external_data=graph.external_data,
        contexts=graph.contexts,
        compatibility=verdict,
        limits=limits,
    ).with_findings(findings + about_limits)


def _declared(port: TensorInfo) -> Declared:
    if port.container == "tensor":
        dtype = port.type_name
    elif port.element_type:
        dtype = f"{port.container} of {port.type_name}"
    else:
        dtype = port.container
    return Declared(port.name, dtype, port.shape)


def _by_domain_name(opsets: Mapping[str, int]) -> dict[str, int]:
    return {domain or "ai.onnx": version for domain, version in opsets.items()}


def _obstacles(
    graph: Graph, python: PathLike | None, custom_ops: Paths
) -> tuple[Limits | None, list[Finding]]:
    """Return what that ONNX Runtime supports, if there is one, and why the model would not load."""
    session_options = Settings.parse({"custom_ops": custom_ops}).all_session_options
    command = python_command(python)
    try:
        target = Target("cpu", CPU, find_runtime(command), session_options=session_options)
    except WorkbenchError as error:
        message = f"The workbench could not check whether the model loads. {error.cause}"
        unchecked = Finding("not-checked", "warning", message, error.remedy)
        return None, [*obstacles(graph, None), unchecked]

    with Process(target, {}, _TIMEOUT_SECONDS) as child:
        supported = runtime_limits(child.worker, target.runtime.version)
        findings = list(obstacles(graph, supported, bool(session_options)))
        # Loading would stop at one of these, and show nothing new.
        in_the_way = {finding.id for finding in findings} - REPAIRABLE - {"external-data-missing"}
        if not (in_the_way or graph.contexts or graph.is_ort_format):
            findings += _load_failure(child, graph, supported)
    return supported, findings


def _load_failure(child: Process, graph: Graph, supported: Limits) -> list[Finding]:
    why = refusal(child, graph, supported.ir)
    if not why:
        return []
    cause = operator_cause(graph, why, supported, functools.partial(try_loading, child))
    if cause:
        message = f"The model does not load. {cause.message}"
        return [Finding("does-not-load", "error", message, cause.remedy)]
    message = f"The model does not load on the CPU provider: {why}."
    usual_remedy = "Export the model again; if a kernel is missing, another provider may have it."
    remedy = known_remedy(why) or usual_remedy
    return [Finding("does-not-load", "error", message, remedy, data={"reason": why})]


def _loads(graph: Graph, supported: Limits | None, problems: list[Finding]) -> bool | None:
    """Say whether the model loads on the CPU, or None if that could not be told."""
    if supported is None or graph.contexts:
        return None
    if problems:
        return False
    if graph.is_ort_format:  # It was not tried.
        return None
    return True


def _unchecked_fp16(graph: Graph) -> list[Finding]:
    input_types = [port.type_name for port in graph.inputs]
    if "float16" not in graph.parameters and "float16" not in input_types:
        return []
    message = (
        "The model is in fp16. The CPU provider computes it in fp32, which can hide an overflow."
    )
    remedy = "`workbench select` checks the range of every tensor."
    return [Finding("fp16-unchecked", "info", message, remedy)]


def _size_limits(graph: Graph) -> tuple[tuple[DimensionLimit, ...], list[Finding]]:
    """Find the sizes at which the model works, and the findings that say so."""
    if graph.is_ort_format or not any(map(_has_open_size, graph.inputs)):
        return (), []
    limits_by_branch = {}
    findings_by_branch = {}
    for branch, survey in branch_surveys(DryRunner(graph)).items():
        limits_by_branch[branch] = [
            DimensionLimit(limit.dimension, limit.least, limit.most, limit.stride, limit.given)
            for limit in survey.limits
        ]
        findings_by_branch[branch] = list(limit_findings(survey))

    limits = []
    for limit, branch in in_branches(limits_by_branch):
        limits.append(replace(limit, branch=branch or None))
    findings = []
    for finding, branch in in_branches(findings_by_branch):
        if branch:
            message = f"{finding.message} That holds in {branch}."
            finding = replace(finding, message=message, data=finding.data | {"branch": branch})
        findings.append(finding)
    return tuple(limits), findings


def _has_open_size(port: TensorInfo) -> bool:
    return any(not isinstance(size, int) for size in port.shape or ())


def _missing_binaries(graph: Graph) -> Iterator[Finding]:
    for context in graph.contexts:
        if context.binary == "missing":
            name = context.file or context.partition
            message = f"The binary of a compiled partition is missing: {name}."
            remedy = "Put it beside the model, or compile again from the source model."
            yield Finding("context-binary-missing", "error", message, remedy, subject=name)
        elif context.binary in ("outside the folder", "a link"):
            yield Finding(
                "context-binary-elsewhere",
                "warning" if context.binary == "a link" else "error",
                f"The binary '{context.file}' is {context.binary}, so it was not opened.",
                "Keep it beside the model.",
                subject=context.file or "",
                data={"binary": context.binary},
            )


def _target_of(maker: str, python: PathLike | None) -> Target:
    return resolve([describe_provider(maker).name], None, survey_machine(python))[0]


def _missing_provider(graph: Graph, python: PathLike | None) -> Iterator[Finding]:
    makers = [context.made_by for context in graph.contexts if context.made_by]
    for maker in dict.fromkeys(makers):
        try:
            check_installed(_target_of(maker, python))
        except ProviderUnavailableError as error:
            yield Finding(
                "context-provider-missing",
                "warning",
                f"Only {maker} can load this model, since it compiled it, and {error.reason}.",
                error.remedy,
                subject=maker,
                data={"reason": error.reason},
            )
        except WorkbenchError:
            continue  # There is no ONNX Runtime to ask, or it is no provider that is known here.


def _compatibility(graph: Graph, python: PathLike | None) -> tuple[str | None, Finding]:
    """Ask the provider that compiled the model whether it suits this machine."""
    maker = graph.contexts[0].made_by
    verdict = None
    why_unknown = "the model has no compatibility information"
    if note := graph.metadata.get(f"ep_compatibility_info.{maker}"):
        try:
            with Process(_target_of(maker, python), {}, _TIMEOUT_SECONDS) as child:
                verdict = child.call(api.compilation.compatibility, child.provider, note)
            why_unknown = "its provider has no device on this machine"
        except WorkbenchError as error:
            why_unknown = error.cause.rstrip(".")

    severity, meaning = _VERDICTS.get(verdict or "", ("info", f"unknown, because {why_unknown}"))
    heading = f"Compatibility ({verdict})" if verdict else "Compatibility"
    finding = Finding(
        "compatibility",
        severity,
        f"{heading}: {meaning}.",
        "To be sure, compile the source model on the machine that will run it.",
        subject=maker,
        data={"verdict": verdict},
    )
    return verdict, finding
