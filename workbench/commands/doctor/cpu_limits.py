"""How many CPUs this process may use, against the threads that ONNX Runtime will start."""

import math
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from workbench.eps.options import in_binary
from workbench.results.records import Finding
from workbench.results.text import counted

THREADS_VARIABLE = "ORT_INTRA_OP_NUM_THREADS"


@dataclass(frozen=True)
class CpuLimits:
    """The CPUs that a process may use, and the threads that ONNX Runtime starts in it."""

    pool: int  # by default, a thread for each physical core of the host
    affinity: int
    quota: float | None
    reads_variable: bool = False  # Only newer builds of ONNX Runtime do.
    threads_by_variable: int = 0  # 0 leaves the default pool

    def __str__(self) -> str:
        quota = "no quota" if self.quota is None else f"a quota of {self.quota:g}"
        text = f"{counted(self.pool, 'physical core')}, {self.affinity} allowed, {quota}"
        if self.threads_by_variable:
            text += f", {THREADS_VARIABLE}={self.threads_by_variable}"
        return text

    def findings(self) -> Iterator[Finding]:
        """Yield a warning if there will be more threads than CPUs for them."""
        usable = min(self.affinity, self.quota or math.inf)
        threads = self.threads_by_variable or self.pool
        fitting = max(int(usable), 1)
        if threads <= fitting:
            return
        message = (
            f"This process may use {usable:g} of the CPUs, but ONNX Runtime starts "
            f"{counted(threads, 'thread')}. The threads will compete for those CPUs and "
            "slow each other down."
        )
        remedy = f"Set `options.intra_op_num_threads = {fitting}` on each session."
        if self.reads_variable:
            remedy += f" Or, with no change to the program, set {THREADS_VARIABLE}={fitting}."
        data = {"usable_cpus": usable, "threads": threads, "fitting_threads": fitting}
        yield Finding("cpu-quota", "warning", message, remedy, data=data)


def cpu_limits(package: Path | None = None) -> CpuLimits:
    """Return this process's limits, for the build in the `onnxruntime` folder `package`."""
    logical = psutil.cpu_count() or 1
    allowed = logical
    if hasattr(psutil.Process, "cpu_affinity"):  # macOS has none.
        allowed = len(psutil.Process().cpu_affinity())

    reads_variable = False
    if package:
        binaries = package.glob("capi/onnxruntime_pybind11_state*")
        reads_variable = in_binary(THREADS_VARIABLE, binaries)
    given = os.environ.get(THREADS_VARIABLE, "")
    threads = 0
    if reads_variable and given.isdecimal():
        threads = int(given)

    return CpuLimits(
        pool=psutil.cpu_count(logical=False) or logical,
        affinity=allowed,
        quota=cpu_quota() if sys.platform == "linux" else None,
        reads_variable=reads_variable,
        threads_by_variable=threads,
    )


def cpu_quota(root: Path = Path("/")) -> float | None:
    """Return the tightest limit of this process's control group and those above it, in CPUs."""
    quotas = []
    for line in _text(root / "proc/self/cgroup").splitlines():
        # A line is `NUMBER:CONTROLLERS:GROUP`. In version 2 it names no controllers.
        controllers, _, name = line.partition(":")[2].partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        innermost = Path(name.lstrip("/"))
        for group in (innermost, *innermost.parents):
            if quota := _quota_of_group(root / "sys/fs/cgroup", group):
                quotas.append(quota)
    return min(quotas, default=None)


def _quota_of_group(mount: Path, group: Path) -> float | None:
    words = _text(mount / group / "cpu.max").split()
    if not words:  # Version 1 has a file for each number.
        folder = mount / "cpu" / group
        words = [_text(folder / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")]
    if len(words) != 2 or not all(word.isdecimal() for word in words):
        return None  # No limit is written as `max` or `-1`.
    quota_us, period_us = map(int, words)
    if not quota_us or not period_us:
        return None
    return quota_us / period_us


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
