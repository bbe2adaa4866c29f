"""Kinds of error that the fields pick out, where the wording itself is not known."""

from workbench.diagnosis.logs.known.runs import TRACE_IT
from workbench.diagnosis.logs.known.tools import PREPROCESS
from workbench.eps.symptom import Symptom

_IN_A_NODE = r"Status Message:(?!.{0,2000}?Status Message:).{0,1500}?"

# fmt: off
FAMILIES = (
    Symptom("import-failed", (),
        "Importing ONNX Runtime failed: {detail}. Its files are damaged or mixed, or its native "
        "library does not load.",
        "Uninstall every ONNX Runtime wheel, and install one again. `workbench doctor` checks "
        "the installation.",
        frames=r"onnxruntime[/\\](?:__init__|capi[/\\]_pybind_state)\.py", phase="import",
        unless=("vc-runtime", "missing-library", "numpy-too-new", "numpy-too-old")),
    Symptom("quantizer-failed", (),
        "ONNX Runtime's quantizer failed on this model: {detail}. It usually means a node, an "
        "opset or a type that this version does not expect.",
        f"Upgrade ONNX Runtime, and quantize the original fp32 model after {PREPROCESS}. Or "
        "narrow `op_types_to_quantize`.",
        frames=r"onnxruntime[/\\]quantization"),
    Symptom("symbolic-shapes-failed", (),
        "Symbolic shape inference failed on a node of this model: {detail}. It does not handle "
        "every operator, and stops at sizes that it cannot merge.",
        "Before quantizing, `skip_symbolic_shape=True` leaves this step out. Otherwise upgrade "
        "ONNX Runtime, or try `auto_merge=True`.",
        frames=r"symbolic_shape_infer\.py"),
    Symptom("transformer-optimizer-failed", (),
        "ONNX Runtime's optimizer for transformers failed on this model: {detail}. It expects "
        "the graphs of particular exporters and versions.",
        "Upgrade ONNX Runtime, check `model_type`, or turn that fusion off in `FusionOptions`.",
        frames=r"onnxruntime[/\\]transformers"),
    Symptom("quantized-node-invalid", (r"(?:QLinear[A-Z]\w{1,20}|(?:De)?[Qq]uantizeLinear|(?:MatMul|Conv)Integer|QGemm|QAttention|MatMulNBits).{0,600}?(?:was false|must be|[Uu]nsupported|not supported)",),
        "A quantized node does not have the form that its kernel needs: {detail}. The quantizer "
        "wrote it wrongly for this case, or for another ONNX Runtime version.",
        "Quantize again with the version that will run the model, in the QDQ format and without "
        "`per_channel`, or leave that node out with `nodes_to_exclude`."),
    Symptom("kernel-limit", (_IN_A_NODE + r"(?i:not (?:yet |currently )?(?:supported|implemented)|only supports?|unsupported|does not support)",),
        "The kernel for {node} does not support this type, attribute or shape: {detail}",
        "Upgrade ONNX Runtime, try another provider, or change that operation in the source "
        "model and export again.", phase="run"),
    Symptom("node-shape-refused", (_IN_A_NODE + r"\b(?i:shapes?|dimensions?|dims?|rank|axis|axes|sizes?|length)\b",),
        "A tensor does not have the shape that {node} needs: {detail}. Either an input has the "
        "wrong shape, or the export fixed a size.",
        f"Try the input sizes that the model was exported with. {TRACE_IT}", phase="run"),
    Symptom("node-attributes-refused", (r"(?:providers|contrib_ops)[/\\](?:cpu|cuda)[/\\](?!cuda_)\S{1,200} .{0,600}?was false",),
        "A kernel refused the attributes or the number of inputs of its node: {detail}. The "
        "exporter wrote an invalid node, or one that this version does not support.",
        "Upgrade ONNX Runtime, or change that operation and export again.",
        phase="session creation"),
    Symptom("internal-lookup-failed", (r"(?:unordered_)?map::at", r"invalid (?:unordered_)?map<K, T> key", r"_M_range_check", r"invalid vector(?:<T>)? subscript"),
        "A lookup inside ONNX Runtime failed while it prepared the graph. That is a fault in a "
        "provider that compiles the model, or in an optimizer, and not in your inputs.",
        "Try only the CPU provider, then other options of your provider, then a lower "
        "`graph_optimization_level`. Upgrade ONNX Runtime.", phase="session creation"),
    Symptom("internal-check-failed", (r"core[/\\]framework[/\\](?:session_state|allocation_planner|tensorprotoutils)\w{0,20}\.cc.{0,1500}?was false",),
        "One of ONNX Runtime's own checks failed while it set the session up: {detail}. That is "
        "usually a fault of this version, with this model and these options.",
        "Try another ONNX Runtime version. Or lower `graph_optimization_level`, or use only the "
        "CPU provider.", phase="session creation"),
    Symptom("graph-refused", (r"This is an invalid model", r"INVALID_GRAPH", r"core[/\\]graph[/\\]\w{1,40}\.cc.{0,600}?was false"),
        "ONNX Runtime finds the graph invalid: {detail}. The exporter or an edit wrote it "
        "wrongly, or it is too new for this version.",
        "Upgrade ONNX Runtime, or export again with a current exporter. `workbench inspect "
        "MODEL` and `onnx.checker.check_model` say more.", phase="load"),
)
# fmt: on
