"""Errors of CUDA, cuDNN and cuBLAS."""

from workbench.eps.symptom import KnownErrors, Symptom, VendorCodes, numbered

# The numbers of CUDA 10.1 and later.
_CUDA_ERRORS = numbered(
    "cudaError",
    """
    1=InvalidValue 2=MemoryAllocation 3=InitializationError 4=CudartUnloading
    9=InvalidConfiguration 12=InvalidPitchValue 13=InvalidSymbol 16=InvalidHostPointer
    17=InvalidDevicePointer 21=InvalidMemcpyDirection 25=SynchronizationError
    28=MixedDeviceExecution 31=NotYetImplemented 32=MemoryValueTooLarge 34=StubLibrary
    35=InsufficientDriver 36=CallRequiresNewerDriver 46=DevicesUnavailable
    49=IncompatibleDriverContext 52=MissingConfiguration 53=PriorLaunchFailure
    69=LaunchPendingCountExceeded 98=InvalidDeviceFunction 100=NoDevice 101=InvalidDevice
    102=DeviceNotLicensed 103=SoftwareValidityNotEstablished 127=StartupFailure
    200=InvalidKernelImage 201=DeviceUninitialized 209=NoKernelImageForDevice 210=AlreadyAcquired
    214=ECCUncorrectable 215=UnsupportedLimit 216=DeviceAlreadyInUse 217=PeerAccessUnsupported
    218=InvalidPtx 220=NvlinkUncorrectable 221=JitCompilerNotFound 222=UnsupportedPtxVersion
    223=JitCompilationDisabled 224=UnsupportedExecAffinity 225=UnsupportedDevSideSync
    226=Contained 300=InvalidSource 301=FileNotFound 302=SharedObjectSymbolNotFound
    303=SharedObjectInitFailed 304=OperatingSystem 400=InvalidResourceHandle 401=IllegalState
    402=LossyQuery 500=SymbolNotFound 600=NotReady 700=IllegalAddress 701=LaunchOutOfResources
    702=LaunchTimeout 704=PeerAccessAlreadyEnabled 705=PeerAccessNotEnabled
    708=SetOnActiveProcess 709=ContextIsDestroyed 710=Assert 711=TooManyPeers
    712=HostMemoryAlreadyRegistered 713=HostMemoryNotRegistered 714=HardwareStackError
    715=IllegalInstruction 716=MisalignedAddress 717=InvalidAddressSpace 718=InvalidPc
    719=LaunchFailure 720=CooperativeLaunchTooLarge 721=TensorMemoryLeak 800=NotPermitted
    801=NotSupported 802=SystemNotReady 803=SystemDriverMismatch 804=CompatNotSupportedOnDevice
    900=StreamCaptureUnsupported 901=StreamCaptureInvalidated 902=StreamCaptureMerge
    903=StreamCaptureUnmatched 904=StreamCaptureUnjoined 905=StreamCaptureIsolation
    906=StreamCaptureImplicit 907=CapturedEvent 908=StreamCaptureWrongThread 909=Timeout
    910=GraphExecUpdateFailure 911=ExternalDevice 912=InvalidClusterSize 913=FunctionNotLoaded
    914=InvalidResourceType 915=InvalidResourceConfiguration 999=Unknown
    """,
)
_DOCTOR = (
    "`workbench doctor --provider cuda` lists every missing library, with the command that "
    "installs it."
)
_SPAWN = (
    'If this is a forked process, start it with `multiprocessing.get_context("spawn")`, and '
    "create the session in the child."
)

