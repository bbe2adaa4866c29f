"""Register plugin providers, once each, and find their devices."""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import onnxruntime as ort

from . import windows_ml
from .protocol import CodedError, DeviceInfo, File, SessionPlan, UnavailableError

# ONNX Runtime keeps a registration for the whole process, and does not list one without devices.
_registered: set[str] = set()


def _register(name: str, library: str) -> None:
    try:
        ort.register_execution_provider_library(name, library)
    except Exception as error:
        raise UnavailableError(str(error)) from error


def listed_devices() -> list[Any]:
    """Return the devices of all providers, or none if ONNX Runtime is too old to list them."""
    if not hasattr(ort, "get_ep_devices"):
        return []
    return list(ort.get_ep_devices())


def _devices_of(provider: str) -> list[Any]:
    return [device for device in listed_devices() if device.ep_name == provider]


def _check_plugins_are_supported() -> None:
    if not hasattr(ort, "register_execution_provider_library"):
        raise UnavailableError(
            f"ONNX Runtime {ort.__version__} is too old for plugin providers", "too-old"
        )


def names_in(library: File) -> list[str]:
    """Register a library, and return the providers that it brings. Nothing else tells them."""
    _check_plugins_are_supported()
    before = {device.ep_name for device in listed_devices()}
    _register(Path(library).stem, str(library))
    after = {device.ep_name for device in listed_devices()}
    return sorted(after - before)


def plugin_devices(plan: SessionPlan) -> list[Any]:
    """Register the plugin if need be, and return its devices of the best kind that it has."""
    _check_plugins_are_supported()
    # Registering twice raises and then crashes the process, so look first.
    if not _is_known(plan.provider):
        _register(plan.provider, _library_of(plan))
        _registered.add(plan.provider)
    devices = _devices_of(plan.provider)
    for kind in plan.device_kinds:
        of_kind = [device for device in devices if device.device.type.name == kind]
        if of_kind:
            if plan.device_index >= len(of_kind):
                cause = f"it has {len(of_kind)} such device(s), numbered from 0"
                raise UnavailableError(cause, "device-number")
            return of_kind
    raise UnavailableError("its plugin finds no device on this machine", "no-device")


def _is_known(provider: str) -> bool:
    if _devices_of(provider):
        return True
    return provider in _registered or provider in ort.get_available_providers()


def _library_of(plan: SessionPlan) -> str:
    if plan.from_windows_ml:
        return windows_ml.ready_library(plan.provider)
    if plan.library:
        return plan.library
    library: str = sys.modules[plan.plugin or ""].get_library_path()
    return library


def listed_device(plan: SessionPlan, number: int) -> Any:
    """Return a built-in provider's device. It is listed only once its library is registered too."""
    name, *libraries = plan.device_source or [plan.provider]
    can_register = libraries and name not in _registered and hasattr(ort, "get_ep_devices")
    if can_register and not _devices_of(name):
        _registered.add(name)
        _register(name, libraries[0])
    for place, device in enumerate(_devices_of(name)):
        if int(device.ep_options.get("device_id", place)) == number:
            return device
    raise UnavailableError("ONNX Runtime does not list the device, so it cannot be asked for that")


def check_tensors_are_near(plan: SessionPlan) -> None:
    """Raise if device tensors may be on another device than the session.

    DirectML allocates on adapter 0, while its session takes the fastest adapter.
    """
    if not plan.allocates_on_first_device or plan.options.get("device_id") == "0":
        return
    if len(_devices_of(plan.provider)) != 1:
        cause = "its device tensors are always on device 0, and the session may be on another one"
        raise CodedError(cause, "error", "Set the provider's option `device_id` to 0.")


def describe_device(device: Any, version: str | None = None, alike: int = 1) -> DeviceInfo:
    """Return a device as plain values. `version` is its plugin's, where that is known."""
    hardware = device.device
    return {
        "kind": hardware.type.name,
        "name": hardware.metadata.get("Description") or hardware.vendor,
        "vendor_id": hardware.vendor_id,
        "device_id": hardware.device_id,
        "plugin_version": version or device.ep_metadata.get("version", ""),
        "alike": alike,
    }
