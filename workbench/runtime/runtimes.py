"""An interpreter with its ONNX Runtime, and what a worker needs to load a provider in it."""

import contextlib
import dataclasses
import functools
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from workbench.arguments import is_unset
from workbench.eps import CPU, PROVIDERS, Provider, describe_provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.results.base import current_environment
from workbench.results.records import Environment
from workbench.results.text import shortened
from workbench.runtime.binaries.cuda_build import fetched_cuda_libraries
from workbench.runtime.client import Worker, WorkerError
from workbench.runtime.fetching import (
    SOFTWARE_GPU,
    VULKAN_MANIFEST,
    runtime_component,
)
from workbench.runtime.surveys import remembered
from workbench.worker import api
from workbench.worker.protocol import RuntimeInfo, RuntimePlan
from workbench.worker.runtime import locate_modules

_SURVEY_SECONDS = 120
_PLUGINS = [provider.plugin for provider in PROVIDERS if provider.plugin]
_CUDA_PACKAGES = ["nvidia", "torch"]


@dataclass(frozen=True)
class Interpreter:
    """What a Python has installed. Learning this loads no ONNX Runtime."""

    python: str
    version: str
    modules: dict[str, str]

    # These two can change with no package changing, so each request asks again.
    @functools.cached_property
    def vulkan_gpus(self) -> list[str]:
        with Worker(self.python, _SURVEY_SECONDS) as child, contextlib.suppress(WorkerError):
            return child.call(api.vulkan.hardware_gpus)
        return []  # A broken driver is no usable GPU.

    @functools.cached_property
    def windows_ml(self) -> dict[str, str]:
        """Each provider's state in that catalog."""
        if "windowsml" in self.modules:
            with Worker(self.python, _SURVEY_SECONDS) as child, contextlib.suppress(WorkerError):
                return child.call(api.windows_ml.provider_states)
        return {}

    @property
    def has_runtime(self) -> bool:
        return "onnxruntime" in self.modules or runtime_component().folder(self.version).is_dir()

    @property
    def lacks_vulkan_gpu(self) -> bool:
        return sys.platform == "linux" and not self.vulkan_gpus

    def plugin_file(self, provider: Provider) -> str | None:
        """Its own copy first. Plugins hold no extension module, so any Python's copy serves."""
        module = provider.plugin
        if module is None or module in self.modules:
            return self.modules.get(module or "")
        if component := provider.fetched("plugin"):
            fetched = component.folder() / module / "__init__.py"
            if fetched.is_file():
                return str(fetched)
        return locate_modules([module]).get(module)

    def has_from_windows_ml(self, provider: Provider) -> bool:
        return self.windows_ml.get(provider.ort_name, "NotPresent") != "NotPresent"


@dataclass(frozen=True)
class Runtime:
    interpreter: Interpreter
    paths: list[str]
    version: str
    wheel: str
    listed: list[str]

    @property
    def environment(self) -> Environment:
        return current_environment(self.interpreter.version, self.version, self.wheel)

    @property
    def folder(self) -> Path:
        """The `onnxruntime` package."""
        if self.paths:
            return Path(self.paths[0]) / "onnxruntime"
        return Path(self.interpreter.modules["onnxruntime"]).parent

    @property
    def providers(self) -> list[Provider]:
        """What this build lists, the plugins at hand, and two that run anywhere once fetched."""
        interpreter = self.interpreter
        found = [describe_provider(name) for name in (*self.listed, *interpreter.windows_ml)]
        for provider in PROVIDERS:
            component = provider.fetched("plugin")
            anywhere = component and component.supported and not component.needs_nvidia
            if anywhere or interpreter.plugin_file(provider):
                found.append(provider)
        return in_table_order(found)

    def includes(self, provider: Provider) -> bool:
        return provider.ort_name in self.listed

    def serving(self, provider: Provider) -> "Runtime":
        """This runtime or, for a provider that it lacks, the build fetched for that."""
        component = provider.fetched("build")
        if component is None or self.includes(provider):
            return self
        folder = component.folder(self.interpreter.version)
        for record in folder.glob("onnxruntime*.dist-info"):
            wheel, _, version = record.stem.partition("-")
            listed = [provider.ort_name, CPU.ort_name]
            return Runtime(
                self.interpreter, [str(folder)], version, wheel.replace("_", "-"), listed
            )
        return self

    def binaries(self, provider: Provider) -> list[Path]:
        """The files that hold the provider."""
        if provider.library:
            return [Path(provider.library)]
        plugin = None if self.includes(provider) else self.interpreter.plugin_file(provider)
        folder = Path(plugin).parent if plugin else self.folder / "capi"
        return sorted(folder.glob(f"*onnxruntime_{provider.binary}*"))

    def wheel_of(self, provider: Provider) -> str | None:
        """A plugin may come in several wheels, such as one for each version of CUDA."""
        file = None if self.includes(provider) else self.interpreter.plugin_file(provider)
        records = Path(file).parents[1].glob(f"{provider.plugin}*.dist-info") if file else ()
        names = (each.name.partition("-")[0].replace("_", "-") for each in records)
        return next(names, provider.wheel)

    @contextlib.contextmanager
    def worker(self, timeout: float, provider: Provider = CPU) -> Iterator[Worker]:
        """A child with this runtime loaded, ready for the provider."""
        with Worker(self.interpreter.python, timeout) as child:
            child.call(api.runtime.load_runtime, self.plan(provider))
            yield child

    def plan(self, provider: Provider) -> RuntimePlan:
        has_cuda_packages = any(name in self.interpreter.modules for name in _CUDA_PACKAGES)
        plan = RuntimePlan(self.paths, preload_cuda=provider.uses_cuda and has_cuda_packages)
        for known in PROVIDERS:
            plan.library_folders.extend(map(str, known.library_folders(self.folder.parent)))
        at_hand = self.includes(provider) or provider.library
        if provider.plugin and not at_hand and (file := self.interpreter.plugin_file(provider)):
            plan.plugins[provider.plugin] = file
        if provider.uses_cuda:
            fetched = fetched_cuda_libraries(self.folder)
            plan.libraries.extend(map(str, fetched))
            plan.library_folders.extend(dict.fromkeys(str(each.parent) for each in fetched))
        for binary in self.binaries(provider)[:1] if provider.preloads else ():
            plan.libraries.extend(map(str, binary.parent.glob(provider.preloads or "")))
        if provider.uses_vulkan and self.interpreter.lacks_vulkan_gpu:
            plan = _with_software_driver(plan, provider, SOFTWARE_GPU.folder())
        return plan


