"""Ask the Vulkan loader for its devices.

ONNX Runtime lists a GPU whenever the PCI bus has one, and WebGPU then takes whichever Vulkan
driver it finds, a software one included. Only Vulkan knows whether hardware is behind it.
"""

from __future__ import annotations

import ctypes
import struct

_INSTANCE_CREATE_INFO = 1
_HARDWARE_TYPES = (1, 2, 3)  # integrated, discrete, virtual; 4 is a CPU
_MOST_DEVICES = 64


def hardware_gpus() -> list[str]:
    return [name for name, is_hardware in devices() if is_hardware]


def devices() -> list[tuple[str, bool]]:
    """Each device's name, and whether it is hardware."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    create_info = ctypes.create_string_buffer(struct.pack("i", _INSTANCE_CREATE_INFO), 64)
    instance = ctypes.c_void_p()
    if vulkan.vkCreateInstance(create_info, None, ctypes.byref(instance)) != 0:
        return []
    count, handles = ctypes.c_uint32(_MOST_DEVICES), (ctypes.c_void_p * _MOST_DEVICES)()
    status = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
    found = []
    for handle in handles[: count.value if status >= 0 else 0]:
        properties = ctypes.create_string_buffer(4096)
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
        kind, name = struct.unpack_from("16xi256s", properties.raw)
        found.append((name.split(b"\0")[0].decode(errors="replace"), kind in _HARDWARE_TYPES))
    vulkan.vkDestroyInstance(instance, None)
    return found
