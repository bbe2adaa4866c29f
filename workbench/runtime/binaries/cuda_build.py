"""What a build's CUDA provider was made for: library versions and GPU architectures."""

import mmap
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from workbench.eps import PROVIDERS
from workbench.eps.download import Component
from workbench.files import cache_root
from workbench.results.records import Record
from workbench.runtime.binaries.headers import Binary, read_binary
from workbench.runtime.binaries.nvidia import pip_package, split_library

Support = Literal["native", "compiled at start-up", "cannot run"]
Loading = Literal["at once", "delay-loaded", "on demand"]

_FATBIN_MAGIC = struct.pack("<I", 0xBA55ED50)
_KINDS = {1: "ptx", 2: "cubin"}
_LEAST_HEADER_BYTES = 16  # of a fat binary
_LEAST_ENTRY_BYTES = 48  # of one piece of code in it, up to the end of its flags
_ONLY_THIS_GPU = 0x100000
_ONLY_THIS_FAMILY = 0x200000
_USUAL_CUDNN = 9  # for a provider that opens cuDNN on demand, and so names no version
_FEW = 0.2  # of the source files; hand-tuned kernels have architectures of their own
# Each after those that it needs.
_LOAD_ORDER = ("cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn")
CUDA = next(provider for provider in PROVIDERS if provider.has_gpu_code)


def linked_versions(binary: Binary) -> dict[str, int]:
    """Return the major version of each library that the binary links to, by its stem."""
    pairs = map(split_library, [*binary.needs, *binary.delay_loaded])
    return {stem: version for stem, version in pairs if version}


def cuda_major(binary: Binary) -> int | None:
    """Return the major version of CUDA that the binary links to, if any."""
    versions = linked_versions(binary)
    return versions.get("cudart") or versions.get("cublas")


def cuda_versions(package: Path) -> tuple[int, int] | None:
    """Return the major versions of CUDA and cuDNN that an `onnxruntime` folder was built for."""
    file = min(package.glob(f"capi/*onnxruntime_{CUDA.binary}.*"), default=None)
    if file is None:
        return None
    binary = read_binary(file)
    if binary is None:
        return None
    major = cuda_major(binary)
    if not major:
        return None
    return major, linked_versions(binary).get("cudnn", _USUAL_CUDNN)


def dependencies(binary: Binary) -> dict[str, Loading]:
    """Return the libraries that the binary needs, and when each is loaded."""
    needs: dict[str, Loading] = dict.fromkeys(binary.needs, "at once")
    needs |= dict.fromkeys(binary.delay_loaded, "delay-loaded")
    if CUDA.binary not in binary.path.name:
        return needs
    major = cuda_major(binary)
    if major:
        # From 1.28 on the CUDA provider opens these only when an operator needs them.
        form = "lib{}.so.{}" if binary.format == "ELF" else "{}64_{}.dll"
        for stem, version in (("cudnn", _USUAL_CUDNN), ("cufft", major - 1)):
            if stem not in linked_versions(binary):
                needs[form.format(stem, version)] = "on demand"
    return needs


def cuda_component(major: int, cudnn: int) -> Component:
    """Return the NVIDIA libraries to fetch for these major versions of CUDA and cuDNN."""
    parts = ("cublas", "cudart", "cufft", "curand", "nvrtc", "nvJitLink", f"libcudnn.so.{cudnn}")
    packages = (pip_package(part, major) for part in parts)
    assert CUDA.download
    return replace(CUDA.download, packages=tuple(filter(None, packages)), edition=f"-{major}")


def fetched_cuda_libraries(package: Path) -> list[Path]:
    """Return what `providers add cuda` brought for this build, in an order in which it loads."""
    if not any(cache_root().glob(f"providers/{CUDA.name}-*")):
        return []
    versions = cuda_versions(package)
    if versions is None:
        return []
    by_stem = {}
    for file in cuda_component(*versions).folder().glob("nvidia/**/*"):
        stem, version = split_library(file.name)
        if version:
            by_stem[stem] = file
    return [by_stem[stem] for stem in _LOAD_ORDER if stem in by_stem]