# fmt: off
_SYMPTOMS = (
    Symptom("zluda", (r"(?:CUDNN|CUBLAS|CUFFT) failure",),
        "The log names ZLUDA, which runs CUDA programs on other makers' GPUs. It lacks parts of "
        "cuDNN and the other libraries that the CUDA provider needs.",
        "Use onnxruntime-directml on Windows, MIGraphX on Linux, or the CPU provider, in place of "
        "onnxruntime-gpu.", in_log="ZLUDA|Zluda|zluda"),
    Symptom("driver-too-old", (r"unsupported toolchain",),
        "The NVIDIA driver is older than the CUDA version of this build, so it cannot compile the "
        "build's PTX for this GPU.",
        "Update the driver, or install an onnxruntime-gpu for an older CUDA.",
        codes=("cudaErrorUnsupportedPtxVersion", "cudaErrorCallRequiresNewerDriver")),
    Symptom("driver-too-old", (r"CUDA driver version is insufficient",),
        "The NVIDIA driver is too old for the CUDA version of this build, or this process sees no "
        "driver at all, as in a container that was started without the GPU.",
        "Run `nvidia-smi` where the program runs. If it fails, install the driver, or start the "
        "container with `--gpus all`; with no NVIDIA GPU, use another provider. If it shows an "
        "older CUDA version than the build's, update the driver, or install an onnxruntime-gpu "
        "for that version.", codes=("cudaErrorInsufficientDriver",)),
    Symptom("driver-mismatch", (r"forward compatibility was attempted",),
        "CUDA's forward-compatibility library was loaded, because the container's CUDA is newer "
        "than the host's driver. That library works only on data centre GPUs.",
        "Update the host's driver, use an image with an older CUDA, or remove `cuda-compat` from "
        "the image. If the driver was just updated, restart the machine.",
        codes=("cudaErrorCompatNotSupportedOnDevice",)),
    Symptom("driver-mismatch", (r"Driver/library version mismatch",),
        "The driver's kernel module and its libcuda library have different versions. This happens "
        "after a driver update, or when a container brings its own libcuda.",
        "Restart the machine. In a container, remove its own libcuda (`cuda-compat`) from the "
        "library path.", codes=("cudaErrorSystemDriverMismatch",)),
    Symptom("driver-mismatch", (r"CUDA driver is a stub library",),
        "The toolkit's stub of libcuda was loaded in place of the driver's library.",
        "Remove the `stubs` folder from LD_LIBRARY_PATH.", codes=("cudaErrorStubLibrary",)),
    Symptom("no-gpu", (r"no CUDA-capable device is detected",), "The NVIDIA driver sees no GPU.",
        "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; start a container with `--gpus all`.",
        codes=("cudaErrorNoDevice",)),
    Symptom("no-gpu", (r"invalid device ordinal", r"Invalid device ID: \d+, must be between"),
        "There is no GPU with the number in `device_id`.",
        "Set `device_id` to a GPU that this process sees. They are numbered from 0, among those in "
        "CUDA_VISIBLE_DEVICES.", codes=("cudaErrorInvalidDevice",)),
    Symptom("gpu-unavailable", (r"busy or unavailable",),
        "The GPU refuses new work. It is in exclusive mode and another process has it, or its "
        "memory is full.", "Look at its processes and compute mode with `nvidia-smi`.",
        codes=("cudaErrorDevicesUnavailable",), needs_provider=True),
    Symptom("gpu-unavailable", (),
        "The driver is not ready. On machines with NVSwitch, the fabric manager must be running.",
        "Start `nvidia-fabricmanager`, of the same version as the driver.",
        codes=("cudaErrorSystemNotReady",)),
    Symptom("gpu-unavailable", (), "The GPU reports a fault in its memory or links.",
        "Restart the machine, and check the GPU with `nvidia-smi -q`.",
        codes=("cudaErrorECCUncorrectable", "cudaErrorNvlinkUncorrectable")),
    Symptom("gpu-unavailable", (r"CUDA failure \d+: unknown error",),
        "The driver is in a bad state, and does not say why. This is common after a suspend, a "
        "driver update or a GPU reset.",
        "Check that `nvidia-smi` works there. Reload the `nvidia_uvm` module, or restart the "
        "machine.", codes=("cudaErrorUnknown",)),
    Symptom("cuda-after-fork", (r"CUDA error executing cudaSetDevice", r"re-initialize CUDA in forked"),
        "CUDA cannot be used in this process. The usual cause is a fork after the parent used "
        "CUDA, as in multiprocessing, gunicorn or Celery. A broken driver is the other.",
        f"{_SPAWN} Otherwise check `nvidia-smi`.", codes=("cudaErrorInitializationError",)),
    Symptom("cuda-shut-down", (r"driver shutting down",),
        "A session was destroyed after CUDA had shut down, as the process ended. Earlier results "
        "are not affected.", "Release sessions before the program exits; do not keep them in "
        "global variables.", codes=("cudaErrorCudartUnloading",)),
    Symptom("no-kernel-image", (r"no kernel image is available",),
        "This build has no code for your GPU's architecture. The model, and the node that the "
        "error names, are not the problem.",
        "`workbench footprint --gpu YOUR_GPU` shows which GPUs the build supports, and gives a "
        "command to build one for yours. Or install a release that includes your GPU.",
        codes=("cudaErrorNoKernelImageForDevice", "cudaErrorInvalidDeviceFunction", "cudaErrorInvalidKernelImage")),
    Symptom("no-kernel-image", (r"PTX JIT compilation failed",),
        "This build has no machine code for your GPU, and the driver could not compile its PTX. "
        "Usually the GPU is newer than the build; or the driver is old.",
        "Install a release that includes your GPU, and update the driver. `workbench footprint "
        "--gpu YOUR_GPU` shows which GPUs a build supports.", codes=("cudaErrorInvalidPtx",)),
    Symptom("driver-compilation", (r"CUDA took more than \d+ seconds to start",),
        "The driver compiles PTX, because the build has no machine code for your GPU.",
        "Keep the folder in CUDA_CACHE_PATH writable and persistent, or build for the GPU.",
        "warning"),
    Symptom("call-during-capture", (r"when stream is capturing", r"previous error during capture"),
        "A CUDA call that is not allowed during graph capture was made while a CUDA graph was "
        "being captured. It came from another thread or session, or from an allocation or a "
        "synchronisation inside the run.",
        "Make the first runs of each session with `enable_cuda_graph` one at a time, with no other "
        "GPU work in the process. If it still fails, turn `enable_cuda_graph` off.",
        codes=tuple(name for name in _CUDA_ERRORS.values() if "Capture" in name)),
    Symptom("device-race", (r"device-side assert triggered", r"illegal memory access was encountered"),
        "A GPU kernel used memory that it must not. CUDA reports this late, so the node or call "
        "in the message may be innocent. Likely causes are an index out of range, a bound buffer "
        "that was freed or is still being written, and threads that run at once.",
        "Restart the process. Run the same inputs on the CPU provider, which checks indices. Run "
        "from one thread, synchronise before a bound run, and set CUDA_LAUNCH_BLOCKING=1 to find "
        "the real node.",
        codes=("cudaErrorIllegalAddress", "cudaErrorAssert", "cudaErrorMisalignedAddress",
               "cudaErrorLaunchFailure", "cudaErrorIllegalInstruction")),
    Symptom("launch-refused", (r"invalid configuration argument",),
        "CUDA refused to start a kernel[[ for {node}]]. Usually a tensor is empty, or too large "
        "for that kernel.", "Check for a size of 0 by running on the CPU provider, or use a "
        "smaller batch. Upgrade ONNX Runtime if the sizes are ordinary.",
        codes=("cudaErrorInvalidConfiguration", "cudaErrorLaunchOutOfResources")),
    Symptom("device-removed", (), "A kernel ran longer than the display's watchdog allows.",
        "Use smaller inputs, or a GPU that drives no display.", codes=("cudaErrorLaunchTimeout",)),
    Symptom("wrong-cuda-context", (),
        "A stream, event or buffer belongs to another GPU or CUDA context, or was destroyed.",
        "Keep each session, its streams and its bound buffers on one `device_id`, and do not "
        "create or reset CUDA contexts beside it, as PyCUDA does.",
        codes=("cudaErrorInvalidResourceHandle", "cudaErrorContextIsDestroyed",
               "cudaErrorDeviceUninitialized", "CUDNN_STATUS_BAD_PARAM_STREAM_MISMATCH")),
    Symptom("cuda-call-refused", (),
        "CUDA refused an argument. Likely causes are a bound buffer that is on another device, "
        "too small or already freed, and an empty or very large tensor.",
        "Check each bound pointer, its device and its size, and run the same inputs with plain "
        "`run` on the CPU provider.",
        codes=("cudaErrorInvalidValue",), is_vague=True),
    Symptom("gpu-unavailable", (),
        "This system does not allow a CUDA call that ONNX Runtime needs. Virtual GPUs, WSL and "
        "sandboxed containers have such limits.",
        "Update the host's driver, and check that a plain CUDA program runs there.",
        codes=("cudaErrorNotSupported", "cudaErrorOperatingSystem", "cudaErrorNotPermitted")),
    Symptom("out-of-memory", (r"STATUS_ALLOC_FAILED(?!.{0,400}?Create\()", r"_ALLOCATION_FAILED"), "The GPU's memory ran out.",
        "Use smaller inputs, and fewer sessions or threads at once. `nvidia-smi` shows what else "
        "holds memory.", codes=("cudaErrorMemoryAllocation",)),
    Symptom("cudnn-unavailable", (r"cuDNN is unavailable or disabled",),
        "The CUDA provider cannot find cuDNN.", _DOCTOR, unless=("missing-library",)),
    Symptom("cudnn-unavailable", (r"Require cuDNN (?P<cudnn>\d+)\.\* and CUDA (?P<cuda>\d+)",),
        "The CUDA provider did not load. This build needs CUDA {cuda} and cuDNN {cudnn}, and a "
        "library of those major versions is not installed or not on the library path.",
        f"Install those versions, or an onnxruntime-gpu for the versions that you have. {_DOCTOR}",
        unless=("missing-library",)),
    Symptom("cudnn-unavailable", (r"CUDA_PATH is set but CUDA wasn.?t able to be loaded",),
        "The CUDA provider did not load: CUDA or cuDNN is missing, is not on the library path, or "
        "has another major version than this build needs.",
        f"Install the versions that the build needs. {_DOCTOR}", unless=("missing-library",)),
    Symptom("cudnn-unavailable", (r"Could not find the CUDA libraries",),
        "This package is built for CUDA, and does not find a CUDA installation.",
        "Install CUDA and set CUDA_PATH to its folder, or install the package for the CPU or "
        "another provider."),
    Symptom("cudnn-mixed", (r"SUBLIBRARY_(?:VERSION_MISMATCH|LOADING_FAILED)", r"Invalid handle\. Cannot load symbol cu",
        r"libcu(?:dnn|blas|sparse)[\w.]{0,40}: undefined symbol", r"Unable to load any of \{libcudnn",
        r"Could not load symbol cu(?:dnn|blas)", r"CUDNN_STATUS_VERSION_MISMATCH"),
        "Parts of cuDNN or CUDA are missing from the library path, or come from two different "
        "installations, such as the system's and PyTorch's.",
        "Keep one complete copy on the library path. Import torch first, or call "
        f"`onnxruntime.preload_dlls()`. {_DOCTOR}"),
    Symptom("cudnn-gpu-unsupported", (r"(?:CUDNN|CUBLAS)_STATUS_(?:NOT_SUPPORTED_)?ARCH_MISMATCH",),
        "This version of cuDNN or cuBLAS does not support the GPU's architecture.",
        "Install a version that does. For a Maxwell, Pascal or Volta GPU, use CUDA 12 and a cuDNN "
        "older than 9.11."),
    Symptom("cudnn-gpu-unsupported", (r"CUDNN_STATUS_EXECUTION_FAILED_CUDART", r"CUDNN_BACKEND_API_FAILED"),
        "cuDNN could not run a kernel[[ for {node}]]. The usual cause is a GPU that this cuDNN no "
        "longer supports: 9.11 dropped Volta (V100), Pascal (GTX 10xx, P40, P100) and Maxwell. "
        "On a newer GPU, two copies of cuDNN are mixed, or its memory is full.",
        'On such a GPU, run `pip install "nvidia-cudnn-cu12<9.11"`. Otherwise keep one cuDNN on '
        "the library path, and try smaller inputs."),
    Symptom("cudnn-no-plan", (r"No (?:valid )?execution plans? (?:support|built)", r"HEURISTIC_QUERY_FAILED", r"GRAPH_EXECUTION_PLAN_CREATION_FAILED", r"GRAPH_NOT_SUPPORTED"),
        "cuDNN found no way to run a convolution[[, in {node}]]. Either the input's shape does not "
        "fit the weights or is empty, or this cuDNN is incomplete or does not support the GPU.",
        "Run the same inputs on the CPU provider, which names a wrong shape. If that works, "
        "install another cuDNN 9 release whole, or change `cudnn_conv_algo_search`."),
    Symptom("cuda-library-start", (r"CU(?:DNN|BLAS)_STATUS_NOT_INITIALIZED", r"expr=cu(?:dnn|blas|blasLt)Create\("),
        "cuDNN or cuBLAS could not start. Either the GPU has no free memory, or the library does "
        "not match the CUDA version or the driver.",
        "Check free memory with `nvidia-smi`. If there is enough, run `workbench doctor --provider "
        f"cuda`, and install matching versions. {_SPAWN}", unless=("out-of-memory",)),
    Symptom("optimizer-fault", (r"CUDNN_STATUS_(?:BAD_PARAM|NOT_SUPPORTED).{0,300}?fused_conv", r"cudnnAddTensor\(.{0,100}?z_tensor"),
        "cuDNN refused a FusedConv, which ONNX Runtime made from a Conv and the nodes after it. "
        "The likely cause is an Add whose operand cuDNN cannot broadcast.",
        "Set `graph_optimization_level` to ORT_ENABLE_BASIC, or upgrade ONNX Runtime. If it "
        "still fails, check the input's shape on the CPU provider."),
    Symptom("cudnn-refused", (r"CUDNN_STATUS_(?:BAD_PARAM|NOT_SUPPORTED)", r"CUBLAS_STATUS_(?:INVALID_VALUE|NOT_SUPPORTED)"),
        "cuDNN or cuBLAS refused the shapes or types[[ of {node}]]. Likely causes are an input "
        "that is empty, too small or in the wrong layout, and a tensor of over 2 billion elements.",
        "Run the same inputs on the CPU provider, which names a wrong shape. If that works, use a "
        "smaller batch, or upgrade cuDNN and ONNX Runtime.", is_vague=True),
    Symptom("cudnn-failed", (r"CU(?:DNN|BLAS)_STATUS_(?:EXECUTION_FAILED|INTERNAL_ERROR|MAPPING_ERROR)", r"CU(?:DNN|BLAS) error executing"),
        "A kernel of cuDNN or cuBLAS failed[[ in {node}]], and the code does not say why. Likely "
        "causes are full GPU memory, library versions that do not match the build or the GPU, and "
        "an earlier fault on the GPU.",
        "Try smaller inputs from one thread, while you watch `nvidia-smi`. Then check the versions "
        "with `workbench doctor --provider cuda`.", is_vague=True),
    Symptom("conv-fallback-mode", (r"running in Fallback mode",),
        "cuDNN runs convolutions in its slow fallback mode; the results are still right. The usual "
        "cause is cudnn_conv_algo_search=DEFAULT, which despite its name is not the default value.",
        "Set it to HEURISTIC, or leave it out.", "warning"),
)
# fmt: on

