"""The options of each provider. Names and `since` were read from the providers' binaries."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Option:
    kind: Literal["text", "switch", "number"] = "text"
    values: tuple[str, ...] = ()  # where only some are allowed
    since: str = ""  # the first ONNX Runtime that has it


def _all(
    names: str, kind: Literal["text", "switch", "number"], since: str = ""
) -> dict[str, Option]:
    return dict.fromkeys(names.split(), Option(kind, since=since))


def _one_of(name: str, values: str) -> dict[str, Option]:
    return {name: Option(values=tuple(values.split()))}


_STREAM = _all("has_user_compute_stream user_compute_stream", "text")

CUDA = {
    **_STREAM,
    **_all("device_id gpu_mem_limit tunable_op_max_tuning_duration_ms", "number"),
    **_all("gpu_external_alloc gpu_external_free gpu_external_empty_cache", "text"),
    **_one_of("arena_extend_strategy", "kNextPowerOfTwo kSameAsRequested"),
    **_one_of("cudnn_conv_algo_search", "EXHAUSTIVE HEURISTIC DEFAULT"),
    **_all(
        """do_copy_in_default_stream cudnn_conv_use_max_workspace cudnn_conv1d_pad_to_nc1d
        enable_cuda_graph enable_skip_layer_norm_strict_mode tunable_op_enable
        tunable_op_tuning_enable""",
        "switch",
    ),
    **_all("prefer_nhwc use_ep_level_unified_stream", "switch", "1.17"),
    **_all("use_tf32", "switch", "1.18"),
    **_all("sdpa_kernel", "number", "1.19"),
    **_all("fuse_conv_bias", "switch", "1.20"),
    **_all("enable_cudnn", "switch", "1.28"),
}

TENSORRT = {
    **_STREAM,
    **_all(
        """device_id trt_builder_optimization_level trt_dla_core trt_max_partition_iterations
        trt_max_workspace_size trt_min_subgraph_size trt_auxiliary_streams""",
        "number",
    ),
    **_all(
        """trt_build_heuristics_enable trt_context_memory_sharing_enable trt_cuda_graph_enable
        trt_detailed_build_log trt_dla_enable trt_dump_subgraphs trt_engine_cache_enable
        trt_engine_decryption_enable trt_force_sequential_engine_build trt_force_timing_cache
        trt_fp16_enable trt_int8_enable trt_int8_use_native_calibration_table
        trt_layer_norm_fp32_fallback trt_sparsity_enable trt_timing_cache_enable""",
        "switch",
    ),
    **_all(
        """trt_engine_cache_path trt_engine_decryption_lib_path trt_extra_plugin_lib_paths
        trt_int8_calibration_table_name trt_profile_max_shapes trt_profile_min_shapes
        trt_profile_opt_shapes trt_tactic_sources""",
        "text",
    ),
    **_all("trt_dump_ep_context_model", "switch", "1.17"),
    **_all("trt_ep_context_embed_mode", "number", "1.17"),
    **_all(
        "trt_engine_cache_prefix trt_ep_context_file_path trt_timing_cache_path", "text", "1.17"
    ),
    **_all("trt_engine_hw_compatible trt_weight_stripped_engine_enable", "switch", "1.18"),
    **_all("trt_onnx_model_folder_path", "text", "1.18"),
    **_all("trt_op_types_to_exclude", "text", "1.21"),
    **_all("trt_preview_features", "text", "1.22"),
    **_all("trt_bf16_enable trt_load_user_initializer", "switch", "1.23"),
}

TENSORRT_RTX = {
    **_STREAM,
    **_all("device_id nv_max_workspace_size", "number"),
    **_all("enable_cuda_graph nv_detailed_build_log nv_enable_profiling", "switch"),
    **_all(
        """nv_op_types_to_exclude nv_profile_max_shapes nv_profile_min_shapes nv_profile_opt_shapes
        nv_profiling_output_file nv_runtime_cache_path nv_target_sm nv_weight_streaming_budget""",
        "text",
    ),
}

DIRECTML = {
    **_all("device_id", "number"),
    **_all("disable_metacommands", "switch"),
    **_one_of("performance_preference", "default high_performance minimum_power"),
    **_one_of("device_filter", "any gpu npu"),
}

OPENVINO = {
    **_all("num_of_threads num_streams", "number"),
    **_all(
        "disable_dynamic_shapes enable_causallm enable_opencl_throttling enable_qdq_optimizer",
        "switch",
    ),
    **_all("cache_dir device_luid device_type layout load_config reshape_input", "text"),
    **_one_of("precision", "FP32 FP16 ACCURACY"),
    **_one_of("model_priority", "LOW MEDIUM HIGH DEFAULT"),
}

QNN = {
    **_all("device_id soc_model vtcm_mb rpc_control_latency num_graph_prepare_threads", "number"),
    **_all(
        """enable_htp_fp16_precision enable_htp_shared_memory_allocator htp_bf16_enable
        enable_htp_spill_fill_buffer enable_vtcm_backup_buffer_sharing dump_json_qnn_graph
        offload_graph_io_quantization skip_qnn_version_check""",
        "switch",
    ),
    **_all(
        """backend_path backend_type htp_arch json_qnn_graph_dir op_packages profiling_file_path
        profiling_level qnn_context_priority qnn_saver_path htp_performance_mode""",
        "text",
    ),
    **_one_of("htp_graph_finalization_optimization_mode", "0 1 2 3"),
}

WEBGPU = {
    **_all("deviceId maxNumPendingDispatches maxStorageBufferBindingSize", "number"),
    **_all("enableGraphCapture enableInt64 enableRobustness preserveDevice", "switch"),
    **_all(
        """forceCpuNodeNames dawnBackendType storageBufferCacheMode uniformBufferCacheMode
        queryResolveBufferCacheMode defaultBufferCacheMode""",
        "text",
    ),
    **_one_of("preferredLayout", "NCHW NHWC"),
    **_one_of("powerPreference", "high-performance low-power"),
    **_one_of("validationMode", "disabled wgpuOnly basic full"),
}

# No wheel holds oneDNN, so this one is from its documentation.
DNNL = _all("num_of_threads", "number")

COREML = {
    **_one_of("MLComputeUnits", "CPUOnly CPUAndGPU CPUAndNeuralEngine ALL"),
    **_one_of("ModelFormat", "MLProgram NeuralNetwork"),
    **_one_of("SpecializationStrategy", "Default FastPrediction"),
    **_all("ModelCacheDirectory", "text"),
    **_all(
        """AllowLowPrecisionAccumulationOnGPU EnableOnSubgraphs ProfileComputePlan
        RequireStaticInputShapes""",
        "switch",
    ),
}

MIGRAPHX = {
    **_all("device_id migraphx_mem_limit", "number"),
    **_all(
        """migraphx_fp16_enable migraphx_bf16_enable migraphx_fp8_enable migraphx_int8_enable
        migraphx_exhaustive_tune migraphx_int8_use_native_calibration_table""",
        "switch",
    ),
    **_all("migraphx_model_cache_dir migraphx_int8_calibration_table_name", "text"),
    **_one_of("migraphx_arena_extend_strategy", "kNextPowerOfTwo kSameAsRequested"),
}
