"""The one platform module: signals and process groups appear here and nowhere else."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1
_WINDOWS_STATUS = {
    0xC0000005: "an access violation",
    0xC00000FD: "a stack overflow",
    0xC000013A: "an interrupt",
    0xC0000409: "an abort",
}


def own_group() -> dict[str, Any]:
    """Popen arguments that keep the user's Ctrl-C from the child: the parent ends it."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    else:
        return {"start_new_session": True}


def kill_group(process: subprocess.Popen[bytes]) -> None:
    """End a child that was started with `own_group`, and whatever it started."""
    if sys.platform == "win32":
        if process.poll() is None:
            command = ["taskkill", "/F", "/T", "/PID", str(process.pid)]
            subprocess.run(command, capture_output=True, check=False)
    else:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.wait()


def tie_to_parent() -> None:
    """In the child: die with the parent or on an interrupt, even deep inside native code."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def describe_exit(status: int) -> str:
    if status in _WINDOWS_STATUS:
        return f"was ended by {_WINDOWS_STATUS[status]}"
    if status < 0:
        with contextlib.suppress(ValueError):
            return f"was ended by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def is_root() -> bool:
    if sys.platform == "win32":
        return False
    else:
        return os.geteuid() == 0


def peak_memory() -> int | None:
    """The most bytes of host memory that this process has had resident."""
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS: two 32-bit fields come first.
        read = ctypes.windll.kernel32.K32GetProcessMemoryInfo
        return counters[1] if read(ctypes.c_void_p(-1), counters, ctypes.sizeof(counters)) else None
    elif sys.platform == "linux":
        # Not getrusage, whose value starts at that of the parent.
        found = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
        return int(found[1]) * 1024 if found else None
    else:
        import resource

        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
