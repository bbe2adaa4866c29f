"""The memory of this process over time. The program's Python may have no psutil."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

from .interception import tolerating
from .journal import Journal

# A reading and its note take about 0.1 ms. Each interval is a little longer than the one before,
# so a short program gets enough readings, and an hour of calls only some 700.
_FIRST_INTERVAL_NS = 5 * 10**6
_INTERVAL_GROWTH = 1.02
_LONGEST_INTERVAL_NS = 10 * 10**9


class MemoryUse(NamedTuple):
    """A process's host memory, in bytes."""

    resident: int
    private: int  # without mapped files, whose pages the system can drop at any time
    peak: int  # the most that was ever resident


class MemoryWatch:
    """Notes the process's memory now and then. It starts no thread, and keeps no file open."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._interval_ns = _FIRST_INTERVAL_NS
        self.due_ns = 0  # when to take the next reading

    def read(self) -> None:
        """Note the memory now, if the system tells it."""
        now = time.perf_counter_ns()
        self.due_ns = now + self._interval_ns
        self._interval_ns = min(round(self._interval_ns * _INTERVAL_GROWTH), _LONGEST_INTERVAL_NS)
        with tolerating(OSError, KeyError):  # A sandbox may hide it.
            self._journal.note("memory", at_ns=now, **usage()._asdict())
        self._journal.own_work(now)


def usage() -> MemoryUse:
    """Return what this process uses now."""
    if sys.platform == "win32":
        counters = (ctypes.c_size_t * 9)()  # PROCESS_MEMORY_COUNTERS: two 32-bit fields come first.
        this_process = ctypes.c_void_p(-1)
        read = _system_library().K32GetProcessMemoryInfo
        if not read(this_process, counters, ctypes.sizeof(counters)):
            raise OSError("Windows does not tell this process's memory")
        return MemoryUse(resident=counters[2], private=counters[7], peak=counters[1])
    elif sys.platform == "darwin":
        import resource

        task = (ctypes.c_uint64 * 12)()  # struct proc_taskinfo
        task_flavor = 4  # PROC_PIDTASKINFO
        read = _system_library().proc_pidinfo
        if read(os.getpid(), task_flavor, ctypes.c_uint64(0), task, ctypes.sizeof(task)) <= 0:
            raise OSError("macOS does not tell this process's memory")
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        return MemoryUse(resident=task[1], private=task[1], peak=peak)
    else:
        status = Path("/proc/self/status").read_bytes()
        sizes = {}
        for name, kibibytes in re.findall(rb"(VmRSS|VmHWM|RssAnon):\s*(\d+)", status):
            sizes[name] = 1024 * int(kibibytes)
        resident = sizes[b"VmRSS"]
        # Some sandboxes, such as gVisor, give only the first.
        return MemoryUse(resident, sizes.get(b"RssAnon", resident), sizes.get(b"VmHWM", resident))


@functools.cache
def _system_library() -> Any:
    """Return our own handle: the program may set the argument types of `ctypes.windll`."""
    if sys.platform == "win32":
        return ctypes.WinDLL("kernel32")
    else:
        return ctypes.CDLL(None)
