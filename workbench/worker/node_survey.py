"""What is needed to say why nodes stay on the CPU: the graph, its tensors and the kernels."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import onnxruntime as ort
from onnxruntime.capi import _pybind_state

from . import arrays
from .profiles import KERNEL_SUFFIX
from .protocol import CUSTOM_OPS, File, KernelInfo, NodeEvent, SessionPlan, UnavailableError
from .sessions import LoadedProvider, assigned_nodes, profiled_nodes


def _options(provider: LoadedProvider, graph: File | None) -> dict[str, Any]:
    # Partitioning comes before the later fusions, which would only hide the model's own nodes.
    level = provider.plan.session_options.get("graph_optimization_level")
    if level != "ORT_DISABLE_ALL":
        level = "ORT_ENABLE_BASIC"
    options = {"graph_optimization_level": level}
    if graph:
        weights_file = f"{Path(graph).stem}.bin"
        options["optimized_model_filepath"] = str(graph)
        options["session.optimized_model_external_initializers_file_name"] = weights_file
    return options


def save_unpartitioned(provider: LoadedProvider, model: File, graph: File) -> None:
    """Save the graph as providers are offered it."""
    libraries = {CUSTOM_OPS: provider.plan.session_options.get(CUSTOM_OPS, [])}
    plan = SessionPlan(dims=provider.plan.dims, session_options=libraries)
    LoadedProvider(plan).session(model, _options(provider, graph))


def survey(
    provider: LoadedProvider, model: File, inputs: File, graph: File | None
) -> dict[str, NodeEvent]:
    """Return the nodes of one run. `graph` gets the partitioned graph, which must not compile."""
    options = _options(provider, graph)
    nodes: dict[str, NodeEvent] = {}
    for event in profiled_nodes(provider, model, arrays.load(inputs), **options):
        name = event["name"].removesuffix(KERNEL_SUFFIX)
        arguments = event["args"]
        if name not in nodes:
            nodes[name] = NodeEvent(
                provider=arguments["provider"],
                inputs=_tensors(arguments.get("input_type_shape", [])),
                outputs=_tensors(arguments.get("output_type_shape", [])),
                output_bytes=0,
            )
        nodes[name]["output_bytes"] += int(arguments.get("output_size", 0))
    return nodes


def _tensors(described: list[dict[str, list[int]]]) -> list[tuple[str, list[int]]]:
    """The profiler writes each tensor as `{type: shape}`."""
    tensors: list[tuple[str, list[int]]] = []
    for tensor in described:
        tensors.extend(tensor.items())
    return tensors


def takes_all(provider: LoadedProvider, model: File) -> bool:
    """Return whether the provider takes every node of the unoptimized model."""
    placement = assigned_nodes(
        provider.session(model, {"graph_optimization_level": "ORT_DISABLE_ALL"})
    )
    if placement is None:
        raise UnavailableError("this ONNX Runtime does not say where nodes run")
    return set(placement) == {provider.plan.provider}


def kernels(provider: str, library: File | None) -> list[KernelInfo]:
    """Return the provider's kernel registry. Call it in a process that may be lost.

    `get_all_opkernel_def` crashes when any provider of the build lacks its libraries.
    """
    if library:
        ort.register_execution_provider_library(provider, library)
    try:
        definitions = _pybind_state.get_registered_ep_kernel_defs(provider)
    except Exception:  # It is no plugin, or ONNX Runtime is too old.
        definitions = _pybind_state.get_all_opkernel_def()
    return [_describe_kernel(kernel) for kernel in definitions if kernel.provider == provider]


def _describe_kernel(kernel: Any) -> KernelInfo:
    return KernelInfo(
        operator=kernel.op_name,
        domain=kernel.domain,
        versions=kernel.version_range,
        types=kernel.type_constraints,
    )
