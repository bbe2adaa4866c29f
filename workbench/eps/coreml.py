"""Apple's GPUs and Neural Engine."""

from workbench.eps.provider import Provider, one_of, options_of

PROVIDER = Provider(
    "coreml",
    "CoreMLExecutionProvider",
    "CoreML",
    wheel="onnxruntime",
    install="On macOS, run `pip install onnxruntime`.",
    options={
        **one_of("MLComputeUnits", "CPUOnly CPUAndGPU CPUAndNeuralEngine ALL"),
        **one_of("ModelFormat", "MLProgram NeuralNetwork"),
        **one_of("SpecializationStrategy", "Default FastPrediction"),
        **options_of("ModelCacheDirectory", "text"),
        **options_of(
            """AllowLowPrecisionAccumulationOnGPU EnableOnSubgraphs ProfileComputePlan
            RequireStaticInputShapes""",
            "switch",
        ),
    },
    precision="fp16",
    builds_engine=True,
    cache_options={"ModelCacheDirectory": "{folder}"},
    rank=9,
    colour="#44aa99",
    build_flags="--use_coreml",
    weight_types={"float16": ""},
    build_system="macOS",
)
