"""Errors of ONNX Runtime's quantizer and other Python tools, and of its other languages."""

from workbench.eps.symptom import Symptom

PREPROCESS = (
    "`python -m onnxruntime.quantization.preprocess --input model.onnx --output ready.onnx`"
)

# fmt: off
TOOLS = (
    Symptom("quantizer-no-range", (r"Quantization parameters are not specified for param", r"No data is collected", r"autodetected range of .{0,40}? is not finite", r"supplied range of .{0,40}? is not finite"),
        "Calibration gave no usable range for a tensor. The data reader was empty or used up, "
        "the tensor's type was not inferred, or its values were NaN or infinite.",
        f"Give a new data reader with real inputs, and first run {PREPROCESS}. Or put the node in "
        "`nodes_to_exclude`."),
    Symptom("quantizer-input", (r"Expected \S{1,300} to be an initializer", r"Unable to find data type for weight_name", r"Only an existing tensor can be modified"),
        "The quantizer cannot find a weight, or the type of a tensor. The weight is computed or "
        "behind a Cast, as in an fp16 model, or the model was already optimized or quantized.",
        f"Quantize the original fp32 model, after {PREPROCESS}. Or put the node in "
        "`nodes_to_exclude`. For a missing type, set the extra option `DefaultTensorType`."),
    Symptom("quantizer-opset", (r"QDQ format requires onnx opset version 13", r"which does not support quantization\. Please update the model"),
        "The model's opset is too low for this kind of quantization.",
        "Export or convert it to opset 13 or later, and quantize that."),
    Symptom("quantizer-arguments", (r"(?:[Qq]uantiz\w{1,30}|Calibrat\w{1,30})(?:\.__init__)?\(\) (?:got (?:an unexpected keyword|multiple values for) argument|missing \d+ required|takes from \d+)",),
        "The caller, such as Optimum, was written for another version of ONNX Runtime's "
        "quantizer, whose arguments have changed.",
        "Upgrade the calling package, remove that argument, or install the ONNX Runtime version "
        "that it was written for."),
    Symptom("symbolic-shapes-failed", (r"Incomplete symbolic shape inference",),
        "Symbolic shape inference could not work out every shape of this model.",
        "Before quantizing, `skip_symbolic_shape=True` leaves this step out. Otherwise try "
        "`auto_merge=True` and `guess_output_rank=True`."),
    Symptom("tool-notice", (r"Please consider (?:to run )?pre-processing before quantization",),
        "This notice is harmless. The model was not preprocessed, so fewer nodes may be "
        "quantized.", f"Run {PREPROCESS} first, or ignore it.", "info"),
    Symptom("tool-notice", (r"Ignore MatMul due to non constant B", r"Inference failed or unsupported type to quantize for tensor", r"failed to infer the type of tensor"),
        "This notice is harmless. The quantizer left a node or tensor as it is, because it is "
        "not a float weight or its type is unknown.", "No action is needed.", "info"),
    Symptom("tool-notice", (r"the float32 number \S{1,40} will be truncated to",),
        "A weight is outside the range that the fp16 converter keeps, and was clamped. That is "
        "usually harmless.",
        "Compare the outputs with `workbench select ORIGINAL CONVERTED`.", "info"),
)

