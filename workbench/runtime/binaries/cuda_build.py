"""What a build's CUDA provider was made for: library versions and GPU architectures."""

import mmap
import struct
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal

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
_ONLY_THIS_GPU, _ONLY_THIS_FAMILY = 0x100000, 0x200000
_FEW = 0.2  # of the source files; hand-tuned kernels have architectures of their own
# Each after those that it needs.
_LOAD_ORDER = ("cudart", "nvJitLink", "nvrtc", "cublasLt", "cublas", "curand", "cufft", "cudnn")
CUDA = next(each for each in PROVIDERS if each.has_gpu_code)


def linked_versions(binary: Binary) -> dict[str, int]:
    pairs = map(split_library, [*binary.needs, *binary.delay_loaded])
    return {stem: version for stem, version in pairs if version}


def cuda_major(binary: Binary) -> int | None:
    versions = linked_versions(binary)
    return versions.get("cudart") or versions.get("cublas")


def cuda_versions(package: Path) -> tuple[int, int] | None:
    """The major versions of CUDA and cuDNN that an `onnxruntime` folder was built for."""
    file = min(package.glob(f"capi/*onnxruntime_{CUDA.binary}.*"), default=None)
    binary = read_binary(file) if file else None
    major = cuda_major(binary) if binary else None
    return (major, linked_versions(binary).get("cudnn", 9)) if binary and major else None


def dependencies(binary: Binary) -> dict[str, Loading]:
    needs: dict[str, Loading] = dict.fromkeys(binary.needs, "at once")
    needs |= dict.fromkeys(binary.delay_loaded, "delay-loaded")
    if CUDA.binary in binary.path.name and (major := cuda_major(binary)):
        # From 1.28 on the CUDA provider opens these only when an operator needs them.
        form = "lib{}.so.{}" if binary.format == "ELF" else "{}64_{}.dll"
        for stem, version in (("cudnn", 9), ("cufft", major - 1)):
            if stem not in linked_versions(binary):
                needs[form.format(stem, version)] = "on demand"
    return needs


def cuda_component(major: int, cudnn: int) -> Component:
    parts = ("cublas", "cudart", "cufft", "curand", "nvrtc", "nvJitLink", f"libcudnn.so.{cudnn}")
    packages = (pip_package(part, major) for part in parts)
    assert CUDA.download
    return replace(CUDA.download, packages=tuple(filter(None, packages)), edition=f"-{major}")


def fetched_cuda_libraries(package: Path) -> list[Path]:
    """What `providers add cuda` brought for this build, in an order in which it loads."""
    any_fetched = any(cache_root().glob(f"providers/{CUDA.name}-*"))
    versions = cuda_versions(package) if any_fetched else None
    files = cuda_component(*versions).folder().glob("nvidia/**/*") if versions else ()
    found = {split_library(file.name)[0]: file for file in files if split_library(file.name)[1]}
    return [found[stem] for stem in _LOAD_ORDER if stem in found]


class Architectures(Record, frozen=True):
    """GPU code, by compute capability: 86 is 8.6."""

    cubin: tuple[int, ...]
    ptx: tuple[int, ...]
    # As nvcc names them. "cubin 90a" runs on that GPU alone, "cubin 100f" in its family.
    targets: tuple[str, ...]
    partial: tuple[str, ...]  # only a few kernels have these, which makes no model run

    def support(self, gpu: int) -> Support:
        kinds = {kind for kind, name in map(str.split, self.targets) if _runs(kind, name, gpu)}
        return "native" if "cubin" in kinds else "compiled at start-up" if kinds else "cannot run"

    def __str__(self) -> str:
        cubin, ptx = (
            ", ".join(each.split()[1] for each in self.targets if each.startswith(kind))
            for kind in ("cubin", "ptx")
        )
        text = f"machine code for {cubin or 'no GPU'}, and {f'PTX for {ptx}' if ptx else 'no PTX'}"
        partial = ", ".join(self.partial)
        return f"{text} (a few kernels also have {partial})" if partial else text


def _runs(kind: str, name: str, gpu: int) -> bool:
    built = _number(name)
    if name.endswith("a"):
        return built == gpu
    same_family = built // 10 == gpu // 10
    return built <= gpu and (same_family or (kind == "ptx" and not name.endswith("f")))


def _number(name: str) -> int:
    return int(name.rstrip("af"))


def architectures(binary: Binary) -> Architectures | None:
    if binary.gpu_code is None:
        return None
    with (
        binary.path.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        units = list(_units(data, *binary.gpu_code))
    counts = Counter(pair for unit in units for pair in unit)
    ranked = sorted(counts, key=lambda pair: (pair[0], _number(pair[1]), pair[1]))
    general = [pair for pair in ranked if counts[pair] > len(units) * _FEW]
    cubin, ptx = (
        tuple(dict.fromkeys(_number(name) for kind, name in general if kind == wanted))
        for wanted in ("cubin", "ptx")
    )
    partial = tuple(" ".join(pair) for pair in ranked if pair not in general)
    return Architectures(cubin, ptx, tuple(map(" ".join, general)), partial)


def _units(data: mmap.mmap, offset: int, length: int) -> Iterator[set[tuple[str, str]]]:
    """The kinds of code in each fat binary; there is one for each source file."""
    end = min(offset + length, len(data))
    while 0 <= (offset := data.find(_FATBIN_MAGIC, offset, end)) <= end - 16:
        header, size = struct.unpack_from("<HQ", data, offset + 6)
        place, unit = offset + max(header, 16), set()
        offset = min(place + size, end)
        while place + 48 <= offset:
            kind, entry_header, payload = struct.unpack_from("<H2xIQ", data, place)
            number, flags = struct.unpack_from("<I8xQ", data, place + 28)
            suffix = "a" if flags & _ONLY_THIS_GPU else "f" if flags & _ONLY_THIS_FAMILY else ""
            unit.update([(_KINDS[kind], f"{number}{suffix}")] if kind in _KINDS else [])
            place += max(entry_header + payload, 48)
        yield unit
