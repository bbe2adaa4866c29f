"""What can be fetched, and fetching it into the cache: whole, or not at all.

A component is what a provider brings, a software GPU, or ONNX Runtime itself.
"""

import contextlib
import dataclasses
import functools
import sys
from pathlib import Path

from workbench.eps import PROVIDERS, describe_provider
from workbench.eps.download import Component, has_nvidia_driver
from workbench.errors import WorkbenchError, choices
from workbench.files import cache_folder, discard, folder_bytes, locked, workspace
from workbench.progress import announce
from workbench.recorder.held_files import rename
from workbench.results.text import size
from workbench.runtime.client import Worker, WorkerError
from workbench.worker import api

SOFTWARE_GPU = Component(
    "software-gpu",
    "Mesa's software Vulkan driver, on which WebGPU runs without a GPU",
    "MIT and Apache-2.0, with run-time libraries under LGPL-2.1 and GPL-3.0 (GCC exception)",
    ("mesa-lavapipe>=25", "libvulkan-loader"),
    systems=("linux",),
    kind="driver",
)
# The driver's own manifest holds an absolute path; this one is relative, so the cache can move.
VULKAN_MANIFEST = "lavapipe.json"
_DRIVER_SECONDS = 30  # for the NVIDIA driver to say its version


@functools.cache
def runtime_component() -> Component:
    """Return the build of ONNX Runtime that suits this machine, for a Python that has none."""
    wheel = "onnxruntime-gpu" if has_nvidia_driver() else "onnxruntime"
    title = "ONNX Runtime, for a Python that has none"
    return Component("onnxruntime", title, "MIT", (wheel,), kind="build")


def find_component(name: str) -> Component:
    """Return the component of that name, which may be any spelling of its provider."""
    components = [provider.download for provider in PROVIDERS if provider.download]
    components += [SOFTWARE_GPU, runtime_component()]
    by_name = {component.name: component for component in components}
    key = describe_provider(name.replace("_", "-")).name
    if key not in by_name:
        raise WorkbenchError(f"The workbench cannot fetch '{name}'.", choices(key, by_name))
    return by_name[key]


def fetch(
    component: Component,
    python: str = sys.executable,
    version: str | None = None,
    force: bool = False,
) -> Path:
    """Fetch a component unless the cache has it, and return its folder.

    `python` and `version` name the interpreter that a per-Python component must suit.
    """
    component.check_usable(force)
    target = component.folder(version)
    if target.is_dir():
        return target
    cache_folder("providers")
    with locked(target):
        if target.is_dir():  # Another process fetched it while this one waited.
            return target
        announce(f"Fetching {component.name}: {component.title}.\n  Licence: {component.licence}")
        try:
            with workspace(target) as scratch:
                _download(_for_driver(component, python), scratch / "files", scratch, python)
                rename(scratch / "files", target)
        except OSError as error:
            raise WorkbenchError(
                f"Could not store {component.name}: {error}.",
                "Free some space, or set WORKBENCH_CACHE to another folder.",
            ) from None
    announce(f"  Installed: {size(folder_bytes(target))} in {target}")
    return target


def _for_driver(component: Component, python: str) -> Component:
    """Return the component with the packages that this machine's NVIDIA driver can run."""
    if component.packages_for_cuda_12:
        with Worker(python, _DRIVER_SECONDS) as child, contextlib.suppress(WorkerError):
            driver = child.call(api.nvidia.describe_driver)
            if driver and driver["cuda"][0] == 12:
                return dataclasses.replace(component, packages=component.packages_for_cuda_12)
    return component


def _download(component: Component, folder: Path, scratch: Path, python: str) -> None:
    if component.kind == "driver":
        from workbench.runtime.conda import install_vulkan_driver

        install_vulkan_driver(component, folder, scratch, VULKAN_MANIFEST)
    else:
        from workbench.runtime.wheels import install_wheels

        # Only a build holds an extension module, which must suit one Python.
        for_python = python if component.kind == "build" else None
        install_wheels(component, folder, scratch, for_python)


def remove(component: Component, version: str | None = None) -> None:
    """Remove a component from the cache. `version` is that of the Python that it suits."""
    target = component.folder(version)
    if not target.is_dir():
        announce(f"{component.name} is not in the cache.")
        return
    try:
        with locked(target):
            discard(target)
    except OSError as error:
        raise WorkbenchError(
            f"Could not remove {target}: {error.strerror}.",
            "Close the notebooks and programs that use it, then try again.",
        ) from None
    announce(f"Removed {component.name} from the cache.")
