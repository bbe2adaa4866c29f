"""All that can be fetched: what providers bring, a software GPU, and ONNX Runtime itself."""

from workbench.eps import PROVIDERS, describe_provider
from workbench.eps.download import Component, has_nvidia_driver
from workbench.errors import WorkbenchError, choices

SOFTWARE_GPU = Component(
    "software-gpu",
    "Mesa's software Vulkan driver, on which WebGPU runs without a GPU",
    "MIT and Apache-2.0, with run-time libraries under LGPL-2.1 and GPL-3.0 (GCC exception)",
    ("mesa-lavapipe>=25", "libvulkan-loader"),
    systems=("linux",),
    kind="driver",
)
RUNTIME = Component(
    "onnxruntime",
    "ONNX Runtime, for a Python that has none",
    "MIT",
    ("onnxruntime-gpu" if has_nvidia_driver() else "onnxruntime",),
    kind="build",
)
# The driver's own manifest holds an absolute path; this one is relative, so the cache can move.
VULKAN_MANIFEST = "lavapipe.json"


def find_component(name: str) -> Component:
    every = [*(each.download for each in PROVIDERS), SOFTWARE_GPU, RUNTIME]
    known = {each.name: each for each in every if each}
    key = describe_provider(name.replace("_", "-")).name
    if key not in known:
        raise WorkbenchError(f"The workbench cannot fetch '{name}'.", choices(key, known))
    return known[key]
