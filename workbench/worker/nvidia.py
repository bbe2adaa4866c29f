"""Ask the NVIDIA driver, if there is one, for its version and its GPUs."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

# Values of CUdevice_attribute.
_CAPABILITY_MAJOR = 75
_CAPABILITY_MINOR = 76
_NAME_BYTES = 256


def describe_driver() -> dict[str, Any] | None:
    """Return its version of CUDA, the status of `cuInit` and its GPUs. None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    status = driver.cuInit(0)
    gpus = []
    if status == 0:
        count = _ask_number(driver.cuDeviceGetCount)
        gpus = [_describe_gpu(driver, index) for index in range(count)]
    version = _ask_number(driver.cuDriverGetVersion)  # 12080 is 12.8
    return {"cuda": [version // 1000, version % 1000 // 10], "status": status, "gpus": gpus}


def _describe_gpu(driver: ctypes.CDLL, index: int) -> dict[str, Any]:
    device = _ask_number(driver.cuDeviceGet, index)
    name = ctypes.create_string_buffer(_NAME_BYTES)
    driver.cuDeviceGetName(name, len(name), device)
    major = _ask_number(driver.cuDeviceGetAttribute, _CAPABILITY_MAJOR, device)
    minor = _ask_number(driver.cuDeviceGetAttribute, _CAPABILITY_MINOR, device)
    return {"name": name.value.decode(errors="replace"), "capability": major * 10 + minor}


def _ask_number(function: Any, *arguments: int) -> int:
    """Call a function of the driver that answers through its first argument."""
    answer = ctypes.c_int(0)
    function(ctypes.byref(answer), *arguments)
    return answer.value
