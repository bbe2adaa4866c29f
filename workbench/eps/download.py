"""Something that can be fetched into the cache, and where it lies."""

import contextlib
import platform
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from workbench.errors import WorkbenchError
from workbench.files import cache_root

_SYSTEM_NAMES = {"linux": "Linux", "win32": "Windows", "darwin": "macOS"}
# How PCI names NVIDIA, and the class of display controllers.
_NVIDIA_VENDOR = "0x10de"
_DISPLAY_CLASS = "0x03"
_NVIDIA_WITHOUT_PCI = ("/etc/nv_tegra_release", "/usr/lib/wsl/lib/libcuda.so.1")  # Jetson, WSL


@dataclass(frozen=True)
class Component:
    """Packages that `workbench providers add` fetches together."""

    name: str
    title: str
    licence: str
    packages: tuple[str, ...]
    kind: Literal["plugin", "build", "libraries", "driver"]  # a driver comes from conda-forge
    systems: tuple[str, ...] = ("linux", "win32", "darwin")
    x86_only: bool = False
    needs_nvidia: bool = False
    packages_for_cuda_12: tuple[str, ...] = ()  # for a driver that cannot run CUDA 13
    edition: str = ""  # where several can lie side by side

    @property
    def supported(self) -> bool:
        """Whether it exists for this system and processor."""
        on_x86 = platform.machine().lower() in ("x86_64", "amd64")
        return sys.platform in self.systems and (on_x86 or not self.x86_only)

    def check_usable(self, force: bool) -> None:
        """Raise if this machine cannot use it. With `force`, a missing driver is no obstacle."""
        if not self.supported:
            systems = " and ".join(_SYSTEM_NAMES[name] for name in self.systems)
            if self.x86_only:
                systems += " on x86-64"
            raise WorkbenchError(
                f"There is no {self.name} for {platform.system()} on {platform.machine()}: "
                f"it exists for {systems}.",
                "`workbench providers` lists what runs here.",
            )
        if self.needs_nvidia and not force and not has_nvidia_driver():
            raise WorkbenchError(
                f"This machine cannot use {self.name}: it has no NVIDIA driver.",
                "Install the driver first. To prepare an image for another machine, add `--force`.",
            )

    def folder(self, python: str | None = None) -> Path:
        """Return its folder, which exists only when complete. `python` is the version to suit."""
        name = self.name + self.edition
        if self.kind == "build":
            version = python or platform.python_version()
            major_minor = ".".join(version.split(".")[:2])
            name = f"{self.name}-py{major_minor}"
        return cache_root() / "providers" / name

    @property
    def command(self) -> str:
        """The command that fetches it."""
        return f"workbench providers add {self.name}"

    def failure(self, why: str) -> WorkbenchError:
        """Return the error for a download that failed."""
        return WorkbenchError(
            f"Could not fetch {self.name}: {why}",
            f"Check the network and proxy settings, then run `{self.command}`.",
        )


def has_nvidia_driver() -> bool:
    """Whether NVIDIA's driver is installed."""
    has_device = platform.system() == "Linux" and Path("/dev/nvidiactl").exists()
    return has_device or bool(shutil.which("nvidia-smi"))


def has_nvidia_gpu(devices: Path = Path("/sys/bus/pci/devices")) -> bool:
    """Whether there is an NVIDIA GPU. Linux lists it without its driver, and in a container."""
    if platform.system() != "Linux":
        return bool(shutil.which("nvidia-smi"))
    for device in devices.glob("*"):
        with contextlib.suppress(OSError):
            vendor = (device / "vendor").read_text().strip()
            kind = (device / "class").read_text().strip()
            if vendor == _NVIDIA_VENDOR and kind.startswith(_DISPLAY_CLASS):
                return True
    return has_nvidia_driver() or any(Path(file).exists() for file in _NVIDIA_WITHOUT_PCI)