class _Target(NamedTuple):
    """One kind of code for one architecture, such as "cubin" for "90a"."""

    kind: str
    name: str

    @property
    def number(self) -> int:
        return int(self.name.rstrip("af"))

    def runs_on(self, gpu: int) -> bool:
        if self.name.endswith("a"):
            return self.number == gpu
        if self.number > gpu:
            return False
        if self.number // 10 == gpu // 10:  # the same family
            return True
        return self.kind == "ptx" and not self.name.endswith("f")

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


class Architectures(Record, frozen=True):
    """GPU code, by compute capability: 86 is 8.6."""

    cubin: tuple[int, ...]
    ptx: tuple[int, ...]
    # As nvcc names them. "cubin 90a" runs on that GPU alone, "cubin 100f" in its family.
    targets: tuple[str, ...]
    partial: tuple[str, ...]  # only a few kernels have these, which makes no model run

    def _parsed_targets(self) -> list[_Target]:
        return [_Target(*text.split()) for text in self.targets]

    def support(self, gpu: int) -> Support:
        """Return how this code runs on a GPU of that compute capability."""
        kinds = {target.kind for target in self._parsed_targets() if target.runs_on(gpu)}
        if "cubin" in kinds:
            return "native"
        if kinds:
            return "compiled at start-up"
        return "cannot run"

    def __str__(self) -> str:
        targets = self._parsed_targets()
        cubin = ", ".join(target.name for target in targets if target.kind == "cubin")
        ptx = ", ".join(target.name for target in targets if target.kind == "ptx")
        text = f"machine code for {cubin or 'no GPU'}, and "
        text += f"PTX for {ptx}" if ptx else "no PTX"
        if self.partial:
            text += f" (a few kernels also have {', '.join(self.partial)})"
        return text


def architectures(binary: Binary) -> Architectures | None:
    """Return the GPUs that the binary has code for, or None if it has no such code."""
    if binary.gpu_code is None:
        return None
    with (
        binary.path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        units = list(_units(data, *binary.gpu_code))
    counts: Counter[_Target] = Counter()
    for unit in units:
        counts.update(unit)
    ranked = sorted(counts, key=lambda target: (target.kind, target.number, target.name))
    general = [target for target in ranked if counts[target] > len(units) * _FEW]
    return Architectures(
        cubin=_numbers(general, "cubin"),
        ptx=_numbers(general, "ptx"),
        targets=tuple(str(target) for target in general),
        partial=tuple(str(target) for target in ranked if target not in general),
    )


def _numbers(targets: list[_Target], kind: str) -> tuple[int, ...]:
    return tuple(dict.fromkeys(target.number for target in targets if target.kind == kind))


def _units(data: mmap.mmap, offset: int, length: int) -> Iterator[set[_Target]]:
    """Yield the targets of each fat binary; there is one for each source file."""
    end = min(offset + length, len(data))
    while True:
        start = data.find(_FATBIN_MAGIC, offset, end)
        if start < 0 or start + _LEAST_HEADER_BYTES > end:
            return
        header_bytes, body_bytes = struct.unpack_from("<HQ", data, start + 6)
        body = start + max(header_bytes, _LEAST_HEADER_BYTES)
        offset = min(body + body_bytes, end)
        yield _targets_between(data, body, offset)


def _targets_between(data: mmap.mmap, place: int, end: int) -> set[_Target]:
    targets = set()
    while place + _LEAST_ENTRY_BYTES <= end:
        kind, header_bytes, code_bytes = struct.unpack_from("<H2xIQ", data, place)
        number, flags = struct.unpack_from("<I8xQ", data, place + 28)
        if kind in _KINDS:
            targets.add(_Target(_KINDS[kind], f"{number}{_suffix(flags)}"))
        place += max(header_bytes + code_bytes, _LEAST_ENTRY_BYTES)
    return targets


def _suffix(flags: int) -> str:
    if flags & _ONLY_THIS_GPU:
        return "a"
    if flags & _ONLY_THIS_FAMILY:
        return "f"
    return ""
