"""The things that can be fetched into the cache, and where each lies."""

import platform
import shutil
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from workbench.analysis.binaries.nvidia import pip_package
from workbench.errors import WorkbenchError, choices
from workbench.files import cache_root

_SYSTEM_NAMES = {"linux": "Linux", "win32": "Windows", "darwin": "macOS"}


@dataclass(frozen=True)
class Component:
    name: str
    title: str
    licence: str
    packages: tuple[str, ...]
    from_conda: bool = False
    systems: tuple[str, ...] = ("linux", "win32", "darwin")
    x86_only: bool = False
    needs_nvidia: bool = False
    per_python: bool = False  # holds extension modules
    edition: str = ""  # where several can lie side by side

    @property
    def supported(self) -> bool:
        on_x86 = platform.machine().lower() in ("x86_64", "amd64")
        return sys.platform in self.systems and (on_x86 or not self.x86_only)

    def check_usable(self, force: bool) -> None:
        if not self.supported:
            systems = " and ".join(_SYSTEM_NAMES[name] for name in self.systems)
            raise WorkbenchError(
                f"There is no {self.name} for {platform.system()} on {platform.machine()}: "
                f"it exists for {systems}{' on x86-64' * self.x86_only}.",
                "`workbench providers` lists what runs here.",
            )
        if self.needs_nvidia and not force and not has_nvidia_driver():
            raise WorkbenchError(
                f"This machine cannot use {self.name}: it has no NVIDIA driver.",
                "Install the driver first. To prepare an image for another machine, add `--force`.",
            )

    def folder(self, python: str | None = None) -> Path:
        """It exists only when complete. `python` is the version that it must suit."""
        version = ".".join((python or platform.python_version()).split(".")[:2])
        name = f"{self.name}-py{version}" if self.per_python else self.name + self.edition
        return cache_root() / "providers" / name

    @property
    def command(self) -> str:
        return f"workbench providers add {self.name}"

    def failure(self, why: str) -> WorkbenchError:
        return WorkbenchError(
            f"Could not fetch {self.name}: {why}",
            f"Check the network and proxy settings, then run `{self.command}`.",
        )


def has_nvidia_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) or Path("/dev/nvidiactl").exists()


QNN = Component(
    "qnn",
    "Qualcomm's QNN plugin, with its NPU compiler and emulator",
    "MIT, with libraries under Qualcomm's own licence (Qualcomm_LICENSE.pdf, in the download)",
    ("onnxruntime-qnn>=2.7",),
    systems=("linux", "win32"),
)
WEBGPU = Component("webgpu", "Microsoft's WebGPU plugin", "MIT", ("onnxruntime-ep-webgpu>=0.4",))
SOFTWARE_GPU = Component(
    "software-gpu",
    "Mesa's software Vulkan driver, on which WebGPU runs without a GPU",
    "MIT and Apache-2.0, with run-time libraries under LGPL-2.1 and GPL-3.0 (GCC exception)",
    ("mesa-lavapipe>=25", "libvulkan-loader"),
    from_conda=True,
    systems=("linux",),
)
RUNTIME = Component(
    "onnxruntime",
    "ONNX Runtime, for a Python that has none",
    "MIT",
    ("onnxruntime-gpu" if has_nvidia_driver() else "onnxruntime",),
    per_python=True,
)
OPENVINO = Component(
    "openvino",
    "Intel's ONNX Runtime build with OpenVINO, as a runtime of its own",
    "MIT and Apache-2.0",
    # On Windows the wheel leaves OpenVINO's libraries to a package of the matching release.
    ("onnxruntime-openvino==1.24.1", "openvino==2025.4.1")
    if platform.system() == "Windows"
    else ("onnxruntime-openvino",),
    systems=("linux", "win32"),
    x86_only=True,
    per_python=True,
)
DIRECTML = Component(
    "directml",
    "ONNX Runtime with DirectML, as a runtime of its own",
    "MIT, with DirectML under Microsoft's own licence",
    ("onnxruntime-directml",),
    systems=("win32",),
    x86_only=True,
    per_python=True,
)
TENSORRT_RTX = Component(
    "tensorrt-rtx",
    "NVIDIA's TensorRT for RTX plugin",
    "Apache-2.0, with libraries under NVIDIA's own licence",
    ("onnxruntime-ep-nv-tensorrt-rtx-cu13",),
    systems=("linux", "win32"),
    needs_nvidia=True,
)
# Its packages depend on the CUDA version of the runtime: see `cuda_component`.
CUDA = Component(
    "cuda",
    "the CUDA and cuDNN libraries that onnxruntime-gpu needs",
    "NVIDIA's own licences, in the download",
    (),
    systems=("linux", "win32"),
    needs_nvidia=True,
)
COMPONENTS = {
    each.name: each
    for each in (QNN, WEBGPU, SOFTWARE_GPU, OPENVINO, DIRECTML, TENSORRT_RTX, CUDA, RUNTIME)
}
# By the name of the provider that each brings.
PLUGINS = {each.name: each for each in (QNN, WEBGPU, TENSORRT_RTX)}
SIDE_RUNTIMES = {each.name: each for each in (OPENVINO, DIRECTML)}


def cuda_component(major: int, cudnn: int) -> Component:
    parts = ("cublas", "cudart", "cufft", "curand", "nvrtc", "nvJitLink")
    packages = [pip_package(part, major) for part in parts] + [pip_package("cudnn", major, cudnn)]
    return replace(CUDA, packages=tuple(filter(None, packages)), edition=f"-{major}")


# The driver's own manifest holds an absolute path; this one is relative, so the cache can move.
VULKAN_MANIFEST = "lavapipe.json"


def find_component(name: str) -> Component:
    key = name.strip().lower().replace("_", "-").removesuffix("executionprovider")
    key = {"dml": "directml", "nvtensorrtrtx": "tensorrt-rtx"}.get(key, key)
    if key not in COMPONENTS:
        raise WorkbenchError(f"The workbench cannot fetch '{name}'.", choices(key, COMPONENTS))
    return COMPONENTS[key]
