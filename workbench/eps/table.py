"""One entry of facts per provider. Adding a provider is adding an entry."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from workbench.eps import option_names
from workbench.eps.option_names import Option
from workbench.errors import WorkbenchError, choices

Precision = Literal["fp32", "tf32", "fp16", "int8"]

_SUFFIX = "executionprovider"


@dataclass(frozen=True)
class Provider:
    name: str
    ort_name: str
    title: str
    aliases: tuple[str, ...] = ()
    skip: str | None = None  # why it is never a candidate

    # How it is added: by name where the build lists it, otherwise as a plugin.
    wheel: str | None = None
    install: str = "Install an ONNX Runtime build that includes it."
    binary: str = "pybind11_state"  # part of the name of the file that holds it
    plugin: str | None = None  # the module of its plugin wheel
    library: str | None = None  # a plugin that the user gave by path
    plugin_libraries: Mapping[str, str] = field(default_factory=dict)
    device_kinds: tuple[str, ...] = ("GPU", "NPU", "CPU")
    uses_cuda: bool = False

    # How it is set up.
    options: Mapping[str, Option] | None = None  # None: not known, so not checked
    switch_words: tuple[str, str] = ("0", "1")
    emulator_options: Mapping[str, str] = field(default_factory=dict)
    session_options: Mapping[str, object] = field(default_factory=dict)
    one_run_at_a_time: bool = False
    needs_fixed_shapes: bool = False
    fallbacks: tuple[str, ...] = ()

    # What it does.
    accelerator: bool = True  # so on a device of type CPU it is an emulator
    precision: Precision = "fp32"  # what it computes an fp32 model in, by default
    fp16_switches: tuple[str, ...] = ()  # options that lower that
    device_option: str | None = None  # unset or "CPU", it computes in fp32 on the processor
    memory: str | None = None  # ORT's `device_type`, where it has memory of its own
    builds_engine: bool = False  # creating a session can take many minutes
    writes_context: bool = False
    # The options that switch its own cache on; {folder} is where that goes.
    cache_options: Mapping[str, str] = field(default_factory=dict)
    caches_at_run_time: bool = False  # so its cache helps an EPContext model too
    profile_prefix: str | None = None  # of its options for min, opt and max shapes
    worth_trying: tuple[tuple[str, str], ...] = ()  # options that may gain, and lose no precision
    capture_option: str | None = None  # with a dot, a session config entry


_GPU_WHEEL = 'Run `pip install "onnxruntime-gpu[cuda,cudnn]"`, in place of any other ORT wheel.'
_WORDS = ("False", "True")  # These providers refuse "1".

PROVIDERS = (
    Provider(
        "cpu", "CPUExecutionProvider", "CPU", wheel="onnxruntime", options={}, accelerator=False
    ),
    Provider(
        "cuda",
        "CUDAExecutionProvider",
        "CUDA",
        wheel="onnxruntime-gpu",
        install=_GPU_WHEEL,
        binary="providers_cuda",
        uses_cuda=True,
        options=option_names.CUDA,
        precision="tf32",
        memory="cuda",
        worth_trying=(
            ("cudnn_conv_algo_search", "HEURISTIC"),
            ("prefer_nhwc", "1"),
            ("use_tf32", "0"),
        ),
        capture_option="enable_cuda_graph",
    ),
    Provider(
        "tensorrt",
        "TensorrtExecutionProvider",
        "TensorRT",
        aliases=("trt",),
        wheel="onnxruntime-gpu",
        install=_GPU_WHEEL,
        binary="providers_tensorrt",
        uses_cuda=True,
        options=option_names.TENSORRT,
        switch_words=_WORDS,
        fallbacks=("CUDAExecutionProvider",),
        precision="tf32",
        fp16_switches=("trt_fp16_enable", "trt_bf16_enable"),
        memory="cuda",
        builds_engine=True,
        writes_context=True,
        cache_options={
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": "{folder}",
            "trt_timing_cache_enable": "True",
            "trt_timing_cache_path": "{folder}",
        },
        profile_prefix="trt_profile",
        worth_trying=(("trt_builder_optimization_level", "5"),),
        capture_option="trt_cuda_graph_enable",
    ),
    Provider(
        "tensorrt-rtx",
        "NvTensorRTRTXExecutionProvider",
        "TensorRT for RTX",
        wheel="onnxruntime-ep-nv-tensorrt-rtx-cu13",
        install="Run `workbench providers add tensorrt-rtx`.",
        binary="providers_nv_tensorrt_rtx",
        plugin="onnxruntime_ep_nv_tensorrt_rtx",
        uses_cuda=True,
        options=option_names.TENSORRT_RTX,
        precision="tf32",
        memory="cuda",
        builds_engine=True,
        writes_context=True,
        cache_options={"nv_runtime_cache_path": "{folder}"},
        caches_at_run_time=True,
        profile_prefix="nv_profile",
        capture_option="enable_cuda_graph",
    ),
    Provider(
        "directml",
        "DmlExecutionProvider",
        "DirectML",
        wheel="onnxruntime-directml",
        install="On Windows, run `workbench providers add directml`.",
        options=option_names.DIRECTML,
        switch_words=_WORDS,
        session_options={"enable_mem_pattern": False, "execution_mode": "ORT_SEQUENTIAL"},
        one_run_at_a_time=True,
        memory="dml",
        capture_option="ep.dml.enable_graph_capture",
    ),
    Provider(
        "openvino",
        "OpenVINOExecutionProvider",
        "OpenVINO",
        wheel="onnxruntime-openvino",
        install="Run `workbench providers add openvino`.",
        binary="providers_openvino",
        plugin="onnxruntime_ep_openvino",
        options=option_names.OPENVINO,
        switch_words=_WORDS,
        accelerator=False,
        precision="fp16",
        device_option="device_type",
        builds_engine=True,
        writes_context=True,
        cache_options={"cache_dir": "{folder}"},
    ),
    Provider(
        "qnn",
        "QNNExecutionProvider",
        "QNN",
        wheel="onnxruntime-qnn",
        install="Run `workbench providers add qnn`.",
        binary="providers_qnn",
        plugin="onnxruntime_qnn",
        plugin_libraries={"backend_path": "get_qnn_htp_path"},
        device_kinds=("NPU", "CPU"),
        options=option_names.QNN,
        # Without a chip to compile for, larger models fail with QNN_COMMON_ERROR_MEM_ALLOC.
        emulator_options={"soc_model": "60"},
        needs_fixed_shapes=True,
        worth_trying=(
            ("htp_performance_mode", "burst"),
            ("htp_graph_finalization_optimization_mode", "3"),
        ),
        precision="fp16",
        builds_engine=True,
        writes_context=True,
    ),
    Provider(
        "webgpu",
        "WebGpuExecutionProvider",
        "WebGPU",
        wheel="onnxruntime-ep-webgpu",
        install="Run `workbench providers add webgpu`.",
        binary="providers_webgpu",
        plugin="onnxruntime_ep_webgpu",
        options=option_names.WEBGPU,
        memory="webgpu",
        worth_trying=(("preferredLayout", "NCHW"), ("validationMode", "disabled")),
        capture_option="enableGraphCapture",
    ),
    Provider(
        "dnnl",
        "DnnlExecutionProvider",
        "oneDNN",
        aliases=("onednn",),
        install="No wheel has it; `workbench footprint --provider dnnl` gives the build line.",
        binary="providers_dnnl",
        options=option_names.DNNL,
        accelerator=False,
    ),
    Provider(
        "coreml",
        "CoreMLExecutionProvider",
        "CoreML",
        wheel="onnxruntime",
        install="On macOS, run `pip install onnxruntime`.",
        options=option_names.COREML,
        precision="fp16",
        builds_engine=True,
        cache_options={"ModelCacheDirectory": "{folder}"},
    ),
    Provider(
        "migraphx",
        "MIGraphXExecutionProvider",
        "MIGraphX",
        wheel="onnxruntime-migraphx",
        install="Run `pip install onnxruntime-migraphx`, in place of any other ORT wheel.",
        binary="providers_migraphx",
        options=option_names.MIGRAPHX,
        fp16_switches=("migraphx_fp16_enable", "migraphx_bf16_enable"),
        builds_engine=True,
        cache_options={"migraphx_model_cache_dir": "{folder}"},
    ),
    Provider(
        "azure",
        "AzureExecutionProvider",
        "Azure",
        skip="it calls remote endpoints and runs no nodes itself",
    ),
)
CPU = PROVIDERS[0]


def _stem(name: str) -> str:
    return name.strip().lower().removesuffix(_SUFFIX)


_BY_SPELLING = {
    _stem(spelling): provider
    for provider in PROVIDERS
    for spelling in (provider.name, provider.ort_name, *provider.aliases)
}


def describe_provider(ort_name: str) -> Provider:
    """The entry for a name that ORT gave. Such names are an open set, so this never fails."""
    stem = _stem(ort_name)
    return _BY_SPELLING.get(stem) or Provider(stem, ort_name, ort_name[: len(stem)])


def find_provider(name: str, listed: Iterable[str] = ()) -> Provider:
    """The entry for a name that the user gave; `listed` is what their ORT build lists."""
    known = {**{_stem(each): describe_provider(each) for each in listed}, **_BY_SPELLING}
    if _stem(name) not in known:
        names = [provider.name for provider in known.values() if not provider.skip]
        raise WorkbenchError(f"There is no provider '{name}'.", choices(_stem(name), names))
    return known[_stem(name)]
