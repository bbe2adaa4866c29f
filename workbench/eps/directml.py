"""Any DirectX 12 GPU, on Windows."""

from collections.abc import Iterable, Mapping

from workbench.eps.download import Component
from workbench.eps.provider import WORDS_ONLY, Fusion, Provider, one_of, options_of


class DirectML(Provider):
    """It runs one call at a time, and keeps every tensor on the first device."""

    session_options = {"enable_mem_pattern": False, "execution_mode": "ORT_SEQUENTIAL"}
    one_run_at_a_time = True
    allocates_on_first_device = True

    def binding_obstacle(self, options: Mapping[str, str]) -> str | None:
        """A session must be on the device that the tensors are on."""
        if options.get("device_id") != "0":
            return f"its tensors are always on device 0; give `--option {self.name}.device_id=0`"
        return None

    def fusion_among(self, operators: Iterable[str]) -> Fusion | None:
        """It runs a whole partition as one node."""
        fusion = Fusion(prefix="DmlFusedNode", off_switch="ep.dml.disable_graph_fusion")
        if any(operator.startswith(fusion.prefix) for operator in operators):
            return fusion
        return None


PROVIDER = DirectML(
    "directml",
    "DmlExecutionProvider",
    "DirectML",
    wheel="onnxruntime-directml",
    install="On Windows, run `workbench providers add directml`.",
    options={
        **options_of("device_id", "number"),
        **options_of("disable_metacommands", "switch"),
        **one_of("performance_preference", "default high_performance minimum_power"),
        **one_of("device_filter", "any gpu npu"),
    },
    switch_words=WORDS_ONLY,
    memory="dml",
    capture_option="ep.dml.enable_graph_capture",
    rank=4,
    colour="#d55e00",
    build_flags="--use_dml",
    weight_types={"float16": "", "int8": "", "int4": "as weights only"},
    build_system="Windows",
    download=Component(
        "directml",
        "ONNX Runtime with DirectML, as a runtime of its own",
        "MIT, with DirectML under Microsoft's own licence",
        ("onnxruntime-directml",),
        systems=("win32",),
        x86_only=True,
        kind="build",
    ),
)
