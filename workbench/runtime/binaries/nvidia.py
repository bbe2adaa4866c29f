"""Facts about NVIDIA's libraries and GPUs."""

import re

from workbench.errors import WorkbenchError

_PIP_NAMES = {
    "cublas": "cublas",
    "cublasLt": "cublas",
    "cudart": "cuda-runtime",
    "cufft": "cufft",
    "curand": "curand",
    "nvrtc": "cuda-nvrtc",
    "nvJitLink": "nvjitlink",
}
# The first driver of each major version of CUDA.
LEAST_DRIVER = {11: 450, 12: 525, 13: 580}
# Patterns of GPU names, and their compute capability. The first that matches counts.
_CAPABILITIES = (
    (r"gb10|dgx ?spark", 121),
    (r"rtx ?50\d0|rtx ?pro", 120),
    (r"t5000 jetson|jetson ?(agx )?(thor|t5000)", 110),
    (r"\bg?b300", 103),
    (r"\bg?b[12]00", 100),
    (r"\bg?h[128]00", 90),
    (r"rtx ?40\d0|\bl40?s?\b|\bada\b", 89),
    (r"orin", 87),
    (r"rtx ?30\d0|\ba(2|10g?|16|40)\b|rtx ?a\d{4}", 86),
    (r"\ba(100|30|800)\b", 80),
    (r"rtx ?20\d0|gtx ?16\d0|\bt4\b", 75),
    (r"xavier", 72),
    (r"\bv100", 70),
    (r"gtx ?10\d0|\bp40?\b", 61),
    (r"\bp100", 60),
    (r"gtx ?9\d0|\bm[46]0\b", 52),
)
# Only Jetson, DRIVE and DGX Spark have these capabilities, and each has an Arm processor.
_ONLY_WITH_ARM = (53, 62, 72, 87, 110, 121)
_GRACE = r"\bg[hb][23]00"  # One module holds the GPU and an Arm processor.


def split_library(name: str) -> tuple[str, int | None]:
    """Return a library's stem and major version.

    libcudnn.so.9 and cudnn64_9.dll are both ("cudnn", 9).
    """
    on_linux = re.fullmatch(r"lib(.+?)\.so(?:\.(\d+).*)?", name, re.IGNORECASE)
    on_windows = re.fullmatch(r"(.+?)(?:(?:64)?_(\d+)(?:_0)?)?\.dll", name, re.IGNORECASE)
    match = on_linux or on_windows
    if not match:
        return name, None
    stem, version = match.groups()
    if not version:
        return stem, None
    if not on_linux and len(version) == 3:  # cudart64_110.dll, nvrtc64_130_0.dll
        version = version[:2]
    return stem, int(version)


def is_driver(library: str) -> bool:
    """Return whether the library comes with NVIDIA's driver, and so from no package."""
    stem, _ = split_library(library)
    return stem.lower() in ("cuda", "nvcuda", "nvidia-ml", "nvml")


def pip_package(library: str, cuda_major: int) -> str | None:
    """Return the requirement that brings a library for that version of CUDA, if any does."""
    stem, version = split_library(library)
    if stem == "cudnn":
        return f"nvidia-cudnn-cu{cuda_major}=={version or 9}.*"
    if stem in ("nvinfer", "nvonnxparser", "nvinfer_plugin"):
        return f"tensorrt-cu{cuda_major}-libs=={version or 10}.*"
    if stem not in _PIP_NAMES or (stem == "nvJitLink" and cuda_major < 12):
        return None
    if cuda_major < 13:
        return f"nvidia-{_PIP_NAMES[stem]}-cu{cuda_major}"
    # From CUDA 13 on the name has no suffix, so the package's own version has to choose.
    package_major = {"cufft": cuda_major - 1, "curand": 10}.get(stem, cuda_major)
    return f"nvidia-{_PIP_NAMES[stem]}=={package_major}.*"


def capability(gpu: str) -> int:
    """Return a GPU's compute capability: 86 from "8.6", "86", "sm_86" or "RTX 3090"."""
    text = gpu.strip().lower()
    as_number = re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?", text)
    if as_number:
        major, minor = as_number.groups()
        return int(major) * 10 + int(minor)
    words = re.sub(r"[-_]", " ", text)
    for pattern, number in _CAPABILITIES:
        if re.search(pattern, words):
            return number
    raise WorkbenchError(
        f"The GPU '{gpu}' is not known.",
        "Give its compute capability, such as 8.6: `nvidia-smi --query-gpu=compute_cap "
        "--format=csv` shows it.",
    )


def comes_with_arm(gpu: str) -> bool:
    """Return whether that GPU exists only beside an Arm processor, where no x86 library loads."""
    return capability(gpu) in _ONLY_WITH_ARM or bool(re.search(_GRACE, gpu.lower()))
