"""Read a model's file and write a changed copy, with the ecosystem's own converters.

These functions run in a child process; `variants` calls them and checks their results. A rewrite
takes the path of a model and of its copy, and returns a note on what it did.
"""

import contextlib
import functools
import inspect
import re
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx.version_converter
from onnx import TensorProto

from workbench.convert import repairs, weights
from workbench.convert.attention import TensorShapes, fuse_attention
from workbench.convert.storage import is_large, load, save
from workbench.models.uses import subgraphs
from workbench.models.weightless import parse_without_weights
from workbench.worker import arrays
from workbench.worker.protocol import CUSTOM_OPS, SessionPlan

NOTHING_QUANTIZED = "the model has no weights that this kind of quantization can convert"
NOTHING_REPAIRED = "nothing needed repair"
_NO_BLOCK = "no transformer block was found"
_TRANSFORMER_KINDS = ("bert", "vit", "gpt2")
# Without any of these there is no transformer block, and the optimizer is slow to import.
_FUSIBLE = re.compile("MatMul|Gemm|Softmax|Erf|Pow|ReduceMean|Gelu|LayerNorm|Attention|Rotary")
# What dynamic quantization converts. Dynamic convolutions are slower than those in fp32.
_WEIGHTED = ["MatMul", "Gemm", "Attention", "LSTM"]
_TABLES = ["Gather", "EmbedLayerNormalization"]  # In int8 they are smaller, and no faster.
# A range covers this share of a tensor's values. The few beyond it would waste most of the 256
# steps: with their full range, ResNet-50 changes a fifth of its confident labels.
_PERCENTILE = 99.999
_MOST_NODES_NAMED = 6  # in one note


def import_contrib_operators(model: onnx.ModelProto) -> None:
    """Let the model use ONNX Runtime's own operators."""
    if all(opset.domain != "com.microsoft" for opset in model.opset_import):
        model.opset_import.add(domain="com.microsoft", version=1)


def joined_notes(*notes: str) -> str:
    """Join the notes that are not empty into one."""
    return "; ".join(note for note in notes if note)


def repair(source: str, target: str, most_ir: int) -> str:
    """Fix what stops the model from loading in a runtime that reads up to that IR version."""
    model = load(source)
    done = repairs.repair(model, most_ir)
    save(model, target)
    return joined_notes(*done) or NOTHING_REPAIRED


def make_weights_constant(source: str, target: str) -> str:
    """Remove the weights from the model's inputs."""
    model = load(source)
    repairs.unlist_weights(model)
    save(model, target)
    return ""


def restamp(source: str, target: str, version: int) -> str:
    """Set the IR version that the model declares."""
    model = load(source)
    before = model.ir_version
    model.ir_version = version
    save(model, target)
    return f"IR version {before} → {version}"


def _opset(model: onnx.ModelProto) -> int:
    for opset in model.opset_import:
        if opset.domain in ("", "ai.onnx"):
            return opset.version
    return onnx.defs.onnx_opset_version()


def convert_opset(source: str, target: str, version: int) -> str:
    """Convert the standard operators to that opset."""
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
    """Give the inputs these shapes, and the named dimensions these sizes."""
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
    """Fold constants with ONNX Runtime's basic level, which writes only standard operators."""
    from workbench.worker.sessions import LoadedProvider

    with tempfile.TemporaryDirectory() as folder:
        options = {
            "graph_optimization_level": "ORT_ENABLE_BASIC",
            "optimized_model_filepath": str(Path(folder) / "folded.onnx"),
            "session.optimized_model_external_initializers_file_name": "folded.bin",
            # It would add Reshapes around each MatMul, and hide those from quantization.
            "optimization.disable_specified_optimizers": "MatMulAddFusion",
        }
        cpu = LoadedProvider(SessionPlan(session_options={CUSTOM_OPS: libraries}))
        cpu.session(source, options)
        model = load(options["optimized_model_filepath"])
    if any(node.name.startswith("InsertedPrecisionFreeCast") for node in model.graph.node):
        raise ValueError("folding on the CPU would turn its fp16 into fp32; fold the fp32 model")
    repairs.drop_unused_domains(model)
    save(model, target)
    return ""