OTHER_LANGUAGES = (
    Symptom("native-library-missing", (
        r"no onnxruntime\w{0,10} in java\.library\.path", r"Cannot find module .{0,300}?onnxruntime_binding\.node", r"Failed to load onnx-runtime library",
        r"type initializer for '(?:Microsoft\.ML\.OnnxRuntime\.)?NativeMethods'", r"DllNotFoundException: onnxruntime", r"onnxruntime_binding\.node", r"onnxruntime\w{0,10}\.dll: Can't find dependent",
    ),
        "ONNX Runtime's native library did not load. The package or bundle has none for this "
        "platform, it was not copied with the program, or on Windows the Visual C++ runtime is "
        "missing or old.",
        "Use a package version that includes your platform, keep it out of bundlers, and build "
        "for a named architecture such as x64. On Windows, install the latest Visual C++ "
        "Redistributable, also in place of a copy in the JDK.",
       is_vague=True),
    Symptom("link-failed", (r"ld: library (?:not found for -l|')onnxruntime", r"cannot find -lonnxruntime", r"undefined reference to [`']Ort", r"LNK\d{4}.{0,200}?(?:onnxruntime\w{0,20}\.lib|Ort[A-Z])", r"Undefined symbols?.{0,300}?(?:_Ort[A-Z]|libonnxruntime)"),
        "The linker does not find ONNX Runtime's library, or a function is missing: the build "
        "lacks that provider, or a static library needs others.",
        "Add the package's lib folder to the linker's search path and link onnxruntime, for the "
        "right architecture and provider. With a static build, link its dependencies and system "
        "frameworks too."),
    Symptom("header-missing", (r"(?P<header>(?:onnxruntime_|Qnn|NvInfer|cudnn|\w{1,20}_provider_factory)\w{0,30}\.h)'?(?:: No such file| file not found)",),
        "The compiler does not find the header {header}.",
        "Add the include folder of that package or SDK to the build, or correct the SDK's home "
        "folder in the build's flags."),
    Symptom("android-library", (r"library \"(?:libdl\.so\.2|libc\.so\.6|libm\.so\.6|librt\.so\.1|libpthread\.so\.0|libstdc\+\+\.so\.6)\" not found",),
        "A library built for desktop Linux was packed into an Android app.",
        "Use the libraries of the onnxruntime-android package."),
    Symptom("android-library", (r"cannot locate symbol \"(?!Ort)\w{1,200}\" referenced by \"[^\"]{0,300}onnxruntime",),
        "This build needs a newer Android API level, or a newer C++ library, than the device or "
        "the app has.",
        "Use a newer device or an older ONNX Runtime, or build it with a lower `android_api`."),
    Symptom("android-shrinking", (r"java_class == null", r"(?:ClassNotFoundException|NoSuchMethodError).{0,100}?ai[./]onnxruntime"),
        "R8 or ProGuard removed or renamed classes that ONNX Runtime's native code looks up.",
        "Add the rule `-keep class ai.onnxruntime.** {{ *; }}`."),
    Symptom("value-not-tensor", (r"Trying to get a Tensor, but got", r"OrtValue should contain a Tensor", r"OrtValue is not a Tensor", r"the ort_value must contain a constructed tensor"),
        "A value was read as a tensor, and is none. It is empty, moved or released, or it is a "
        "sequence or a map.",
        "Check that every input is created and still alive, and check an output's type before "
        "you read it."),
    Symptom("java-tensor", (r"Cannot convert class \S{1,100} to a OnnxTensor", r"Supplied array is ragged"),
        "`OnnxTensor.createTensor` got a value that it cannot convert. Without a shape, it takes "
        "only rectangular arrays of a primitive type or of strings.",
        "Pass such an array, or a buffer with its shape: `createTensor(env, buffer, shape)`."),
    Symptom("web-backend", (r"\[(?P<backend>\w{3,10})\] backend not found",),
        "The bundle of onnxruntime-web that was imported, or this runtime, does not include the "
        "{backend} backend.",
        "Import the bundle that has it, such as `onnxruntime-web/all`, or use `wasm`."),
    Symptom("web-backend", (r"no available backend found", r"previous call to '?initWasm\(\)'? failed", r"expected magic word 00 61 73 6d"),
        "onnxruntime-web could not start a backend. Usually its .wasm and .mjs files are not "
        "served at the path that it fetches, are blocked, or are of another version. Or the "
        "imported bundle lacks that backend, or the browser cannot run it.",
        "Serve the files of the same package version, and set `ort.env.wasm.wasmPaths` to their "
        "folder. Import the bundle that has your backend.", is_vague=True),
    Symptom("web-operator", (r"cannot resolve operator '(?P<name>\w{1,60})' with opsets", r"(?P<name>int64) is not supported"),
        "The WebGL backend does not support {name}.", "Use the `webgpu` or `wasm` backend."),
    Symptom("web-concurrent-runs", (r"Session already started", r"Session mismatch"),
        "A run was started while another was in progress, which onnxruntime-web does not allow "
        "with WebGPU.",
        "Wait for each `run` before you start the next."),
    Symptom("web-threads", (r"unless you enable crossOriginIsolated", r"multi-threading is not supported in the current environment"),
        "This warning is harmless. The page is not cross-origin isolated, so WebAssembly runs on "
        "one thread.",
        "For more threads, serve it with the COOP and COEP headers.", "info"),
    Symptom("exit-crash", (r"mutex lock failed: Invalid argument",),
        "The process aborted as it exited, when ONNX Runtime's environment was destroyed after a "
        "lock that it uses. Some versions do this on macOS. Earlier results are not affected.",
        "Release the sessions and the environment before the program exits, or use another ONNX "
        "Runtime version."),
)
# fmt: on
