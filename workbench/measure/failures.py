"""The errors that the engine raises about a provider, and its one call into diagnosis."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, overload

from workbench.eps import Provider
from workbench.eps.download import has_nvidia_gpu
from workbench.errors import ProviderError, ProviderUnavailableError
from workbench.measure.candidates import Target
from workbench.results.records import Finding
from workbench.runtime.failure import (
    Cause,
    Failure,
    InputFailure,
    LoadFailure,
    NodeFailure,
    WorkerFailure,
)

if TYPE_CHECKING:
    from workbench.diagnosis.inputs import InputDiagnosis

NO_NVIDIA_GPU = "no-nvidia-gpu"


@overload
def diagnose(failure: LoadFailure) -> Cause: ...
@overload
def diagnose(failure: WorkerFailure | NodeFailure) -> Cause | None: ...
@overload
def diagnose(failure: InputFailure) -> "InputDiagnosis": ...
def diagnose(failure: Failure) -> "Cause | InputDiagnosis | None":
    """Return the cause of a failure, or None if the evidence shows none."""
    from workbench.diagnosis.causes import cause_of  # Only a run that fails pays for this.

    return cause_of(failure)


def lacks_gpu(provider: Provider) -> bool:
    """Return whether the provider needs an NVIDIA GPU, and this machine has none.

    Advice on its driver and libraries then helps only someone who asked for the provider.
    """
    return provider.uses_cuda and not has_nvidia_gpu()


def unused_providers(names: Sequence[str]) -> list[Finding]:
    """Return the one finding that replaces the advice on providers that lack their GPU."""
    if not names:
        return []
    providers = list(dict.fromkeys(names))
    listed = " and ".join(providers)
    message = f"No NVIDIA GPU was found, so this installation does not use {listed}."
    remedy = "No action is needed."
    return [Finding("gpu-providers-unused", "info", message, remedy, data={"providers": providers})]


def unavailable(
    target: Target, why: str, remedy: str, log: str = "", code: str = ""
) -> ProviderUnavailableError:
    """Return the error for a target that cannot run any model on this machine."""
    if lacks_gpu(target.provider):
        why = f"no NVIDIA GPU was found, and {why}"
        remedy = f"Use a machine with an NVIDIA GPU. {remedy}"
        code = NO_NVIDIA_GPU
    cause = f"{target.label} is unavailable: {why}."
    return ProviderUnavailableError(cause, remedy, log, code=code, reason=why)


def failed(target: Target, why: str, remedy: str, log: str = "", code: str = "") -> ProviderError:
    """Return the error for a target that does not run this model."""
    return ProviderError(f"{target.label} failed: {why}.", remedy, log, code=code, reason=why)


def check_installed(target: Target) -> None:
    """Raise ProviderUnavailableError unless the target's runtime has its provider."""
    provider = target.provider
    if provider.skip:
        raise unavailable(target, provider.skip, "Choose another provider.")
    if target.runtime.includes(provider) or target.session_plan({}).is_plugin:
        return
    why = f"{target.runtime.wheel} {target.runtime.version} does not include it"
    if provider.plugin:
        why += ", and its plugin is not installed"
    if provider.ort_name in target.runtime.interpreter.windows_ml:
        remedy = f"Run `workbench providers add {provider.name}`."
        raise unavailable(target, why, remedy, code="fetchable")
    if provider.fetched("plugin") or provider.fetched("build"):
        raise unavailable(target, why, provider.install, code="fetchable")
    raise unavailable(target, why, provider.install)
