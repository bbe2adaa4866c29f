"""What stands between a provider and its GPU: libraries, driver and architecture."""

import shutil
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from workbench.commands.doctor.installation import Installation
from workbench.commands.doctor.result import Driver, Gpu
from workbench.errors import WorkbenchError
from workbench.results.records import Finding, Severity
from workbench.results.text import shell_word
from workbench.runtime.binaries.cuda_build import Architectures
from workbench.runtime.binaries.loader import Library
from workbench.runtime.binaries.nvidia import LEAST_DRIVER, capability, is_driver, pip_package

_LAST_WHEEL_FOR_CUDA = {11: "onnxruntime-gpu==1.18.1", 12: "onnxruntime-gpu==1.26.0"}
_STATUS = {
    34: "the library found is the toolkit's stub, not the driver",
    100: "it sees no GPU",
    803: "its library and its kernel module differ in version",
}
_DRIVER_REMEDY = (
    "Install the driver from NVIDIA or your distribution (Ubuntu: `sudo ubuntu-drivers install`); "
    "start a container with `--gpus all`."
)


def driver_from_smi() -> Driver | None:
    """For a driver whose library is off the path."""
    if not (smi := shutil.which("nvidia-smi")):
        return None
    command = [smi, "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=2).stdout
        rows = [line.rsplit(",", 2) for line in listed.splitlines()]
        gpus = tuple(Gpu(name.strip(), capability(number)) for name, number, _ in rows)
        release = int(rows[0][2].strip().partition(".")[0])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, WorkbenchError):
        return None
    major = max((cuda for cuda, least in LEAST_DRIVER.items() if release >= least), default=10)
    return Driver((major, 0), 0, gpus)


def driver_findings(driver: Driver | None, needed: int, found: Installation) -> Iterator[Finding]:
    if driver is None:
        message = "There is no NVIDIA driver, so CUDA and TensorRT sessions will run on the CPU."
        yield Finding("no-driver", "warning", message, _DRIVER_REMEDY)
    elif driver.status:
        why = _STATUS.get(driver.status, f"it reports error {driver.status}")
        remedy = "Check CUDA_VISIBLE_DEVICES and the library path; after a driver update, reboot."
        yield Finding("driver-fails", "error", f"The NVIDIA driver does not start: {why}.", remedy)
    if driver and driver.cuda and 0 < driver.cuda[0] < needed:
        message = "The NVIDIA driver runs CUDA up to {}.{}".format(*driver.cuda)
        message += f", and this build needs CUDA {needed}."
        remedy = f"Update the driver to release {LEAST_DRIVER.get(needed, 'the newest')} or later"
        if older := _LAST_WHEEL_FOR_CUDA.get(driver.cuda[0]):
            remedy += f", or run `{found.pip('install', older)}`"
        yield Finding("driver-too-old", "error", message, f"{remedy}.")


def architecture_findings(gpus: Sequence[Gpu], code: Architectures) -> Iterator[Finding]:
    for gpu in dict.fromkeys(gpus):
        number = gpu.capability / 10
        start = f"{gpu.name} has compute capability {number}, and this build has {code}"
        build = (
            f"`workbench footprint --gpu {number}` gives the command to build ONNX Runtime for "
            "this GPU."
        )
        if code.support(gpu.capability) == "cannot run":
            message = f"{start}. Sessions will be created, and fail at their first kernel."
            yield Finding("gpu-not-supported", "error", message, f"Use another version; {build}")
        elif code.support(gpu.capability) != "native":
            message = f"{start}. The driver compiles it at start-up, which can take minutes."
            remedy = f"Keep the folder in CUDA_CACHE_PATH writable and persistent; {build}"
            yield Finding("gpu-needs-compilation", "warning", message, remedy)


def library_findings(
    provider: str,
    libraries: Sequence[Library],
    cuda: int | None,
    found: Installation,
    severity: Severity,
) -> Iterator[Finding]:
    def names(each: Sequence[Library]) -> str:
        return ", ".join(
            f"{lib.name} (needed by some operators)" if lib.on_demand else lib.name for lib in each
        )

    absent, wrong, off_path = (
        [each for each in libraries if each.state == state]
        for state in ("absent", "wrong version", "off the path")
    )
    install = _install_remedy([*absent, *wrong], cuda, found)
    if absent:
        yield Finding(
            "missing-libraries",
            severity,
            f"{provider} needs libraries that are not installed: {names(absent)}.",
            install,
        )
    if wrong:
        pairs = "; ".join(f"{each.name}, but only {each.found} is installed" for each in wrong)
        message = f"{provider} finds libraries of another major version. It needs {pairs}."
        yield Finding("wrong-library-version", severity, message, install)
    if off_path and all(_is_preloadable(each, found) for each in off_path):
        message = (
            f"{provider} takes {names(off_path)} from pip's NVIDIA packages. The workbench loads "
            "them by itself. Your own program has to ask for that."
        )
        remedy = "Put `onnxruntime.preload_dlls()` before your first session."
        yield Finding("libraries-off-path", "info", message, remedy)
    elif off_path:
        folders = list(dict.fromkeys(str(Path(each.found or "").parent) for each in off_path))
        message = (
            f"{provider} cannot find {names(off_path)}. The files are in {', '.join(folders)}, "
            "which is not on the library path."
        )
        yield Finding("libraries-off-path", severity, message, _path_remedy(folders))


def _is_preloadable(library: Library, found: Installation) -> bool:
    """Where `pip install "onnxruntime-gpu[cuda,cudnn]"` puts it, which is no fault."""
    file = Path(library.found or "")
    return found.can_preload and any(file.is_relative_to(f / "nvidia") for f in found.folders)


def _install_remedy(libraries: Sequence[Library], cuda: int | None, found: Installation) -> str:
    others = [each.name for each in libraries if not is_driver(each.name)]
    wheels = {name: pip_package(name, cuda) if cuda else None for name in others}
    packages = list(dict.fromkeys(shell_word(each) for each in wheels.values() if each))
    steps = []
    if packages:
        steps.append(
            f"Run `{found.pip('install', *packages)}`. Then run the doctor again to check the "
            "library path."
        )
    if any(name.lower().startswith(("msvcp", "vcruntime")) for name in others):
        steps.append("Run `winget install Microsoft.VCRedist.2015+.x64`.")
    elif rest := [name for name, wheel in wheels.items() if not wheel]:
        steps.append(f"Install {', '.join(rest)} with your system's package manager.")
    if len(others) < len(libraries):
        steps.append("The driver's library comes only with the NVIDIA driver.")
    return " ".join(steps)


def _path_remedy(folders: list[str]) -> str:
    if sys.platform == "win32":
        command = f"$env:PATH = {shell_word(';'.join(folders) + ';')} + $env:PATH"
    else:
        command = f"export LD_LIBRARY_PATH={shell_word(':'.join(folders))}:$LD_LIBRARY_PATH"
    where = " in PowerShell" if sys.platform == "win32" else ""
    remedy = f"Run `{command}`{where} before starting Python"
    if all("torch" in Path(each).parts for each in folders):
        remedy += ", or put `import torch` before your first session"
    return f"{remedy}."
