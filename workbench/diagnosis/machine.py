"""Failures of the machine: a missing driver, device or library."""

import re

from workbench.diagnosis.logs.wording import INSTALL_NVIDIA_DRIVER, NVIDIA_DRIVER_LIBRARY
from workbench.eps import Provider
from workbench.runtime.failure import Cause, WorkerFailure
from workbench.runtime.fetching import SOFTWARE_GPU

_MISSING_LIBRARY = re.compile(
    r"([\w.+-]+\.so[\d.]*): cannot open shared object file"
    r"|depends on \"([\w.+-]+\.dll)\" which is missing"
    r"|Library not loaded: \S*?([\w.+-]+\.dylib)"
)
_NO_ADAPTER = re.compile(r"load Vulkan|[Nn]o \w* ?adapter")
_NO_SUCH_DEVICE = re.compile("[Ii]nvalid device (ordinal|ID)")


def machine_cause(failure: WorkerFailure) -> Cause | None:
    """Return what the machine lacks, or None where the model may matter.

    The message is a clause, for a sentence that names the provider.
    """
    provider = failure.provider
    error = failure.error
    if error.is_fatal or error.lacks_memory:
        return None
    # Some libraries, such as cuDNN, are loaded only when a node first needs them.
    if not failure.was_opening and not _missing_library(error.cause):
        return None

    text = f"{error.cause}\n{error.log}"
    if provider.uses_vulkan and (error.code == "no-device" or _NO_ADAPTER.search(text)):
        return _no_gpu_driver()
    if _NO_SUCH_DEVICE.search(text):
        remedy = "Devices are numbered from 0, and `workbench doctor` lists them."
        return Cause("there is no device with that number", remedy)
    if library := _missing_library(text):
        return Cause(f"the library {library} is missing", _library_remedy(provider, library))
    if error.code == "unavailable":
        return Cause(error.reason, provider.install)
    if error.code in ("too-old", "no-device", "device-number", "fell-back"):
        return Cause(error.reason, error.remedy)
    return None


def _missing_library(text: str) -> str | None:
    match = _MISSING_LIBRARY.search(text)
    if not match:
        return None
    return next(name for name in match.groups() if name)


def _no_gpu_driver() -> Cause:
    message = "no GPU driver was found for it"
    if not SOFTWARE_GPU.supported:
        return Cause(message, "Install your GPU's driver.")
    remedy = f"Install your GPU's Vulkan driver. If there is no GPU, run `{SOFTWARE_GPU.command}`."
    return Cause(message, remedy, code="fetchable")


def _library_remedy(provider: Provider, library: str) -> str:
    if NVIDIA_DRIVER_LIBRARY.match(library):
        return INSTALL_NVIDIA_DRIVER
    if provider.uses_cuda:
        return (
            f"`workbench doctor --provider {provider.name}` lists every missing library, "
            "with the command that installs it."
        )
    return f"Install {library}, or put its folder on the library path."
