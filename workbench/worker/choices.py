"""What ONNX Runtime picks when it is asked in each of its three ways."""

from __future__ import annotations

from typing import Any

import onnxruntime as ort

from .plugins import describe_device, listed_devices
from .protocol import DeviceInfo, File
from .sessions import assigned_nodes


def list_devices() -> list[tuple[str, DeviceInfo]]:
    """Return each device that ONNX Runtime lists, with the name of its provider."""
    return [(device.ep_name, describe_device(device)) for device in listed_devices()]


def choose(model: File, way: str, value: Any) -> tuple[str, dict[str, int]]:
    """Return the first provider of a session made that way, and how many nodes each took."""
    providers = None
    options = ort.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_free_dimension_override_by_name("batch", 1)
    if way == "list":
        providers = value
    elif way == "device":
        index, provider_options = value
        options.add_provider_for_devices([ort.get_ep_devices()[index]], provider_options)
    elif way == "policy":
        options.set_provider_selection_policy(getattr(ort.OrtExecutionProviderDevicePolicy, value))
    else:
        options.set_provider_selection_policy_delegate(
            lambda devices, *_: [next(device for device in devices if device.ep_name == value)]
        )
    # Fallback stays on, as it is in the programs that choose in these ways.
    session = ort.InferenceSession(model, options, providers=providers)
    placement = assigned_nodes(session) or {}
    nodes = {name: sum(counts.values()) for name, counts in placement.items()}
    return session.get_providers()[0], nodes
