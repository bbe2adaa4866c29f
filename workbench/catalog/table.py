"""One entry of facts per provider. Adding a provider is adding an entry."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from workbench.errors import WorkbenchError, choices

Precision = Literal["fp32", "tf32", "fp16", "int8"]

_SUFFIX = "executionprovider"


@dataclass(frozen=True)
class Provider:
    name: str
    ort_name: str
    title: str
    install: str = "Install an ONNX Runtime build that includes it."
    aliases: tuple[str, ...] = ()
    plugin: str | None = None  # the module of its plugin wheel
    plugin_libraries: Mapping[str, str] = field(default_factory=dict)
    device_kinds: tuple[str, ...] = ("GPU", "NPU", "CPU")
    # Made for an accelerator: on a device of type CPU it is an emulator.
    accelerator: bool = True
    emulator_options: Mapping[str, str] = field(default_factory=dict)
    session_options: Mapping[str, object] = field(default_factory=dict)
    fallbacks: tuple[str, ...] = ()
    precision: Precision = "fp32"  # what it computes an fp32 model in, by default
    fp16_switches: tuple[str, ...] = ()  # options that lower that
    memory: str | None = None  # ORT's `device_type`, where it has memory of its own
    writes_context: bool = False
    builds_engine: bool = False  # creating a session can take many minutes
    needs_fixed_shapes: bool = False
    uses_cuda: bool = False
    skip: str | None = None  # why it is never a candidate


_GPU_WHEEL = 'Run `pip install "onnxruntime-gpu[cuda,cudnn]"`, in place of any other ORT wheel.'

PROVIDERS = (
    Provider("cpu", "CPUExecutionProvider", "CPU", accelerator=False),
    Provider(
        "cuda",
        "CUDAExecutionProvider",
        "CUDA",
        install=_GPU_WHEEL,
        precision="tf32",
        memory="cuda",
        uses_cuda=True,
    ),
    Provider(
        "tensorrt",
        "TensorrtExecutionProvider",
        "TensorRT",
        install=_GPU_WHEEL,
        aliases=("trt",),
        fallbacks=("CUDAExecutionProvider",),
        precision="tf32",
        fp16_switches=("trt_fp16_enable", "trt_bf16_enable"),
        memory="cuda",
        writes_context=True,
        builds_engine=True,
        uses_cuda=True,
    ),
    Provider(
        "tensorrt-rtx",
        "NvTensorRTRTXExecutionProvider",
        "TensorRT for RTX",
        install="Run `pip install --no-deps onnxruntime-ep-nv-tensorrt-rtx-cu13`.",
        plugin="onnxruntime_ep_nv_tensorrt_rtx",
        precision="tf32",
        memory="cuda",
        writes_context=True,
        builds_engine=True,
        uses_cuda=True,
    ),
    Provider(
        "directml",
        "DmlExecutionProvider",
        "DirectML",
        install="On Windows, run `pip install onnxruntime-directml`, in place of any other ORT wheel.",  # noqa: E501
        session_options={"enable_mem_pattern": False, "execution_mode": "ORT_SEQUENTIAL"},
        memory="dml",
    ),
    Provider(
        "openvino",
        "OpenVINOExecutionProvider",
        "OpenVINO",
        install="Run `pip install onnxruntime-openvino`, in place of any other ORT wheel.",
        plugin="onnxruntime_ep_openvino",
        accelerator=False,
        precision="fp16",
        writes_context=True,
        builds_engine=True,
    ),
    Provider(
        "qnn",
        "QNNExecutionProvider",
        "QNN",
        install="Run `workbench providers add qnn`.",
        plugin="onnxruntime_qnn",
        plugin_libraries={"backend_path": "get_qnn_htp_path"},
        device_kinds=("NPU", "CPU"),
        # Without a chip to compile for, larger models fail with QNN_COMMON_ERROR_MEM_ALLOC.
        emulator_options={"soc_model": "60"},
        precision="fp16",
        writes_context=True,
        builds_engine=True,
        needs_fixed_shapes=True,
    ),
    Provider(
        "webgpu",
        "WebGpuExecutionProvider",
        "WebGPU",
        install="Run `workbench providers add webgpu`.",
        plugin="onnxruntime_ep_webgpu",
        memory="webgpu",
    ),
    Provider("dnnl", "DnnlExecutionProvider", "oneDNN", aliases=("onednn",), accelerator=False),
    Provider(
        "coreml",
        "CoreMLExecutionProvider",
        "CoreML",
        install="On macOS, run `pip install onnxruntime`.",
        precision="fp16",
        builds_engine=True,
    ),
    Provider(
        "migraphx",
        "MIGraphXExecutionProvider",
        "MIGraphX",
        install="Run `pip install onnxruntime-migraphx`, in place of any other ORT wheel.",
        fp16_switches=("migraphx_fp16_enable",),
        builds_engine=True,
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
