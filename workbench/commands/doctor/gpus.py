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
_CUDA_OF_OLD_DRIVERS = 10  # those older than any in LEAST_DRIVER
_SMI_SECONDS = 2  # With a broken driver it may hang, and the doctor should still answer.
# By the status of cuInit.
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
    """Ask `nvidia-smi` for the driver. That works even if its library is off the path."""
    smi = shutil.which("nvidia-smi")
    if not smi:
        return None
    command = [smi, "--query-gpu=name,compute_cap,driver_version", "--format=csv,noheader"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=_SMI_SECONDS)
        rows = [line.rsplit(",", 2) for line in done.stdout.splitlines()]
        gpus = tuple(Gpu(name.strip(), capability(number)) for name, number, _ in rows)
        driver_version = rows[0][2].strip()
        release = int(driver_version.partition(".")[0])
    except (OSError, subprocess.TimeoutExpired, ValueError, IndexError, WorkbenchError):
        return None
    majors = [major for major, least in LEAST_DRIVER.items() if release >= least]
    return Driver(cuda=(max(majors, default=_CUDA_OF_OLD_DRIVERS), 0), gpus=gpus)


def driver_findings(
    driver: Driver | None, needed: int, installation: Installation
) -> Iterator[Finding]:
    """Yield what stops the driver from running a build for that major version of CUDA."""
    if driver is None:
        message = "There is no NVIDIA driver, so CUDA and TensorRT sessions will run on the CPU."
        yield Finding("no-driver", "warning", message, _DRIVER_REMEDY)
        return
    if driver.status:
        why = _STATUS.get(driver.status, f"it reports error {driver.status}")
        message = f"The NVIDIA driver does not start: {why}."
        remedy = "Check CUDA_VISIBLE_DEVICES and the library path; after a driver update, reboot."
        yield Finding("driver-fails", "error", message, remedy, data={"status": driver.status})
    if not driver.cuda:
        return
    major, minor = driver.cuda
    if 0 < major < needed:
        message = (
            f"The NVIDIA driver runs CUDA up to {major}.{minor}, and this build needs CUDA "
            f"{needed}."
        )
        remedy = f"Update the driver to release {LEAST_DRIVER.get(needed, 'the newest')} or later"
        if older_wheel := _LAST_WHEEL_FOR_CUDA.get(major):
            remedy += f", or run `{installation.pip('install', older_wheel)}`"
        data = {"driver_cuda": f"{major}.{minor}", "needed_cuda": needed}
        yield Finding("driver-too-old", "error", message, f"{remedy}.", data=data)


def architecture_findings(gpus: Sequence[Gpu], code: Architectures) -> Iterator[Finding]:
    """Yield a finding for each kind of GPU for which the build has no compiled kernels."""
    for gpu in dict.fromkeys(gpus):
        start = f"{gpu.name} has compute capability {gpu.version}, and this build has {code}"
        build = (
            f"`workbench footprint --gpu {gpu.version}` gives the command to build ONNX Runtime "
            "for this GPU."
        )
        data = {"capability": gpu.version, "build_has": str(code)}
        support = code.support(gpu.capability)
        if support == "cannot run":
            message = f"{start}. Sessions will be created, and fail at their first kernel."
            remedy = f"Use another version; {build}"
            yield Finding("gpu-not-supported", "error", message, remedy, gpu.name, data)
        elif support != "native":
            message = f"{start}. The driver compiles it at start-up, which can take minutes."
            remedy = f"Keep the folder in CUDA_CACHE_PATH writable and persistent; {build}"
            yield Finding("gpu-needs-compilation", "warning", message, remedy, gpu.name, data)


