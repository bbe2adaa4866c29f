"""NVIDIA GPUs, through engines that TensorRT builds."""

from collections.abc import Iterable
from pathlib import Path

from workbench.eps.provider import INSTALL_GPU_WHEEL, WORDS_ONLY, Provider, options_of


class TensorRT(Provider):
    """It comes in CUDA's wheel, and leaves to CUDA the nodes that it does not take."""

    comes_unasked = True
    fallbacks = ("CUDAExecutionProvider",)

    def files_with_option_names(self, binaries: Iterable[Path]) -> Iterable[Path]:
        """The Python binding reads its options, and knows only some of those in its library."""
        bindings: list[Path] = []
        for binary in binaries:
            bindings.extend(binary.parent.glob("onnxruntime_pybind11_state*"))
        return bindings

    def context_options(self, file: Path | str = "", embeds: bool = False) -> dict[str, str]:
        """It writes the model as it fills its cache of engines."""
        return {
            "trt_dump_ep_context_model": "True",
            "trt_ep_context_file_path": str(file),
            "trt_ep_context_embed_mode": str(int(embeds)),
            "trt_engine_cache_enable": "True",
            "trt_engine_cache_path": "engines",  # It must be relative, and lands beside the model.
        }


PROVIDER = TensorRT(
    "tensorrt",
    "TensorrtExecutionProvider",
    "TensorRT",
    aliases=("trt",),
    wheel="onnxruntime-gpu",
    install=INSTALL_GPU_WHEEL,
    binary="providers_tensorrt",
    uses_cuda=True,
    package_folders=("tensorrt_libs",),
    recorded_by=("trtexec",),
    options={
        **options_of("user_compute_stream", "text"),
        **options_of(
            """device_id trt_builder_optimization_level trt_dla_core
            trt_max_partition_iterations trt_max_workspace_size trt_min_subgraph_size
            trt_auxiliary_streams""",
            "number",
        ),
        **options_of(
            """trt_build_heuristics_enable trt_context_memory_sharing_enable
            trt_cuda_graph_enable trt_detailed_build_log trt_dla_enable trt_dump_subgraphs
            trt_engine_cache_enable trt_engine_decryption_enable
            trt_force_sequential_engine_build trt_force_timing_cache trt_fp16_enable
            trt_int8_enable trt_int8_use_native_calibration_table
            trt_layer_norm_fp32_fallback trt_sparsity_enable trt_timing_cache_enable""",
            "switch",
        ),
        **options_of(
            """trt_engine_cache_path trt_engine_decryption_lib_path trt_extra_plugin_lib_paths
            trt_int8_calibration_table_name trt_profile_max_shapes trt_profile_min_shapes
            trt_profile_opt_shapes trt_tactic_sources""",
            "text",
        ),
        **options_of("trt_dump_ep_context_model", "switch", "1.17"),
        **options_of("trt_ep_context_embed_mode", "number", "1.17"),
        **options_of(
            "trt_engine_cache_prefix trt_ep_context_file_path trt_timing_cache_path", "text", "1.17"
        ),
        **options_of(
            "trt_engine_hw_compatible trt_weight_stripped_engine_enable", "switch", "1.18"
        ),
        **options_of("trt_onnx_model_folder_path", "text", "1.18"),
        **options_of("trt_op_types_to_exclude", "text", "1.21"),
        **options_of("trt_preview_features", "text", "1.22"),
        **options_of("trt_bf16_enable", "switch", "1.23"),
    },
    switch_words=WORDS_ONLY,
    precision="tf32",
    fp16_switches=("trt_fp16_enable", "trt_bf16_enable"),
    memory="cuda",
    # It gets no stream: its `synchronize_outputs()` does not wait, so nothing could wait for one.
    memory_provider="cuda",
    needs_symmetric_int8=True,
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
    rank=2,
    colour="#d9c92e",
    build_flags="--use_tensorrt --tensorrt_home TENSORRT_HOME",
    weight_types={
        "float16": "",
        "bfloat16": "from Ampere on",
        "float8": "from Ada on",
        "float4": "from Blackwell on",
        "int8": "",
    },
)
