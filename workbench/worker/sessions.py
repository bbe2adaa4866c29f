"""Create a session on exactly the provider asked for, and read where its nodes went."""

from __future__ import annotations

import ctypes
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import onnxruntime as ort

from ..recorder.held_files import temporary_folder
from .narrow_types import run_once
from .plugins import describe_device, plugin_devices
from .profiles import KERNEL_SUFFIX, end_profile, profiling_options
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
        start = time.perf_counter()
        self.plan = plan
        self.devices: list[Any] = []
        self.device: Any = None  # Only a plugin has one.
        if plan.is_plugin:
            self.devices = plugin_devices(plan)
            self.device = self.devices[plan.device_index]
        self.options = {**self._plugin_options(), **plan.options}
        if self.device is None and plan.provider not in ort.get_available_providers():
            raise UnavailableError("this build of ONNX Runtime does not include it")
        self._load_ms = ms_since(start)

    def _plugin_options(self) -> dict[str, str]:
        options: dict[str, str] = {}
        if self.device is None:
            return options
        if self.device.device.type.name == "CPU":
            options.update(self.plan.emulator_options)
        if not self.plan.plugin:
            return options
        for key, function in self.plan.plugin_libraries.items():
            if key in self.plan.options:
                continue
            library = getattr(sys.modules[self.plan.plugin], function)()
            try:
                # Loaded now, or its cost would hide inside session creation.
                ctypes.CDLL(library)
            except OSError as error:
                raise UnavailableError(str(error)) from error
            options[key] = library
        return options

    def describe(self) -> tuple[float, DeviceInfo | None, dict[str, str]]:
        """Return the milliseconds that loading took, the device, and all of its options."""
        device = None
        if self.device:
            plugin = sys.modules.get(self.plan.plugin or "")
            version = getattr(plugin, "__version__", None)
            device = describe_device(self.device, version, alike=len(self.devices))
        return self._load_ms, device, self.options

    def session_options(
        self, extra: dict[str, Any], provider_options: dict[str, str] | None = None
    ) -> Any:
        """Return the plan's `SessionOptions` with `extra` ones, and with a plugin's device."""
        options = ort.SessionOptions()
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        for key, value in {**self.plan.session_options, **extra}.items():
            _set_option(options, key, value)
        for name, size in self.plan.dims.items():
            options.add_free_dimension_override_by_name(name, size)
        for denotation, size in self.plan.denoted_dims.items():
            options.add_free_dimension_override_by_denotation(denotation, size)
        if self.device is not None:
            options.add_provider_for_devices([self.device], provider_options or self.options)
        return options

    def session(self, model: File, extra: dict[str, Any] | None = None) -> Any:
        """Create a session with these `extra` session options. Raise if it lacks the provider."""
        session = self.unchecked_session(model, extra)
        if self.plan.provider not in session.get_providers():
            raise UnavailableError(
                "ONNX Runtime dropped it and fell back to another provider", "fell-back"
            )
        return session

    def unchecked_session(self, model: File, extra: dict[str, Any] | None = None) -> Any:
        """Create a session, even if ONNX Runtime drops the provider from it."""
        extra = extra or {}
        engine_folder = self.plan.engine_folder(model, extra)
        provider_options = {**self.options, **cache_options(self.plan.cache_options, engine_folder)}
        chain = None
        if self.device is None:  # Naming a plugin in `providers=` would silently give the CPU.
            chain = self._chain(provider_options)
        options = self.session_options(extra, provider_options)
        if _is_ort_format(model):  # ONNX Runtime would go by the file's ending.
            options.add_session_config_entry("session.load_model_format", "ORT")
        session = ort.InferenceSession(str(model), options, providers=chain, enable_fallback=0)
        session.disable_fallback()
        return session

    def _chain(self, provider_options: dict[str, str]) -> list[Any]:
        available = ort.get_available_providers()
        chain: list[Any] = [(self.plan.provider, provider_options)]
        for fallback in self.plan.fallbacks:
            if fallback in available:
                chain.append((fallback, self.plan.fallback_options))
        if self.plan.provider != CPU_PROVIDER:
            chain.append(CPU_PROVIDER)
        return chain


def _is_ort_format(model: File) -> bool:
    with Path(model).open("rb") as file:
        return file.read(8)[4:] == b"ORTM"  # the identifier of its flatbuffer


def _set_option(options: Any, key: str, value: Any) -> None:
    if key == CUSTOM_OPS:
        for library in value:
            options.register_custom_ops_library(library)
    elif "." in key:
        if isinstance(value, bool):
            value = int(value)
        options.add_session_config_entry(key, str(value))
    elif key in ENUM_OPTIONS:
        enum = getattr(ort, ENUM_OPTIONS[key])
        setattr(options, key, getattr(enum, value))
    else:
        setattr(options, key, value)


def allocator_of(session: Any) -> Any:
    """Return the function that makes device tensors: the session's, if one is given."""
    if session is None:
        return ort.OrtValue.ortvalue_from_shape_and_type
    if not hasattr(session, "create_ortvalue_from_shape_and_type"):
        cause = f"ONNX Runtime {ort.__version__} cannot allocate on this device; 1.30 can"
        raise UnavailableError(cause)
    return session.create_ortvalue_from_shape_and_type


def assigned_nodes(session: Any) -> Placement | None:
    """Count each provider's nodes by operator. None if ONNX Runtime is too old to say."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return None
    placement: dict[str, Counter[str]] = {}
    for part in session.get_provider_graph_assignment_info():
        counts = placement.setdefault(part.ep_name, Counter())
        counts.update(node.op_type for node in part.get_nodes())
    return {provider: dict(counts) for provider, counts in placement.items()}


def profiled_nodes(
    provider: LoadedProvider, model: File, feeds: dict[str, Any], **options: Any
) -> list[dict[str, Any]]:
    """Run the model once in a profiled session of its own, and return the nodes' events."""
    with temporary_folder() as folder:
        options.update(profiling_options(Path(folder) / "nodes"))
        session = provider.session(model, options)
        run_once(session, feeds)
        return [event for event in end_profile(session) if event["name"].endswith(KERNEL_SUFFIX)]


def profiled_placement(provider: LoadedProvider, model: File, feeds: dict[str, Any]) -> Placement:
    """Count as `assigned_nodes` does, from a profile. It misses branches that are not taken."""
    events = profiled_nodes(provider, model, feeds)
    nodes = {event["name"]: event["args"] for event in events}  # One in a loop counts once.
    placement: dict[str, Counter[str]] = {}
    for node in nodes.values():
        if not node["op_name"].startswith("Memcpy"):
            counts = placement.setdefault(node["provider"], Counter())
            counts[node["op_name"]] += 1
    return {provider: dict(counts) for provider, counts in placement.items()}
