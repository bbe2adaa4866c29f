"""Examine an interpreter and its machine. Nothing here needs ONNX Runtime to work."""

import contextlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated

import msgspec

from workbench.arguments import as_list
from workbench.commands.doctor import gpus
from workbench.commands.doctor.cpu_limits import CpuLimits, cpu_limits
from workbench.commands.doctor.installation import (
    Installation,
    Package,
    build_findings,
    wheel_findings,
)
from workbench.commands.doctor.result import Diagnosis, Driver
from workbench.eps import PROVIDERS, Provider, describe_provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.candidates import Candidates
from workbench.measure.failures import lacks_gpu, unused_providers
from workbench.options import PROVIDER_FLAG, PYTHON_FLAG
from workbench.results.base import current_environment
from workbench.results.records import Finding, Severity
from workbench.runtime.binaries.cuda_build import CUDA, Architectures, architectures, cuda_major
from workbench.runtime.binaries.headers import Binary, read_binary
from workbench.runtime.binaries.loader import Library, Loader
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.runtimes import python_command
from workbench.worker import api
from workbench.worker.protocol import RuntimeInfo, RuntimePlan

_TIMEOUT_SECONDS = 30  # No model is loaded, so only a hang takes this long.
_PLUGINS = [provider.plugin for provider in PROVIDERS if provider.plugin]


@dataclass(frozen=True)
class _Examination:
    """What was seen in an interpreter and its machine, before it is judged."""

    installation: Installation
    modules: dict[str, str]  # the files of ONNX Runtime and its plugins
    runtime: RuntimeInfo | None  # None if it does not load
    binaries: dict[str, Binary]  # by provider
    gpu_code: Architectures | None
    driver: Driver | None

    @property
    def loaded_wheel(self) -> str | None:
        return self.runtime["wheel"] if self.runtime else None

    @property
    def has_gpu(self) -> bool:
        return bool(self.driver and self.driver.gpus)


def doctor(
    *,
    python: Annotated[PathLike | None, PYTHON_FLAG] = None,
    providers: Annotated[Candidates, PROVIDER_FLAG] = None,
) -> Diagnosis:
    """Check the ONNX Runtime installation, even one that does not load.

    Args:
        python: Use the ONNX Runtime that this Python interpreter has.
        providers: Check this provider even if its GPU is not on this machine.

    Returns:
        What is installed, and each problem with the command that fixes it.
    """
    asked = [_asked_provider(candidate) for candidate in as_list(providers)]
    examined = _examine(python_command(python))
    installation = examined.installation
    loader = Loader(installation.folders, installation.prefix)
    libraries = {name: tuple(loader.closure(binary)) for name, binary in examined.binaries.items()}
    limits = cpu_limits(_package(examined.modules))

    findings = list(wheel_findings(installation, examined.loaded_wheel))
    findings += limits.findings()
    findings += build_findings(installation, CUDA.name in examined.binaries, examined.has_gpu)
    findings += _provider_findings(examined, libraries, asked)

    version = examined.runtime["onnxruntime"] if examined.runtime else None
    return Diagnosis(
        environment=current_environment(installation.version, version, examined.loaded_wheel),
        facts=_facts(examined, limits),
        libraries=libraries,
        driver=examined.driver,
    ).with_findings(findings)


def _asked_provider(candidate: object) -> Provider:
    """Return the provider of a candidate, or of a text such as `NAME:1`."""
    spelling = str(getattr(candidate, "provider", candidate))
    return describe_provider(spelling.partition(":")[0])


def _examine(python: str) -> _Examination:
    with ThreadPoolExecutor(1) as pool:
        driver = pool.submit(_driver, python)  # It is slow to start, so it is asked meanwhile.
        with Worker(python, _TIMEOUT_SECONDS) as child:
            installation, modules = _describe(child, python)
            installation, runtime = _try_import(child, installation)
        modules = {**_fetched_plugins(), **modules}
        binaries = _provider_binaries(modules, runtime)
        gpu_code = None
        if CUDA.name in binaries:
            gpu_code = architectures(binaries[CUDA.name])
        return _Examination(installation, modules, runtime, binaries, gpu_code, driver.result())


def _describe(child: Worker, python: str) -> tuple[Installation, dict[str, str]]:
    """Return what is installed, and the files of ONNX Runtime's and its plugins' modules."""
    try:
        facts = child.call(api.installation.describe)
        modules = child.call(api.runtime.locate_modules, ["onnxruntime", *_PLUGINS])
    except WorkerError as error:
        error.raise_if_for_memory(python)
        raise WorkbenchError(
            f"{python} cannot be examined: {error.cause}.",
            "Give `--python` an interpreter of version 3.9 or later.",
        ) from None
    installation = Installation(
        python=python,
        version=facts["python"],
        prefix=Path(facts["prefix"]),
        folders=[Path(folder) for folder in facts["folders"]],
        has_pip=facts["has_pip"],
        packages=msgspec.convert(facts["packages"], list[Package]),
        module=modules.get("onnxruntime"),
        import_error=None,
        needs_numpy_1=False,
    )
    return installation, modules


