"""Errors of inputs, and of nodes that fail during a run."""

from workbench.eps.symptom import Symptom

TRACE_IT = (
    "`workbench explain FILE --model MODEL` traces the node's operands back to an input or a "
    "constant."
)
_EXPORTED = "Use the sizes that the model was exported with, or export it again with dynamic axes."

# fmt: off
SYMPTOMS = (
    Symptom("input-type", (r"Unexpected input data type\. Actual: \(+null\)",),
        "An input holds no tensor at all. The value is empty or was released, or threads share "
        "one IO binding or one feed.",
        "Create each input before the run and keep it alive. Give each thread its own binding."),
    Symptom("input-type", (r"Unexpected input data type\. Actual: \((?P<given>.{1,80}?)\) , expected: \((?P<wanted>(?:\w+\()+\w+\)+?)\)", r"Unexpected input data type", r"Actual: \(\w{1,40}DataTypeI"),
        "An input has another type[[, {given},]] than the model expects[[, {wanted}]].",
        "Convert it with `astype`. `session.get_inputs()` lists the types."),
    Symptom("input-shape", (r"Got invalid dimensions for input: (?P<name>.{1,200}?) for the following indices (?P<sizes>(?:index: \d+ Got: \d+ Expected: \d+ ){1,8})",),
        "The input '{name}' has another size than the model declares: {sizes}.",
        f"Resize or transpose it to the shape in `session.get_inputs()`. {_EXPORTED}"),
    Symptom("input-shape", (r"Invalid rank for input: (?P<name>.{1,200}?) Got: (?P<given>\d+) Expected: (?P<wanted>\d+)",),
        "The input '{name}' has {given} dimensions, and the model expects {wanted}.",
        "Add or remove an axis, often the batch's, to match `session.get_inputs()`."),
    Symptom("input-shape", (r"Got invalid dimensions for input", r"Invalid rank for input"),
        "The shape of an input does not match the shape that the model declares.",
        "Compare it with `session.get_inputs()`."),
    Symptom("name-freed", (r"Invalid (?:Feed )?(?:[Ii]n|[Oo]ut)put [Nn]ame: [^\s]{0,3}?[\ufffd\u0080-\u009f\u00dd\u00fe\u846a\u70eb]", r"Invalid (?:Feed )?(?:[Ii]n|[Oo]ut)put [Nn]ame: $",
        r"(?:in|out)put name cannot be empty"),
        "The name of an input or output is garbage or empty. In C or C++, the usual cause is a "
        "string that was freed before `Run`, such as the result of `GetInputNameAllocated`.",
        "Copy the names into strings that outlive the run, and pass pointers to those. In other "
        "languages, check the names that you pass."),
    Symptom("input-name", (r"Invalid (?:Feed )?[Ii]nput [Nn]ame: (?P<name>[\w./:-]{1,200})", r"Invalid (?:Feed )?[Ii]nput [Nn]ame", r"Failed to find input name in the mapping", r"Unknown input name (?P<name>[\w./:-]{1,200})", r"Input name: '(?P<name>[^']{1,200})' is not in the metadata"),
        "An input was given that the model does not have[[: '{name}']]. Exporters rename inputs, "
        "and drop unused ones.",
        "Feed only the names in `session.get_inputs()`.", unless=("name-freed",)),
    Symptom("input-name", (r"Missing Input: (?P<name>[\w./:-]{1,200})",),
        "The tensor '{name}' did not reach {node}. If it is an input of the model, it was not "
        "fed. If it is a weight, that is a fault of this ONNX Runtime version, as in 1.20.0.",
        "Feed every name in `session.get_inputs()`. For a weight, upgrade ONNX Runtime, or lower "
        "`graph_optimization_level`."),
    Symptom("input-name", (r"input '(?P<name>[^']{1,200})' is missing in 'feeds'",),
        "The model's input '{name}' was not given, or was given under another key.",
        "Use each of `session.inputNames` as a key of the feeds."),
    Symptom("input-name", (r"Required inputs \(\[(?P<name>[^\]]{1,300})\]\) are missing", r"are missing from input feed", r"Model requires \d+ inputs"),
        "An input that the model needs was not given, or has another name in the feed[[: {name}]].",
        "Feed every name in `session.get_inputs()`."),
    Symptom("output-name", (r"Invalid [Oo]utput [Nn]ame: (?P<name>[\w./:-]{1,200})", r"Invalid [Oo]utput [Nn]ame"),
        "An output was asked for that the model does not have[[: '{name}']]. Only the graph's "
        "outputs can be fetched.",
        "Pass None for all outputs, or names from `session.get_outputs()`.", unless=("name-freed",)),
    Symptom("input-not-array", (r"Unable to handle object of type", r"Input must be a list of dictionaries or a single numpy array", r"Could not create tensor from given input list", r"type_proto was null or it was not of sequence type"),
        "An input is not a numpy array. It may be a PyTorch tensor, a scalar or a list.",
        "Convert it with `np.array`, or a tensor with `.cpu().numpy()`."),
    Symptom("type-not-in-numpy", (r"Numpy_type \d+ can't be converted to MLDataType", r"No corresponding Numpy type for Tensor Type"),
        "An input or output has a type that numpy and ONNX Runtime do not share, such as "
        "bfloat16, int4 or float8.",
        "Cast it to float32 inside the model, or use `OrtValue` with IO binding."),
    Symptom("input-not-sequence", (r"expected to be of type: \d+ but received a tensor",),
        "The model expects a sequence or a map for that input.",
        "Pass a list of arrays, or a dict."),
    Symptom("input-buffer-size", (r"not enough space: expected \d+, got \d+", r"Tensor's size\(\d+\) does not match data length", r"Length of memory \(\d+\) must match product of dimensions", r"requires \d+ elements but the buffer has", r"tried creating tensor with negative value in shape"),
        "A tensor was created with a shape that does not fit its buffer, or that still has -1 "
        "for an open size.",
        "Give the real sizes, and a buffer with exactly that many elements."),
    Symptom("shapes-disagree", (
        r"Attempting to broadcast an axis by a dimension other than 1\. (?P<first>\d+) by (?P<second>\d+)",
        r"Can broadcast 0 by 0 or 1\. (?P<second>\d+) is invalid", r"cannot broadcast on dim \d+ (?P<sizes>[^;]{1,200}\})?", r"Attempting to broadcast an axis", r"not broadcast-?(?:able|compatible)", r"invalid expand shape",
        r"Can't perform binary op on the given tensors", r"output and sum shape must match",
    ),
        "Two tensors that meet in {node} have sizes that do not fit[[: {first} and {second}]][[: "
        "{sizes}]]. Either two inputs disagree, or an input differs from a size in the model: "
        "one that the export fixed, or its longest sequence.",
       f"Give related inputs equal sizes, within the model's limit. {_EXPORTED} {TRACE_IT}"),
    Symptom("shapes-disagree", (r"MatMul dimension mismatch", r"GEMM: Dimension mismatch", r"Gemm: Invalid bias shape"),
        "The inner sizes of a matrix product differ[[, in {node}]]. An input has another number "
        "of features, or another size, than the weights were made for.",
        f"Check the input's shape. {_EXPORTED} {TRACE_IT}"),
    Symptom("side-not-multiple", (r"Non concat axis dimensions must match: Axis (?P<axis>\d+) has mismatched dimensions of (?P<first>\d+) and (?P<second>\d+)", r"Non concat axis dimensions must match"),
        "Tensors that {node} joins have different sizes[[ on axis {axis}: {first} and "
        "{second}]]. Either an image's sides are not multiples of the model's stride, often 32, "
        "or two inputs disagree, or the export fixed a size.",
        f"Pad or resize the input, and give related inputs equal sizes. {TRACE_IT}"),
    Symptom("wrong-channels", (r"Input channels C is not equal to kernel channels \* group\. C: (?P<given>\d+) kernel channels: (?P<wanted>\d+)", r"X num_dims does not match W num_dims"),
        "The input of {node} does not have the channels or the rank that its weights need[[: "
        "{given} channels for {wanted}]]. Often an image is NHWC and not NCHW, or has an alpha "
        "channel or none for colour.",
        "Transpose or convert the input to the layout in `session.get_inputs()`."),
    Symptom("input-too-small", (r"Invalid input shape: \{", r"Tensor shape cannot contain any negative value", r"Tensor shape\.Size\(\) must be >= 0", r"Pad reflect.{0,80}?exceeds", r"Cannot use 'reflect' mode to pad dimension",
        r"k argument \[\d+\] should not be greater than", r"Can't reduce on dim with value of 0"),
        "The tensor that reaches {node} is too small or empty, or a size computed from it is "
        "negative. Usually the input is too short or small for the model, or nothing was "
        "detected in it.", f"Pad such inputs, or skip them. {TRACE_IT}"),
    Symptom("index-out-of-range", (r"idx=(?P<index>-?\d+) must be within the inclusive range \[-?\d+, (?P<last>-?\d+)\]", r"invalid ind(?:ex|ices?) found", r"idx=… must be within", r"Out of range value in index tensor", r"Invalid Y argument: index is out of range", r"input index out of range"),
        "An index is out of range in {node}[[: it is {index}, and the largest valid one is "
        "{last}]]. It may be a token id from another tokenizer, a position past the model's "
        "longest sequence, or an index for a size that the export fixed.",
        f"Use the model's own tokenizer, and truncate or resize the input. {TRACE_IT}"),
    Symptom("too-many-positions", (r"cos_cache dimension 0 (?:should|shall) not be less than", r"Updating cos_cache and sin_cache in RotaryEmbedding", r"max_length \(\d+\) shall be greater than input sequence length"),
        "The sequence is longer than the model's table of positions, or than its `max_length`.",
        "Shorten the input, or export the model with a longer context."),
    Symptom("error-hidden", (r"GetElementType is not implemented",),
        "This text hides the real fault: a tensor could not be made[[ for {node}]]. Usually an "
        "input has a size that the model was not exported for, or memory ran out.",
        f"Try the sizes that the model was exported with, or smaller inputs. {TRACE_IT}",
        is_vague=True),
    Symptom("reshape", (r"cannot be reshaped to the requested shape\. Input shape: \{(?P<given>[-\d,\s]*)\}, requested shape: \{(?P<wanted>[-\d,\s]*)\}", r"cannot be reshaped to the requested shape", r"dimension with value zero exceeds the dimension size"),
        "A Reshape got a shape that does not fit its data[[: it was asked for ({wanted}), and "
        "the data is ({given})]]. Either a size was fixed when the model was exported, or an "
        "input has a size that the model cannot divide.", f"{_EXPORTED} {TRACE_IT}"),
    Symptom("size-fixed-in-node", (
        r"Cannot split using values in 'split'", r"Dimension of input \d+ must be 1 instead of", r"Input initial_[hc] must have shape", r"Input cannot be split evenly",
        r"updates tensor should have shape equal to", r"Indices vs updates dimensions differs", r"Inputs? '\w+'.{0,80}?(?:is expected to have|shall have|should have|dimension \d should)", r"Ranks of input data are different", r"Input \w{1,40} must have \d dimensions only",
    ),
        "A tensor does not have the shape that {node} needs: {detail}. Either an input, a state "
        "or a cache has the wrong shape, or the export is wrong for these sizes.",
        "Check the shapes of the inputs. If they are right, export again with a current exporter "
        f"and dynamic axes. {TRACE_IT}"),
    Symptom("buffer-reuse", (r"Shape mismatch attempting to re-use buffer", r"Cannot re-use buffer: requested tensor needs"),
        "The model declares two sizes as equal, by one name or a fixed number, and in this run "
        "they differ. Either the model is not built for this input's size, as when an image's "
        "sides must be multiples of 32, or the declaration is wrong.",
        "Set `enable_mem_reuse = False` in the session options. If a later node then fails, pad "
        "or resize the input. If it runs, give sizes that differ their own names in the export, "
        f"or clear the model's `value_info`. {TRACE_IT}"),
    Symptom("binding-type", (r"Only binding (?:non-string )?Tensors is currently supported",),
        "Strings, sequences and maps cannot be bound.", "Use plain `run` for this model."),
    Symptom("binding-stale-output", (r"OrtValue shape verification failed", r"but the computed output shape for this run is", r"(?:Got invalid dimensions|Invalid rank) for output"),
        "An output buffer was bound or kept with another shape than this run produces.",
        "Bind the outputs again when a shape changes, or bind them to the device with no buffer."),
    Symptom("binding-incomplete", (r"At least one output should be requested", r"Unable to get (?:an )?allocator for", r"buffer_ptr.{0,40}?(?:null|valid)", r"data_ptr != 0 was false"),
        "The IO binding is incomplete: an output is not bound, a pointer is null as for an empty "
        "tensor, or the session has no such device.",
        "Bind every input and at least one output, and check `session.get_providers()`."),
    Symptom("no-data-transfer", (r"no data transfer registered", r"Data transfer implementation between", r"Can't allocate memory on the \w+ device using this package", r"Failed to find allocator for device"),
        "A tensor is on a device that no provider of the session supports. The GPU's provider is "
        "not installed, was not asked for, or did not start. Often the CPU wheel has overwritten "
        "the GPU one.",
        "Check `session.get_providers()`, and run `workbench doctor`. If two wheels are installed, "
        "uninstall both, and install only the GPU one. Or keep the tensors on the CPU."),
    Symptom("size-overflow", (r"SafeIntOnOverflow", r"Integer overflow"),
        "A tensor's size overflowed[[ in {node}]]. An input is far too large, or a size was "
        "computed from wrong values.",
        f"Use smaller inputs, and check those that hold sizes or lengths. {TRACE_IT}"),
    Symptom("out-of-memory", (r"Available memory of \d+ is smaller than requested bytes",),
        "The memory arena reached its limit, which `gpu_mem_limit` sets.",
        "Raise or remove `gpu_mem_limit`, or use smaller inputs."),
    Symptom("out-of-memory", (r"Failed to allocate memory for requested buffer of size (?P<bytes>\d{1,20})", r"Failed to allocate memory", r"out of memory", r"OutOfMemory", r"OUT_OF_DEVICE_MEMORY", r"failed to allocate a buffer of size"),
        "Memory ran out, on the device if the session uses one.",
        "Use a smaller batch or input, or close other sessions and programs that use that memory."),
    Symptom("out-of-memory", (r"bad_alloc", r"bad allocation"),
        "The host's memory ran out, or reached a limit of the process or container.",
        "Use a smaller model or input, fewer sessions at once, or more memory. A 32-bit process "
        "or WebAssembly has at most 4 GB."),
    Symptom("no-arena-to-shrink", (r"in the memory arena shrink list: (?P<device>\w{1,20}:\d+)", r"in the memory arena shrink list", r"is not an arena based allocator"),
        "The run option `memory.enable_memory_arena_shrinkage` names a device[[, {device},]] for "
        "which the session has no arena. Its provider did not start or was not asked for, or the "
        "arena is turned off.",
        "Check `session.get_providers()`, and run `workbench doctor` if the GPU is missing. Or "
        "take that device out of the option."),
    Symptom("run-terminated", (r"Exiting due to terminate flag",),
        "The run was cancelled through `RunOptions.terminate`.",
        "Set `terminate` back to False, or use new RunOptions."),
    Symptom("undecodable-error", (r"UnicodeDecodeError: 'utf-8' codec can't",),
        "If a call of ONNX Runtime raised this on Windows, its real error was lost: Windows "
        "wrote that, often for DirectML, in a code page that is not UTF-8.",
        "Catch the exception, and print `error.object.decode('mbcs')`. Or look for a line with "
        "[E:onnxruntime just before it.", is_vague=True),
)
# fmt: on
