"""Any Vulkan, Direct3D 12 or Metal GPU."""

from workbench.eps.download import Component
from workbench.eps.provider import Provider, one_of, options_of


class WebGpu(Provider):
    """On Linux it runs on Vulkan, for which there is a software driver."""

    uses_vulkan = True
    has_emulator = True
    session_allocates = True

    def software_environment(self) -> dict[str, str]:
        """It refuses a software adapter by default."""
        return {"ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}


PROVIDER = WebGpu(
    "webgpu",
    "WebGpuExecutionProvider",
    "WebGPU",
    wheel="onnxruntime-ep-webgpu",
    install="Run `workbench providers add webgpu`.",
    binary="providers_webgpu",
    plugin="onnxruntime_ep_webgpu",
    options={
        **options_of("deviceId maxNumPendingDispatches maxStorageBufferBindingSize", "number"),
        **options_of("enableGraphCapture enableInt64 enableRobustness preserveDevice", "switch"),
        **options_of(
            """forceCpuNodeNames dawnBackendType storageBufferCacheMode uniformBufferCacheMode
            queryResolveBufferCacheMode defaultBufferCacheMode""",
            "text",
        ),
        **one_of("preferredLayout", "NCHW NHWC"),
        **one_of("powerPreference", "high-performance low-power"),
        **one_of("validationMode", "disabled wgpuOnly basic full"),
    },
    memory="webgpu",
    worth_trying=(("preferredLayout", "NCHW"), ("validationMode", "disabled")),
    capture_option="enableGraphCapture",
    rank=7,
    colour="#e69f00",
    build_flags="--use_webgpu",
    weight_types={"float16": "", "int8": "in part", "int4": "as weights only"},
    recorded_by=("Api",),
    download=Component(
        "webgpu",
        "Microsoft's WebGPU plugin",
        "MIT",
        ("onnxruntime-ep-webgpu>=0.4",),
        kind="plugin",
    ),
)
