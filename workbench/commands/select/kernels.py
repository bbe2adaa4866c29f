"""Why a provider has no kernel for a node, read from its kernel registry."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import onnx

from workbench.eps import describe_provider
from workbench.errors import ProviderError
from workbench.files import write_file
from workbench.measure.experiment import Experiment
from workbench.measure.verify import VerifiedSession
from workbench.worker import api
from workbench.worker.protocol import KernelInfo

Why = Literal["shape", "operator", "opset", "type", "declined", "unknown"]
_OPEN_ENDED = 2**31 - 1


@dataclass(frozen=True)
class Registry:
    provider: str
    kernels: list[KernelInfo]
    compiles: bool
    takes: Callable[[bytes], bool] | None = (
        None  # a model; it is asked where the registry is unknown
    )

    def why_not(self, node: onnx.NodeProto, opset: int, types: list[str]) -> tuple[Why, str]:
        """`types` are those of the node's inputs, then its outputs, as the profiler names them."""
        if not self.kernels:
            if self.compiles:
                return (
                    "declined",
                    f"{self.provider}'s compiler does not support this {node.op_type}",
                )
            return self._by_trying(node, opset, types)
        own = [
            k for k in self.kernels if (k["operator"], k["domain"]) == (node.op_type, node.domain)
        ]
        if not own:
            return "operator", f"{self.provider} has no kernel for {node.op_type}"
        try:
            schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        except onnx.defs.SchemaError:
            return (
                "unknown",
                f"{self.provider} has {node.op_type} kernels, but none matches this node",
            )
        fitting = [k for k in own if _covers(k["versions"], schema.since_version)]
        if not fitting:
            versions = {number for k in own for number in k["versions"] if number != _OPEN_ENDED}
            return "opset", (
                f"{self.provider} has no {node.op_type} kernel for opset {opset}; "
                f"it has them for versions {min(versions)} to {max(versions)}"
            )
        bound = _type_parameters(node, schema, types)
        refused = [{t for name, t in bound if not _takes(k, name, t)} for k in fitting]
        if all(refused):
            fewest = min(refused, key=len)
            kinds = " and ".join(sorted(fewest))
            return "type", f"{self.provider} has no {node.op_type} kernel for {kinds}"
        return "declined", (
            f"{self.provider} has a kernel, but it rejected this node, or an option keeps the "
            "node on the CPU"
        )

    def _by_trying(self, node: onnx.NodeProto, opset: int, types: list[str]) -> tuple[Why, str]:
        """Offer it the node alone, with these types and then with float."""
        if self.takes and len(types) == sum(map(bool, [*node.input, *node.output])):
            with contextlib.suppress(ProviderError, ValueError):
                if self.takes(_alone(node, opset, types)):
                    return (
                        "declined",
                        f"{self.provider} has a kernel, but the node was kept on the CPU",
                    )
                with contextlib.suppress(ProviderError):  # The operator may take no floats.
                    if self.takes(
                        _alone(node, opset, ["float" if t == types[0] else t for t in types])
                    ):
                        return (
                            "type",
                            f"{self.provider} has no {node.op_type} kernel for {types[0]}",
                        )
                return (
                    "operator",
                    f"{self.provider} has no kernel for {node.op_type} at opset {opset}",
                )
        return "unknown", f"{self.provider}'s kernel registry could not be read"


def _alone(node: onnx.NodeProto, opset: int, types: list[str]) -> bytes:
    names = [name for name in (*node.input, *node.output) if name]
    kinds = (onnx.TensorProto.DataType.Value(each.upper()) for each in types)
    ports = {
        n: onnx.helper.make_tensor_value_info(n, k, None) for n, k in zip(names, kinds, strict=True)
    }
    inputs, outputs = (
        [ports[n] for n in dict.fromkeys(own) if n] for own in (node.input, node.output)
    )
    versions = [
        onnx.helper.make_opsetid(*each) for each in ({"": 17} | {node.domain: opset}).items()
    ]
    graph = onnx.helper.make_graph([node], "alone", inputs, outputs)
    return bytes(
        onnx.helper.make_model(graph, opset_imports=versions, ir_version=8).SerializeToString()
    )


def _covers(versions: list[int], version: int) -> bool:
    first, last = versions
    # An open-ended kernel serves only the version that it was written for.
    return version == first or (last != _OPEN_ENDED and first <= version <= last)


def _takes(kernel: KernelInfo, parameter: str, kind: str) -> bool:
    return parameter not in kernel["types"] or f"tensor({kind})" in kernel["types"][parameter]


def _type_parameters(node: onnx.NodeProto, schema: Any, types: list[str]) -> list[tuple[str, str]]:
    formal = [
        declared[min(place, len(declared) - 1)].type_str
        for names, declared in ((node.input, schema.inputs), (node.output, schema.outputs))
        for place, name in enumerate(names)
        if name and declared
    ]
    # The profiler leaves out what is no tensor, and then nothing lines up.
    return list(zip(formal, types, strict=True)) if len(formal) == len(types) else []


def read_registry(verified: VerifiedSession, experiment: Experiment) -> Registry:
    """That of the last provider before the CPU. Reading can crash, so children of its own do it."""
    target = verified.target
    if target.provider.fallbacks:
        last = describe_provider(target.provider.fallbacks[-1])
        target = dataclasses.replace(target, provider=last, options={})
    provider = target.provider
    # As a plugin, its registry can be read even where another provider's libraries are missing.
    as_plugin = provider.plugin_copies(target.runtime.binaries(provider))
    for library in () if provider.builds_engine else (None, *as_plugin):
        try:
            with experiment.launch(target) as child:
                if kernels := child.call(api.node_survey.kernels, provider.ort_name, library):
                    return Registry(provider.name, kernels, compiles=False)
        except ProviderError:
            continue
    if provider.builds_engine:
        return Registry(provider.name, [], compiles=True)
    start = functools.cache(lambda: experiment.launch(target))

    def takes(model: bytes) -> bool:
        write_file(file := start().worker.folder / "node.onnx", model)
        return start().call(api.node_survey.takes_all, start().provider, file)

    return Registry(provider.name, [], compiles=False, takes=takes)
