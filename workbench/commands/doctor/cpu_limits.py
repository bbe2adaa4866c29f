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
        usable = min(self.affinity, self.quota or math.inf)
        threads, fitting = self.threads_by_variable or self.pool, max(int(usable), 1)
        if threads > fitting:
            message = (
                f"This process may use {usable:g} of the CPUs, but ONNX Runtime starts "
                f"{counted(threads, 'thread')}. The threads will compete for those CPUs and "
                "slow each other down."
            )
            remedy = f"Set `options.intra_op_num_threads = {fitting}` on each session."
            if self.reads_variable:
                remedy += f" Or, with no change to the program, set {THREADS_VARIABLE}={fitting}."
            yield Finding("cpu-quota", "warning", message, remedy)


def cpu_limits(package: Path | None = None) -> CpuLimits:
    """`package` is the `onnxruntime` folder of the build that will start the threads."""
    process, logical = psutil.Process(), psutil.cpu_count() or 1
    allowed = getattr(process, "cpu_affinity", lambda: range(logical))()
    quota = cpu_quota() if sys.platform == "linux" else None
    binaries = package.glob("capi/onnxruntime_pybind11_state*") if package else ()
    reads_variable = in_binary(THREADS_VARIABLE, binaries)
    given = os.environ.get(THREADS_VARIABLE, "")
    threads = int(given) if reads_variable and given.isdecimal() else 0
    physical = psutil.cpu_count(logical=False) or logical
    return CpuLimits(physical, len(allowed), quota, reads_variable, threads)


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The tightest limit of this process's control group and those above it, in CPUs."""
    mount, quotas = root / "sys/fs/cgroup", []
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = [*line.split(":", 2), "", ""][:3]
        own = Path(group.lstrip("/"))
        for each in (
            (own, *own.parents) if not controllers or "cpu" in controllers.split(",") else ()
        ):
            old = mount / "cpu" / each
            words = _text(mount / each / "cpu.max").split() or [
                _text(old / name).strip() for name in ("cpu.cfs_quota_us", "cpu.cfs_period_us")
            ]
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return min(quotas, default=None)


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
