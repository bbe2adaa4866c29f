"""Qualcomm's NPUs, and their emulator."""

from collections.abc import Mapping

from workbench.eps.download import Component
from workbench.eps.provider import Provider, one_of, options_of


class Qnn(Provider):
    """It compiles a model for one chip and one set of shapes."""

    has_emulator = True
    # Without a chip to compile for, larger models fail with QNN_COMMON_ERROR_MEM_ALLOC.
    emulator_options = {"soc_model": "60"}
    needs_fixed_shapes = True

    def plugin_libraries(self, options: Mapping[str, str]) -> dict[str, str]:
        """It needs the path of a backend, unless one is chosen by its type."""
        if "backend_type" in options:
            return {}
        return {"backend_path": "get_qnn_htp_path"}


PROVIDER = Qnn(
    "qnn",
    "QNNExecutionProvider",
    "QNN",
    wheel="onnxruntime-qnn",
    install="Run `workbench providers add qnn`.",
    binary="providers_qnn",
    plugin="onnxruntime_qnn",
    device_kinds=("NPU", "CPU"),
    options={
        **options_of(
            "device_id soc_model vtcm_mb rpc_control_latency num_graph_prepare_threads", "number"
        ),
        **options_of(
            """enable_htp_fp16_precision enable_htp_shared_memory_allocator htp_bf16_enable
            enable_htp_spill_fill_buffer enable_vtcm_backup_buffer_sharing
            dump_json_qnn_graph offload_graph_io_quantization skip_qnn_version_check""",
            "switch",
        ),
        **options_of(
            """backend_path backend_type htp_arch json_qnn_graph_dir op_packages
            profiling_file_path profiling_level qnn_context_priority qnn_saver_path
            htp_performance_mode""",
            "text",
        ),
        **one_of("htp_graph_finalization_optimization_mode", "0 1 2 3"),
    },
    worth_trying=(
        ("htp_performance_mode", "burst"),
        ("htp_graph_finalization_optimization_mode", "3"),
    ),
    precision="fp16",
    builds_engine=True,
    writes_context=True,
    rank=6,
    colour="#cc79a7",
    build_flags="--use_qnn --qnn_home QNN_HOME",
    weight_types={
        "float32": "computed in fp16",
        "float16": "",
        "int8": "",
        "int4": "as weights only",
    },
    download=Component(
        "qnn",
        "Qualcomm's QNN plugin, with its NPU compiler and emulator",
        "MIT, with libraries under Qualcomm's own licence (Qualcomm_LICENSE.pdf, in the download)",
        ("onnxruntime-qnn>=2.7",),
        systems=("linux", "win32"),
        kind="plugin",
    ),
)
