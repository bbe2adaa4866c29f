"""From what ONNX Runtime raised and logged to a cause and a remedy."""

import re

from workbench.errors import ProviderError, ProviderUnavailableError, WorkbenchError
from workbench.measure.candidates import Target
from workbench.results.text import shortened
from workbench.runtime.client import WorkerError
from workbench.runtime.components import SOFTWARE_GPU

_MISSING_LIBRARY = re.compile(
    r"([\w.+-]+\.so[\d.]*): cannot open shared object file"
    r"|depends on \"([\w.+-]+\.dll)\" which is missing"
    r"|Library not loaded: \S*?([\w.+-]+\.dylib)"
)
_SOURCE_LOCATION = re.compile(r"\S+\.(?:cc|cpp|h):\d+ (?:[^()\n]{0,200}\([^\n]{0,400}?\) )?")
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : ")
_REMEDIES = {
    "too old": "Plugins need ONNX Runtime 1.23 or later.",
    "numbered from 0": "Give a lower device number.",
    "finds no device": "Check that this machine has its hardware, with a driver.",
    "fell back": "`workbench doctor` looks for the cause; the candidate's log may name it too.",
}


def tidy(message: str) -> str:
    """ONNX Runtime's message on one line, without its status code and C++ locations."""
    line = " ".join(shortened(message, 4000).split())
    return shortened(_SOURCE_LOCATION.sub("", _STATUS.sub("", line)), 400).rstrip(". ")


def missing_library(text: str) -> str | None:
    found = _MISSING_LIBRARY.search(text)
    return next(name for name in found.groups() if name) if found else None


def unavailable(target: Target, why: str, remedy: str, log: str = "") -> ProviderUnavailableError:
    return ProviderUnavailableError(f"{target.label} is unavailable: {why}.", remedy, log)


def failed(target: Target, error: WorkerError) -> ProviderError:
    return ProviderError(f"{target.label} failed: {tidy(error.cause)}.", error.remedy, error.log)


def reason(error: WorkbenchError) -> str:
    """The cause without the provider's name, for a row that already shows it."""
    return re.sub(r"^.*? (?:is unavailable|failed): ", "", error.cause).rstrip(".")


def check_installed(target: Target) -> None:
    provider = target.provider
    if provider.skip:
        raise unavailable(target, provider.skip, "Choose another provider.")
    if not target.runtime.includes(provider) and not target.session_plan({}).is_plugin:
        why = f"{target.runtime.wheel} {target.runtime.version} does not include it"
        why += ", and its plugin is not installed" if provider.plugin else ""
        remedy = provider.install
        if provider.ort_name in target.runtime.interpreter.windows_ml:
            remedy = f"Run `workbench providers add {provider.name}`."
        raise unavailable(target, why, remedy)


def machine_fault(target: Target, error: WorkerError) -> ProviderUnavailableError | None:
    """The failure as one of the machine, where it plainly is; None where the model may matter."""
    provider, text = target.provider, f"{error.cause}\n{error.log}"
    if error.failure in ("crash", "timeout"):
        return None
    if provider.uses_vulkan and re.search(r"load Vulkan|[Nn]o \w* ?adapter|no device", text):
        remedy = "Install your GPU's driver."
        if SOFTWARE_GPU.supported:
            remedy = f"Install your GPU's Vulkan driver; without a GPU, `{SOFTWARE_GPU.command}`."
        return unavailable(target, "no GPU driver was found for it", remedy, error.log)
    if library := missing_library(text):
        why = f"the library {library} is missing"
        return unavailable(target, why, _library_remedy(target, library), error.log)
    if error.failure == "unavailable":
        why = tidy(error.cause)
        remedy = next((text for part, text in _REMEDIES.items() if part in why), provider.install)
        return unavailable(target, why, remedy, error.log)
    return None


def _library_remedy(target: Target, library: str) -> str:
    if re.match(r"libcuda\.|nvcuda\.", library):
        return "Install the NVIDIA driver; in a container, start it with `--gpus all`."
    if target.provider.uses_cuda:
        return "`workbench doctor` lists all that is missing, with the command that brings it."
    return f"Install {library}, or put its folder on the library path."
