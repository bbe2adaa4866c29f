"""Each conversion, by the ecosystem's own converter. These run in a child process.

Each takes the path of a model and of its result, and returns what it has to say.
"""

import contextlib
import functools
import inspect
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import onnx
import onnx.version_converter
from onnx import TensorProto

from workbench.convert.storage import is_large, load, save
from workbench.models import repairs
from workbench.models.uses import subgraphs
from workbench.models.weightless import parse_without_weights
from workbench.worker import arrays
from workbench.worker.protocol import CUSTOM_OPS, SessionPlan

NOTHING_QUANTIZED = "the model has no weights that this kind of quantization can convert"
NOTHING_REPAIRED = "nothing needed repair"
_TRANSFORMER_KINDS = ("bert", "vit", "gpt2")
# Without any of these there is no transformer block, and the optimizer is slow to import.
_FUSIBLE = re.compile("MatMul|Gemm|Softmax|Erf|Pow|ReduceMean|Gelu|LayerNorm|Attention|Rotary")
_WEIGHTED = ["MatMul", "Gemm", "Attention", "LSTM", "Gather", "EmbedLayerNormalization"]


def repair(source: str, target: str, most_ir: int) -> str:
    done = repairs.repair(model := load(source), most_ir)
    save(model, target)
    return "; ".join(done) or NOTHING_REPAIRED


def restamp(source: str, target: str, version: int) -> str:
    model = load(source)
    before, model.ir_version = model.ir_version, version
    save(model, target)
    return f"IR version {before} → {version}"


def _opset(model: onnx.ModelProto) -> int:
    versions = (each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
    return next(versions, onnx.defs.onnx_opset_version())


def convert_opset(source: str, target: str, version: int) -> str:
    model = load(source)
    before = _opset(model)
    if is_large(model):  # The converter takes it as one message, so the weights must be apart.
        save(model, target)
        model = onnx.load(target, load_external_data=False)
        onnx.save(onnx.version_converter.convert_version(model, version), target)
    else:
        save(onnx.version_converter.convert_version(model, version), target)
    return f"opset {before} → {version}"


def fix_shapes(source: str, target: str, shapes: dict[str, list[int]], dims: dict[str, int]) -> str:
    from onnxruntime.tools import onnx_model_utils as tools

    model = load(source)
    for name, size in dims.items():
        tools.make_dim_param_fixed(model.graph, name, size)
    for value in model.graph.input:
        if value.name in shapes and value.type.HasField("tensor_type"):
            element = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, shapes[value.name]))
    tools.remove_invalid_dim_values(model.graph)
    with contextlib.suppress(Exception):  # Outputs may stay open.
        tools.fix_output_shapes(model)
    save(model, target)
    return ", ".join(f"{name} {'×'.join(map(str, shape))}" for name, shape in shapes.items())


def fold(source: str, target: str, libraries: list[str]) -> str:
    """The basic level folds constants, and writes only standard operators."""
    from workbench.worker.sessions import LoadedProvider

    with tempfile.TemporaryDirectory() as folder:
        options = {
            "graph_optimization_level": "ORT_ENABLE_BASIC",
            "optimized_model_filepath": str(Path(folder) / "folded.onnx"),
            "session.optimized_model_external_initializers_file_name": "folded.bin",
            # It would add Reshapes around each MatMul, and hide those from quantization.
            "optimization.disable_specified_optimizers": "MatMulAddFusion",
        }
        LoadedProvider(SessionPlan(session_options={CUSTOM_OPS: libraries})).session(
            source, options
        )
        model = load(options["optimized_model_filepath"])
    if any(node.name.startswith("InsertedPrecisionFreeCast") for node in model.graph.node):
        raise ValueError("folding on the CPU would turn its fp16 into fp32; fold the fp32 model")
    repairs.drop_unused_domains(model)
    save(model, target)
    return ""


def fuse(source: str, target: str, quickly: bool = False) -> str:
    graphs = subgraphs(parse_without_weights(Path(source)).graph)
    operators = " ".join(node.op_type for graph in graphs for node in graph.node)
    found = _best_fusion(source, quickly) if _FUSIBLE.search(operators) else None
    if found is None:
        save(load(source), target)
        return "no transformer block was found"
    best, counts = found
    if all(each.domain != "com.microsoft" for each in best.model.opset_import):
        best.model.opset_import.add(domain="com.microsoft", version=1)
    save(tidied(best.model), target)
    return ", ".join(f"{count} {name}" for name, count in counts.most_common())


def _best_fusion(source: str, quickly: bool) -> tuple[Any, Counter[str]] | None:
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    best, best_counts = None, Counter[str]()
    # Its patterns differ by family, and the model names none. Inferring shapes is slow.
    slower = [] if quickly else [(kind, True) for kind in _TRANSFORMER_KINDS]
    for kind, infers in (("bert", False), *slower):
        options = FusionOptions(kind)
        options.enable_shape_inference = infers
        if kind == "bert":
            options.use_raw_attention_mask()  # Its default is right only for padding at the end.
        with contextlib.suppress(Exception):
            fused = optimize_by_fusion(load(source), kind, optimization_options=options)
            counts = +Counter(fused.get_fused_operator_statistics())
            if best is None or counts.total() > best_counts.total():
                best, best_counts = fused, counts
        if any("Attention" in name for name in best_counts):
            break
    return (best, best_counts) if best_counts else None