def _try_import(
    child: Worker, installation: Installation
) -> tuple[Installation, RuntimeInfo | None]:
    """Return the installation with any error of the import, and the runtime if there was none."""
    try:
        return installation, child.call(api.runtime.load_runtime, RuntimePlan())
    except WorkerError as error:
        error.raise_if_for_memory(installation.python)
        problem = " ".join(error.cause.split())
        needs_numpy_1 = "_ARRAY_API" in error.log
        if needs_numpy_1:
            problem += " (built for numpy 1)"
        return replace(installation, import_error=problem, needs_numpy_1=needs_numpy_1), None


def _fetched_plugins() -> dict[str, str]:
    """Return the file of each plugin's module that is in our cache."""
    modules = {}
    for provider in PROVIDERS:
        component = provider.fetched("plugin")
        if provider.plugin and component:
            folder = component.folder() / provider.plugin
            if folder.is_dir():
                modules[provider.plugin] = str(folder / "__init__.py")
    return modules


def _driver(python: str) -> Driver | None:
    with Worker(python, _TIMEOUT_SECONDS) as child, contextlib.suppress(WorkerError):
        if facts := child.call(api.nvidia.describe_driver):
            return msgspec.convert(facts, Driver)
    return gpus.driver_from_smi()


def _package(modules: dict[str, str]) -> Path | None:
    """Return the `onnxruntime` folder."""
    if not modules.get("onnxruntime"):
        return None
    place = Path(modules["onnxruntime"])
    return place if place.is_dir() else place.parent


def _provider_binaries(modules: dict[str, str], runtime: RuntimeInfo | None) -> dict[str, Binary]:
    """Return the library of each provider that has one of its own."""
    binaries = {}
    for provider in PROVIDERS:
        if not provider.binary.startswith("providers_"):
            continue
        for folder in _folders_of(provider, modules, runtime):
            for file in folder.glob(f"*onnxruntime_{provider.binary}.*"):
                with contextlib.suppress(WorkbenchError):  # Damage is a finding of its own.
                    if binary := read_binary(file):
                        binaries[provider.name] = binary
    return binaries


def _folders_of(
    provider: Provider, modules: dict[str, str], runtime: RuntimeInfo | None
) -> Iterator[Path]:
    # After a conflict the losing wheel's files lie about, so the build must list the provider.
    is_listed = runtime is None or provider.ort_name in runtime["listed"]
    if "onnxruntime" in modules and is_listed:
        yield (_package(modules) or Path()) / "capi"
    if provider.plugin in modules:
        yield Path(modules[provider.plugin]).parent


def _provider_findings(
    examined: _Examination, libraries: dict[str, tuple[Library, ...]], asked: list[Provider]
) -> Iterator[Finding]:
    """Yield what the driver, the libraries and the GPUs lack for the providers in use."""
    driver = examined.driver
    installation = examined.installation
    unused = []
    if not examined.has_gpu and not any(provider.uses_cuda for provider in asked):
        unused = [name for name in examined.binaries if lacks_gpu(describe_provider(name))]
    yield from unused_providers(unused)

    majors = {name: cuda_major(binary) for name, binary in examined.binaries.items()}
    newest_cuda = max(filter(None, majors.values()), default=None)
    if newest_cuda and not unused:
        yield from gpus.driver_findings(driver, newest_cuda, installation)
    for name, needed in libraries.items():
        if name not in unused:
            severity = _severity(describe_provider(name), asked, driver)
            yield from gpus.library_findings(name, needed, majors[name], installation, severity)
    if driver and examined.gpu_code:
        yield from gpus.architecture_findings(driver.gpus, examined.gpu_code)


def _severity(provider: Provider, asked: list[Provider], driver: Driver | None) -> Severity:
    """Return how much it matters that the provider lacks a library."""
    if provider.comes_unasked and provider not in asked:
        return "info"
    return "error" if driver else "warning"


def _facts(examined: _Examination, limits: CpuLimits) -> dict[str, str]:
    installation = examined.installation
    in_build = []
    if examined.runtime:
        in_build = [describe_provider(name).name for name in examined.runtime["listed"]]
    plugins = [provider.name for provider in PROVIDERS if provider.plugin in examined.modules]
    facts = {
        "Python": installation.version,
        "wheels": ", ".join(wheel.title for wheel in installation.wheels) or "none",
        "import": installation.import_error or "works",
        "providers in the build": ", ".join(in_build) or "none",
        "plugins": ", ".join(plugins) or "none",
    }
    if examined.gpu_code:
        major = cuda_major(examined.binaries[CUDA.name])
        facts["CUDA build"] = f"CUDA {major}; {examined.gpu_code}"
    facts["NVIDIA driver"] = _driver_text(examined.driver)
    facts["CPUs"] = str(limits)
    return facts


def _driver_text(driver: Driver | None) -> str:
    if driver is None:
        return "none"
    major, minor = driver.cuda or (0, 0)
    names = ", ".join(f"{gpu.name} ({gpu.version})" for gpu in driver.gpus)
    return f"CUDA {major}.{minor}; {names or 'no GPU'}"
