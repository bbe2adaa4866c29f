"""The things that can be fetched into the cache, and where each lies."""

import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from workbench.errors import WorkbenchError, choices
from workbench.files import cache_root


@dataclass(frozen=True)
class Component:
    name: str
    title: str
    licence: str
    packages: tuple[str, ...]
    from_conda: bool = False
    systems: tuple[str, ...] = ("linux", "win32", "darwin")
    per_python: bool = False  # holds extension modules

    @property
    def supported(self) -> bool:
        return sys.platform in self.systems

    def folder(self, python: str | None = None) -> Path:
        """It exists only when complete. `python` is the version that it must suit."""
        version = ".".join((python or platform.python_version()).split(".")[:2])
        name = f"{self.name}-py{version}" if self.per_python else self.name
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
    return shutil.which("nvidia-smi") is not None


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
COMPONENTS = {component.name: component for component in (QNN, WEBGPU, SOFTWARE_GPU, RUNTIME)}

# The driver's own manifest holds an absolute path; this one is relative, so the cache can move.
VULKAN_MANIFEST = "lavapipe.json"


def find_component(name: str) -> Component:
    key = name.strip().lower().replace("_", "-").removesuffix("executionprovider")
    if key not in COMPONENTS:
        raise WorkbenchError(f"The workbench cannot fetch '{name}'.", choices(key, COMPONENTS))
    return COMPONENTS[key]