def library_findings(
    provider: str,
    libraries: Sequence[Library],
    cuda: int | None,
    installation: Installation,
    severity: Severity,
) -> Iterator[Finding]:
    """Yield a finding for a provider's libraries that are absent, wrong or off the path."""
    absent = [library for library in libraries if library.state == "absent"]
    wrong = [library for library in libraries if library.state == "wrong version"]
    off_path = [library for library in libraries if library.state == "off the path"]
    remedy = _install_remedy(absent + wrong, cuda, installation)
    if absent:
        message = f"{provider} needs libraries that are not installed: {_listed(absent)}."
        data = {"libraries": _names(absent)}
        yield Finding("missing-libraries", severity, message, remedy, provider, data)
    if wrong:
        pairs = [f"{library.name}, but only {library.found} is installed" for library in wrong]
        message = (
            f"{provider} finds libraries of another major version. It needs {'; '.join(pairs)}."
        )
        data = {"libraries": _names(wrong), "installed": [str(library.found) for library in wrong]}
        yield Finding("wrong-library-version", severity, message, remedy, provider, data)
    if off_path:
        yield _off_path_finding(provider, off_path, installation, severity)


def _off_path_finding(
    provider: str, libraries: list[Library], installation: Installation, severity: Severity
) -> Finding:
    files = [Path(library.found or "") for library in libraries]
    data = {"libraries": _names(libraries)}
    if all(_is_preloadable(file, installation) for file in files):
        message = (
            f"{provider} takes {_listed(libraries)} from pip's NVIDIA packages. The workbench "
            "loads them by itself. Your own program has to ask for that."
        )
        remedy = "Put `onnxruntime.preload_dlls()` before your first session."
        return Finding("libraries-off-path", "info", message, remedy, provider, data)
    folders = list(dict.fromkeys(str(file.parent) for file in files))
    message = (
        f"{provider} cannot find {_listed(libraries)}. The files are in {', '.join(folders)}, "
        "which is not on the library path."
    )
    data["folders"] = folders
    return Finding("libraries-off-path", severity, message, _path_remedy(folders), provider, data)


def _names(libraries: Sequence[Library]) -> list[str]:
    return [library.name for library in libraries]


def _listed(libraries: Sequence[Library]) -> str:
    names = []
    for library in libraries:
        if library.on_demand:
            names.append(f"{library.name} (needed by some operators)")
        else:
            names.append(library.name)
    return ", ".join(names)


def _is_preloadable(file: Path, installation: Installation) -> bool:
    """Return whether it is where `pip install "onnxruntime-gpu[cuda,cudnn]"` puts it."""
    if not installation.can_preload:
        return False
    return any(file.is_relative_to(folder / "nvidia") for folder in installation.folders)


def _install_remedy(
    libraries: Sequence[Library], cuda: int | None, installation: Installation
) -> str:
    installable = [library.name for library in libraries if not is_driver(library.name)]
    packages = []
    not_on_pypi = []
    for name in dict.fromkeys(installable):
        package = pip_package(name, cuda) if cuda else None
        if package:
            packages.append(shell_word(package))
        else:
            not_on_pypi.append(name)

    steps = []
    if packages:
        command = installation.pip("install", *dict.fromkeys(packages))
        steps.append(f"Run `{command}`. Then run the doctor again to check the library path.")
    if any(name.lower().startswith(("msvcp", "vcruntime")) for name in installable):
        steps.append("Run `winget install Microsoft.VCRedist.2015+.x64`.")
    elif not_on_pypi:
        steps.append(f"Install {', '.join(not_on_pypi)} with your system's package manager.")
    if len(installable) < len(libraries):
        steps.append("The driver's library comes only with the NVIDIA driver.")
    return " ".join(steps)


def _path_remedy(folders: list[str]) -> str:
    if sys.platform == "win32":
        command = f"$env:PATH = {shell_word(';'.join(folders) + ';')} + $env:PATH"
        remedy = f"Run `{command}` in PowerShell before starting Python"
    else:
        command = f"export LD_LIBRARY_PATH={shell_word(':'.join(folders))}:$LD_LIBRARY_PATH"
        remedy = f"Run `{command}` before starting Python"
    if all("torch" in Path(folder).parts for folder in folders):
        remedy += ", or put `import torch` before your first session"
    return f"{remedy}."
