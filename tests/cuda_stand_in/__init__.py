"""A stand-in for CUDA's libraries, on which ONNX Runtime's real CUDA provider runs with no GPU.

It is a test double, and its times mean nothing. It computes float MatMul, Gemm, Add, Mul, Relu,
Tanh and Sin; any other kernel is an error, and there is no cuDNN. To use it in a shell:

    eval "$(python tests/cuda_stand_in/__init__.py FOLDER)"
"""

import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

HERE = Path(__file__).parent
SOURCES = ("machine.cc", "runtime.cc", "kernels.cc")
HEADERS = ("nvidia-cuda-runtime==13.0.*", "nvidia-cuda-crt==13.0.*")
# Library -> the pattern of its functions, which the provider asks for under that library's name.
LIBRARIES = {
    "libcublasLt.so.13": "cublasLt*",
    "libcublas.so.13": "cublas[!L]*",
    "libcudart.so.13": "cuda*; __cuda*",
    "libcurand.so.10": "curand*",
    "libcuda.so.1": None,
}
# With nothing to do here. Any other function that is not written fails.
HARMLESS = re.compile(r"Destroy|egister(Fat|Var)|SetMathMode|^cuInit|^cuCtx|PrimaryCtxRelease")


def provider_library():
    spec = importlib.util.find_spec("onnxruntime")
    return spec and Path(spec.origin).with_name("capi") / "libonnxruntime_providers_cuda.so"


def why_not():
    library = provider_library()
    if sys.platform != "linux" or not shutil.which("g++"):
        return "the CUDA stand-in needs Linux and g++"
    if not (library and library.exists() and "libcudart.so.13" in _said("readelf", "-d", library)):
        return "the CUDA stand-in needs onnxruntime-gpu for CUDA 13"
    return None


def _said(*command, **how):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **how).stdout


def build(folder):
    """Returns the variables with which a process uses it."""
    (folder / "lib").mkdir(parents=True, exist_ok=True)
    _said(sys.executable, "-m", "pip", "-q", "install", "--no-deps", "-t", folder / "h", *HEADERS)
    flags = ["-O1", "-fPIC", "-std=c++20", f"-I{folder / 'h/nvidia/cu13/include'}"]
    _said("g++", *flags, "-c", *(HERE / name for name in SOURCES), cwd=folder)
    objects = [name.replace(".cc", ".o") for name in SOURCES]

    written = set(re.findall(r" T (\w+)", _said("nm", *objects, cwd=folder)))
    needed = set(re.findall(r" U ((?:__)?cu\w+)", _said("nm", "-D", provider_library())))
    rest = ["int stand_in_lacks(const char*);"]
    for name in sorted(needed - written):
        result = "0" if HARMLESS.search(name) else f'stand_in_lacks("{name}")'
        rest.append(f"int {name}() {{ return {result}; }}")
    (folder / "rest.c").write_text("\n".join(rest))
    versions = (
        f"{name} {{ global: {pattern}; }};" for name, pattern in LIBRARIES.items() if pattern
    )
    (folder / "versions.map").write_text("\n".join(versions))
    _said("gcc", "-fPIC", "-c", "rest.c", cwd=folder)
    link = ["-shared", "-Wl,--version-script=versions.map", "-o", "lib/libstandin.so"]
    _said("g++", *objects, "rest.o", *link, cwd=folder)
    for name in LIBRARIES:
        (folder / "lib" / name).symlink_to("libstandin.so")

    _write_sysfs(folder / "sys")
    root = f'-DSYSFS_ROOT="{folder}"'
    _said(
        "gcc", "-w", "-shared", "-fPIC", root, HERE / "sysfs.c", "-o", folder / "sysfs.so", "-ldl"
    )
    return {"LD_LIBRARY_PATH": str(folder / "lib"), "LD_PRELOAD": str(folder / "sysfs.so")}


def _write_sysfs(root):
    for number in range(2):
        card = root / "devices" / f"0000:0{number + 1}:00.0"
        links = root / "bus/pci/devices" / card.name, root / f"class/drm/card{number}/device"
        card.mkdir(parents=True)
        for name, value in {"class": "0x030000", "vendor": "0x10de", "device": "0x2684"}.items():
            (card / name).write_text(value + "\n")
        for link in links:
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(card)


class Log:
    """What the stand-in saw: h2d, d2h and d2d copies, pinned, kernel, replay and start."""

    def __init__(self, file):
        self.file = file

    def events(self):
        """Process, kind, bytes and device of each."""
        if not self.file.exists():
            return []
        lines = map(str.split, self.file.read_text().splitlines())
        return [(int(pid), kind, int(size), int(device)) for pid, kind, size, device in lines]

    def counts(self):
        return Counter(kind for _, kind, _, _ in self.events())

    def bytes_of(self, wanted):
        return sum(size for _, kind, size, _ in self.events() if kind == wanted)

    def clear(self):
        self.file.unlink(missing_ok=True)


if __name__ == "__main__":
    for variable in build(Path(sys.argv[1]).absolute()).items():
        print("export " + shlex.quote("=".join(variable)))
