"""Intel's CPUs, GPUs and NPUs."""

import platform
from collections.abc import Mapping
from pathlib import Path

from workbench.eps.download import Component
from workbench.eps.provider import WORDS_ONLY, Precision, Provider, one_of, options_of

_LIBRARIES = "openvino/libs"
_PACKAGES: tuple[str, ...] = ("onnxruntime-openvino",)
if platform.system() == "Windows":
    # There the wheel leaves OpenVINO's libraries to a package of the matching release.
    _PACKAGES = ("onnxruntime-openvino==1.24.1", "openvino==2025.4.1")


class OpenVINO(Provider):
    """Its option `device_type` chooses between the processor and an accelerator."""

    def library_folders(self, site_packages: Path) -> list[Path]:
        """They are in OpenVINO's own package."""
        return list(site_packages.glob(_LIBRARIES))

    def usual_precision(self, options: Mapping[str, str], is_built_in: bool) -> Precision:
        """Built in, it runs on the processor by default, and computes in fp32 there."""
        if is_built_in and options.get("device_type", "CPU") == "CPU":
            return "fp32"
        return self.precision

    def loads_own_context(self, precision: Precision) -> bool:
        """On the processor, where it computes in fp32, it cannot."""
        return precision != "fp32"


PROVIDER = OpenVINO(
    "openvino",
    "OpenVINOExecutionProvider",
    "OpenVINO",
    wheel="onnxruntime-openvino",
    install="Run `workbench providers add openvino`.",
    binary="providers_openvino",
    plugin="onnxruntime_ep_openvino",
    options={
        **options_of("num_of_threads num_streams", "number"),
        **options_of(
            "disable_dynamic_shapes enable_causallm enable_opencl_throttling enable_qdq_optimizer",
            "switch",
        ),
        **options_of("cache_dir device_luid device_type layout load_config reshape_input", "text"),
        **one_of("precision", "FP32 FP16 ACCURACY"),
        **one_of("model_priority", "LOW MEDIUM HIGH DEFAULT"),
    },
    switch_words=WORDS_ONLY,
    accelerator=False,
    precision="fp16",
    builds_engine=True,
    writes_context=True,
    cache_options={"cache_dir": "{folder}"},
    rank=5,
    colour="#56b4e9",
    build_flags="--use_openvino CPU",
    weight_types={"float16": "", "int8": "", "int4": "as weights only"},
    package_folders=(_LIBRARIES,),
    download=Component(
        "openvino",
        "Intel's ONNX Runtime build with OpenVINO, as a runtime of its own",
        "MIT and Apache-2.0",
        _PACKAGES,
        systems=("linux", "win32"),
        x86_only=True,
        kind="build",
    ),
)
