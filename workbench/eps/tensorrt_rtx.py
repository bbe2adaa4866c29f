"""NVIDIA's consumer GPUs, through the TensorRT for RTX plugin."""

from workbench.eps.download import Component
from workbench.eps.provider import CUDA_STREAM, Provider, options_of


class TensorRTForRTX(Provider):
    """It finishes compiling as it runs, and captures a graph without being asked."""

    preloads = "libcudart.so.*"  # Its file has a longer name than the plugin asks for.
    caches_at_run_time = True
    must_close_sessions = True  # Only a session's destructor writes that cache.
    captures_by_default = True


PROVIDER = TensorRTForRTX(
    "tensorrt-rtx",
    "NvTensorRTRTXExecutionProvider",
    "TensorRT for RTX",
    wheel="onnxruntime-ep-nv-tensorrt-rtx-cu13",
    install="Run `workbench providers add tensorrt-rtx`.",
    binary="providers_nv_tensorrt_rtx",
    plugin="onnxruntime_ep_nv_tensorrt_rtx",
    uses_cuda=True,
    options={
        **options_of("has_user_compute_stream user_compute_stream", "text"),
        **options_of("device_id nv_max_workspace_size", "number"),
        **options_of("enable_cuda_graph nv_detailed_build_log nv_enable_profiling", "switch"),
        **options_of(
            """nv_op_types_to_exclude nv_profile_max_shapes nv_profile_min_shapes
            nv_profile_opt_shapes nv_profiling_output_file nv_runtime_cache_path
            nv_target_sm nv_weight_streaming_budget""",
            "text",
        ),
    },
    precision="tf32",
    memory="cuda",
    stream_options=CUDA_STREAM,
    needs_symmetric_int8=True,
    builds_engine=True,
    writes_context=True,
    cache_options={"nv_runtime_cache_path": "{folder}"},
    profile_prefix="nv_profile",
    capture_option="enable_cuda_graph",
    rank=3,
    colour="#999933",
    weight_types={
        "float16": "",
        "bfloat16": "",
        "float8": "from Ada on",
        "float4": "from Blackwell on",
        "int8": "",
        "int4": "as weights only",
    },
    download=Component(
        "tensorrt-rtx",
        "NVIDIA's TensorRT for RTX plugin",
        "Apache-2.0, with libraries under NVIDIA's own licence",
        ("onnxruntime-ep-nv-tensorrt-rtx-cu13",),
        systems=("linux", "win32"),
        needs_nvidia=True,
        kind="plugin",
        packages_for_cuda_12=("onnxruntime-ep-nv-tensorrt-rtx-cu12",),
    ),
)
