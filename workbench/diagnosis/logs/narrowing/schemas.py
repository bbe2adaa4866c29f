"""What ONNX's schemas say about an operator that a model uses wrongly."""

import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from workbench.diagnosis.logs.known.settings import NO_OPTIMIZER
from workbench.diagnosis.logs.records import ParsedError
from workbench.results.records import Finding

_OWN_OPERATORS = ("EPContext", "FusedConv", "MatMulNBits", "MultiHeadAttention")
_WITHDRAWN = ("ConstantFill", "ImageScaler", "Affine", "Crop", "DynamicSlice", "GivenTensorFill")
_OLDEST_OPSET = 7  # that ONNX Runtime supports
_UPGRADE = "Upgrade ONNX Runtime"
_CONVERT = "Do not only change the opset's number; `onnx.version_converter` converts a valid model."
# What ONNX Runtime's optimizers add to the names of the nodes that they make.
_MADE_BY_OPTIMIZER = re.compile(r"_post_dq|_pre_q|_token_\d+|/duplicated")
_BY_DOMAIN = {
    "com.microsoft": (
        "It is one of ONNX Runtime's own, from a newer release, or is left out of this build.",
        "Upgrade to a full build of the ONNX Runtime version that made the model.",
    ),
    "com.microsoft.nchwc": (
        "ONNX Runtime's optimizer made it for an x86 processor, when this model was saved with "
        "all optimizations. This machine or build lacks it.",
        "Use the original model, or save the optimized one with ORT_ENABLE_EXTENDED.",
    ),
    "ai.onnx.contrib": (
        "It belongs to onnxruntime-extensions.",
        "Install onnxruntime-extensions, and call `register_custom_ops_library` with its "
        "`get_library_path()`.",
    ),
    "org.pytorch.aten": (
        "PyTorch's exporter could not translate it, and left its own operator in the graph.",
        "Export without the ATen fallback, at a newer opset, or replace that operation.",
    ),
    "trt.plugins": (
        "It is a TensorRT plugin or type, which only the TensorRT provider runs.",
        "Use that provider with the plugin's library, or export without it.",
    ),
}


@functools.cache
def _history() -> dict[str, list[Any]]:
    import onnx.defs  # Only these few errors need it, and it is slow to import.

    found: dict[str, list[Any]] = {}
    for schema in sorted(onnx.defs.get_all_schemas_with_history(), key=lambda s: s.since_version):
        found.setdefault(schema.name, []).append(schema)
    return found


def _opsets_where(operator: str, holds: Callable[[Any], bool]) -> tuple[int, int | None] | None:
    """The first opset, and the last or None, of the latest stretch in which it holds."""
    first = last = None
    for schema in _history().get(operator, ()):
        if holds(schema) and not schema.deprecated:
            first, last = (schema.since_version if first is None or last else first), None
        elif first and not last:
            last = schema.since_version - 1
    return (first, last) if first else None


def _home_of(operator: str, domain: str) -> str:
    if operator == "ATen":
        return "org.pytorch.aten"
    if operator.endswith("_TRT") or operator.startswith("TRT_"):
        return "trt.plugins"
    return "ai.onnx.contrib" if domain == "com.microsoft.extensions" else domain