ERRORS = KnownErrors(
    signs=r"providers[/\\_]cuda|cuda_call|(?:CUDA|CUDNN|CUDNN_FE|CUBLAS|CUFFT|CURAND) failure"
    r"|cudaError|CU(?:DA|DNN|BLAS) error|CU(?:DNN|BLAS)_STATUS|ProviderInfo_CUDA|CUDA_PATH",
    libraries=r"(?:lib)?(?:cu(?:da|dart|dnn|blas|blasLt|fft|rand|sparse|solver)|nv(?:cuda|rtc|JitLink))"
    r"(?:64)?[._-]|zlibwapi",
    library_remedy="Install the CUDA and cuDNN versions that this build needs and put them on the library "
    "path, or install an onnxruntime-gpu for the versions that you have. If pip installed "
    f"them, call `onnxruntime.preload_dlls()` (1.21 or later) first. {_DOCTOR}",
    releases={
        r"zlibwapi|cudnn_cnn_infer64_8": "cuDNN 8, which on Windows also needs zlib's zlibwapi.dll on PATH",
        **{rf"(lib)?cudnn\w*?(\.so\.|64_){major}\b": f"cuDNN {major}" for major in (7, 8, 9)},
        **{
            rf"(lib)?cu(blas|blasLt|dart)(\.so\.|64_){major}": f"CUDA {major}"
            for major in (10, 11, 12, 13)
        },
        **{rf"(lib)?cufft(\.so\.|64_){major - 1}": f"CUDA {major}" for major in (11, 12, 13)},
    },
    likely_causes="inputs that the node cannot take, libraries that do not match this build or the driver, "
    "and a fault in the kernel",
    next_step="If it works there, check the versions with `workbench doctor --provider cuda`, and "
    "set CUDA_LAUNCH_BLOCKING=1 so that the error names the right node.",
    never_on="macOS",
    codes=(
        VendorCodes(
            "CUDA",
            r"(?:CUDA failure|Cuda Error in \w+:|CUDA initialization failure with error:?) (?P<code>\d+)",
            _CUDA_ERRORS,
        ),
        VendorCodes("CUDA", r"CUDA error (?P<name>cudaError\w+)"),
        VendorCodes("cuDNN", r"CUDNN(?:_FE)? failure (?P<code>\d+): (?P<name>[A-Z_]+)"),
        VendorCodes("cuBLAS", r"CUBLAS failure (?P<code>\d+): (?P<name>[A-Z_]+)"),
        VendorCodes("cuFFT", r"CUFFT failure (?P<code>\d+)"),
    ),
    symptoms=_SYMPTOMS,
)