def own_weights(source: str, target: str) -> str:
    """Give each branch and loop its own copy of the weights of its products."""
    model = load(source)
    weights.expose_weights(model)
    save(model, target)
    return ""


def optimize(source: str, target: str, libraries: list[str]) -> str:
    """Save the graph as ONNX Runtime optimizes it for any CPU, with its weights beside it."""
    from workbench.worker.sessions import LoadedProvider

    options = {
        "graph_optimization_level": "ORT_ENABLE_EXTENDED",
        "optimized_model_filepath": target,
        "session.optimized_model_external_initializers_file_name": f"{Path(target).name}.data",
        "session.disable_prepacking": "1",  # This session never runs.
    }
    LoadedProvider(SessionPlan(session_options={CUSTOM_OPS: libraries})).session(source, options)
    return ""


def fuse(
    source: str,
    target: str,
    inputs: str,
    libraries: list[str],
    quickly: bool = False,
    for_cpu: bool = False,
) -> str:
    """Fuse transformer blocks. The model is run on the file of `inputs`, to learn its heads.

    With `quickly`, of ONNX Runtime's own patterns only BERT's are tried, without shapes. With
    `for_cpu`, they are used only if they fuse the attention: the rest of them is slower there.
    """
    if not _may_have_blocks(source):
        save(load(source), target)
        return _NO_BLOCK
    fusion = _best_fusion(source, quickly)
    if fusion and for_cpu and not any("Attention" in name for name in fusion[1]):
        fusion = None
    model, counts = fusion or (load(source), Counter())
    model = tidied(model)  # The search for attention needs the nodes in order.
    import_contrib_operators(model)
    shapes_of = functools.partial(_shapes_in_a_run, model, target, inputs, libraries)
    counts += Counter(MultiHeadAttention=fuse_attention(model, shapes_of))
    save(tidied(model) if counts else load(source), target)
    return ", ".join(f"{count} {name}" for name, count in counts.most_common()) or _NO_BLOCK


def _shapes_in_a_run(
    model: onnx.ModelProto, spare_file: str, inputs: str, libraries: list[str], names: list[str]
) -> TensorShapes:
    """Run a copy of the model, and return the shapes of these inner tensors."""
    from workbench.worker.sessions import LoadedProvider

    probe = onnx.ModelProto()
    probe.CopyFrom(model)
    outputs = [f"{name}/its shape" for name in names]
    for name, output in zip(names, outputs, strict=True):
        probe.graph.node.append(onnx.helper.make_node("Shape", [name], [output]))
        probe.graph.output.add(name=output)
    save(probe, spare_file)
    cpu = LoadedProvider(SessionPlan(session_options={CUSTOM_OPS: libraries}))
    shapes = cpu.session(spare_file, {}).run(outputs, dict(arrays.load(inputs)))
    return {name: tuple(shape.tolist()) for name, shape in zip(names, shapes, strict=True)}


def _may_have_blocks(source: str) -> bool:
    for graph in subgraphs(parse_without_weights(Path(source)).graph):
        if any(_FUSIBLE.search(node.op_type) for node in graph.node):
            return True
    return False


def _best_fusion(source: str, quickly: bool) -> tuple[onnx.ModelProto, Counter[str]] | None:
    """Return the model with the most fused operators, and their counts. None if there are none."""
    from onnxruntime.transformers.fusion_options import FusionOptions
    from onnxruntime.transformers.optimizer import optimize_by_fusion

    # Its patterns differ by family, and the model names none. Inferring shapes is slow.
    attempts = [("bert", False)]
    if not quickly:
        attempts += [(kind, True) for kind in _TRANSFORMER_KINDS]
    best = None
    best_counts: Counter[str] = Counter()
    for kind, infers_shapes in attempts:
        options = FusionOptions(kind)
        options.enable_shape_inference = infers_shapes
        if kind == "bert":
            options.use_raw_attention_mask()  # Its default is right only for padding at the end.
        with contextlib.suppress(Exception):  # Another family's patterns may fail in any way.
            fused = optimize_by_fusion(load(source), kind, optimization_options=options)
            counts = +Counter(fused.get_fused_operator_statistics())  # without the zeros
            if counts.total() > best_counts.total():
                best = fused.model
                best_counts = counts
        if any("Attention" in name for name in best_counts):
            break
    if best is None:
        return None
    return best, best_counts


