"""Apple's GPUs and Neural Engine."""

from workbench.eps.provider import Provider, one_of, options_of


class CoreML(Provider):
    """It compiles a model into files of its own, in one of two formats."""

    caches_by_path = True
    must_close_sessions = True  # Otherwise it leaves files in the system's temporary folder.

    def alternative_options(self) -> dict[str, str]:
        """The default format, NeuralNetwork, has no LayerNormalization and no Gelu."""
        return {"ModelFormat": "MLProgram"}


PROVIDER = CoreML(
    "coreml",
    "CoreMLExecutionProvider",
    "CoreML",
    wheel="onnxruntime",
    install="On macOS, run `pip install onnxruntime`.",
    options={
        **one_of("MLComputeUnits", "CPUOnly CPUAndGPU CPUAndNeuralEngine ALL", "1.21"),
        **one_of("ModelFormat", "MLProgram NeuralNetwork", "1.21"),
        **one_of("SpecializationStrategy", "Default FastPrediction"),
        **options_of("ModelCacheDirectory", "text", "1.21"),
        **options_of(
            """AllowLowPrecisionAccumulationOnGPU EnableOnSubgraphs ProfileComputePlan
            RequireStaticInputShapes""",
            "switch",
        ),
    },
    precision="fp16",
    builds_engine=True,
    cache_options={"ModelCacheDirectory": "{folder}"},
    worth_trying=(("MLComputeUnits", "CPUAndGPU"), ("MLComputeUnits", "CPUAndNeuralEngine")),
    rank=9,
    colour="#44aa99",
    build_flags="--use_coreml",
    weight_types={"float16": ""},
    build_system="macOS",
)
