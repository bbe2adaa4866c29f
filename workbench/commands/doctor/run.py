"""Examine an interpreter and its machine. Nothing here needs ONNX Runtime to work."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Annotated

import msgspec

from workbench.arguments import as_list
from workbench.commands.doctor import gpus
from workbench.commands.doctor.cpu_limits import cpu_limits
from workbench.commands.doctor.installation import Installation, Package, wheel_findings
from workbench.commands.doctor.result import Diagnosis, Driver
from workbench.eps import PROVIDERS, describe_provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike
from workbench.measure.candidates import Candidates
from workbench.measure.failures import lacks_gpu, unused_providers
from workbench.options import PROVIDER_FLAG, PYTHON_FLAG
from workbench.results.base import current_environment
from workbench.results.records import Finding, Severity
from workbench.results.text import in_turn
from workbench.runtime.binaries.cuda_build import CUDA, architectures, cuda_major
from workbench.runtime.binaries.headers import Binary, read_binary
from workbench.runtime.binaries.loader import Loader
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.components import RUNTIME
from workbench.runtime.runtimes import python_command
from workbench.worker import api
from workbench.worker.protocol import RuntimeInfo, RuntimePlan

_SECONDS = 30
_PLUGINS = [each.plugin for each in PROVIDERS if each.plugin]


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
    names = (str(getattr(each, "provider", each)).partition(":")[0] for each in as_list(providers))
    asked = [describe_provider(name) for name in names]
    command = python_command(python)
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(_driver, command)
        found, modules, runtime = _installation(command)
        binaries = _provider_binaries(modules, runtime["listed"] if runtime else None)
        code = architectures(binaries[CUDA.name]) if CUDA.name in binaries else None
        driver = asking.result()
    loader, limits = Loader(found.folders, found.prefix), cpu_limits(_package(modules))
    libraries = {name: tuple(loader.closure(binary)) for name, binary in binaries.items()}

    findings = [*wheel_findings(found, runtime["wheel"] if runtime else None), *limits.findings()]
    findings += _build_findings(found, CUDA.name in binaries, driver)
    majors = {name: cuda_major(binary) for name, binary in binaries.items()}
    wants_cuda = bool(driver and driver.gpus) or any(each.uses_cuda for each in asked)
    unused = [] if wants_cuda else [n for n in binaries if lacks_gpu(describe_provider(n))]
    findings += unused_providers(unused)
    if not unused and (cuda := max(filter(None, majors.values()), default=None)):
        findings += gpus.driver_findings(driver, cuda, found)
    for name, needed in libraries.items():
        if name in unused:
            continue
        provider = describe_provider(name)
        severity: Severity = "error" if driver else "warning"
        severity = "info" if provider.comes_unasked and provider not in asked else severity
        findings += gpus.library_findings(name, needed, majors[name], found, severity)
    findings += gpus.architecture_findings(driver.gpus, code) if driver and code else []

    listed = [describe_provider(name).name for name in runtime["listed"]] if runtime else []
    facts = {
        "Python": found.version,
        "wheels": ", ".join(f"{each.name} {each.version}" for each in found.wheels) or "none",
        "import": found.import_error or "works",
        "providers in the build": ", ".join(listed) or "none",
        "plugins": ", ".join(each.name for each in PROVIDERS if each.plugin in modules) or "none",
        **({"CUDA build": f"CUDA {majors[CUDA.name]}; {code}"} if code else {}),
        "NVIDIA driver": _describe(driver),
        "CPUs": str(limits),
    }
    version, wheel = (runtime["onnxruntime"], runtime["wheel"]) if runtime else (None, None)
    environment = current_environment(found.version, version, wheel)
    diagnosis = Diagnosis(environment=environment, facts=facts, libraries=libraries, driver=driver)
    return diagnosis.with_findings(findings)


def _installation(python: str) -> tuple[Installation, dict[str, str], RuntimeInfo | None]:
    with Worker(python, _SECONDS) as child:
        try:
            facts = child.call(api.installation.describe)
            modules = child.call(api.runtime.locate_modules, ["onnxruntime", *_PLUGINS])
        except WorkerError as error:
            error.raise_if_for_memory(python)
            raise WorkbenchError(
                f"{python} cannot be examined: {error.cause}.",
                "Give `--python` an interpreter of version 3.9 or later.",
            ) from None
        runtime, problem, needs_numpy_1 = None, None, False
        try:
            runtime = child.call(api.runtime.load_runtime, RuntimePlan())
        except WorkerError as error:
            error.raise_if_for_memory(python)
            problem = " ".join(error.cause.split())
            if needs_numpy_1 := "_ARRAY_API" in error.log:
                problem += " (built for numpy 1)"
    for provider in PROVIDERS:
        fetched = provider.fetched("plugin")
        if provider.plugin and fetched and (folder := fetched.folder() / provider.plugin).is_dir():
            modules.setdefault(provider.plugin, str(folder / "__init__.py"))
    found = Installation(
        python=python,
        version=facts["python"],
        prefix=Path(facts["prefix"]),
        folders=[Path(each) for each in facts["folders"]],
        has_pip=facts["has_pip"],
        packages=msgspec.convert(facts["packages"], list[Package]),
        module=modules.get("onnxruntime"),
        import_error=problem,
        needs_numpy_1=needs_numpy_1,
    )
    return found, modules, runtime


def _driver(python: str) -> Driver | None:
    with Worker(python, _SECONDS) as child, contextlib.suppress(WorkerError):
        if facts := child.call(api.nvidia.describe_driver):
            return msgspec.convert(facts, Driver)
    return gpus.driver_from_smi()


def _package(modules: dict[str, str]) -> Path | None:
    """The `onnxruntime` folder."""
    if not modules.get("onnxruntime"):
        return None
    place = Path(modules["onnxruntime"])
    return place if place.is_dir() else place.parent


def _provider_binaries(modules: dict[str, str], listed: list[str] | None) -> dict[str, Binary]:
    """Those of the providers in use: after a conflict, the losing wheel's files lie about."""
    capi = (_package(modules) or Path()) / "capi"
    binaries = {}
    for provider in (each for each in PROVIDERS if each.binary.startswith("providers_")):
        built_in = "onnxruntime" in modules and (listed is None or provider.ort_name in listed)
        folders = [capi] if built_in else []
        folders += [Path(modules[provider.plugin]).parent] if provider.plugin in modules else []
        for file in (f for each in folders for f in each.glob(f"*onnxruntime_{provider.binary}.*")):
            with contextlib.suppress(WorkbenchError):  # A damaged wheel is a finding of its own.
                binaries.update({provider.name: binary} if (binary := read_binary(file)) else {})
    return binaries