def to_fp16(source: str, target: str, keep_io_types: bool, keep: list[str]) -> str:
    """Convert to fp16. The nodes in `keep` stay in fp32."""
    from onnxruntime.transformers.float16 import convert_float_to_float16

    model = load(source)
    for graph in subgraphs(model.graph):
        repairs.name_nodes(graph)  # The converter goes by names.
    if is_large(model):
        inferred = f"{target}.inferred"
        onnx.shape_inference.infer_shapes_path(source, inferred)
        with_types = onnx.load(inferred, format="protobuf", load_external_data=False)
        model.graph.value_info.extend(with_types.graph.value_info)
        Path(inferred).unlink()
    original_nodes = {node.name for node in model.graph.node}
    model = convert_float_to_float16(
        model,
        keep_io_types=keep_io_types,
        node_block_list=keep,
        disable_shape_infer=is_large(model),
    )
    _bypass_round_trips(model.graph, original_nodes)
    repairs.repair(model, model.ir_version)
    save(tidied(model), target)
    return _kept_note(keep)


def _kept_note(keep: Sequence[str]) -> str:
    if not keep:
        return ""
    listed = ", ".join(keep[:_MOST_NODES_NAMED])
    if len(keep) > _MOST_NODES_NAMED:
        listed += ", …"
    return f"{len(keep)} kept in fp32: {listed}"


def tidied(model: onnx.ModelProto) -> onnx.ModelProto:
    """Sort the nodes and drop those that nothing reads, as ONNX Runtime's converters do not."""
    import onnx_ir
    from onnx_ir.passes import common

    tidy = onnx_ir.passes.Sequential(
        common.TopologicalSortPass(),
        common.RemoveUnusedNodesPass(),
        common.RemoveUnusedOpsetsPass(),
    )
    return onnx_ir.serde.serialize_model(tidy(onnx_ir.serde.deserialize_model(model)).model)


def _bypass_round_trips(graph: onnx.GraphProto, original_nodes: set[str]) -> None:
    """Connect neighbours that are kept in fp32. The converter's casts between them overflow."""
    casts = [node for node in graph.node if node.op_type == "Cast"]
    added = [cast for cast in casts if cast.name not in original_nodes]
    before_narrowing = {}
    for cast in added:
        if cast.attribute[0].i == TensorProto.FLOAT16:
            before_narrowing[cast.output[0]] = cast.input[0]
    for cast in added:
        if cast.attribute[0].i == TensorProto.FLOAT and cast.input[0] in before_narrowing:
            cast.op_type = "Identity"
            cast.input[0] = before_narrowing[cast.input[0]]
            cast.ClearField("attribute")


def to_int8(
    source: str,
    target: str,
    calibration: list[str],
    per_channel: bool,
    reduce_range: bool,
    keep: Sequence[str] = (),
    ranges_file: str | None = None,
    symmetric: bool = False,
    with_tables: bool = True,
    clips: bool = True,
) -> str:
    """Quantize statically if there are calibration inputs, and otherwise dynamically.

    The nodes in `keep` stay in float. `ranges_file` spares a second try the calibration.
    `symmetric` gives the static form that TensorRT takes: signed int8, zero points of 0, and biases
    in float. `with_tables` lets dynamic quantization convert embeddings too. With `clips`, a
    static range leaves out the rarest values.
    """
    from onnxruntime import quantization

    model = load(source)
    operators = {node.op_type for node in model.graph.node}
    were_quantizing = _quantizing_nodes(model)
    options: dict[str, Any] = {
        "per_channel": per_channel,
        "reduce_range": reduce_range,
        # Dynamic quantization first makes a MatMul of each Gemm, and renames it.
        "nodes_to_exclude": [*keep, *(f"{name}_MatMul" for name in keep)],
        "use_external_data_format": is_large(model),
        "extra_options": {
            "DefaultTensorType": TensorProto.FLOAT,
            "MatMulConstBOnly": True,
            "EnableSubgraph": not calibration,  # The calibrator sees no tensor inside one.
        },
    }
    repairs.repair(model, model.ir_version)
    for graph in subgraphs(model.graph):
        repairs.name_nodes(graph)  # The quantizer goes by names.
    weights.expose_weights(model)
    with tempfile.TemporaryDirectory() as folder:
        # It writes beside its input, which may be the user's or read-only.
        copy = str(Path(folder) / "copy.onnx")
        result = str(Path(folder) / "int8.onnx")
        save(model, copy)
        del model  # The quantizer loads its own.
        if calibration:
            options = _static_options(options, operators, ranges_file, symmetric)
            _quantize_statically(copy, result, calibration, options, clips)
        else:
            converted = _WEIGHTED + _TABLES if with_tables else _WEIGHTED
            quantization.quantize_dynamic(copy, result, converted, **options)
        model = load(result)
    repairs.drop_unused_domains(model)
    save(model, target)

    if _quantizing_nodes(model) == were_quantizing:
        return NOTHING_QUANTIZED
    if not calibration:
        return _kept_note(keep)
    form = "symmetric" if symmetric else ""
    return joined_notes(form, f"calibrated on {len(calibration)} inputs", _kept_note(keep))


