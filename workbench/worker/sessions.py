"""Create a session on exactly the provider asked for, and read where its nodes went."""

from __future__ import annotations

import ctypes
import gc
import sys
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ..recorder.held_files import temporary_folder
from .narrow_types import run_once
from .plugins import describe_device, plugin_devices
from .profiles import end_profile
from .protocol import (
    CPU_PROVIDER,
    CUSTOM_OPS,
    ENUM_OPTIONS,
    DeviceInfo,
    File,
    Placement,
    SessionPlan,
    UnavailableError,
    cache_options,
)
from .timing import ms_since


class LoadedProvider:
    """A provider with its libraries loaded and its device chosen: ready to make sessions."""

    def __init__(self, plan: SessionPlan) -> None:
        self.plan, start = plan, time.perf_counter()
        self.devices = plugin_devices(plan) if plan.is_plugin else []
        self.device = self.devices[plan.device_index] if self.devices else None
        self.options = {**self._plugin_options(), **plan.options}
        if self.device is None and plan.provider not in ort.get_available_providers():
            raise UnavailableError("this build of ONNX Runtime does not include it")
        self._load_ms = ms_since(start)

    def _plugin_options(self) -> dict[str, str]:
        if self.device is None:
            return {}
        options = dict(self.plan.emulator_options) if self.device.device.type.name == "CPU" else {}
        for key, function in self.plan.plugin_libraries.items() if self.plan.plugin else ():
            if key not in self.plan.options:
                options[key] = getattr(sys.modules[self.plan.plugin or ""], function)()
                try:
                    # Loaded now, or its cost would hide inside session creation.
                    ctypes.CDLL(options[key])
                except OSError as error:
                    raise UnavailableError(str(error)) from error
        return options

    def describe(self) -> tuple[float, DeviceInfo | None, dict[str, str]]:
        """The milliseconds that loading took, the device, and all the options that it gets."""
        version = getattr(sys.modules.get(self.plan.plugin or ""), "__version__", None)
        device = self.device and describe_device(self.device, version, len(self.devices))
        return self._load_ms, device, self.options

    def session_options(self, extra: dict[str, Any], own: dict[str, str] | None = None) -> Any:
        options = ort.SessionOptions()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for key, value in {**self.plan.session_options, **extra}.items():
            _set_option(options, key, value)
        for name, size in self.plan.dims.items():
            options.add_free_dimension_override_by_name(name, size)
        for denotation, size in self.plan.denoted_dims.items():
            options.add_free_dimension_override_by_denotation(denotation, size)
        if self.device is not None:
            options.add_provider_for_devices([self.device], own or self.options)
        return options

    def session(self, model: File, extra: dict[str, Any] | None = None) -> Any:
        session = self.unchecked_session(model, extra)
        if self.plan.provider not in session.get_providers():
            raise UnavailableError(
                "ONNX Runtime dropped it and fell back to another provider", "fell-back"
            )
        return session

    def unchecked_session(self, model: File, extra: dict[str, Any] | None = None) -> Any:
        folder = self.plan.engine_folder(model, extra or {})
        own = {**self.options, **cache_options(self.plan.cache_options, folder)}
        # Naming a plugin in `providers=` would silently give a CPU session.
        chain = None if self.device is not None else self._chain(own)
        options = self.session_options(extra or {}, own)
        with Path(model).open("rb") as file:
            if file.read(8)[4:] == b"ORTM":  # ONNX Runtime would go by the file's ending.
                options.add_session_config_entry("session.load_model_format", "ORT")
        session = ort.InferenceSession(str(model), options, providers=chain, enable_fallback=0)
        session.disable_fallback()
        return session

    def _chain(self, own: dict[str, str]) -> list[Any]:
        available = ort.get_available_providers()
        rest = [(n, self.plan.fallback_options) for n in self.plan.fallbacks if n in available]
        last = [] if self.plan.provider == CPU_PROVIDER else [CPU_PROVIDER]
        return [(self.plan.provider, own), *rest, *last]


def close_sessions() -> None:
    """Destroy every session of this process, so that ONNX Runtime's destructors run.

    They are found through `gc` since no list of ours has them all: a recipe, tuned.py's pool and
    the user's own code make and hold sessions too.
    """
    for instance in gc.get_objects():
        if issubclass(type(instance), (ort.InferenceSession, ort.IOBinding)):
            vars(instance).clear()
    gc.collect()


def _set_option(options: Any, key: str, value: Any) -> None:
    if key == CUSTOM_OPS:
        for library in value:
            options.register_custom_ops_library(library)
    elif "." in key:
        options.add_session_config_entry(key, str(int(value) if isinstance(value, bool) else value))
    elif key in ENUM_OPTIONS:
        setattr(options, key, getattr(getattr(ort, ENUM_OPTIONS[key]), value))
    else:
        setattr(options, key, value)


def allocator_of(session: Any) -> Any:
    """What makes device tensors: the session, for a provider that needs that."""
    if session is None:
        return ort.OrtValue.ortvalue_from_shape_and_type
    if not hasattr(session, "create_ortvalue_from_shape_and_type"):
        cause = f"ONNX Runtime {ort.__version__} cannot allocate on this device; 1.30 can"
        raise UnavailableError(cause)
    return session.create_ortvalue_from_shape_and_type


def assigned_nodes(session: Any) -> Placement | None:
    """Provider -> operator -> count, or None where ONNX Runtime is too old to say."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    placement: dict[str, Counter[str]] = {}
    for part in session.get_provider_graph_assignment_info():
        placement.setdefault(part.ep_name, Counter()).update(n.op_type for n in part.get_nodes())
    return {provider: dict(counts) for provider, counts in placement.items()}


def profiled_nodes(
    provider: LoadedProvider, model: File, drive: Callable[[Any], object], **options: Any
) -> list[dict[str, Any]]:
    """The node events of whatever `drive` does with a profiled session of its own."""
    with temporary_folder() as folder:
        prefix = str(Path(folder) / "nodes")
        options.update(enable_profiling=True, profile_file_prefix=prefix)
        session = provider.session(model, options)
        drive(session)
        return [event for event in end_profile(session) if event["name"].endswith("_kernel_time")]


def profiled_placement(provider: LoadedProvider, model: File, feeds: dict[str, Any]) -> Placement:
    """Like `assigned_nodes`, from a profile: it misses branches that the inputs do not take."""
    events = profiled_nodes(provider, model, lambda session: run_once(session, feeds))
    placement: dict[str, Counter[str]] = {}
    for arguments in {event["name"]: event["args"] for event in events}.values():
        if not arguments["op_name"].startswith("Memcpy"):
            placement.setdefault(arguments["provider"], Counter())[arguments["op_name"]] += 1
    return {provider: dict(counts) for provider, counts in placement.items()}