def in_table_order(providers: Iterable[Provider]) -> list[Provider]:
    unique = {provider.name: provider for provider in providers}
    return sorted(unique.values(), key=lambda provider: provider.rank)


def _with_software_driver(plan: RuntimePlan, provider: Provider, driver: Path) -> RuntimePlan:
    if not driver.is_dir():
        return plan
    manifest = str(driver / VULKAN_MANIFEST)
    environment = {
        **provider.software_environment(),
        "VK_ICD_FILENAMES": manifest,
        "VK_DRIVER_FILES": manifest,
        "XDG_RUNTIME_DIR": os.environ.get("XDG_RUNTIME_DIR") or tempfile.gettempdir(),
    }
    loader = str(driver / "lib" / "libvulkan.so.1")
    return dataclasses.replace(plan, environment=environment, libraries=[loader])


def python_command(python: PathLike | None) -> str:
    if python is None or is_unset(python):
        return sys.executable
    path = absolute(python)
    # A virtual environment's folder stands for its interpreter.
    for each in (path, path / "bin" / "python", path / "Scripts" / "python.exe"):
        if os.path.isfile(each):  # noqa: PTH113 (pathlib raises on a name that is too long)
            return str(each)
    if found := shutil.which(os.fspath(python)):
        return found
    raise WorkbenchError(
        f"There is no Python at {path}.", "Give `--python` the path of a Python interpreter."
    )


def inspect_interpreter(python: PathLike | None = None) -> Interpreter:
    command = python_command(python)
    names = ["onnxruntime", "windowsml", *_PLUGINS, *_CUDA_PACKAGES]

    def ask() -> tuple[tuple[str, dict[str, str]], list[str]]:
        with Worker(command, _SURVEY_SECONDS) as child:
            return (
                child.call(api.runtime.python_version),
                child.call(api.runtime.locate_modules, names),
            ), child.call(api.runtime.import_places)

    try:
        return Interpreter(command, *remembered(command, names, ask))
    except WorkerError as error:
        error.raise_if_for_memory(command)
        last_words = shortened(error.log.splitlines()[-1], 200) if error.log else error.cause
        raise WorkbenchError(
            f"{command} cannot run a worker: {last_words}",
            "Give `--python` an interpreter of version 3.9 or later.",
        ) from None


def find_runtime(python: PathLike | None = None) -> Runtime:
    """The interpreter's own ONNX Runtime or, where it has none, the fetched one."""
    interpreter = inspect_interpreter(python)
    if not interpreter.has_runtime:
        command = runtime_component().command
        raise WorkbenchError(
            f"{interpreter.python} has no ONNX Runtime.",
            f"Run `pip install onnxruntime` (or onnxruntime-gpu) there, or `{command}`.",
        )
    own = "onnxruntime" in interpreter.modules
    paths = [] if own else [str(runtime_component().folder(interpreter.version))]

    def ask() -> tuple[RuntimeInfo, list[str]]:
        with Worker(interpreter.python, _SURVEY_SECONDS) as child:
            facts = child.call(api.runtime.load_runtime, RuntimePlan(paths))
            start = Path(child.call(api.runtime.locate_modules, ["onnxruntime"])["onnxruntime"])
            return facts, [
                *child.call(api.runtime.import_places),
                str(start),
                str(start.with_name("capi")),
            ]

    try:
        facts = remembered(interpreter.python, paths, ask)
    except WorkerError as error:
        error.raise_if_for_memory(interpreter.python)
        raise WorkbenchError(
            f"ONNX Runtime does not load in {interpreter.python}: {error.cause}.",
            "`workbench doctor` finds the cause, and gives the command that fixes it.",
        ) from None
    return Runtime(interpreter, paths, facts["onnxruntime"], facts["wheel"], facts["listed"])