def _quantize_statically(
    source: str, target: str, calibration: list[str], options: dict[str, Any], clips: bool
) -> None:
    from onnxruntime.quantization import CalibrationMethod, quantize_static

    def quantize(method: CalibrationMethod) -> None:
        reader = _CalibrationReader(calibration)
        quantize_static(source, target, reader, calibrate_method=method, **options)

    if clips:
        with contextlib.suppress(ValueError):  # No histogram can be made of a constant tensor.
            return quantize(CalibrationMethod.Percentile)
    return quantize(CalibrationMethod.MinMax)


def _quantizing_nodes(model: onnx.ModelProto) -> int:
    count = 0
    for graph in subgraphs(model.graph):
        count += sum(bool(re.search("[Qq]uantize|QAttention", node.op_type)) for node in graph.node)
    return count


class _CalibrationReader:
    """Gives the static quantizer one set of inputs at a time, from the range that it asks for."""

    def __init__(self, files: list[str]) -> None:
        self._files = files
        self.set_range(0, len(files))

    def __len__(self) -> int:
        return len(self._files)

    def set_range(self, start_index: int, end_index: int) -> None:
        """Choose the next sets."""
        self._sets = map(arrays.load, self._files[start_index:end_index])

    def get_next(self) -> Any:
        """Return the next set, or None after the last."""
        return next(self._sets, None)


def _static_options(
    shared: dict[str, Any], operators: set[str], ranges_file: str | None, symmetric: bool
) -> dict[str, Any]:
    """Return the options that both kinds of quantization share, and those of the static kind."""
    from onnxruntime import quantization

    options = {
        **shared,
        "activation_type": quantization.QuantType.QUInt8,
    }
    # With a stride of 1 it holds the tensors of one set at a time, and their shapes may differ.
    options["extra_options"] |= {"CalibPercentile": _PERCENTILE, "CalibStridedMinMax": 1}
    # A convolutional network is quantized whole, so that its tensors stay in int8 throughout.
    is_convolutional = "Conv" in operators and not operators & {"Softmax", "Attention", "LSTM"}
    if not is_convolutional:
        options["op_types_to_quantize"] = ["Conv", "MatMul", "Gemm"]
    if symmetric:
        options["activation_type"] = quantization.QuantType.QInt8
        symmetric_form = {"ActivationSymmetric": True, "QuantizeBias": False}
        options["extra_options"] |= symmetric_form
    # Older versions of ONNX Runtime lack this argument, and calibrate again on each try.
    if "calibration_cache_path" in inspect.signature(quantization.quantize_static).parameters:
        options["calibration_cache_path"] = ranges_file
    return options


def evaluate(source: str, inputs: list[str], outputs: str) -> None:
    """Save the outputs of onnx's own evaluator, for an original that ONNX Runtime refuses."""
    from onnx.reference import ReferenceEvaluator

    evaluator = ReferenceEvaluator(load(source))
    results = []
    for file in inputs:
        values = evaluator.run(None, arrays.load(file))
        results.append(dict(zip(evaluator.output_names, values, strict=True)))
    arrays.save(outputs, results)
