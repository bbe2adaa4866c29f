"""Errors of options, of compiled models, and of calling the Python API."""

from workbench.eps.symptom import Symptom

NO_OPTIMIZER = (
    "Set `graph_optimization_level` to ORT_ENABLE_BASIC, or else ORT_DISABLE_ALL. Another ONNX "
    "Runtime version may not need that."
)
_CALL_RUN = (
    'Call `session.run(None, {{"name": array}})`: first None or a list of output names, then one '
    "plain dict from input names to numpy arrays. `session.get_inputs()` lists the names."
)

# fmt: off
SYMPTOMS = (
    Symptom("unknown-option", (
        r"Unknown provider option: \"(?P<option>[^\"]{1,80})\"", r"Invalid \w{1,20} EP option: (?P<option>\w{1,60}?)(?=when|$|\W)",
        r"Unknown provider option", r"Invalid provider_option key: (?P<option>\w{1,60})", r"Unknown option: (?P<option>[A-Z]\w{1,60})",
    ),
        "The provider does not know an option[[ ({option})]]. It is misspelled, or newer than "
        "this ONNX Runtime. By default the session then falls back, and uses none of your "
        "options.",
        "`workbench select --option PROVIDER.KEY=VALUE` checks the option, and suggests the "
        "closest known name."),
    Symptom("option-value", (r"should be 'True' or 'False'", r"Failed to parse provider option", r"Failed to map enum name to value"),
        "A provider option has a value that it does not accept. For example, some switches take "
        'True and False, and not "1".',
        "`workbench select --option PROVIDER.KEY=VALUE` checks a value, and lists those that are "
        "allowed.", is_vague=True),
    Symptom("options-corrupt", (r"Failed to map enum value to name",),
        "A provider's options struct holds garbage. It was not initialised, or the program or "
        "its binding was built for another ONNX Runtime version than the library that was loaded.",
        "Initialise the struct or use the V2 options, and use the library of the version that "
        "the program was built for."),
    Symptom("unknown-provider", (r"Unknown Provider Type(?:: (?P<wanted>\w{1,60}?)(?=when|$|\W))?",),
        "This build knows no provider of that name[[ ({wanted})]]. Names are case-sensitive, and "
        "end in ExecutionProvider.",
        "Copy the name from `ort.get_available_providers()`. If it is not "
        "there, install the wheel that has it."),
    Symptom("providers-required", (r"you are required to explicitly set the providers parameter",),
        "This version of ONNX Runtime needs an explicit list of providers.",
        "Pass `providers=[...]` to InferenceSession."),
    Symptom("providers-format", (r"'providers' (?:values must be either|should be a sequence|and 'provider_options' should)", r"'provider_options' (?:should be a sequence|values must be dicts)", r"Only string values for 'providers'"),
        "`providers` or `provider_options` has the wrong form.",
        'Pass one list, in which each item is a name or a tuple `(name, {{"option": "value"}})`.'),
    Symptom("provider-added-twice", (r"ExecutionProvider has already been registered",),
        "The same provider was added to the session's options twice.",
        "Add it once, or use new SessionOptions for each session."),
    Symptom("session-pickled", (r"(?:cannot|can't|Can't) pickle '?(?:onnxruntime|[\w.]{0,60}InferenceSession)",),
        "A session was pickled, as multiprocessing, Spark, Ray and `copy.deepcopy` do. Sessions "
        "and their options cannot be.",
        "Pass the model's path, and create the session inside each worker."),
    Symptom("model-argument", (r"Unable to load from type '",),
        "InferenceSession takes a path or bytes, and got something else, such as a ModelProto or "
        "None.",
        "Pass `str(path)`, or `model.SerializeToString()`."),
    Symptom("run-arguments", (r"run\(\): incompatible function arguments", r"run\(\) missing \d required positional arguments?: (?:'output_names' and )?'input_feed'"),
        "`run` was called with too few arguments, or with arguments of the wrong types.", _CALL_RUN),
    Symptom("run-arguments", (r"'(?P<given>[\w.]{1,60})' object has no attribute 'keys'",),
        "`run` needs a dict of inputs as its second argument, and got a value of type {given}.",
        _CALL_RUN, in_log=r"input_feed\.keys\(\)"),
    Symptom("run-arguments", (r"'InferenceSession' object (?:is not callable|has no attribute '(?:predict|forward)')",),
        "A session cannot be called as a model of PyTorch or Keras is.", _CALL_RUN),
    Symptom("api-arguments", (r"incompatible (?:function|constructor) arguments.{0,200}?onnxruntime\.capi",),
        "A function of ONNX Runtime was called with arguments of the wrong types.",
        'Compare the types after "Invoked with" with the signatures that the error lists.', is_vague=True),
    Symptom("cpu-fallback-disabled", (r"fallback to CPU EP has been explicitly disabled", r"explicitly added the CPU EP"),
        "Some nodes were assigned to the CPU, but this session disables CPU fallback. Either the "
        "provider does not support them, or it did not load at all.",
        "`workbench select MODEL` shows whether the provider loads, and which nodes it leaves on "
        "the CPU. Or remove `session.disable_cpu_ep_fallback`."),
    Symptom("memcpy-nodes", (r"(?P<count>\d{1,6}) Memcpy nodes are added to the graph",),
        "Tensors are copied between the CPU and the device during each run, by {count} Memcpy "
        "nodes, because some nodes run on the CPU. The results are right; it may cost time.",
        "`workbench select MODEL` lists each node that stays on the CPU, the reason, and the "
        "bytes copied.", "warning"),
    Symptom("nodes-on-cpu", (r"Some nodes were not assigned to the preferred execution providers", r"has shape massaging nodes that will execute on CPU", r"kernel not found in registries for Op type",
        r"Force fallback to CPU execution for node"),
        "Some nodes run on the CPU. This is harmless for the results, and costs no time if they "
        "only compute shapes.",
        "`workbench select MODEL` shows which of these nodes cost time.", "info"),
    Symptom("graph-capture-refused", (r"cannot use the (?:CUDA )?[Gg]raph(?: capture)? feature",),
        "Graph capture needs every compute node on the capturing provider, and no If, Loop or "
        "Scan.",
        "Turn graph capture off, or change the nodes that `workbench select MODEL` shows on the "
        "CPU."),
    Symptom("optimizer-fault", (r"Attempting to get index by a name which does not exist", r"during initialization: \S{0,200}core[/\\](?:optimizer[/\\](?!initializer|transformer_memcpy)|graph[/\\]graph_utils)",
        # Builds for the web and for phones print a source file without its folder.
        r"(?:FAIL :|ERROR_MESSAGE:|message:|initialization:) (?:\w{1,50}_(?:fusion|elimination|optimizer)|qdq_\w{1,30}|constant_folding|n[chw]{3,4}_transformer|insert_cast_transformer|graph_utils)\.cc:"),
        "One of ONNX Runtime's graph optimizers failed on this model, as some do on fp16 or "
        "quantized graphs. The model may be valid.", NO_OPTIMIZER, is_vague=True),
    Symptom("layout-refused", (r"was inserted using the NHWC format as requested by", r"Kernel not found.{0,80}?com\.ms\.internal\.nhwc", r"Failed to find kernel for com\.ms\.internal\.nhwc"),
        "[[{provider}: ]]the provider asked for {node} in NHWC layout, and then refused it. It "
        "does not support that node's type or shape on this device.",
        "Give it a model of the kind that it needs, such as a quantized one with fixed sizes for "
        "an NPU. Or upgrade ONNX Runtime, turn `prefer_nhwc` off, or use another provider."),
    Symptom("context-exists", (r"Please remove the EP context model",),
        "The compiled model already exists, and ONNX Runtime does not overwrite it.",
        "Load it, or delete it first."),
    Symptom("context-binary-missing", (r"Context binary does not exist", r"ep_cache_context does not exist", r"Cannot open file: .{0,400}?ExecutionProvider\w{0,80}\.bin"),
        "An EPContext node's binary is not where the model says. With several embedded partitions, "
        "it may never have been written.",
        "Keep the .bin beside the model, or compile again with `ep.context_embed_mode=0`. If you "
        "load the model from bytes, set `ep.context_file_path`."),
    Symptom("context-for-other-provider", (
        r"EPContext node generated by '(?P<maker>\w{1,60})' is not compatible",
        r"implementation for EPContext\(\d+\) node with name '(?P<maker>[A-Za-z]{1,40}?ExecutionProvider)?",
    ), "The model was compiled for one provider[[, {maker}]], and the session does not have that "
        "provider: it was not asked for, or did not start.",
       "Add that provider, and check `session.get_providers()`. Or use the source model."),
    Symptom("context-stale", (r"Failed to load from EpContext model", r"Compiled model is not supported by execution provider"),
        "A compiled model does not load: it may be from another version, driver or device.",
        "Delete it and compile again from the source model.", unless=("context-binary-missing",)),
    Symptom("compiled-nodes-not-saved", (r"Unable to serialize model as it contains compiled nodes",),
        "A graph that a provider has compiled cannot be saved as an optimized model.",
        "Leave `optimized_model_filepath` unset, and use `workbench compile` instead."),
    Symptom("optimized-for-this-machine", (r"Serializing optimized model with Graph Optimization level greater",),
        "This is harmless on this machine. The saved model may hold layouts for this processor "
        "only.",
        "To use it elsewhere, save it with ORT_ENABLE_EXTENDED.", "info"),
    Symptom("custom-op-library", (r"Failed to get symbol RegisterCustomOps", r"Failed to find symbol RegisterCustomOps"),
        "That library is not a custom operator library for ONNX Runtime: it does not export "
        "RegisterCustomOps. A PyTorch extension is not one.",
        "Implement the operator with ONNX Runtime's API, and export `RegisterCustomOps` with C "
        "linkage."),
    Symptom("provider-cannot-run", (r"Compute is not supported in this build",),
        "This build has the provider only to prepare models for another system, as with NNAPI "
        "outside Android or CoreML outside Apple's systems. It cannot run them.",
        "Use the CPU provider here, and that provider on its own system."),
    Symptom("nnapi-refused", (r"cannot run using (?:the )?current set of target devices",),
        "The NNAPI devices that were chosen do not support all operators of the model's partition.",
        "Do not set NNAPI_FLAG_CPU_DISABLED, or use the CPU or XNNPACK provider."),
    Symptom("nnapi-refused", (r"ANEURALNETWORKS_(?:BAD_DATA|OP_FAILED|BAD_STATE|UNEXPECTED_NULL)",),
        "Android's NNAPI refused an operand or an operator of the model, or its driver failed. "
        "Logcat says which.",
        "Upgrade ONNX Runtime, or use the CPU or XNNPACK provider."),
    Symptom("provider-threw", (r"Encountered unknown exception in (?:Run|Initialize)\(\)",),
        "A library threw an exception that ONNX Runtime cannot read. That comes from a "
        "provider's or a custom operator's own library, not from the model's checks.",
        "Run with only the CPU provider and without IO binding. If that works, upgrade the "
        "provider and its driver.", is_vague=True),
    Symptom("provider-download-failed", (r"Failed to download or register the following EPs",),
        "Windows ML could not download or register a provider, so the program has only the others.",
        "Install pending Windows updates and the device's newest driver, check the network, and "
        "try again.", "warning"),
    Symptom("profiler-trace", (r"SequentialExecutor::Execute\"", r"\"model_run\""),
        "This is a profiling trace. On a GPU, its node times show only how long each kernel took "
        "to launch. They do not include copies or waiting.",
        "`workbench trace FILE` shows how much of the run time the nodes account for.", "info"),
    Symptom("profiler-full", (r"Maximum number of events reached",),
        "The profiler stopped at 1,000,000 events.", "Record fewer runs.", "warning"),
)
# fmt: on
