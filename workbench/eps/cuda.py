"""NVIDIA GPUs, through CUDA and cuDNN."""

from collections.abc import Sequence
from pathlib import Path

from workbench.eps.download import Component
from workbench.eps.provider import CUDA_STREAM, INSTALL_GPU_WHEEL, Provider, one_of, options_of


class Cuda(Provider):
    """Its kernels are in a library of their own, and compute in TF32 by default."""

    has_gpu_code = True

    def plugin_copies(self, binaries: Sequence[Path]) -> list[Path]:
        """Its built-in library is a plugin too."""
        return list(binaries[:1])

    def exact_options(self) -> dict[str, str]:
        """Without TF32, it computes in fp32."""
        return {"use_tf32": "0"}


PROVIDER = Cuda(
    "cuda",
    "CUDAExecutionProvider",
    "CUDA",
    wheel="onnxruntime-gpu",
    install=INSTALL_GPU_WHEEL,
    binary="providers_cuda",
    uses_cuda=True,
    options={
        **options_of("has_user_compute_stream user_compute_stream", "text"),
        **options_of("device_id gpu_mem_limit tunable_op_max_tuning_duration_ms", "number"),
        **options_of("gpu_external_alloc gpu_external_free gpu_external_empty_cache", "text"),
        **one_of("arena_extend_strategy", "kNextPowerOfTwo kSameAsRequested"),
        **one_of("cudnn_conv_algo_search", "EXHAUSTIVE HEURISTIC DEFAULT"),
        **options_of(
            """do_copy_in_default_stream cudnn_conv_use_max_workspace cudnn_conv1d_pad_to_nc1d
            enable_cuda_graph enable_skip_layer_norm_strict_mode tunable_op_enable
            tunable_op_tuning_enable""",
            "switch",
        ),
        **options_of("prefer_nhwc use_ep_level_unified_stream", "switch", "1.17"),
        **options_of("use_tf32", "switch", "1.18"),
        **options_of("sdpa_kernel", "number", "1.19"),
        **options_of("fuse_conv_bias", "switch", "1.20"),
        **options_of("enable_cudnn", "switch", "1.28"),
    },
    precision="tf32",
    memory="cuda",
    memory_provider="cuda",
    stream_options=CUDA_STREAM,
    worth_trying=(
        ("cudnn_conv_algo_search", "HEURISTIC"),
        ("cudnn_conv_algo_search", "DEFAULT"),  # It can be far faster where shapes keep changing.
        ("prefer_nhwc", "1"),
        ("use_tf32", "0"),
    ),
    capture_option="enable_cuda_graph",
    rank=1,
    colour="#009e73",
    build_flags="--use_cuda --cuda_home CUDA_HOME --cudnn_home CUDNN_HOME",
    weight_types={
        "float16": "",
        "bfloat16": "from Ampere on",
        "float64": "",
        "float8": "converted",
        "int8": "in part",
        "int4": "as weights only",
    },
    package_folders=("nvidia/*/lib", "nvidia/*/bin", "nvidia/*/bin/*", "torch/lib"),
    recorded_by=("nsys", "Kernel"),
    # Its packages depend on the CUDA version that the build was made for.
    download=Component(
        "cuda",
        "the CUDA and cuDNN libraries that onnxruntime-gpu needs",
        "NVIDIA's own licences, in the download",
        (),
        systems=("linux", "win32"),
        needs_nvidia=True,
        kind="libraries",
    ),
)
