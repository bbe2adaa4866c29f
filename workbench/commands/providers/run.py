"""List providers, add and remove them, and fetch whichever this machine needs."""

import contextlib
from collections.abc import Callable, Iterator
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
from workbench.runtime.components import RUNTIME, SOFTWARE_GPU, find_component
from workbench.runtime.machine import Machine, survey_machine
from workbench.runtime.runtimes import Interpreter, find_runtime, inspect_interpreter
from workbench.worker import api

_DOWNLOAD_SECONDS = 3600
_NEEDED_BY_LESSONS: tuple[Callable[[Provider], object], ...] = (
    lambda provider: provider.memory,
    lambda provider: provider.writes_context and provider.accelerator,
)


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
    if action is not None and name is None:
        raise WorkbenchError("No provider is named.", f"Try `workbench providers {action} qnn`.")
    if action == "add":
        _add(name or "", interpreter, force)
    elif action == "remove":
        fetching.remove(_component(name or "", interpreter), interpreter.version)
    try:
        return survey(python)
    except WorkbenchError as error:  # "None, and here is why" is an answer too.
        finding = Finding("no-runtime", "error", error.cause, error.remedy)
        environment = current_environment(interpreter.version)
        return Inventory(environment=environment, providers=(), findings=(finding,))


def survey(python: PathLike | None = None) -> Inventory:

    machine = survey_machine(python)
    targets, states = resolve(None, None, machine), []
    # Nothing here is timed, so two may run at once.
    with steps_bar("Trying providers", len(targets)) as bar, ThreadPoolExecutor(2) as pool:
        for state in pool.map(state_of, targets):
            states.append(state)
            bar.update()
    unavailable = [each for each in states if each.status == "unavailable"]
    unused = [each.provider for each in unavailable if lacks_gpu(describe_provider(each.ort_name))]
    findings = unused_providers(unused) + [
        Finding("provider-unavailable", "info", f"{s.provider}: {s.reason}.", s.remedy)
        for s in unavailable
        if s.provider not in unused
    ]
    inventory = Inventory(environment=machine.main.environment, providers=tuple(states))
    return inventory.with_findings(findings)


def state_of(target: Target) -> ProviderState:

    name, ort_name = target.label, target.provider.ort_name
    if skip := target.provider.skip:
        return ProviderState(provider=name, ort_name=ort_name, status="skipped", reason=skip)
    try:
        found = probe(target)
    except ProviderError as error:
        return ProviderState(
            provider=name,
            ort_name=ort_name,
            status="unavailable",
            reason=error.reason,
            remedy=error.remedy,
        )
    state = ProviderState(provider=name, ort_name=ort_name, status="ok", evidence=found.evidence)
    if found.limit:
        reason = f"it runs only some models, and not the built-in sample: {found.limit.reason}"
        return replace(state, reason=reason, remedy=found.limit.remedy)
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
    for interpreter in map(inspect_interpreter, as_paths(pythons) or [""]):
        if not interpreter.has_runtime:
            fetching.fetch(RUNTIME, interpreter.python, interpreter.version)


def fetch_needed(machine: Machine, named: list[str]) -> None:
    """The named providers or, with none named, a stand-in for each kind that the lessons lack."""
    interpreter = machine.main.interpreter

    def none_works(suits: Callable[[Provider], object]) -> bool:
        suitable = [t for t in resolve(None, None, machine) if suits(t.provider)]
        return all(state_of(target).status != "ok" for target in suitable)

    wanted = [machine.find(name.partition(":")[0]) for name in named]
    on_software = [provider for provider in PROVIDERS if provider.has_emulator]
    for suits in () if named else _NEEDED_BY_LESSONS:
        wanted += filter(suits, on_software) if none_works(suits) else ()
    for provider in wanted:
        at_hand = machine.main.includes(provider) or interpreter.plugin_file(provider)
        component = None if at_hand else provider.fetched("plugin") or provider.fetched("build")
        needs_driver = provider.uses_vulkan and interpreter.lacks_vulkan_gpu
        for each in filter(None, (component, SOFTWARE_GPU if needs_driver else None)):
            with _optional():
                fetching.fetch(each, interpreter.python, interpreter.version)


@contextlib.contextmanager
def _optional() -> Iterator[None]:
    try:
        yield
    except WorkbenchError as error:
        announce(f"{error.cause} Continuing without it.")