def unknown_operator(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    name, domain, opset = values["name"], values.get("domain", ""), int(values.get("opset", 0))
    if known := _BY_DOMAIN.get(_home_of(name, domain)):
        message = f"ONNX Runtime does not know the operator {name}. {known[0]}"
        return Finding("unknown-operator", "error", message, known[1])
    if domain not in ("", "ai.onnx", "ai.onnx.ml"):
        return None
    if name in _OWN_OPERATORS:
        message = f"{name} belongs to the domain com.microsoft, and this node does not name it."
        remedy = (
            "Set the node's `domain` to com.microsoft and import that opset, or make the model "
            "again."
        )
        return Finding("unknown-operator", "error", message, remedy)
    if name in _WITHDRAWN:
        message = (
            f"{name} was an experimental operator, which ONNX has removed. An old exporter wrote "
            "it."
        )
        return Finding(
            "operator-removed", "error", message, "Export again with a current exporter."
        )
    if name not in _history():
        return None
    since = _history()[name][0].since_version
    if 0 < opset < since:
        message = f"{name} is standard from opset {since}, and the model declares opset {opset}."
        remedy = f"Export the model at opset {since} or later. {_UPGRADE} if it cannot load that."
        return Finding("operator-needs-opset", "error", message, remedy)
    message = (
        f"{name} is standard from opset {since}. Either this ONNX Runtime is too old for the "
        "model's opset, or a reduced build, or the converter gave the node a wrong domain or "
        "opset import."
    )
    remedy = (
        f"{_UPGRADE}. If that does not help, check the node's `domain` and the model's "
        "`opset_import`, or convert again."
    )
    return Finding("unknown-operator", "error", message, remedy)


def unknown_attribute(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    name, attribute = values["name"], values["attribute"]
    if not (opsets := _opsets_where(name, lambda schema: attribute in schema.attributes)):
        if name not in _history():
            return None
        message = (
            f"{name} has no attribute '{attribute}' in any opset that the workbench knows. "
            "Probably the converter left it on the node."
        )
        remedy = (
            "Convert the model again with a newer converter, or remove that attribute from the "
            "node."
        )
        return Finding("attribute-not-in-opset", "error", message, remedy)
    first, last = opsets
    if last:
        message = (
            f"{name} has the attribute '{attribute}' only up to opset {last}, and the model "
            "declares a later one."
        )
        remedy = f"Export the model again, or keep it at opset {last} or lower. {_CONVERT}"
    else:
        message = (
            f"{name} has the attribute '{attribute}' from opset {first}, and the model declares "
            "an earlier one, or ONNX Runtime is too old to know that opset."
        )
        remedy = (
            f"Export or convert the model to opset {first} or later, before you quantize or edit "
            f"it. {_CONVERT}"
        )
    return Finding("attribute-not-in-opset", "error", message, remedy)


def type_not_allowed(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    name, kind = values["name"], values["type"]

    def takes(schema: Any) -> bool:
        return f"tensor({kind})" in _types(schema.inputs[:1])

    if not (history := _history().get(name)):
        return None
    message = (
        f"The model is invalid: {values['node']} gets '{values['tensor']}' as {kind}, which is "
        "not allowed there."
    )
    remedy = "Cast it to an allowed type in the source model, and export again."
    # The error does not say which input it is, so each that refuses the type is named.
    refusing = [each for each in history[-1].inputs if f"tensor({kind})" not in each.types]
    for each in refusing[:4]:
        message += f" The input '{each.name}' of {name} takes {_listed(_types([each]))}."
    since, until = _opsets_where(name, takes) or (0, None)
    if since > max(history[0].since_version, _OLDEST_OPSET) and not until:
        message += f" {name} takes {kind} data only from opset {since}."
        remedy = f"If the model's opset is lower, export at opset {since} or later. Or: {remedy}"
    if kind in ("float16", "bfloat16"):
        remedy = f"Convert the model again with {name} kept in float32, or export at a newer opset."
    return Finding("type-not-allowed", "error", message, remedy)


def missing_kernel(values: Mapping[str, str], error: ParsedError) -> Finding | None:
    name, version = values["name"], int(values.get("version", 0))
    if name == "ATen":
        return unknown_operator(values, error)
    if _MADE_BY_OPTIMIZER.search(error.node or ""):
        message = (
            f"A graph optimizer of ONNX Runtime made this {name} node, as its name shows, and no "
            "provider of the session has a kernel for it. The original model may be valid."
        )
        remedy = f"{NO_OPTIMIZER} If the file was saved after optimization, use the original."
        return Finding("optimizer-fault", "error", message, remedy)
    if name == "ConvInteger":
        message = (
            "Dynamic quantization made this ConvInteger node, with signed int8 weights. This ONNX "
            "Runtime has that kernel only for unsigned weights."
        )
        remedy = (
            "Quantize with `weight_type=QuantType.QUInt8`, or better statically, which is faster "
            "for convolutions. A later ONNX Runtime has the kernel too."
        )
    elif re.match(r"QLinear|(?:De)?[Qq]uantizeLinear|MatMulInteger|QGemm", name):
        message = (
            f"No provider of the session has a {name}({version}) kernel for this node's "
            "combination of types. Usually its activations and weights differ in signedness, or "
            "the model was quantized for a newer ONNX Runtime."
        )
        remedy = (
            "Quantize again with QUInt8 activations, or with QInt8 for both, in the QDQ format. "
            "Or upgrade ONNX Runtime. If the model has no such node, an optimizer made it: lower "
            "`graph_optimization_level`."
        )
    elif 0 < version < _OLDEST_OPSET and any(
        version < each.since_version <= _OLDEST_OPSET for each in _history().get(name, ())
    ):
        message = (
            f"The model's opset is below 7, and ONNX Runtime has no kernel for {name}({version})."
        )
        remedy = "Export it at a newer opset, or convert it with `onnx.version_converter`."
    else:
        return None
    return Finding("no-kernel", "error", message, remedy)


def _types(inputs: Iterable[Any]) -> list[str]:
    return [kind for each in inputs for kind in sorted(each.types)]


def _listed(types: list[str]) -> str:
    names = [
        each.removeprefix("tensor(").removesuffix(")")
        for each in types
        if each.startswith("tensor")
    ]
    return ", ".join(names) if len(names) <= 12 else "most types"
