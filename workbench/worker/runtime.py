"""Load ONNX Runtime as a plan asks, and describe what this interpreter has."""

from __future__ import annotations

import contextlib
import ctypes
import importlib.util
import os
import platform
import site
import sys
import time

from .protocol import RuntimeInfo, RuntimePlan, UnavailableError
from .timing import ms_since


def _import_from(name: str, file: str) -> None:
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[name] = module
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise


def _set_environment(plan: RuntimePlan) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    os.environ.update(plan.environment)
    sys.path[:0] = [path for path in plan.paths if path not in sys.path]
    for folder in plan.library_folders:
        os.environ["PATH"] = folder + os.pathsep + os.environ.get("PATH", "")
        if sys.platform == "win32":
            os.add_dll_directory(folder)


def load_runtime(plan: RuntimePlan) -> RuntimeInfo:
    """Import `onnxruntime`, with the plan's drivers and plugin modules in place."""
    start = time.perf_counter()
    _set_environment(plan)
    try:
        for library in plan.libraries:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        # In a conda environment numpy brings its own C++ library, which the other packages there
        # need. ONNX Runtime would bring the system's older one, and the first to load stays.
        with contextlib.suppress(ImportError):
            importlib.import_module("numpy")
        import onnxruntime

        for name, file in plan.plugins.items():
            _import_from(name, file)
    except Exception as error:  # A damaged install raises anything.
        raise UnavailableError(str(error) or type(error).__name__) from error
    if not hasattr(onnxruntime, "InferenceSession"):
        raise UnavailableError("the onnxruntime package has lost its files")
    if plan.preload_cuda and hasattr(onnxruntime, "preload_dlls"):
        onnxruntime.preload_dlls()
    build = sys.modules.get("onnxruntime.capi.build_and_package_info", onnxruntime)
    wheel = getattr(build, "package_name", None) or getattr(onnxruntime, "package_name", None)
    return RuntimeInfo(
        import_ms=ms_since(start),
        onnxruntime=onnxruntime.__version__,
        wheel=wheel or "onnxruntime",
        listed=onnxruntime.get_available_providers(),
    )


def locate_modules(names: list[str]) -> dict[str, str]:
    """Return the file, or for a namespace package the folder, of each module that is installed."""
    places = {}
    for name in names:
        spec = importlib.util.find_spec(name)
        if spec is None:
            continue
        if spec.origin:
            places[spec.name] = spec.origin
        else:
            folders = spec.submodule_search_locations or []
            places[spec.name] = next(iter(folders), "")
    return places


def python_version() -> str:
    """Return this interpreter's version."""
    return platform.python_version()


def import_places() -> list[str]:
    """Return this interpreter, and every folder in which a package could appear."""
    return [sys.executable, sys.prefix, site.getusersitepackages(), *sys.path]


def import_numpy() -> None:
    """Load what every worker has that is not ONNX Runtime's doing."""
    for module in ("numpy", "zipfile"):
        importlib.import_module(module)
