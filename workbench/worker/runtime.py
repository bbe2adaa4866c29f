"""Load ONNX Runtime as a plan asks, and describe what this interpreter has."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import platform
import sys
from typing import Any

from .protocol import RuntimePlan, UnavailableError


def _import_from(name: str, file: str) -> None:
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def load_runtime(plan: RuntimePlan) -> Any:
    """The `onnxruntime` module, with the plan's drivers and plugin modules in place."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.update(plan.environment)
    sys.path[:0] = [path for path in plan.paths if path not in sys.path]
    for folder in plan.library_folders:
        os.environ["PATH"] = folder + os.pathsep + os.environ.get("PATH", "")
        if sys.platform == "win32":
            os.add_dll_directory(folder)
    try:
        for library in plan.libraries:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        import onnxruntime

        for name, file in plan.plugins.items():
            _import_from(name, file)
    except Exception as error:  # A damaged install raises anything.
        raise UnavailableError(str(error)) from error
    if not hasattr(onnxruntime, "InferenceSession"):
        raise UnavailableError("the onnxruntime package has lost its files")
    if plan.preload_cuda and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    return onnxruntime


def locate_modules(names: list[str]) -> dict[str, str]:
    """The file, or for a namespace package the folder, of each module that is installed."""
    specs = [importlib.util.find_spec(name) for name in names]
    return {
        spec.name: spec.origin or next(iter(spec.submodule_search_locations or []), "")
        for spec in specs
        if spec is not None
    }


def describe_runtime() -> dict[str, Any]:
    import onnxruntime as ort

    info = sys.modules.get("onnxruntime.capi.build_and_package_info")
    return {
        "python": platform.python_version(),
        "onnxruntime": ort.__version__,
        "wheel": getattr(info, "package_name", None)
        or getattr(ort, "package_name", None)
        or "onnxruntime",
        "listed": ort.get_available_providers(),
    }
