"""What a provider's kernel registry says about a node for which it may have no kernel."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from workbench.diagnosis.schemas import NO_LAST_VERSION, schema_at
from workbench.errors import ProviderError
from workbench.results.records import Finding
from workbench.worker.protocol import KernelInfo

if TYPE_CHECKING:  # `explain` needs no onnx, which is slow to import.
    from onnx import NodeProto
    from onnx.defs import OpSchema

Why = Literal["shape", "operator", "opset", "type", "declined", "unknown"]
_MOST_TYPES = 11  # A longer list is too long to read in a sentence.
# For a node that is offered alone. Every ONNX Runtime that we support reads these.
_TRIAL_IR = 8
_TRIAL_OPSET = 17


class Refusal(NamedTuple):
    """Why a provider did not take a node: a code, and a clause for people."""

    why: Why
    detail: str


@dataclass(frozen=True)
class Registry:
    """The kernels of one provider. It has none if it compiles, or if they could not be read."""

    provider: str
    kernels: list[KernelInfo]
    compiles: bool = False
    takes: Callable[[bytes], bool] | None = None  # a model; asked where the kernels are not known

    def why_not(self, node: "NodeProto", opset: int, types: list[str]) -> Refusal:
        """Say why the provider did not take a node.

        `types` are those of the node's inputs, then its outputs, as the profiler names them.
        """
        provider = self.provider
        operator = node.op_type
        if not self.kernels:
            if self.compiles:
                return Refusal(
                    "declined", f"{provider}'s compiler does not support this {operator}"
                )
            return self._by_trying(node, opset, types)

        kernels = [kernel for kernel in self._of(operator) if kernel["domain"] == node.domain]
        if not kernels:
            return Refusal("operator", f"{provider} has no kernel for {operator}")
        schema = schema_at(node.domain, operator, opset)
        if schema is None:
            detail = f"{provider} has {operator} kernels, but none matches this node"
            return Refusal("unknown", detail)
        fitting = [kernel for kernel in kernels if _serves(kernel, schema.since_version)]
        if not fitting:
            versions = _versions(kernels)
            detail = (
                f"{provider} has no {operator} kernel for opset {opset}; "
                f"it has them for versions {min(versions)} to {max(versions)}"
            )
            return Refusal("opset", detail)
        parameters = _type_parameters(node, schema, types)
        refused = min((_refused_types(kernel, parameters) for kernel in fitting), key=len)
        if refused:
            listed = " and ".join(sorted(refused))
            return Refusal("type", f"{provider} has no {operator} kernel for {listed}")
        detail = (
            f"{provider} has a kernel, but it rejected this node, or an option keeps the node on "
            "the CPU"
        )
        return Refusal("declined", detail)

    def installed_kernels(self, operator: str, version: int, runtime: str) -> Finding:
        """Say what the CPU provider has, for an error that names a kernel but not its types."""
        message = f"The CPU provider of ONNX Runtime {runtime}, which is installed here, has"
        data: dict[str, Any] = {"onnxruntime": runtime}
        kernels = self._of(operator)
        fitting = [kernel for kernel in kernels if _serves(kernel, version)]
        if not kernels:
            message += f" no {operator} kernel for any type."
            remedy = "Use a provider that has this operator, or export the model without it."
        elif not fitting:
            first = min(_versions(kernels))
            message += f" {operator} kernels from version {first}, and none for version {version}."
            remedy = "Export the model at another opset."
            data.update(version=version, first_version=first)
        else:
            types = _types_by_parameter(fitting)
            message += f" {operator}({version}) for {_listed(types)}."
            if len(types) > 1 and len(fitting) > 1:
                message += " Not every combination of them exists."
            remedy = (
                "If the node has another type, cast it to a listed one. If its type is listed, try "
                f"ONNX Runtime {runtime}: the one that failed may be older, or a reduced build."
            )
            data.update(version=version, types=types)
        return Finding("kernels-here", "info", message, remedy, operator, data)

    def _of(self, operator: str) -> list[KernelInfo]:
        return [kernel for kernel in self.kernels if kernel["operator"] == operator]

    def _by_trying(self, node: "NodeProto", opset: int, types: list[str]) -> Refusal:
        """Offer the provider the node alone, with these types and then with float."""
        from onnx import TensorProto

        from workbench.diagnosis.kernels.trials import LoneNode

        provider = self.provider
        unknown = Refusal("unknown", f"{provider}'s kernel registry could not be read")
        inputs = sum(1 for name in node.input if name)
        outputs = sum(1 for name in node.output if name)
        if not self.takes or len(types) != inputs + outputs:
            return unknown
        try:
            kinds = [TensorProto.DataType.Value(name.upper()) for name in types]
            opsets = {"": _TRIAL_OPSET, node.domain: opset}
            alone = LoneNode(node, kinds[:inputs], opsets, _TRIAL_IR, output_types=kinds[inputs:])
            is_taken = self.takes(alone.model())
        except (ProviderError, ValueError):
            return unknown
        if is_taken:
            return Refusal("declined", f"{provider} has a kernel, but the node was kept on the CPU")
        with contextlib.suppress(ProviderError):  # The operator may take no floats.
            if self.takes(alone.retyped(kinds[0], TensorProto.FLOAT).model()):
                return Refusal("type", f"{provider} has no {node.op_type} kernel for {types[0]}")
        return Refusal("operator", f"{provider} has no kernel for {node.op_type} at opset {opset}")


def _serves(kernel: KernelInfo, version: int) -> bool:
    first, last = kernel["versions"]
    if last == NO_LAST_VERSION:
        # An open-ended kernel serves only the version that it was written for.
        return version == first
    return first <= version <= last


def _versions(kernels: list[KernelInfo]) -> set[int]:
    versions: set[int] = set()
    for kernel in kernels:
        versions.update(kernel["versions"])
    return versions - {NO_LAST_VERSION}


def _type_parameters(
    node: "NodeProto", schema: "OpSchema", types: list[str]
) -> list[tuple[str, str]]:
    """Pair the type of each tensor with its parameter in the schema, such as `T`."""
    parameters = []
    for names, formals in ((node.input, schema.inputs), (node.output, schema.outputs)):
        for place, name in enumerate(names):
            if name and formals:
                formal = formals[min(place, len(formals) - 1)]  # The last one may repeat.
                parameters.append(formal.type_str)
    if len(parameters) != len(types):
        return []  # The profiler leaves out what is no tensor, and then nothing lines up.
    return list(zip(parameters, types, strict=True))


def _refused_types(kernel: KernelInfo, parameters: list[tuple[str, str]]) -> set[str]:
    refused = set()
    for parameter, type_name in parameters:
        allowed = kernel["types"].get(parameter)
        if allowed is not None and f"tensor({type_name})" not in allowed:
            refused.add(type_name)
    return refused


def _types_by_parameter(kernels: list[KernelInfo]) -> dict[str, list[str]]:
    types: dict[str, set[str]] = {}
    for kernel in kernels:
        for parameter, allowed in kernel["types"].items():
            names = [re.sub(r"^tensor\((.*)\)", r"\1", name) for name in allowed]
            types.setdefault(parameter, set()).update(names)
    return {parameter: sorted(types[parameter]) for parameter in sorted(types)}


def _listed(types: dict[str, list[str]]) -> str:
    parts = []
    for parameter, names in types.items():
        part = ", ".join(names)
        if len(names) > _MOST_TYPES:
            part = "most types"
        if len(types) > 1:
            part = f"{parameter}: {part}"
        parts.append(part)
    return "; ".join(parts) or "its usual types"
