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

_SURVEY_SECONDS = 120  # only against a hang: a first import from a slow disk takes long
_MOST_CHARACTERS = 200  # of a failed worker's last line, which becomes part of one sentence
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
        """The names of the hardware GPUs that Vulkan finds."""
        with Worker(self.python, _SURVEY_SECONDS) as child, contextlib.suppress(WorkerError):
            return child.call(api.vulkan.hardware_gpus)
        return []  # A broken driver is no usable GPU.

    @functools.cached_property
    def windows_ml(self) -> dict[str, str]:
        """Each provider's state in the catalog of Windows ML."""
        if "windowsml" in self.modules:
            with Worker(self.python, _SURVEY_SECONDS) as child, contextlib.suppress(WorkerError):
                return child.call(api.windows_ml.provider_states)
        return {}

    @property
    def has_runtime(self) -> bool:
        """Whether it has ONNX Runtime, of its own or fetched."""
        return "onnxruntime" in self.modules or runtime_component().folder(self.version).is_dir()

    @property
    def lacks_vulkan_gpu(self) -> bool:
        """Whether a provider on Vulkan needs the software driver here."""
        return sys.platform == "linux" and not self.vulkan_gpus

    def plugin_file(self, provider: Provider) -> str | None:
        """Return the `__init__.py` of the provider's plugin: its own, the fetched one, or ours.

        Plugins hold no extension module, so any Python's copy serves.
        """
        module = provider.plugin
        if module is None:
            return None
        if module in self.modules:
            return self.modules[module]
        component = provider.fetched("plugin")
        if component:
            fetched = component.folder() / module / "__init__.py"
            if fetched.is_file():
                return str(fetched)
        return locate_modules([module]).get(module)

    def has_from_windows_ml(self, provider: Provider) -> bool:
        """Return whether Windows ML has the provider installed."""
        return self.windows_ml.get(provider.ort_name, "NotPresent") != "NotPresent"


@dataclass(frozen=True)
class Runtime:
    """One build of ONNX Runtime in one interpreter. `paths` is empty unless it was fetched."""

    interpreter: Interpreter
    paths: list[str]
    version: str
    wheel: str
    listed: list[str]

    @property
    def environment(self) -> Environment:
        """The machine and the versions, as a result records them."""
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
        providers = [describe_provider(name) for name in (*self.listed, *interpreter.windows_ml)]
        for provider in PROVIDERS:
            component = provider.fetched("plugin")
            anywhere = component and component.supported and not component.needs_nvidia
            if anywhere or interpreter.plugin_file(provider):
                providers.append(provider)
        return in_table_order(providers)

    def includes(self, provider: Provider) -> bool:
        """Return whether the provider is part of this build."""
        return provider.ort_name in self.listed

    def serving(self, provider: Provider) -> "Runtime":
        """Return this runtime or, for a provider that it lacks, the build fetched for that."""
        component = provider.fetched("build")
        if component is None or self.includes(provider):
            return self
        folder = component.folder(self.interpreter.version)
        record = next(folder.glob("onnxruntime*.dist-info"), None)
        if record is None:
            return self
        wheel, _, version = record.stem.partition("-")
        return Runtime(
            self.interpreter,
            paths=[str(folder)],
            version=version,
            wheel=wheel.replace("_", "-"),
            listed=[provider.ort_name, CPU.ort_name],
        )

    def _plugin_folder(self, provider: Provider) -> Path | None:
        """Return the package of the provider's plugin, unless this build has the provider."""
        if self.includes(provider):
            return None
        file = self.interpreter.plugin_file(provider)
        return Path(file).parent if file else None

    def binaries(self, provider: Provider) -> list[Path]:
        """Return the files that hold the provider."""
        if provider.library:
            return [Path(provider.library)]
        folder = self._plugin_folder(provider)
        if folder is None:
            folder = self.folder / "capi"
        return sorted(folder.glob(f"*onnxruntime_{provider.binary}*"))

    def wheel_of(self, provider: Provider) -> str | None:
        """Return the provider's wheel. A plugin may have several, as for each version of CUDA."""
        package = self._plugin_folder(provider)
        if package is None:
            return provider.wheel
        record = next(package.parent.glob(f"{provider.plugin}*.dist-info"), None)
        if record is None:
            return provider.wheel
        return record.name.partition("-")[0].replace("_", "-")

    @contextlib.contextmanager
    def worker(self, timeout: float, provider: Provider = CPU) -> Iterator[Worker]:
        """Start a child with this runtime loaded, ready for the provider."""
        with Worker(self.interpreter.python, timeout) as child:
            child.call(api.runtime.load_runtime, self.plan(provider))
            yield child

    def plan(self, provider: Provider) -> RuntimePlan:
        """Return what a worker must put in place to load this runtime with the provider."""
        has_cuda_packages = any(name in self.interpreter.modules for name in _CUDA_PACKAGES)
        plan = RuntimePlan(self.paths, preload_cuda=provider.uses_cuda and has_cuda_packages)
        for known in PROVIDERS:
            plan.library_folders.extend(map(str, known.library_folders(self.folder.parent)))
        at_hand = self.includes(provider) or provider.library
        if provider.plugin and not at_hand:
            file = self.interpreter.plugin_file(provider)
            if file:
                plan.plugins[provider.plugin] = file
        if provider.uses_cuda:
            fetched = fetched_cuda_libraries(self.folder)
            plan.libraries.extend(map(str, fetched))
            plan.library_folders.extend(dict.fromkeys(str(library.parent) for library in fetched))
        if provider.preloads:
            binaries = self.binaries(provider)
            if binaries:
                plan.libraries.extend(map(str, binaries[0].parent.glob(provider.preloads)))
        if provider.uses_vulkan and self.interpreter.lacks_vulkan_gpu:
            plan = _with_software_driver(plan, provider, SOFTWARE_GPU.folder())
        return plan


