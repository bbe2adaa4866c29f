"""Ask the NVIDIA driver, if there is one, for its version and its GPUs."""

from __future__ import annotations

import ctypes
import sys
from typing import Any

_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76


def describe_driver() -> dict[str, Any] | None:
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None

    def number(function: Any, *arguments: int) -> int:
        value = ctypes.c_int(0)
        function(ctypes.byref(value), *arguments)
        return value.value

    status, gpus = driver.cuInit(0), []
    for index in range(number(driver.cuDeviceGetCount) if status == 0 else 0):
        device, name = number(driver.cuDeviceGet, index), ctypes.create_string_buffer(256)
        driver.cuDeviceGetName(name, len(name), device)
        major, minor = (
            number(driver.cuDeviceGetAttribute, attribute, device)
            for attribute in (_CAPABILITY_MAJOR, _CAPABILITY_MINOR)
        )
        gpus.append({"name": name.value.decode(errors="replace"), "capability": major * 10 + minor})
    version = number(driver.cuDriverGetVersion)
    return {"cuda": [version // 1000, version % 1000 // 10], "status": status, "gpus": gpus}
