"""What the words of an error say about an operator or a kernel that is missing."""

import re
from typing import TYPE_CHECKING

from workbench.diagnosis.logs.records import ParsedError
from workbench.diagnosis.logs.wording import Clues, error_data, error_subject, node_title
from workbench.diagnosis.schemas import OLDEST_OPSET, history
from workbench.results.records import Finding

if TYPE_CHECKING:
    from workbench.models.graph import Graph

_NO_OPTIMIZER = (
    "Set `graph_optimization_level` to ORT_ENABLE_BASIC, or else ORT_DISABLE_ALL. Another ONNX "
    "Runtime version may not need that."
)
_OWN_OPERATORS = ("EPContext", "FusedConv", "MatMulNBits", "MultiHeadAttention")
_WITHDRAWN = ("ConstantFill", "ImageScaler", "Affine", "Crop", "DynamicSlice", "GivenTensorFill")
_QUANTIZED = re.compile(r"QLinear|(?:De)?[Qq]uantizeLinear|MatMulInteger|QGemm")
# What ONNX Runtime's optimizers add to the names of the nodes that they make.
_MADE_BY_OPTIMIZER = re.compile(r"_post_dq|_pre_q|_token_\d+|/duplicated")
# Where an operator of the domain comes from, and the remedy.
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


def unknown_operator(clues: Clues) -> Finding | None:
    """Say where an operator that ONNX Runtime does not know comes from."""
    operator = clues.get("name")
    domain = clues.get("domain")
    data = {"operator": operator}
    home = _home_of(operator, domain)
    if home in _BY_DOMAIN:
        origin, remedy = _BY_DOMAIN[home]
        message = f"ONNX Runtime does not know the operator {operator}. {origin}"
        return clues.finding(message, remedy, id="unknown-operator", data=data)
    if domain not in ("", "ai.onnx", "ai.onnx.ml"):
        return None
    if operator in _OWN_OPERATORS:
        message = f"{operator} belongs to the domain com.microsoft, and this node does not name it."
        remedy = (
            "Set the node's `domain` to com.microsoft and import that opset, or make the model "
            "again."
        )
        return clues.finding(message, remedy, data=data)
    if operator in _WITHDRAWN:
        message = (
            f"{operator} was an experimental operator, which ONNX has removed. An old exporter "
            "wrote it."
        )
        remedy = "Export again with a current exporter."
        return clues.finding(message, remedy, id="operator-removed", data=data)
    if schemas := history(operator):
        return _unknown_standard_operator(clues, operator, first=schemas[0].since_version)
    return None


def _home_of(operator: str, domain: str) -> str:
    if operator == "ATen":
        return "org.pytorch.aten"
    if operator.endswith("_TRT") or operator.startswith("TRT_"):
        return "trt.plugins"
    if domain == "com.microsoft.extensions":
        return "ai.onnx.contrib"
    return domain


def _unknown_standard_operator(clues: Clues, operator: str, first: int) -> Finding:
    opset = int(clues.get("opset") or 0)
    data = {"operator": operator, "first_opset": first}
    if 0 < opset < first:
        message = (
            f"{operator} is standard from opset {first}, and the model declares opset {opset}."
        )
        remedy = (
            f"Export the model at opset {first} or later. Upgrade ONNX Runtime if it cannot load "
            "that."
        )
        data["opset"] = opset
        return clues.finding(message, remedy, id="operator-needs-opset", data=data)
    message = (
        f"{operator} is standard from opset {first}. Either this ONNX Runtime is too old for the "
        "model's opset, or a reduced build, or the converter gave the node a wrong domain or "
        "opset import."
    )
    remedy = (
        "Upgrade ONNX Runtime. If that does not help, check the node's `domain` and the model's "
        "`opset_import`, or convert again."
    )
    return clues.finding(message, remedy, data=data)


def missing_kernel(clues: Clues) -> Finding | None:
    """Say why a kernel is missing, where the operator or the node's name shows that."""
    operator = clues.get("name")
    version = int(clues.get("version") or 0)
    data: dict[str, str | int] = {"operator": operator}
    if operator == "ATen":
        return unknown_operator(clues)
    if _MADE_BY_OPTIMIZER.search(clues.error.node or ""):
        message = (
            f"A graph optimizer of ONNX Runtime made this {operator} node, as its name shows, and "
            "no provider of the session has a kernel for it. The original model may be valid."
        )
        remedy = f"{_NO_OPTIMIZER} If the file was saved after optimization, use the original."
        return clues.finding(message, remedy, id="optimizer-fault", data=data)

    if operator == "ConvInteger":
        message = (
            "Dynamic quantization made this ConvInteger node, with signed int8 weights. This ONNX "
            "Runtime has that kernel only for unsigned weights."
        )
        remedy = (
            "Quantize with `weight_type=QuantType.QUInt8`, or better statically, which is faster "
            "for convolutions. A later ONNX Runtime has the kernel too."
        )
        return clues.finding(message, remedy, data=data)

    data["version"] = version
    if _QUANTIZED.match(operator):
        message = (
            f"No provider of the session has a {operator}({version}) kernel for this node's "
            "combination of types. Usually its activations and weights differ in signedness, or "
            "the model was quantized for a newer ONNX Runtime."
        )
        remedy = (
            "Quantize again with QUInt8 activations, or with QInt8 for both, in the QDQ format. "
            "Or upgrade ONNX Runtime. If the model has no such node, an optimizer made it: lower "
            "`graph_optimization_level`."
        )
        return clues.finding(message, remedy, data=data)
    if _is_obsolete(operator, version):
        message = (
            f"The model's opset is below {OLDEST_OPSET}, and ONNX Runtime has no kernel for "
            f"{operator}({version})."
        )
        remedy = "Export it at a newer opset, or convert it with `onnx.version_converter`."
        return clues.finding(message, remedy, data=data)
    return None


def _is_obsolete(operator: str, version: int) -> bool:
    """Return whether ONNX replaced this version before the oldest opset that is supported."""
    if not 0 < version < OLDEST_OPSET:
        return False
    return any(version < schema.since_version <= OLDEST_OPSET for schema in history(operator))


def made_by_optimizer(error: ParsedError, graph: "Graph") -> Finding | None:
    """Say so if the node that lacks a kernel is not in the model."""
    if not _is_absent(error, graph):
        return None
    message = (
        f"The model does not have {node_title(error)}, for which there is no kernel. If this is "
        "the model that failed, a graph optimizer of ONNX Runtime made that node."
    )
    subject = error_subject(error)
    return Finding("optimizer-fault", "error", message, _NO_OPTIMIZER, subject, error_data(error))


def _is_absent(error: ParsedError, graph: "Graph") -> bool:
    # ONNX Runtime also makes nodes when it expands a function, which no option turns off.
    if not error.operator or "_inlfunc_" in (error.node or ""):
        return False
    if error.operator not in graph.operators:
        return True
    if not error.node or graph.bodies:  # A body's nodes are known by title, not by operator.
        return False
    return all((node.name, node.operator) != (error.node, error.operator) for node in graph.nodes)
