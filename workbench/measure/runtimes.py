"""An interpreter with its ONNX Runtime, and what a worker needs to load a provider in it."""

import dataclasses
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from workbench.arguments import is_unset
from workbench.catalog.components import QNN, RUNTIME, SOFTWARE_GPU, VULKAN_MANIFEST, WEBGPU
from workbench.catalog.table import PROVIDERS, Provider, describe_provider
from workbench.errors import WorkbenchError
from workbench.files import PathLike, absolute
from workbench.measure.client import Worker, WorkerError
from workbench.results.base import current_environment
from workbench.results.records import Environment
from workbench.results.text import shortened
from workbench.worker.plans import RuntimePlan
from workbench.worker.runtime import locate_modules

_SURVEY_SECONDS = 120
_PLUGINS = [provider.plugin for provider in PROVIDERS if provider.plugin]
_FETCHED_PLUGINS = {"onnxruntime_qnn": QNN, "onnxruntime_ep_webgpu": WEBGPU}
_CUDA_PACKAGES = ["nvidia", "torch"]


@dataclass(frozen=True)
class Interpreter:
    """What a Python has installed. Learning this loads no ONNX Runtime."""

    python: str
    version: str
    modules: dict[str, str]
    vulkan_gpus: list[str]

    @property
    def has_runtime(self) -> bool:
        return "onnxruntime" in self.modules or RUNTIME.folder(self.version).is_dir()

    @property
    def lacks_vulkan_gpu(self) -> bool:
        return sys.platform == "linux" and not self.vulkan_gpus

    def plugin_file(self, module: str | None) -> str | None:
        """Its own copy first. Plugins hold no extension module, so any Python's copy serves."""
        if module is None or module in self.modules:
            return self.modules.get(module or "")
        if component := _FETCHED_PLUGINS.get(module):
            fetched = component.folder() / module / "__init__.py"
            if fetched.is_file():
                return str(fetched)
        return locate_modules([module]).get(module)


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
    def providers(self) -> list[Provider]:
        """What this build lists, and the plugins that are here or one command away."""
        found = [describe_provider(name) for name in self.listed]
        for provider in PROVIDERS:
            component = _FETCHED_PLUGINS.get(provider.plugin or "")
            if self.interpreter.plugin_file(provider.plugin) or (component and component.supported):
                found.append(provider)
        order = {provider.name: place for place, provider in enumerate(PROVIDERS)}
        unique = {provider.name: provider for provider in found}
        return sorted(unique.values(), key=lambda provider: order.get(provider.name, len(order)))

    def includes(self, provider: Provider) -> bool:
        return provider.ort_name in self.listed

    def plan(self, provider: Provider) -> RuntimePlan:
        has_cuda_packages = any(name in self.interpreter.modules for name in _CUDA_PACKAGES)
        plan = RuntimePlan(self.paths, preload_cuda=provider.uses_cuda and has_cuda_packages)
        file = None if self.includes(provider) else self.interpreter.plugin_file(provider.plugin)
        if provider.plugin and file:
            plan = dataclasses.replace(plan, plugins={provider.plugin: file})
        if provider.memory == "webgpu" and self.interpreter.lacks_vulkan_gpu:
            plan = _with_software_driver(plan, SOFTWARE_GPU.folder())
        return plan


def _with_software_driver(plan: RuntimePlan, driver: Path) -> RuntimePlan:
    if not driver.is_dir():
        return plan
    manifest = str(driver / VULKAN_MANIFEST)
    environment = {
        "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1",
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
    with Worker(command, _SURVEY_SECONDS) as child:
        try:
            version = child.call("python_version")
            modules = child.call(
                "locate_modules", names=["onnxruntime", *_PLUGINS, *_CUDA_PACKAGES]
            )
        except WorkerError as error:
            last_words = shortened(error.log.splitlines()[-1], 200) if error.log else error.cause
            raise WorkbenchError(
                f"{command} cannot run a worker: {last_words}",
                "Give `--python` an interpreter of version 3.9 or later.",
            ) from None
        try:
            gpus = child.call("hardware_gpus")
        except WorkerError:  # A broken driver is no usable GPU.
            gpus = []
    return Interpreter(command, version, modules, gpus)


def find_runtime(python: PathLike | None = None) -> Runtime:
    """The interpreter's own ONNX Runtime or, where it has none, the fetched one."""
    interpreter = inspect_interpreter(python)
    if not interpreter.has_runtime:
        raise WorkbenchError(
            f"{interpreter.python} has no ONNX Runtime.",
            f"Run `pip install onnxruntime` (or onnxruntime-gpu) there, or `{RUNTIME.command}`.",
        )
    own = "onnxruntime" in interpreter.modules
    paths = [] if own else [str(RUNTIME.folder(interpreter.version))]
    with Worker(interpreter.python, _SURVEY_SECONDS) as child:
        try:
            facts = child.call("load_runtime", plan={"paths": paths})
        except WorkerError as error:
            raise WorkbenchError(
                f"ONNX Runtime does not load in {interpreter.python}: {error.cause}.",
                "Uninstall every onnxruntime wheel there, then install one of them again.",
            ) from None
    return Runtime(interpreter, paths, facts["onnxruntime"], facts["wheel"], facts["listed"])