def to_fp16(source: str, target: str, keep_io_types: bool, keep: list[str]) -> str:
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = load(source)
    for graph in subgraphs(model.graph):
        repairs.name_nodes(graph)  # The converter goes by names.
    if is_large(model):
        inferred = f"{target}.inferred"
        onnx.shape_inference.infer_shapes_path(source, inferred)
        model.graph.value_info.extend(onnx.load(inferred, "protobuf", False).graph.value_info)
        Path(inferred).unlink()
    own = {node.name for node in model.graph.node}
    model = convert_float_to_float16(
        model,
        keep_io_types=keep_io_types,
        node_block_list=keep,
        disable_shape_infer=is_large(model),
    )
    _bypass_round_trips(model.graph, own)
    repairs.repair(model, model.ir_version)
    save(tidied(model), target)
    return _kept_note(keep)


def _kept_note(keep: Sequence[str]) -> str:
    listed = ", ".join([*keep[:6], "…"] if len(keep) > 6 else keep)
    return f"{len(keep)} kept in fp32: {listed}" if keep else ""


def tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """ONNX Runtime's converters leave nodes out of order, and some that nothing reads."""
    import onnx_ir
    from onnx_ir.passes import common

    tidy = onnx_ir.passes.Sequential(
        common.TopologicalSortPass(),
        common.RemoveUnusedNodesPass(),
        common.RemoveUnusedOpsetsPass(),
    )
    return onnx_ir.serde.serialize_model(tidy(onnx_ir.serde.deserialize_model(model)).model)


def _bypass_round_trips(graph: onnx.GraphProto, own: set[str]) -> None:
    """Between two nodes kept in fp32 the converter casts down and up, which would overflow."""
    added = [node for node in graph.node if node.op_type == "Cast" and node.name not in own]
    down = {n.output[0]: n.input[0] for n in added if n.attribute[0].i == TensorProto.FLOAT16}
    for node in (n for n in added if n.attribute[0].i == TensorProto.FLOAT and n.input[0] in down):
        node.op_type, node.input[0] = "Identity", down[node.input[0]]
        node.ClearField("attribute")


def to_int8(
    source: str,
    target: str,
    calibration: list[str],
    per_channel: bool,
    reduce_range: bool,
    keep: Sequence[str] = (),
    ranges_file: str | None = None,
    symmetric: bool = False,
) -> str:
    """Static with calibration inputs, and otherwise dynamic. The nodes in `keep` stay in float.

    `ranges_file` spares a second try the calibration. `symmetric` gives the static form that
    TensorRT takes: signed int8, zero points of 0, and biases in float.
    """
    from onnxruntime import quantization

    model = load(source)
    operators, large = {node.op_type for node in model.graph.node}, is_large(model)
    is_convolutional = "Conv" in operators and not operators & {"Softmax", "Attention", "LSTM"}
    with tempfile.TemporaryDirectory() as folder:
        # It writes beside its input, which may be the user's or read-only.
        copy, result = (str(Path(folder) / name) for name in ("copy.onnx", "int8.onnx"))
        repairs.repair(model, model.ir_version)
        for graph in subgraphs(model.graph):
            repairs.name_nodes(graph)  # The quantizer goes by names.
        save(model, copy)
        del model
        options: dict[str, Any] = {"per_channel": per_channel, "reduce_range": reduce_range}
        # Dynamic quantization first makes a MatMul of each Gemm, and renames it.
        options["nodes_to_exclude"] = [*keep, *(f"{name}_MatMul" for name in keep)]
        options["use_external_data_format"] = large
        extra = {"DefaultTensorType": TensorProto.FLOAT, "MatMulConstBOnly": True}
        if calibration:
            activation_type = quantization.QuantType.QUInt8
            if symmetric:
                activation_type = quantization.QuantType.QInt8
                extra |= {"ActivationSymmetric": True, "QuantizeBias": False}
            if (
                "calibration_cache_path"
                in inspect.signature(quantization.quantize_static).parameters
            ):
                options["calibration_cache_path"] = ranges_file
            quantization.quantize_static(
                copy,
                result,
                SimpleNamespace(
                    get_next=functools.partial(next, map(arrays.load, calibration), None)
                ),
                # In a convolutional network all of it, so that tensors stay in int8 throughout.
                op_types_to_quantize=None if is_convolutional else ["Conv", "MatMul", "Gemm"],
                activation_type=activation_type,
                extra_options=extra,
                **options,
            )
        else:  # Dynamic convolutions are slower than those in fp32.
            quantization.quantize_dynamic(copy, result, _WEIGHTED, extra_options=extra, **options)
        model = load(result)
    repairs.drop_unused_domains(model)
    save(model, target)
    if not any(re.search("[Qq]uantize|QAttention", node.op_type) for node in model.graph.node):
        return NOTHING_QUANTIZED
    calibrated = f"calibrated on {len(calibration)} inputs" if calibration else ""
    form = "symmetric" if calibration and symmetric else ""
    return "; ".join(filter(None, [form, calibrated, _kept_note(keep)]))


def evaluate(source: str, inputs: list[str], outputs: str) -> None:
    """The outputs by onnx's own evaluator, for an original that ONNX Runtime refuses."""
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(load(source))
    results = [evaluator.run(None, arrays.load(file)) for file in inputs]
    arrays.save(outputs, [dict(zip(evaluator.output_names, each, strict=True)) for each in results])