def _build_findings(found: Installation, has_cuda: bool, driver: Driver | None) -> list[Finding]:
    has_gpu = bool(driver and driver.gpus)
    if found.module is None and not found.wheels:
        fetched = RUNTIME.folder(found.version).is_dir()
        severity: Severity = "warning" if fetched else "error"
        message = "This Python has no ONNX Runtime."
        message += " The workbench uses a copy that it downloaded." if fetched else ""
        command = found.pip("install", "onnxruntime-gpu" if has_gpu else "onnxruntime")
        return [Finding("no-runtime", severity, message, f"Run `{command}`.")]
    if has_gpu and not has_cuda and [each.name for each in found.wheels] == ["onnxruntime"]:
        message = "There is an NVIDIA GPU, and this build of ONNX Runtime has no CUDA provider."
        install = found.pip("install", '"onnxruntime-gpu[cuda,cudnn]"')
        remedy = f"Run `{in_turn(found.pip('uninstall', 'onnxruntime'), install)}`."
        return [Finding("cpu-build-beside-gpu", "warning", message, remedy)]
    return []


def _describe(driver: Driver | None) -> str:
    if driver is None:
        return "none"
    names = ", ".join(f"{gpu.name} ({gpu.capability / 10})" for gpu in driver.gpus) or "no GPU"
    return "CUDA {}.{}; {}".format(*driver.cuda or (0, 0), names)