def in_table_order(providers: Iterable[Provider]) -> list[Provider]:
    """Return the providers in the order that tables show. Of two with one name, the last stays."""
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
    """Return the executable that `--python` means: a file, an environment or a name in PATH."""
    if python is None or is_unset(python):
        return sys.executable
    path = absolute(python)
    # A virtual environment's folder stands for its interpreter.
    for file in (path, path / "bin" / "python", path / "Scripts" / "python.exe"):
        if os.path.isfile(file):  # noqa: PTH113 (pathlib raises on a name that is too long)
            return str(file)
    on_path = shutil.which(os.fspath(python))
    if on_path:
        return on_path
    raise WorkbenchError(
        f"There is no Python at {path}.", "Give `--python` the path of a Python interpreter."
    )


def inspect_interpreter(python: PathLike | None = None) -> Interpreter:
    """Return what that Python, or else this one, has installed."""
    command = python_command(python)
    names = ["onnxruntime", "windowsml", *_PLUGINS, *_CUDA_PACKAGES]

    def ask() -> tuple[tuple[str, dict[str, str]], list[str]]:
        with Worker(command, _SURVEY_SECONDS) as child:
            version = child.call(api.runtime.python_version)
            modules = child.call(api.runtime.locate_modules, names)
            places = child.call(api.runtime.import_places)
        return (version, modules), places

    try:
        return Interpreter(command, *remembered(command, names, ask))
    except WorkerError as error:
        error.raise_if_for_memory(command)
        last_words = error.cause
        if error.log:
            last_words = shortened(error.log.splitlines()[-1], _MOST_CHARACTERS)
        raise WorkbenchError(
            f"{command} cannot run a worker: {last_words}",
            "Give `--python` an interpreter of version 3.9 or later.",
        ) from None


def find_runtime(python: PathLike | None = None) -> Runtime:
    """Return the interpreter's own ONNX Runtime or, where it has none, the fetched one."""
    interpreter = inspect_interpreter(python)
    if not interpreter.has_runtime:
        command = runtime_component().command
        raise WorkbenchError(
            f"{interpreter.python} has no ONNX Runtime.",
            f"Run `pip install onnxruntime` (or onnxruntime-gpu) there, or `{command}`.",
        )
    paths = []
    if "onnxruntime" not in interpreter.modules:
        paths.append(str(runtime_component().folder(interpreter.version)))

    def ask() -> tuple[RuntimeInfo, list[str]]:
        with Worker(interpreter.python, _SURVEY_SECONDS) as child:
            facts = child.call(api.runtime.load_runtime, RuntimePlan(paths))
            modules = child.call(api.runtime.locate_modules, ["onnxruntime"])
            places = child.call(api.runtime.import_places)
        init_file = Path(modules["onnxruntime"])
        return facts, [*places, str(init_file), str(init_file.with_name("capi"))]

    try:
        facts = remembered(interpreter.python, paths, ask)
    except WorkerError as error:
        error.raise_if_for_memory(interpreter.python)
        raise WorkbenchError(
            f"ONNX Runtime does not load in {interpreter.python}: {error.cause}.",
            "`workbench doctor` finds the cause, and gives the command that fixes it.",
        ) from None
    return Runtime(interpreter, paths, facts["onnxruntime"], facts["wheel"], facts["listed"])
