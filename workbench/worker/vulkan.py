"""Ask the Vulkan loader for its devices.

ONNX Runtime lists a GPU whenever the PCI bus has one, and WebGPU then takes whichever Vulkan
driver it finds, a software one included. Only Vulkan knows whether hardware is behind it.
"""

from __future__ import annotations

import ctypes
import struct

_INSTANCE_CREATE_INFO = 1
_HARDWARE_TYPES = (1, 2, 3)  # integrated, discrete, virtual; 4 is a CPU
_MOST_DEVICES = 64  # the room for handles; Vulkan leaves out any further ones
# At least the sizes of VkInstanceCreateInfo and VkPhysicalDeviceProperties.
_CREATE_INFO_BYTES = 64
_PROPERTIES_BYTES = 4096
_TYPE_AND_NAME = "16xi256s"  # where those properties hold them


def hardware_gpus() -> list[str]:
    """Return the names of the Vulkan devices that are hardware."""
    return [name for name, is_hardware in devices() if is_hardware]


def devices() -> list[tuple[str, bool]]:
    """Return each device's name, and whether it is hardware."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    structure_type = struct.pack("i", _INSTANCE_CREATE_INFO)
    create_info = ctypes.create_string_buffer(structure_type, _CREATE_INFO_BYTES)
    instance = ctypes.c_void_p()
    if vulkan.vkCreateInstance(create_info, None, ctypes.byref(instance)) != 0:
        return []
    count = ctypes.c_uint32(_MOST_DEVICES)
    handles = (ctypes.c_void_p * _MOST_DEVICES)()
    status = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles)
    described = []
    if status >= 0:  # Only errors are negative.
        described = [_describe(vulkan, handle) for handle in handles[: count.value]]
    vulkan.vkDestroyInstance(instance, None)
    return described


def _describe(vulkan: ctypes.CDLL, handle: int | None) -> tuple[str, bool]:
    properties = ctypes.create_string_buffer(_PROPERTIES_BYTES)
    vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), properties)
    kind, padded_name = struct.unpack_from(_TYPE_AND_NAME, properties.raw)
    name = padded_name.split(b"\0")[0].decode(errors="replace")
    return name, kind in _HARDWARE_TYPES
