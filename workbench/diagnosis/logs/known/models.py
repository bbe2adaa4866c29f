"""Errors of a model's file and graph."""

from workbench.eps.symptom import Symptom

_EXPORT_AGAIN = "Export the model again, at the opset that you need. Do not only change its number."

# fmt: off
SYMPTOMS = (
    Symptom("ir-too-new", (r"Unsupported model IR version: (?P<version>\d+), max supported IR version: (?P<most>\d\d?)",),
        "The model has IR version {version}, and this ONNX Runtime reads up to {most}. Usually "
        "only the version number is too new, and the model itself would work.",
        "Save a copy with `model.ir_version = {most}`, or upgrade ONNX Runtime."),
    Symptom("ir-too-new", (r"Unknown model file format version", r"ir_version \d* is higher than the checker's"),
        "The model's IR version is newer than this ONNX Runtime or onnx reads.",
        "Upgrade it, or save a copy with a lower `ir_version`."),
    Symptom("opset-too-new", (r"support for domain (?P<domain>[\w.]{1,40}?) is till opset (?P<most>\d\d?)", r"is under development and support for this is limited"),
        "The model imports an opset[[ ({domain})]] that is newer than the last that this ONNX "
        "Runtime supports[[ ({most})]].",
        "Export the model at a supported opset[[ ({most})]], or upgrade ONNX Runtime. If no node "
        "uses that domain, remove its import."),
    Symptom("opset-too-old", (r"support for models stamped with opset version 7 or above",),
        "The model's opset is below 7. This is only a warning, but some operators have no kernel "
        "there.",
        "Export it at opset 7 or later, or convert it with `onnx.version_converter`.", "warning"),
    Symptom("opset-missing", (r"Missing opset in the model", r"No opset import for domain '?(?P<domain>[\w.]{0,60})", r"No opset registered for domain (?P<domain>[\w.]{0,60})"),
        "The model lacks an opset import that it needs[[ ({domain})]]. A tool "
        "dropped the import, or the file is empty or not a model.",
        "Add the domain to the `opset_import` of the model, and of each function that uses it, "
        "or export again. `workbench inspect FILE` checks the file."),
    Symptom("external-data-from-bytes", (r"model_path must not be empty",),
        "The model's external weights were looked for without the model's path. Either the "
        "model was given as bytes, or the CoreML provider lost the path, as some versions do.",
        "Give the session the model's path, with the data file beside it. If you did, and use "
        "CoreML, save a model under 2 GB as one file, try a newer ONNX Runtime, or leave CoreML "
        "out."),
    Symptom("external-data-from-bytes", (r"loaded from bytes escapes working directory", r"Module\.MountedFiles is not available", r"File not found in preloaded files"),
        "A model given as bytes cannot find its external weights.",
        "Give the session the model's path, with the data file beside it. In a browser, pass "
        "`externalData`, with the path that the model names."),
    Symptom("external-data-outside", (r"External data path.{0,300}?escapes (?:the |both )?model directory", r"external data file escapes model directory"),
        "The model's weights are outside its folder, or behind a link that leaves it. ONNX "
        "Runtime refuses that.",
        "Copy the model and its data file, as real files, into one folder. For a Hugging Face "
        "cache, which can keep them in different folders, download with `local_dir`.",
        unless=("external-data-from-bytes",)),
    Symptom("external-data-missing", (
        r"External data path does not exist", r"External data path validation failed", r"[._]data.{0,40}?No such file",
        r"(?:cannot get file size|file_size): (?:No such file|The system cannot find)", r"GetFileLength for .{1,400}? failed",
        r"Deserialize tensor .{1,300}? failed\. ?open file", r"should be stored in .{1,400}?, but it (?:doesn't exist|is not regular)",
    ), "The file with the model's weights is not in the model's folder.",
        "Copy or download it there, under its own name. For a Hugging Face cache, do not resolve "
        "the symlink first.",
       unless=("external-data-from-bytes", "external-data-outside")),
    Symptom("external-data-truncated", (r"given file_length: 1\d\d are out of bounds",),
        "The file with the model's weights has under 200 bytes, so it is probably a Git LFS "
        "pointer.",
        "Run `git lfs pull`, or download the file itself."),
    Symptom("external-data-truncated", (r"out of bounds or can not be read in full",),
        "The file with the model's weights is shorter than the model says. It is incomplete, or "
        "another model's file of the same name replaced it.",
        "Download or export the model and its data file again, together."),
    Symptom("external-data-symlink", (r"but it is a symbolic link",),
        "`onnx.load` refuses weights behind a symlink, as in a Hugging Face cache.",
        "Pass `load_external_data=False`, or copy the files."),
    Symptom("weights-damaged", (r"UnpackTensor: the pre-allocate size does not match the size in proto",),
        "A weight could not be read at the size that its shape needs. Either the file is "
        "damaged or was edited wrongly, or it is a sound .ort file with a string initializer, "
        "which ONNX Runtime 1.23 and some later versions fail to read.",
        "For an .ort file, load the .onnx model in its place, or upgrade ONNX Runtime: 1.32 "
        "reads such files. Otherwise export or download the model again."),
    Symptom("weights-damaged", (r"pre-?allocated? size does not match the (?:raw data )?size", r"corrupted protobuf data: tensor shape size", r"TensorProto.{0,200}?should contain one and only one value field"),
        "A weight holds more or less data than its shape and type need. A tool that edited the "
        "model changed one and not the other, or the file is damaged.",
        "Export or download the model again."),
    Symptom("initializers-as-inputs", (r"appears in graph inputs and will not be treated as constant",),
        "Weights are also listed as inputs. The results are right, but it blocks some "
        "optimizations.",
        "`workbench prepare MODEL --repair` makes them plain weights. Or export with "
        "`keep_initializers_as_inputs=False`.", "warning"),
    Symptom("unused-weights", (r"[Ii]t is (?:not|no longer) used by any node", r"Duplicate initializer \(dense"),
        "This warning is harmless. The model has weights that are unused or repeated, and they "
        "were dropped.",
        "No action is needed. `log_severity_level = 3` hides it.", "info"),
    Symptom("not-folded", (r"hence can't constant fold",),
        "This warning is harmless. The CPU has no kernel for a constant node's type, usually "
        "fp16, so the node is computed in each run.",
        "No action is needed. `log_severity_level = 3` hides it.", "info"),
    Symptom("declared-shape-differs", (r"Expected shape from model of \{[^}]{0,200}\} does not match actual shape", r"Falling back to lenient merge"),
        "This warning is harmless if the outputs are right. A shape that the model declares "
        "differs from the real one, which is used. Usually the export recorded a size or a rank "
        "that varies.",
        "To silence it, export with dynamic axes, or clear the declared shapes of that output "
        "and of `value_info`.", "info"),
    Symptom("operator-notice", (r"Reading dangerously large protocol message",),
        "This warning is harmless. protobuf notes that the model is large; its limit is 2 GB.",
        "No action is needed.", "info"),
    Symptom("operator-notice", (r"ScatterND with reduction=='none' only guarantees", r"attribute for Resize op is deprecated", r"No registered plugin EP device found"),
        "This notice is harmless for ordinary models.", "No action is needed.", "info"),
    Symptom("duplicate-node-name", (r"two nodes with same node name \((?P<name>[^)]{0,120})\)",),
        "Two nodes are both called '{name}'.",
        "`workbench prepare MODEL --repair` writes a copy in which every node has a unique name."),
    Symptom("graph-broken", (
        r"Node input '(?P<tensor>[^']{1,200})' is not a graph input, initializer, or output", r"topologically sorted, however input '(?P<tensor>[^']{1,200})'",
        r"Graph output \((?P<tensor>[^)]{1,200})\) does not exist in the graph", r"Graph output '(?P<tensor>[^']{1,200})' is not an output of any node",
    ),
        "Nothing produces the tensor '{tensor}' before it is used. A tool removed or renamed its "
        "node, or left the nodes out of order.",
        "Export the model again, or fix the edit that changed it. `onnx.checker.check_model` "
        "finds such faults, and onnx-graphsurgeon's `toposort` orders the nodes."),
    Symptom("graph-broken", (r"Duplicate definition of name \((?P<tensor>[^)]{1,200})\)", r"single static assignment \(SSA\) form, however '(?P<tensor>[^']{1,200})'", r"Duplicate definition-site for \((?P<tensor>[^)]{1,200})\)"),
        "Two tensors are both called '{tensor}'. Usually a tool merged, converted or quantized "
        "the model, or did so twice.",
        "Rename one of them, or convert again from the original model."),
    Symptom("graph-broken", (r"graph is not acyclic",),
        "The graph has a cycle, after an edit or a conversion.",
        "Convert again from the original model."),
    Symptom("unknown-operator", (
        r"Fatal error: (?P<domain>[\w.:-]{0,60}?):(?P<name>\w{1,80})\(-?\d+\) is not a registered function/op",
        r"Fatal error: (?P<name>\w{1,80}?) is not a registered function/op",
        r"(?P<name>\w{1,80}) is not a registered function/op",
        r"No (?:Op|Op or Function|Schema) registered for (?P<name>\w{1,80}?) with domain_version of (?P<opset>\d+)",
    ), "ONNX Runtime does not know the operator [[{domain}:]]{name}. It is not a standard one.",
        "Register its library with `register_custom_ops_library`; operators for strings and "
        "tokenizers are usually in onnxruntime-extensions. Or export without it. A custom "
        "operator needs a domain of its own."),
    Symptom("operator-removed", (r"Op registered for (?P<name>\w{1,80}?) is deprecated in domain_version of (?P<opset>\d+)",),
        "{name} no longer exists at opset {opset}, which the model declares.",
        "Export again, so that its successor is used (Resize for Upsample, ScatterElements for "
        "Scatter), or convert the original with `onnx.version_converter`."),
    Symptom("attribute-not-in-opset", (r"Unrecognized attribute: (?P<attribute>\w{1,80}?) for operator (?P<name>\w{1,80})",),
        "{name} has no attribute '{attribute}' at the model's opset, or in this ONNX Runtime.",
        f"Upgrade ONNX Runtime. If that does not help: {_EXPORT_AGAIN}"),
    Symptom("node-not-in-opset", (r"has (?:in|out)put size \d+ not in (?:range|allowed)", r"Required attribute '?\w+'? is missing", r"Mismatched attribute type in", r"is marked single but has an empty string"),
        "The inputs or attributes of {node} do not fit its operator at the model's opset. It was "
        "written for another opset, or for a newer ONNX Runtime.",
        f"{_EXPORT_AGAIN} For an operator of com.microsoft, upgrade ONNX Runtime."),
    Symptom("type-not-allowed", (r"Type 'tensor\((?P<type>\w+)\)' of input parameter \((?P<tensor>.{0,300}?)\) of operator \((?P<name>\w+)\)",),
        "The model is invalid: {node} gets '{tensor}' as {type}, which its operator does not "
        "allow there.",
        "Add a Cast before it, or fix that type in the source model and export again."),
    Symptom("no-kernel", (
        r"Could not find an implementation for (?:the node )?(?:[^\s']{0,200}:)?(?P<name>(?!EPContext)[A-Z]\w{1,60})\((?P<version>\d+)\)",
        r"Provider type for (?P<name>\w{1,60}) node with name", r"Failed to find kernel for (?:[\w.]{0,60}\.)?(?P<name>\w{1,60})\((?P<version>\d+)\)", r"Could not find an implementation for (?:the node )?(?!EPContext)(?P<name>\w{1,60})",
    ),
        "No provider of the session has a kernel for {name}[[({version})]] with this node's "
        "types. Either the type is one that the kernel lacks, or this ONNX Runtime is too old "
        "for that opset, or a graph optimizer made the node.",
        "Cast the node's inputs to a common type, such as float32 or int64, or upgrade ONNX "
        "Runtime. If the model has no such node, lower `graph_optimization_level`.",
        unless=("layout-refused",)),
    Symptom("training-mode", (r"Training mode (?:is not|does not) support", r"!is_train_ was false"),
        "The model was exported in training mode, which this kernel does not run.",
        "Put the model in evaluation mode, as with `model.eval()` in PyTorch, and export again."),
    Symptom("stale-cast", (r"Type \((?:tensor|seq)\([\w()]+\)\) of output arg \(.{0,200}?\) of node \((?P<name>.{0,200}?)\) does not match expected type",),
        "The output type of a node[[, '{name}',]] differs from the type that the graph declares. "
        "fp16 converters often leave a node in this state, usually a Cast.",
        "`workbench prepare MODEL --repair` fixes such a Cast. For another node, correct the "
        "declared type, or convert again with that node blocked."),
    Symptom("mixed-types", (r"bound to different types \(tensor\((?P<first>\w+)\) and tensor\((?P<second>\w+)\)", r"bound to different types", r"has inconsistent type tensor"),
        "The inputs of {node} have different types[[, {first} and {second},]] where they must "
        "have one. A partial fp16 conversion, or mixed types in the source model, leaves this.",
        "Add a Cast before that node, or fix the types and export again. If a quantizer made the "
        "node, use a newer one or exclude the node."),
    Symptom("declared-type-differs", (r"Inferred elem type differs from existing elem type", r"Type Error: Data in initializer", r"Tensor element type mismatch", r"does not have type information", r"Unsupp?orted type proto value case"),
        "A type that the graph declares is missing, or differs from the real one. A converter or "
        "an edit changed only one of them.",
        "Correct that declaration, or clear the model's `value_info`, or convert again."),
    Symptom("declared-shape-wrong", (r"Can't merge shape info", r"Inferred shape and existing shape differ", r"Mismatch between number of (?:source and target|inferred and declared) dimensions"),
        "A shape that the graph declares differs from the one that follows from its inputs, "
        "because input sizes were edited, or an operator got an operand of the wrong rank.",
        "Clear the model's `value_info` and its outputs' shapes, or export again with the sizes "
        "that you need."),
    Symptom("shape-inference-failed", (r"\[(?:Shape|Type)InferenceError\] (?P<why>(?!.*InferenceError\]).{1,200})",),
        "The model is inconsistent at {node}: the shapes, types or attributes that reach it do "
        "not fit. ONNX said: {why}",
        "Fix that node in the source model, and export again. If you edited or "
        "overrode input sizes, use sizes that the model was made for.", is_vague=True),
    Symptom("over-2gb", (r"exceed(?:ed|s) maximum protobuf size of 2 ?GB", r"(?:is|proto) (?:too large|larger than) \(?>? ?2 ?Gi?B", r"larger than the 2GiB limit", r"Protobuf serialization failed"),
        "The model is too large to be saved as one file, or passed as bytes.",
        "Save it with external data, and pass its path. The quantizer does that with "
        "`use_external_data_format=True`. For an optimized model, set the session "
        "entry `session.optimized_model_external_initializers_file_name`."),
    Symptom("ort-format-mismatch", (r"ORT model verification failed",),
        "The file is not a whole .ort model. It is damaged or incomplete, or is an .onnx model "
        "that was loaded as one.",
        "Copy or download it again, or convert the .onnx model with this version: `python -m "
        "onnxruntime.tools.convert_onnx_models_to_ort`."),
    Symptom("ort-format-mismatch", (r"ORT format model version \[\w+\] is not supported", r"ONNX format model is not supported in this build", r"Invalid ORT format model"),
        "This build cannot read the file's format. A minimal build reads only .ort files, and "
        "those must be whole and of a version that it knows.",
        "Convert the .onnx model again with this version: `python -m "
        "onnxruntime.tools.convert_onnx_models_to_ort`. Or use the full package."),
    Symptom("not-a-model", (r"Load model from (?P<path>.{1,280}?) failed: Protobuf parsing failed", r"[Pp]rotobuf parsing failed", r"Error parsing message with type 'onnx", r"DecodeError: (?:Error parsing|Wrong wire|Truncated)"),
        "The file is not a complete ONNX model. It may be an incomplete download, a Git LFS "
        "pointer, a saved web page, or another format such as a PyTorch checkpoint.",
        "Download or export it again. `workbench inspect FILE` says which of these it is."),
    Symptom("empty-model", (r"No graph was found in the protobuf", r"ModelProto does not have a graph", r"does not have an ir_version set"),
        "The file holds no graph; it is probably 0 bytes.", "Download or export it again."),
    Symptom("no-such-file", (r"Load model .{0,300}?[/\\]_MEI\w+[/\\].{1,300}? failed\. File doesn't exist",),
        "The model's file is not in the bundle that PyInstaller made.",
        "Add it with `pyinstaller --add-data`, or all data of its package with `pyinstaller --collect-data`."),
    Symptom("no-such-file", (r"NoSuchFile\]? Load model", r"NO_SUCHFILE(?!.{0,400}?LoadLibrary)", r"No such file or directory: '[^']{1,400}\.onnx'", r"Load model .{1,400}? failed\. File doesn't exist"),
        "The model's file does not exist.",
        "Check the path and, if it is relative, the working directory. If a program downloads "
        "the model, delete its incomplete cache and download again."),
    Symptom("file-unreadable", (r"system error number (?P<number>\d+)",),
        "The model's file cannot be opened (system error {number}). 13 means no permission, or "
        "that the path is a folder.",
        "Give the path of the .onnx file itself, and check its permissions."),
)
# fmt: on
