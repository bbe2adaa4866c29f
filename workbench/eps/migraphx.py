"""AMD GPUs."""

from workbench.eps.provider import Provider, one_of, options_of

PROVIDER = Provider(
    "migraphx",
    "MIGraphXExecutionProvider",
    "MIGraphX",
    wheel="onnxruntime-migraphx",
    install="Run `pip install onnxruntime-migraphx`, in place of any other ORT wheel.",
    binary="providers_migraphx",
    options={
        **options_of("device_id migraphx_mem_limit", "number"),
        **options_of(
            """migraphx_fp16_enable migraphx_bf16_enable migraphx_fp8_enable
            migraphx_int8_enable migraphx_exhaustive_tune
            migraphx_int8_use_native_calibration_table""",
            "switch",
        ),
        **options_of("migraphx_int8_calibration_table_name", "text"),
        **options_of("migraphx_model_cache_dir", "text", "1.23"),
        **one_of("migraphx_arena_extend_strategy", "kNextPowerOfTwo kSameAsRequested"),
    },
    fp16_switches=("migraphx_fp16_enable", "migraphx_bf16_enable"),
    memory="gpu",  # In its own wheel, ONNX Runtime takes that to be AMD's.
    builds_engine=True,
    cache_options={"migraphx_model_cache_dir": "{folder}"},
    rank=10,
    colour="#aa4499",
    build_flags="--use_migraphx --migraphx_home MIGRAPHX_HOME",
    weight_types={"float16": "", "bfloat16": "", "float8": "", "int8": ""},
)
