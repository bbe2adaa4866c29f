"""List providers, add and remove them, and fetch whichever this machine needs."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from msgspec.structs import replace

from workbench.arguments import Paths, as_paths
from workbench.commands.providers.result import Inventory, ProviderState
from workbench.eps import PROVIDERS, Provider, describe_provider, find_provider
from workbench.eps.download import Component
from workbench.errors import ProviderError, WorkbenchError, choices
from workbench.files import PathLike
from workbench.measure.candidates import Target, resolve
from workbench.measure.failures import lacks_gpu, unused_providers
from workbench.measure.probe import probe
from workbench.options import PYTHON_FLAG, Positional
from workbench.progress import announce, steps_bar
from workbench.results.base import current_environment
from workbench.results.records import Finding
from workbench.runtime import fetching
from workbench.runtime.binaries.cuda_build import cuda_component, cuda_versions
from workbench.runtime.client import Worker
from workbench.runtime.fetching import SOFTWARE_GPU, find_component, runtime_component
from workbench.runtime.machine import Machine, survey_machine
from workbench.runtime.runtimes import Interpreter, find_runtime, inspect_interpreter
from workbench.worker import api

_DOWNLOAD_SECONDS = 3600  # Windows ML tells nothing while it downloads, however slow the line.


def providers(
    action: Annotated[str | None, Positional("[add|remove]")] = None,
    name: str | None = None,
    *,
    python: Annotated[PathLike | None, PYTHON_FLAG] = None,
    force: bool = False,
) -> Inventory:
    """List the execution providers that run here, or download or remove one.

    Args:
        action: Download a provider into the cache, or delete it. By default, they are only listed.
            In Python: `"add"` or `"remove"`.
        name: What to add or remove: qnn, software-gpu, webgpu, openvino, directml, tensorrt-rtx,
            cuda, onnxruntime, or a provider that Windows ML offers.
        python: Use the ONNX Runtime that this Python interpreter has.
        force: Download even if this machine has no NVIDIA driver.

    Returns:
        The status of each provider, with the reason if it does not run.
    """
    if action is not None and action not in ("add", "remove"):
        raise WorkbenchError(f"There is no action '{action}'.", choices(action, ["add", "remove"]))
    interpreter = inspect_interpreter(python)
    if action is not None:
        if name is None:
            remedy = f"Try `workbench providers {action} qnn`."
            raise WorkbenchError("No provider is named.", remedy)
        if action == "add":
            _add(name, interpreter, force)
        else:
            fetching.remove(_component(name, interpreter), interpreter.version)
    try:
        return survey(python)
    except WorkbenchError as error:  # "None, and here is why" is an answer too.
        finding = Finding("no-runtime", "error", error.cause, error.remedy)
        environment = current_environment(interpreter.version)
        return Inventory(environment=environment, providers=(), findings=(finding,))


def survey(python: PathLike | None = None) -> Inventory:
    """Try every provider of that interpreter on the built-in sample."""
    machine = survey_machine(python)
    targets = resolve(None, None, machine)
    states = []
    # Nothing here is timed, so two may run at once.
    with steps_bar("Trying providers", len(targets)) as bar, ThreadPoolExecutor(2) as pool:
        for state in pool.map(state_of, targets):
            states.append(state)
            bar.update()
    inventory = Inventory(environment=machine.main.environment, providers=tuple(states))
    return inventory.with_findings(_about_unavailable(states))


def _about_unavailable(states: list[ProviderState]) -> list[Finding]:
    """Give each unavailable provider a finding. Those that only lack their GPU share one."""
    without_gpu = []
    findings = []
    for state in states:
        if state.status != "unavailable":
            continue
        if lacks_gpu(describe_provider(state.ort_name)):
            without_gpu.append(state.provider)
        else:
            message = f"{state.provider}: {state.reason}."
            findings.append(
                Finding(
                    "provider-unavailable",
                    "info",
                    message,
                    state.remedy,
                    subject=state.provider,
                    data={"reason": state.reason},
                )
            )
    return unused_providers(without_gpu) + findings


def state_of(target: Target) -> ProviderState:
    """Try one provider on the built-in sample."""
    state = ProviderState(provider=target.label, ort_name=target.provider.ort_name, status="ok")
    if target.provider.skip:
        return replace(state, status="skipped", reason=target.provider.skip)
    try:
        probed = probe(target)
    except ProviderError as error:
        return replace(state, status="unavailable", reason=error.reason, remedy=error.remedy)
    state = replace(state, evidence=probed.evidence)
    if probed.limit:
        reason = f"it runs only some models, and not the built-in sample: {probed.limit.reason}"
        return replace(state, reason=reason, remedy=probed.limit.remedy)
    return state


def _add(name: str, interpreter: Interpreter, force: bool) -> None:
    provider = describe_provider(name)
    for ort_name in interpreter.windows_ml:
        if describe_provider(ort_name).name == provider.name:
            announce(f"Fetching {provider.name} through Windows ML, under its maker's licence.")
            with Worker(interpreter.python, _DOWNLOAD_SECONDS) as child:
                child.call(api.windows_ml.ready_library, ort_name)
            return
    find_component(name).check_usable(force)
    fetching.fetch(_component(name, interpreter), interpreter.python, interpreter.version, force)


def _component(name: str, interpreter: Interpreter) -> Component:
    component = find_component(name)
    if component.kind != "libraries":
        return component
    runtime = find_runtime(interpreter.python)
    if versions := cuda_versions(runtime.folder):
        return cuda_component(*versions)
    raise WorkbenchError(
        f"{runtime.wheel} {runtime.version} has no CUDA provider to use these libraries.",
        find_provider(name).install,
    )


def fetch_runtimes(pythons: Paths) -> None:
    """Download ONNX Runtime for each of these interpreters that has none, or else for this one."""
    for python in as_paths(pythons) or [""]:
        interpreter = inspect_interpreter(python)
        if not interpreter.has_runtime:
            fetching.fetch(runtime_component(), interpreter.python, interpreter.version)


def fetch_needed(machine: Machine, named: list[str]) -> None:
    """Download the named providers, or else a stand-in for each kind that the lessons lack."""
    if named:
        wanted = [machine.find(name.partition(":")[0]) for name in named]
    else:
        wanted = _stand_ins(machine, _has_device_memory) + _stand_ins(machine, _compiles_models)
    interpreter = machine.main.interpreter
    for provider in wanted:
        for component in _missing_components(provider, machine):
            try:
                fetching.fetch(component, interpreter.python, interpreter.version)
            except WorkbenchError as error:
                announce(f"{error.cause} Continuing without it.")


def _has_device_memory(provider: Provider) -> bool:
    return bool(provider.memory)


def _compiles_models(provider: Provider) -> bool:
    return bool(provider.writes_context and provider.accelerator)


def _stand_ins(machine: Machine, suits: Callable[[Provider], bool]) -> list[Provider]:
    """Return the suitable providers that run in software, unless a suitable one works already."""
    stand_ins = [provider for provider in PROVIDERS if provider.has_emulator and suits(provider)]
    if not any(_missing_components(provider, machine) for provider in stand_ins):
        return []  # There is nothing to download, so no provider need be tried.
    for target in resolve(None, None, machine):
        if suits(target.provider) and state_of(target).status == "ok":
            return []
    return stand_ins


def _missing_components(provider: Provider, machine: Machine) -> list[Component]:
    interpreter = machine.main.interpreter
    missing = []
    if not (machine.main.includes(provider) or interpreter.plugin_file(provider)):
        component = provider.fetched("plugin") or provider.fetched("build")
        if component:
            missing.append(component)
    if provider.uses_vulkan and interpreter.lacks_vulkan_gpu:
        missing.append(SOFTWARE_GPU)
    return missing
